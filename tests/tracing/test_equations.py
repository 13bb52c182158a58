"""Every equation that the stepper prints is true to the digits that it shows."""

import ast
import operator
import re
from collections import Counter
from decimal import Decimal

import ml_dtypes
import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.analysis.trace import formulas
from tests.tracing.random_programs import random_trace
from tests.tracing.test_steps import told


def softmax(x, axis):
    top = x.max(axis, keepdims=True)
    powers = np.exp(x - top)
    return np.where(np.isneginf(x) & (top > -np.inf), 0, powers / powers.sum(axis, keepdims=True))


def rounded_to(dtype):
    return lambda x: np.asarray(x).astype(dtype).astype(np.float64)


CALCULATOR = vars(np) | {
    "NaN": np.nan,
    "ln": np.log,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "softmax": softmax,
    "bfloat16": rounded_to(ml_dtypes.bfloat16),
    **{name: rounded_to(name) for name in ("float16", "float32", "float64")},
}


class InNumPy(ast.NodeTransformer):
    """Lists become arrays and numbers float64, except in an index, an axis or a shape."""

    def visit_Constant(self, node):
        return ast.parse(f"asarray({node.value!r} * 1.0)[()]").body[0].value

    def visit_List(self, node):
        return ast.Call(ast.Name("array", ast.Load()), [self.generic_visit(node)], [])

    def visit_Subscript(self, node):
        node.value = self.visit(node.value)
        return node

    def visit_Tuple(self, node):
        return node

    visit_keyword = visit_Tuple


def evaluated(text):
    tree = ast.fix_missing_locations(InNumPy().visit(ast.parse(text, mode="eval")))
    with np.errstate(all="ignore"):
        return np.asarray(eval(compile(tree, "<equation>", "eval"), dict(CALCULATOR)), np.float64)


def in_symbols(text, node):
    """What the words in a rule of `node` mean."""
    tie = r"((?:\w+\()*)(.*) where (.*) > (.*), half of it at a tie(.*)"
    if found := re.fullmatch(tie, text):
        start, g, x, y, end = found.groups()
        return evaluated(f"{start}where({x} > {y}, {g}, where({x} == {y}, {g} / 2, 0)){end}")
    if found := re.fullmatch(r"the running sum of (.*), from the far end", text):
        return np.cumsum(evaluated(found[1])[::-1], 0)[::-1]
    if not (found := re.fullmatch(r"(.*), (to each element|shared by the \w+ elements)", text)):
        return evaluated(text)
    x, axes = np.asarray(node.inputs[0].value, float), node.applied.params["axes"]
    g = evaluated(found[1]).reshape([1 if i in axes else size for i, size in enumerate(x.shape)])
    if node.op in ("sum", "mean"):
        return np.broadcast_to(g, x.shape)
    wins = (x == getattr(np, node.op)(x, axes, keepdims=True)) | np.isnan(x)
    return np.where(wins, g / wins.sum(axes, keepdims=True), 0)


def assert_reads_as(value, text):
    """To within half a unit of the last digit, of which there are at least three."""
    shown = evaluated(text)
    assert value.shape in (shown.shape, ())
    words = re.findall(r"[^\[\], ]+", text)
    value = np.broadcast_to(value, shown.shape)
    for got, word, read in zip(value.flat, words, shown.flat, strict=True):
        if word in ("True", "False", "0") or not np.isfinite(read):
            np.testing.assert_array_equal(got, read)
        else:
            last = min(Decimal(word).as_tuple().exponent, Decimal(word).adjusted() - 2)
            assert abs(got - read) <= 0.5 * 10.0**last * (1 + 1e-9)


def assert_rounding_explains(value, row, node):
    """A few last bits of the largest number, or an overflow or underflow on the way."""
    result = evaluated(row.result)
    numbers = re.findall(r"(?<![\w.])\d[\d.]*(?:e-?\d+)?", row.numbers)
    dtypes = [x.kept.spec.dtype for x in (node, *node.inputs)]
    eps = max(x.format.eps for x in dtypes if x.format)
    last_bits = 4 * eps * np.maximum(max(map(float, numbers), default=0), abs(value))
    is_near = abs(result - value) <= last_bits + 0.01 * abs(value)  # It shows three digits.
    assert np.all(is_near | (result == 0) | ~np.isfinite(result)), "rounding cannot explain it"


def equations(trace):
    nodes = {item.index: node for node, item in trace._scene.item_of.items()}
    for step in trace._scene.steps:
        for row in step.rows:
            if row.is_answer and row.numbers and "⟨" not in row.numbers + row.result:
                yield row, nodes[step.node]


@np.errstate(all="ignore")
def assert_true(row, node):
    value, sign = in_symbols(row.numbers[:-3], node), row.numbers[-2]
    if sign == "=":
        assert_reads_as(value, row.result)
    elif sign == "→":
        assert np.isnan(value).any()
    elif unrounded := re.search(r"rounding it is (.*)\.$", row.note):
        assert_reads_as(value, unrounded[1])
        assert_rounding_explains(value, row, node)
    else:  # Nobody worked it out, so it claims only to be near.
        np.testing.assert_allclose(value, evaluated(row.result), rtol=0.02)


def test_every_equation_of_random_programs_is_true_to_its_digits():
    signs = Counter()
    for seed in range(120):
        for row, node in equations(random_trace(seed)):
            signs[row.numbers[-2]] += 1
            try:
                assert_true(row, node)
            except Exception as error:
                error.add_note(f"Seed {seed}: {row}")
                raise
    assert signs["="] > 5 * signs["≈"] > 1000


@pytest.mark.parametrize("function", [anp.tanh, anp.exp])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_wrong_formula_does_not_pass_for_rounding(monkeypatch, function, dtype):
    right = formulas.formula
    monkeypatch.setattr(formulas, "formula", lambda *args: f"2 * ({right(*args)})")
    monkeypatch.setattr(formulas, "_rule", formulas._rule.__wrapped__)  # Past its cache.
    x = al.Variable(0.5, dtype)
    with al.trace() as trace:
        function(x)
    *_, rule = equations(trace)
    with pytest.raises(AssertionError, match="rounding cannot explain it"):
        assert_true(*rule)


def forward(function, *values, dtype="float32"):
    leaves = [al.Variable(x, dtype) for x in values]
    with al.trace() as trace:
        function(*leaves)
    return trace._scene.steps[len(trace.nodes)].rows[0]


@pytest.mark.parametrize(
    ("function", "value", "expected"),
    [
        (lambda x: x - 5, 12375.5, "12375.5 - 5 = 12370.5"),
        (lambda x: x - 5, 12375.3, "12375 - 5 = 12370"),
        (lambda x: x - 1, 1 + 2**-16, "1.00001526 - 1 = 1.526e-5"),
        (lambda x: x > 1, 1.00001, "(1.00001 > 1) = True"),
        (lambda x: 1 / x, -0.0, "1 / (-0) = -inf"),
        (lambda x: x**2, -8.75, "(-8.75)**2 = 76.5625"),
        (lambda x: x**7.0, 2, "2**7 = 128"),
        (lambda x: x**-0.5, 4, "4**(-0.5) = 0.5"),
        (lambda x: x[1], [3, 4], "[3, 4][1] = 4"),
        (lambda x: x[:, 1], [[1, 2], [3, 4]], "[[1, 2], [3, 4]][0:2, 1] = [2, 4]"),
        (lambda x: x.sum(axis=0), [[1, 2], [3, 4]], "sum([[1, 2], [3, 4]], axis=0) = [4, 6]"),
        (lambda x: x.sum(), [[1, 2], [3, 4]], "sum([[1, 2], [3, 4]]) = 10"),
        (lambda axis: axis.sum(), [[1, 2], [3, 4]], "sum([[1, 2], [3, 4]]) = 10"),
        (lambda x: x.reshape(2, 1), [1, 2], "reshape([1, 2], (2, 1)) = [[1], [2]]"),
        (lambda x: x.astype("float16"), 0.1, "float16(0.1) = 0.09998"),
        (lambda x: anp.stack([x, x], 1), [1], "stack([[1], [1]], axis=1) = [[1, 1]]"),
    ],
)
def test_an_equation_has_its_parameters_and_the_digits_that_it_needs(function, value, expected):
    row = forward(function, value)
    assert row.numbers + row.result == expected


def test_where_the_dtype_rounds_the_equation_says_so():
    row = forward(lambda x: x + 1, 2048, dtype="float16")
    assert row.numbers + row.result == "2048 + 1 ≈ 2048"
    assert row.note == "Without float16's rounding it is 2049."


@pytest.mark.parametrize(
    ("function", "value", "expected", "note"),
    [
        (lambda x: x + x, 100, "100 + 100 → -56", "int8 holds -128 to 127, so 200 wraps round."),
        (lambda x: x * 2, [1, 64], "[1, 64] * 2 → [2, -128]", "so [2, 128] wraps round."),
        (lambda x: x // 0, 7, "7 // 0 → 0", "has no value here, so the op chooses one."),
    ],
)
def test_an_integer_that_does_not_fit_is_no_equation(function, value, expected, note):
    row = forward(function, value, dtype="int8")
    assert row.numbers + row.result == expected
    assert row.note.endswith(note)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_an_equation_of_integers_has_its_sign_just_where_pythons_integers_agree(dtype):
    rng, limits, signs = np.random.default_rng(0), np.iinfo(dtype), set()
    for function in [operator.add, operator.sub, operator.mul, operator.floordiv] * 8:
        a, b = rng.integers(limits.min, limits.max, 2, dtype).tolist()
        row = forward(function, a, b or 1, dtype=dtype)
        signs.add(sign := row.numbers[-2])
        assert sign == ("=" if function(a, b or 1) == int(row.result) else "→")
    assert signs == {"=", "→"}


def test_a_users_op_shows_its_parameters_and_is_not_run_again():
    calls = []
    scaled = al.defop("{scaled}", lambda x, by: calls.append(1) or x * by, lambda g, out, x, by: g)
    x = al.Variable(2.0)
    with al.trace() as trace:
        scaled(x, by=3)
    calls.clear()
    assert told(trace, "forward")[0].endswith("{scaled}(2, by=3) = 6")
    assert not calls


@pytest.mark.parametrize(
    ("value", "term", "dtype", "expected", "unrounded"),
    [
        (1, 1e-4, "float16", "1 + 0.0001 ≈ 1", "1.0001"),
        (1, 1e-4, "float32", "1 + 0.0001 = 1.0001", ""),
        (1, 1e-9, "float32", "1 + 1e-9 ≈ 1", "1.000000001"),
        (98765.25, -0.125, "float32", "98765.2 + (-0.125) = 98765.1", ""),
        ([1, 3], 2e-4, "float16", "[1, 3] + 0.0002 ≈ [1, 3]", "[1.0002, 3.0002]"),
        (1.2345678, 0, "float32", "1.235 + 0 = 1.235", ""),
    ],
)
def test_a_sum_shows_whether_its_small_term_was_kept(value, term, dtype, expected, unrounded):
    row = forward(lambda x: x + term, value, dtype=dtype)
    assert row.numbers + row.result == expected
    assert row.note == (unrounded and f"Without {dtype}'s rounding it is {unrounded}.")

"""The formula that a picture shows for a rule, evaluated against what the rule returns."""

from types import SimpleNamespace

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.dtypes import FLOAT32, FLOAT64
from autograd_lab.engine import bind
from autograd_lab.engine.backward import match_spec, total
from autograd_lab.engine.op import REGISTRY
from autograd_lab.ops.formulas import argument_names, formula
from autograd_lab.ops.shapes import BROADCAST_TO
from autograd_lab.ops.taking import Layout
from autograd_lab.precision.tensor_core_products import Cores
from tests.functions.test_registry import OPS
from tests.functions.test_table import is_float
from tests.functions.vocabulary import OUTPUTS, WORDS, evaluate

ONLY_NAME_THEIR_RULE = {"call", "cond", "scan", "while_loop", "custom_gradient"}
NEED_REPLICAS = {"all_reduce"}
"""It has a test of its own below."""

TEXTBOOK_AT_ZERO = {"power", "hypot", "arctan2"}
"""At 0 the textbook's formula is 0 / 0 or 0 * inf, and the rule gives a number."""

_draw = np.random.default_rng(0).standard_normal
CORES = Cores("hopper", tf32=True, fast_accumulation=False)
FACTORS = [np.float32([[1, -2, 0], [4, 1, 2]]), np.float32([[2, 1], [-1, 0], [1, 4]])]
MORE_CALLS = {
    "read_value": [([_draw(3)], {})],
    "take_laid_out": [
        ([_draw((2, 3)), np.array([2, 0])], {"layout": Layout((), (2, 3), (1, 0), (3, 2))})
    ],
    "stand_in": [([_draw(3), _draw(3)], {})],
    "round_gradient": [([np.float32(_draw((4, 5)))], {})],
    "tensor_core_matmul": [(FACTORS, {"setup": CORES.setup(FLOAT32, FLOAT32)})],
    "spare_vectors": [([_draw((4, 2))], {"of": "qr"})],
    "no_derivative": [([np.array([True, False]), _draw(2)], {})],
    "maximum": [([np.array([1.0, 2, 3]), np.array(2.0)], {})],
    "minimum": [([np.array([1.0, 2, 3]), np.array(2.0)], {})],
    "max": [([np.array([3.0, 1, 3])], {"axes": (0,), "keepdims": False})],
    "clip": [([np.arange(5.0), np.array(3.0), np.array(1.0)], {})],
    "fixed_power": [([np.array([0.0, 2])], {"exponent": 0})],
    "norm": [([np.array([[0.0, 0], [-1, 2]])], {"axes": (1,), "keepdims": False, "order": 3})],
    "normalize": [([_draw((2, 3))], {"axes": (0,), "epsilon": 0.5})],
    "scatter_set": [([_draw(3), _draw(3), np.array([2, 0, -1])], {})],
    "solve": [([_draw((2, 3, 3)), _draw((3, 2))], {}), ([_draw((1, 3, 3)), _draw((2, 3, 2))], {})],
}
"""What the table does not reach."""


def shown(op, position, inputs, outputs, params):
    specs = () if op.family == "elementwise" else [x.spec for x in (*outputs, *inputs)]
    return formula(op, position, specs, params)


def as_array(x):
    return np.asarray(x, float if is_float(x) else None)


def summed_to(values, shape, output_shape):
    values = np.broadcast_to(values, output_shape)
    values = values.sum(tuple(range(values.ndim - len(shape))))
    return values.sum(tuple(i for i, size in enumerate(shape) if size == 1), keepdims=True)


def check(op, inputs, params, rng):
    """Returns the positions of the inputs whose formulas it evaluated."""
    outputs = bind(op, *inputs, **params) if op.multiple else [bind(op, *inputs, **params)]
    if not all(x.size and np.isfinite(as_array(x)).all() for x in (*inputs, *outputs)):
        return []
    positions = [i for i, x in enumerate(inputs) if op.carries_gradient(i) and is_float(x)]
    if not positions or not all(map(is_float, outputs)):
        return []
    gs = [al.constant(rng.standard_normal(y.shape), y.dtype) for y in outputs]
    needed = tuple(i in positions for i in range(len(inputs)))
    gradients = op.backward(gs if op.multiple else gs[0], [*outputs, *inputs], needed, params)
    gs, ys, xs = ([as_array(x) for x in group] for group in (gs, outputs, inputs))
    known = params | {"inputs": xs}
    for name, y, g in zip(OUTPUTS.get(op.key, ()), ys, gs, strict=False):
        known |= {name: y, f"g_{name}": g}
    for i in positions:
        text = shown(op, i, inputs, outputs, params)
        assert text, f"input {i} has no formula, for {inputs}"
        values = [gs, ys, *xs] if op.multiple else [*gs, *ys, *xs]
        named = dict(zip(argument_names(op, i, len(xs)), values, strict=True))
        with np.errstate(all="ignore"):
            said = evaluate(text, SimpleNamespace(**known | named, position=i))
            if op.family == "elementwise" or op is BROADCAST_TO:  # The picture adds this sum.
                said = summed_to(said, xs[i].shape, ys[0].shape)
        spec = FLOAT64.spec(xs[i].shape)
        returned = as_array(total([match_spec(gradients[i], spec)], spec))
        if op.key in TEXTBOOK_AT_ZERO and not all(x.all() for x in xs):
            said = np.where(np.isfinite(said), said, returned)
        scale = np.max(abs(returned), initial=1, where=np.isfinite(returned))
        allowed = scale * (1e-6 if outputs[0].dtype == np.float64 else 1e-4)
        assert np.shape(said) == returned.shape, text
        np.testing.assert_allclose(said, returned, rtol=0, atol=allowed, err_msg=text)
    return positions


WITH_RULES = [
    key
    for key, op in OPS.items()
    if (op.joint_rule or any(op.rules)) and key not in ONLY_NAME_THEIR_RULE | NEED_REPLICAS
]


@pytest.mark.parametrize("key", WITH_RULES)
def test_a_formula_gives_what_its_rule_returns(key, calls_in_the_table):
    op, rng = OPS[key], np.random.default_rng(1)
    in_table = {
        repr(([x.spec for x in inputs], params)): (inputs, params)
        for inputs, params in reversed(calls_in_the_table.get(op, []))
        if all(x.dtype.itemsize >= 4 or not is_float(x) for x in inputs)
    }
    calls = list(in_table.values())
    calls = calls[:: len(calls) // 150 + 1]
    calls += [(list(map(al.constant, xs)), params) for xs, params in MORE_CALLS.get(key, [])]
    evaluated = {i for inputs, params in calls for i in check(op, inputs, params, rng)}
    owed = {i for i in range(max(len(op.rules), len(op.formulas), 1)) if op.carries_gradient(i)}
    assert evaluated >= owed, "Give the op a row in table.py, or a call in MORE_CALLS."


def test_the_exempt_ops_exist_and_say_something():
    for key in ONLY_NAME_THEIR_RULE | NEED_REPLICAS:
        assert formula(REGISTRY[key], 0)


def test_the_formula_of_all_reduce():
    op, gs = OPS["all_reduce"], _draw((3, 4))

    def rule(share):
        g = al.constant(share)
        return op.backward([g], [g.spec, g.spec], (True,), {"places": (0,)})[0]

    strategy = al.distribute.MirroredStrategy(3)
    returned = strategy.local_results(strategy.run(rule, (strategy.split(gs),)))
    said = evaluate(formula(op, 0), SimpleNamespace(g=gs, all_reduce=lambda g: g.sum(0)))
    np.testing.assert_allclose(np.concatenate(returned), [said] * 3)


@pytest.mark.parametrize(
    ("key", "shapes", "texts"),
    [
        ("matmul", [(2, 3), (3, 4)], ["g @ y.T", "x.T @ g"]),
        ("matmul", [(2, 3), (3,)], ["outer(g, y)", "g @ x"]),
        ("matmul", [(3,), (3,)], ["g * y", "g * x"]),
        ("matmul", [(5, 2, 3), (5, 3, 4)], ["g @ y.mT", "x.mT @ g"]),
        ("det", [(3, 3)], ["g * cofactors(a)"]),
        ("where", [(), (), ()], ["", "where(condition, g, 0)", "where(condition, 0, g)"]),
    ],
)
def test_a_written_out_rule_reads_as_a_person_would_write_it(key, shapes, texts):
    op, inputs = OPS[key], [al.constant(np.ones(shape)) for shape in shapes]
    out = bind(op, *inputs)
    assert [shown(op, i, inputs, [out], {}) for i in range(len(inputs))] == texts


def defined(rule):
    """The op that `defop` makes of a rule for the first of two inputs."""
    return al.defop("mine", np.hypot, rule, None)._op


_SHAPES = [
    *[f"({{}} {sign} {{}})" for sign in ("+", "-", "*", "/", "%", "//")],
    *[f"({{}} ** {power})" for power in (2, 3, -1, -2)],
    *["(-{})", "(abs({}) ** -0.5)", "(abs({}) ** sin({}))", "(2 ** sin({}))", "cos({})"],
    *["({} * ({} > x))", "where((x < {}) | (y >= {}) & (x != g), x, y)"],
    "where(({} < x) == (y < x), g, -1)",
]


def random_expression(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(["g", "out", "x", "y", "g", "x", "2", "(-3)", "0.25", "(-1.5)"])
    shape = rng.choice(_SHAPES)
    return shape.format(*[random_expression(rng, depth - 1) for _ in range(shape.count("{}"))])


def test_a_random_rule_is_written_out_with_the_brackets_that_it_needs():
    rng, compared = np.random.default_rng(2), 0
    for _ in range(400):
        source = random_expression(rng, 3)
        values = dict(zip(["g", "out", "x", "y"], rng.standard_normal((4, 8)), strict=True))
        try:
            with np.errstate(all="raise"):
                meant = eval(source, WORDS | values)
        except (ArithmeticError, ValueError):
            continue
        if not np.ndim(meant):
            continue
        text = formula(defined(eval(f"lambda g, out, x, y: {source}", vars(anp).copy())), 0)
        assert text, source
        said = evaluate(text, SimpleNamespace(**values))
        np.testing.assert_allclose(said, meant, rtol=1e-3, atol=1e-5, err_msg=f"{source}: {text}")
        compared += 1
    assert compared > 250


def test_an_input_called_g_is_not_taken_for_the_gradient():
    assert formula(defined(lambda dy, out, g, h: dy / g), 0) == "g / x0"


def test_a_rule_that_reads_a_variable_is_not_written_with_its_value():
    scale = al.Variable(2.0)
    assert formula(defined(lambda g, out, x, y: g * scale), 0) == ""

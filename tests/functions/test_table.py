"""Every public function, through every transform, against something independent.

Every check takes all of a function's calls. Only compiling is sampled: the usual run does it in
float32, and natively for the first call alone. The slow run does the whole matrix.
"""

import contextlib
import functools
import warnings

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn
from autograd_lab.engine.traced import TracedValueError
from autograd_lab.testing.check_grads import check_grads
from tests.functions.references import FUNCTIONS
from tests.functions.table import TABLE

SHAPE_DEPENDS_ON_VALUES = {"nonzero", "flatnonzero", "argwhere", "unique"}
NOT_TENSORS = {"shape", "ndim", "size", "result_type", "broadcast_shapes"}
NOT_DISPATCHED = {"array", "asarray", "full"}  # NumPy converts their arguments without asking.
LISTS_MEAN_SOMETHING_ELSE = ("x", "block", "ops.")
NUMPYS_OWN = set(anp.__all__) - {"digamma", "erf", "erfc", "gammaln", "rsqrt", "top_k"}
NAMES = sorted(TABLE)
TENSOR_NAMES = sorted(TABLE.keys() - NOT_TENSORS)

every_function = pytest.mark.parametrize("name", TENSOR_NAMES)


def for_each_case(name, check, calls=slice(None)):
    """Calls `check(f, inputs, case)`, where `f` maps the inputs to a list of results."""
    ours, reference = FUNCTIONS[name]
    if reference is None:
        pytest.skip(f"NumPy {np.__version__} has no {name}")
    for case in TABLE[name][calls]:
        try:
            check(lambda *inputs, case=case: case.call(ours, inputs), case.draw(), case)
        except Exception as error:
            error.add_note(f"in {name}{case}")
            raise


def expected(name, case, inputs):
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(result) for result in case.call(FUNCTIONS[name][1], inputs)]


def tensors(arrays, float_dtype=None):
    return [al.constant(x, float_dtype if is_float(x) else None) for x in arrays]


def is_float(x):
    return x.dtype.kind in "fV"


def assert_close(actual, desired, tolerance=None, same_dtype=True):
    """Errors count against the largest element: where terms cancel, no more can be asked."""
    assert len(actual) == len(desired)
    for got, wanted in zip(map(np.asarray, actual), map(np.asarray, desired), strict=True):
        assert got.shape == wanted.shape
        assert got.dtype == wanted.dtype or not same_dtype
        allowed = tolerance or (1e-11 if got.dtype == wanted.dtype == np.float64 else 2e-5)
        got, wanted = got.astype(float), wanted.astype(float)
        scale = np.max(abs(wanted), initial=1, where=np.isfinite(wanted))
        np.testing.assert_allclose(got, wanted, rtol=0, atol=allowed * scale)


def with_gradients(f):
    """`f`'s results, and then the gradients of an unevenly weighted sum of them."""

    def results_and_gradients(*inputs):
        floats = [x for x in inputs if is_float(x)]
        with al.GradientTape() as tape:
            tape.watch(floats)
            results = f(*inputs)
        targets = [y for y in results if is_float(y)]
        if not floats or not targets:
            return results
        # Eighths, which every float type holds exactly.
        weights = [(np.arange(y.size).reshape(y.shape) * 5 % 13 - 4) / 8 for y in targets]
        weights = [al.constant(w, y.dtype) for w, y in zip(weights, targets, strict=True)]
        gradients = tape.gradient(targets, floats, weights, unconnected_gradients="zero")
        return [*results, *map(anp.asarray, gradients)]

    return results_and_gradients


def test_every_public_function_has_an_entry():
    assert TABLE.keys() == FUNCTIONS.keys()  # Which has all of `anp` and `linalg`.
    for prefix, module in ("al", al), ("nn", nn):
        for name in module.__all__:
            home = getattr(getattr(module, name), "__module__", "").removeprefix("autograd_lab.")
            computes = home.startswith(("ops", "numpy", "engine.convert", "nn.activations"))
            if computes and name.islower() and home not in ("ops.effects", "ops.defop"):
                assert f"{prefix}.{name}" in TABLE
    assert len({getattr(anp, name) for name in anp.__all__}) >= 150


@pytest.mark.parametrize("name", NAMES)
def test_values_shapes_and_dtypes_are_numpys(name):
    def check(f, inputs, case):
        given = tensors(inputs)
        actual, desired = f(*given), expected(name, case, inputs)
        if name in NOT_TENSORS:
            assert actual == case.call(FUNCTIONS[name][1], inputs)
            return
        assert_close(actual, desired, same_dtype=False)
        for got, wanted in zip(actual, desired, strict=True):
            assert type(got) is al.Tensor
            # Were it an input itself, a tape would give it the gradient of that input's other uses.
            assert name == "asarray" or not any(got is x for x in given if is_float(x))
            # The declared type is all that jit and vmap know, so the kernel must keep to it.
            assert np.asarray(got.array).shape == got.shape
            assert np.asarray(got.array).dtype == got.dtype
            from_python_floats = wanted.dtype == np.float64 and not any(map(is_float, inputs))
            assert got.dtype == wanted.dtype or (from_python_floats and got.dtype == np.float32)

    for_each_case(name, check)


@pytest.mark.parametrize("name", [name for name in NAMES if name.split(".")[0] in NUMPYS_OWN])
def test_numpys_own_function_gives_the_same_tensors(name):
    def check(f, inputs, case):
        module, _, short = name.rpartition(".")
        inputs = tensors(inputs)
        if inputs and short not in NOT_DISPATCHED:
            actual = case.call(getattr(np.linalg if module else np, short), inputs)
            assert list(map(type, actual)) == list(map(type, f(*inputs)))
            np.testing.assert_equal(*[list(map(np.asarray, side)) for side in (actual, f(*inputs))])

    for_each_case(name, check)


@every_function
def test_arrays_and_variables_stand_for_tensors(name):
    def check(f, inputs, case):
        desired = with_gradients(f)(*tensors(inputs))
        assert_close(with_gradients(f)(*map(al.Variable, inputs)), desired)
        if not name.startswith("x") and name != "astype":
            results = f(*inputs)
            assert_close(results, desired[: len(results)])

    for_each_case(name, check)


@every_function
def test_plain_numbers_and_lists_give_what_float32_tensors_give(name):
    def check(f, inputs, case):
        if all(x.size for x in inputs):  # An empty list has lost its shape.
            actual = f(*[x.tolist() for x in inputs])
            assert_close(actual, f(*tensors(inputs, "float32")), 2e-5)
            assert not any(y.spec.dtype.weak for y in actual)

    if not name.startswith(LISTS_MEAN_SOMETHING_ELSE):
        for_each_case(name, check)


@every_function
@pytest.mark.parametrize("dtype", ["float16", "int32"])
def test_an_input_of_another_dtype_is_promoted(name, dtype):
    def check(f, inputs, case):
        floats = [i for i, x in enumerate(inputs) if is_float(x)]
        # Rounding would make a matrix singular, or put two points of a grid in one place.
        for i in [i for i in floats if len(floats) > 1 and str(case.inputs[i]).startswith("real")]:

            def with_other(*xs, i=i, back=None):
                return f(*xs[:i], xs[i].astype(dtype).astype(back or dtype), *xs[i + 1 :])

            actual = with_gradients(with_other)(*tensors(inputs))
            desired = with_gradients(functools.partial(with_other, back=float))(*tensors(inputs))
            if actual[0].dtype == desired[0].dtype:  # Else it is the input that sets the dtype.
                assert_close(actual, desired, 2e-3, same_dtype=False)

    if not (name.startswith("x.at") and dtype == "int32"):  # It refuses to truncate the values.
        for_each_case(name, check)


@every_function
def test_float32_matches_float64_to_second_order(name):
    def check(f, inputs, case):
        single, twice = tensors(inputs, "float32"), with_gradients(with_gradients(f))
        assert_close(twice(*single), twice(*tensors(single, "float64")), 2e-4, same_dtype=False)

    for_each_case(name, check)


@every_function
def test_python_floats_keep_their_digits_beside_float64(name):
    def check(f, inputs, case):
        floats = [i for i, x in enumerate(inputs) if is_float(x) and x.size]
        for i in floats if len(floats) > 1 else ():
            mixed = tensors(inputs)
            mixed[i] = inputs[i].tolist()
            if all(y.dtype != np.float32 for y in f(*mixed)):
                assert_close(f(*mixed), f(*tensors(inputs)))

    if not name.startswith(LISTS_MEAN_SOMETHING_ELSE):
        for_each_case(name, check)


def _as_integers(x):
    return np.rint(2 * np.nan_to_num(x)).astype(np.int32)


def _as_bools(x):
    return x > 0.4


def _with_ties_and_zeros(x):
    return np.rint(x)


def _with_inf_and_nan(x):
    rng = np.random.default_rng(x.size)
    return np.where(rng.random(x.shape) < 0.4, rng.choice([np.inf, -np.inf, np.nan], x.shape), x)


UNUSUAL = _with_ties_and_zeros, _with_inf_and_nan, _as_integers, _as_bools


def changed(inputs, change):
    return [np.asarray(change(x)) if is_float(x) else x for x in inputs]


ORDER_DECIDES_BETWEEN_INF_AND_NAN = {
    "convolve", "correlate", "einsum", "geomspace", "gradient", "interp", "percentile", "quantile",
    "ops.sigmoid_cross_entropy", "ops.sparse_softmax_cross_entropy",
}  # fmt: skip
NO_REFERENCE = {
    _as_bools: ("trapezoid", "linalg.cond", "ops."),  # NumPy's own adds bools with `or`.
    _with_inf_and_nan: ("linalg.",),  # LAPACK promises nothing, and may never return.
}
if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
    # Newer NumPy gives inf between two equal infinite ends. Ours gives NaN, as NumPy 2.4 does.
    NO_REFERENCE[_with_inf_and_nan] += ("linspace", "logspace")


@every_function
def test_integers_bools_ties_and_nans_give_numpys_values(name):
    def check(f, inputs, case, change):
        inputs = changed(inputs, change)
        try:
            desired = expected(name, case, inputs)
        except (TypeError, ValueError, ZeroDivisionError):
            return  # NumPy has no answer to compare with.
        actual = [y.numpy() for y in f(*tensors(inputs))]
        if name in ORDER_DECIDES_BETWEEN_INF_AND_NAN:
            both = [np.isfinite(x) & np.isfinite(y) for x, y in zip(actual, desired, strict=True)]
            actual, desired = (list(map(np.extract, both, side)) for side in (actual, desired))
        coarse = any(x.dtype == np.float16 for x in desired)  # NumPy's dtype for sin of a bool.
        assert_close(actual, desired, 2e-3 if coarse else None, same_dtype=False)

    for change in UNUSUAL:
        if not name.startswith(NO_REFERENCE.get(change, ())):
            for_each_case(name, functools.partial(check, change=change))


@every_function
def test_both_modes_match_finite_differences_to_second_order(name):
    def check(f, inputs, case):
        inputs = tensors(inputs)
        differentiable = any(map(is_float, inputs)) and any(map(is_float, f(*inputs)))
        if differentiable and name != "al.stop_gradient":
            check_grads(f, inputs, order=2)

    for_each_case(name, check)


@every_function
def test_vmap_matches_a_loop(name):
    def check(f, inputs, case):
        f, count = with_gradients(f), len(inputs)
        examples = [case.draw(i) for i in range(3)]
        # All the inputs, and then each by itself.
        for axes in {(0,) * count} | {
            (None,) * i + (0,) + (None,) * (count - i - 1) for i in range(count)
        }:
            rows = [
                [
                    x if axis == 0 else shared
                    for x, shared, axis in zip(row, inputs, axes, strict=True)
                ]
                for row in examples
            ]
            columns = zip(zip(*rows, strict=True), inputs, axes, strict=True)
            whole = [np.stack(column) if axis == 0 else shared for column, shared, axis in columns]
            with refused_if(name in SHAPE_DEPENDS_ON_VALUES):
                actual = al.vmap(f, in_axes=axes)(*tensors(whole))
                looped = zip(*[f(*tensors(row)) for row in rows], strict=True)
                assert_close(actual, [np.stack([y.numpy() for y in ys]) for ys in looped])

    for_each_case(name, lambda f, inputs, case: inputs and check(f, inputs, case))


def refused_if(condition):
    return pytest.raises(TracedValueError) if condition else contextlib.nullcontext()


@every_function
@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "whole", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["sample", "whole"]
)
def test_jit_matches_eager(name, backend, whole):
    if backend == "native":
        pytest.importorskip("llvmlite")

    def check(f, inputs, case):
        f = with_gradients(f)
        jitted = al.jit(f, backend=backend)
        for dtype in ["float32", "float64", "float16"] if whole else ["float32"]:
            with refused_if(name in SHAPE_DEPENDS_ON_VALUES):
                for example in range(2):  # Nothing of the first call may be frozen in.
                    inputs = tensors(case.draw(example), dtype)
                    assert_close(jitted(*inputs), f(*inputs), 4e-3 if dtype == "float16" else None)

    for_each_case(name, check, slice(None) if whole or backend == "numpy" else slice(1))


@every_function
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_round_the_float32_result_once(name, dtype):
    eps = float(anp.finfo(dtype).eps)

    def check(f, inputs, case):
        narrow = tensors(inputs, dtype)
        wide = tensors(narrow, "float32")
        in_float64 = f(*tensors(narrow, "float64"))
        actual, desired = with_gradients(f)(*narrow), with_gradients(f)(*wide)
        for got, wanted, widest in zip(actual, desired, in_float64, strict=False):
            follows_inputs = wanted.dtype != widest.dtype
            assert got.dtype == (dtype if follows_inputs else wanted.dtype)
            assert np.array_equal(got.array, got.numpy(), equal_nan=True), "stored unrounded"
            np.testing.assert_allclose(
                got.numpy().astype(float), wanted.numpy(), rtol=0.51 * eps, atol=2e-6
            )
        count = len(in_float64)
        assert all(g.dtype == dtype for g in actual[count:])
        assert_close(actual[count:], desired[count:], 4 * eps, same_dtype=False)

    for_each_case(name, check)


@every_function
@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_jit_matches_eager_on_integers_bools_ties_and_nans(name, backend):
    if backend == "native":
        pytest.importorskip("llvmlite")

    def check(f, inputs, case):
        f = with_gradients(f)
        jitted = al.jit(f, backend=backend)
        for change in UNUSUAL:
            unusual = tensors(changed(inputs, change))
            try:
                desired = f(*unusual)
            except (TypeError, ValueError):
                continue  # Such as a matrix that is singular now.
            assert_close(jitted(*unusual), desired)

    if name not in SHAPE_DEPENDS_ON_VALUES:
        for_each_case(name, check)

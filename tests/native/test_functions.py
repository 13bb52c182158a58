"""The vectorised functions against wider arithmetic, and every pointwise op at its edges."""

import itertools
import math

import numpy as np
import pytest

import autograd_lab.numpy as anp
from autograd_lab import nn
from tests.native.support import assert_matches_eager, float32_patterns, native

VECTORISED = ["exp", "log", "tanh", "sin", "cos", "log1p", "expm1", "exp2", "log2", "log10"]


def specials(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 2.5, 3, 1e10, info.max, np.inf]
    return np.array([*sizes, *[-float(size) for size in sizes], np.nan], dtype)


def samples(dtype):
    """Every magnitude, the busy range near zero, and the places where each method is weakest."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    patterns = rng.integers(0, 2**info.bits, 50_000, f"u{info.bits // 8}").view(dtype)
    edges = np.log([info.max, info.tiny, info.smallest_subnormal]).astype(float)
    centres = [*edges, -1, 1, math.sqrt(2), math.sqrt(0.5), math.log(2) / 2, 20, 2**20]
    near = np.outer(centres, 1 + np.linspace(-1, 1, 1001) ** 5 / 50).ravel()
    zeros_of_waves = np.arange(1, 700_000, 37) * (math.pi / 2)
    others = [rng.normal(0, 1, 50_000), rng.normal(0, 30, 20_000), near, zeros_of_waves]
    return np.concatenate([specials(dtype), patterns, *[x.astype(dtype) for x in others]])


def worst_ulps(got, reference, x):
    wide = np.float64 if x.dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        exact = reference(x.astype(wide))
        rounded = exact.astype(x.dtype)
        plain = np.isfinite(rounded) & (exact != 0)
        np.testing.assert_array_equal(got[~plain], rounded[~plain])
        assert np.array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))
        ulp = np.spacing(np.nextafter(np.abs(rounded), x.dtype.type(0)))
        return np.max(np.abs(got - exact) / ulp, where=plain, initial=0)


@pytest.mark.parametrize("name", VECTORISED)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_function_is_within_four_ulp(name, dtype, cpu):
    x = samples(dtype)
    assert worst_ulps(native(getattr(anp, name))(x).numpy(), getattr(np, name), x) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("name", VECTORISED)
def test_a_function_is_within_four_ulp_over_the_whole_range_of_float32(name, cpu):
    f, reference = native(getattr(anp, name)), getattr(np, name)
    assert max(worst_ulps(f(x).numpy(), reference, x) for x in float32_patterns()) <= 4


@pytest.mark.parametrize("exponent", [-7, -2, -1, -0.5, 0, 0.3, 1, 1.5, 2, 3, 4.0, 11, 1e30])
def test_a_fixed_power_is_within_four_ulp(exponent, cpu):
    x, as_float32 = samples("float32"), float(np.float32(exponent))
    got = native(lambda x: x**exponent)(x).numpy()
    assert worst_ulps(got, lambda x: np.power(x, np.full_like(x, as_float32)), x) <= 4


@pytest.mark.parametrize("exponent", [3, 4])
def test_a_small_power_of_float64_is_within_four_ulp(exponent):
    x = samples("float64")
    assert worst_ulps(native(lambda x: x**exponent)(x).numpy(), lambda x: x**exponent, x) <= 4


def test_values_that_people_check_by_eye_are_exact():
    def f(zero, one, angle, eight, large):
        ones = [anp.exp(zero), anp.cos(zero), anp.sin(angle), anp.tanh(large), nn.sigmoid(large)]
        return [*ones, anp.log(one) + 1, anp.log2(eight) - 2, eight**3 / 512, anp.log10(large) - 1]

    for result in native(f)(*np.outer([0, 1, math.pi / 2, 8, 100], np.ones(16)).astype("f")):
        assert result.numpy().tolist() == [1] * 16


def pairs_of(values):
    return np.array(list(itertools.product(values, values)), values.dtype).T


def applying(names):
    return lambda *args: {name: getattr(anp, name)(*args) for name in names.split()}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exact_float_ops_give_numpys_answers_at_the_edges(dtype, cpu):
    unary = "negative abs square sqrt sign floor ceil trunc rint isnan isinf isfinite signbit"
    binary = "add subtract multiply divide floor_divide remainder fmod equal not_equal less "
    binary += "less_equal greater greater_equal"
    assert_matches_eager(applying(unary), specials(dtype))
    assert_matches_eager(applying(binary), *pairs_of(specials(dtype)))
    # NumPy's own choice between 0 and -0 differs from one processor to the next.
    extremes = applying("maximum minimum")
    assert_matches_eager(
        lambda x, y: [z + 0.0 for z in extremes(x, y).values()], *pairs_of(specials(dtype))
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_from_the_c_library_give_numpys_answers_at_the_edges(dtype):
    unary = applying("tan sinh cosh arcsin arccos arctan arcsinh arccosh arctanh cbrt")
    binary = applying("power hypot arctan2 logaddexp")
    for f, args in (unary, [specials(dtype)]), (binary, pairs_of(specials(dtype))):
        got, wanted = native(f)(*args), f(*args)
        for name in wanted:
            tiny = np.finfo(dtype).smallest_subnormal
            np.testing.assert_allclose(got[name], wanted[name], 1e-6, tiny, err_msg=name)


INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def edge_integers(dtype):
    info = np.iinfo(dtype)
    values = {0, 1, 2, 7, -1, -2, -7, info.bits - 1, info.bits, info.min, info.max, info.max - 1}
    return np.array(sorted(x for x in values if x >= info.min), dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_shift_and_divide_by_zero_as_in_numpy(dtype, cpu):
    binary = "add subtract multiply floor_divide remainder fmod maximum minimum less greater_equal "
    binary += "bitwise_and bitwise_or bitwise_xor left_shift right_shift"
    assert_matches_eager(applying(binary), *pairs_of(edge_integers(dtype)))
    assert_matches_eager(applying("negative abs sign invert isnan isfinite"), edge_integers(dtype))


def test_dividing_by_a_constant_zero_or_minus_one_does_not_trap():
    x = edge_integers("int64")
    assert_matches_eager(lambda x: [x // 0, x % 0, x // -1, x % -1, x[0] // 0, x[0] // -1], x)


def test_bools_add_compare_and_reduce_as_in_numpy(cpu):
    names = "add multiply maximum minimum less greater_equal equal bitwise_xor logical_and"
    x, y = np.tile(pairs_of(np.array([False, True])), 9)
    assert_matches_eager(applying(names), x, y)
    assert_matches_eager(applying("invert abs any all max min sum argmax argmin cumsum"), x)


@pytest.mark.parametrize("source", ["bool", *INTEGERS, "float32", "float64"])
def test_every_cast_gives_numpys_answer(source, cpu):
    x = edge_integers(source) if "int" in source else np.array([0, 1, 2.9, 100.5, 0.2], source)
    targets = ["bool", *INTEGERS, "float32", "float64"]
    assert_matches_eager(lambda x: [x.astype(target) for target in targets], x)


def test_floats_at_the_ends_of_an_integers_range_are_cast_exactly(cpu):
    for dtype, values in {
        "int32": [-(2**31), 2**31 - 1, -2.9],
        "uint32": [2**32 - 1, 2**31, 0.9],
        "int64": [-(2**63), 2**63 - 1024, -0.9],
        "uint64": [2**64 - 2048, 2**63, 1.9],
    }.items():
        got = native(lambda x, dtype=dtype: x.astype(dtype))(np.array(values, np.float64))
        assert got.numpy().tolist() == [int(x) for x in values]


@pytest.mark.parametrize("place", [0, 15, 16, 36])
def test_a_nan_anywhere_wins_a_reduction(place, cpu):
    x = np.arange(37, dtype=np.float32)
    x[place] = np.nan
    got = native(applying("max min sum argmax argmin"))(x)
    assert np.isnan([got["max"].item(), got["min"].item(), got["sum"].item()]).all()
    assert got["argmax"].item() == got["argmin"].item() == place


def test_a_long_sum_does_not_drift():
    total = native(anp.sum)(np.full(3_000_001, 0.1, np.float32))
    assert total.item() == np.float32(3_000_001 * float(np.float32(0.1)))

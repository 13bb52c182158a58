"""Casts to narrow floats, bit for bit against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.precision import Format
from tests.native.support import assert_matches_eager, float32_patterns, native

NARROW = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
each_narrow = pytest.mark.parametrize("dtype", NARROW, ids=lambda dtype: dtype.__name__)


def bits_of(x):
    return x.view(f"u{x.itemsize}")


def every_number(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(256**size).astype(f"u{size}").view(dtype)


def hard_cases(dtype, wide):
    """Each number of the format, each tie between two, and the neighbours of those in `wide`."""
    with np.errstate(all="ignore"):
        numbers = every_number(dtype).astype(np.float64)
        ladder = np.unique(numbers[np.isfinite(numbers)])
        beyond = 2 * ladder[-1] - ladder[-2]
        ladder = np.concatenate([[-beyond], ladder, [beyond]])
        info = np.finfo(wide)
        extremes = [info.max, -info.max, info.tiny, info.smallest_subnormal, np.inf, -np.inf]
        points = np.concatenate([numbers, (ladder[1:] + ladder[:-1]) / 2, extremes]).astype(wide)
        return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


def assert_same_bits(got, wanted):
    """A NaN must be a NaN of the same sign. Its payload is no part of any format's meaning."""
    with np.errstate(all="ignore"):
        nan = np.isnan(wanted)
        np.testing.assert_array_equal(np.isnan(got), nan)
        np.testing.assert_array_equal(np.signbit(got[nan]), np.signbit(wanted[nan]))
    assert np.array_equal(bits_of(got)[~nan], bits_of(wanted)[~nan])


def check_cast(cast, x, dtype):
    with np.errstate(all="ignore"):
        # Widened again inside, or `.numpy()` would do the rounding that is under test.
        assert_same_bits(cast(x).numpy(), x.astype(dtype).astype(np.float32))


def caster(dtype):
    return native(lambda x: x.astype(dtype).astype("float32"))


@each_narrow
def test_every_tie_and_edge_of_float32_rounds_as_the_reference_does(dtype, cpu):
    check_cast(caster(dtype), hard_cases(dtype, np.float32), dtype)


@each_narrow
def test_random_bit_patterns_round_as_the_reference_does(dtype, cpu):
    x = np.random.default_rng(0).integers(0, 2**32, 100_003, np.uint32).view(np.float32)
    check_cast(caster(dtype), x, dtype)


@each_narrow
def test_single_numbers_round_as_vectors_do(dtype, cpu):
    x = np.random.default_rng(0).choice(hard_cases(dtype, np.float32), 2000)
    one_by_one = native(lambda x: al.scan(lambda _, y: (0, y.astype(dtype)), 0, x)[1].astype("f"))
    check_cast(one_by_one, x, dtype)


def test_float64_rounds_to_float16_once(cpu):
    check_cast(caster(np.float16), hard_cases(np.float16, np.float64), np.float16)


@each_narrow
def test_float64_just_past_a_tie_rounds_away_from_it(dtype, cpu):
    """Through float32 it would land on the tie, and go to the even side."""
    eps = float(ml_dtypes.finfo(dtype).eps)
    x = np.array([1 + eps / 2, 1 + eps / 2 + 1e-12, 1 + 1.5 * eps - 1e-12, 1 + 1.5 * eps])
    assert caster(dtype)(x).numpy().tolist() == [1, 1 + eps, 1 + eps, 1 + 2 * eps]


@pytest.mark.parametrize(
    "format",
    [Format(2, 1), Format(3, 4), Format(7, 21), Format(8, 22), Format(8, 3, finite=True),
     Format(5, 23), Format(9, 5), Format(11, 51), Format(4, 30, finite=True)],
    ids=lambda format: format.name,
)  # fmt: skip
@pytest.mark.parametrize("source", ["float32", "float64", "int64"])
def test_any_format_rounds_as_it_does_eagerly(format, source, cpu):
    rng = np.random.default_rng(0)
    size = np.dtype(source).itemsize
    x = rng.integers(0, 256**size, 5000, f"u{size}").view(source)
    near = (rng.integers(-(2**12), 2**12, 5000) * 2.0 ** rng.integers(-14, 6, 5000)).astype(source)
    assert_matches_eager(lambda x: x.astype(format).astype("float64"), np.concatenate([x, near]))


@each_narrow
def test_a_fused_loop_rounds_after_every_op(dtype, cpu):
    x, y = np.random.default_rng(0).normal(size=(2, 1000)).astype(dtype)
    assert_matches_eager(lambda x, y: ((x * y + x) / y - y * 0.1).astype("float32"), x, y)


@pytest.mark.slow
@each_narrow
def test_the_whole_range_of_float32_rounds_as_the_reference_does(dtype):
    cast = caster(dtype)
    for x in float32_patterns():
        check_cast(cast, x, dtype)

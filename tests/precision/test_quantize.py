import ml_dtypes
import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.precision import Format, quantize

FORMATS = [
    (Format(5, 10), np.float16),
    (Format(8, 7), ml_dtypes.bfloat16),
    (Format(5, 2), ml_dtypes.float8_e5m2),
    (Format(4, 3, finite=True), ml_dtypes.float8_e4m3fn),
    (Format(4, 3), ml_dtypes.float8_e4m3),
    (Format(3, 4), ml_dtypes.float8_e3m4),
]


def every_number(dtype):
    size = np.dtype(dtype).itemsize
    with np.errstate(all="ignore"):
        values = np.arange(256**size, dtype=f"u{size}").view(dtype).astype(np.float64)
    return np.unique(values[np.isfinite(values)])


@pytest.mark.parametrize(("format", "dtype"), FORMATS)
def test_nearest_rounding_is_the_dtypes_own(format, dtype):
    x = np.random.default_rng(0).integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    grid = every_number(dtype)
    ties = ((grid[1:] + grid[:-1]) / 2).astype(np.float32)
    x = np.concatenate([x, ties, np.float32([np.inf, -np.inf])])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(quantize(x, format), x.astype(dtype).astype(np.float32))


@pytest.mark.parametrize(("format", "dtype"), FORMATS)
@pytest.mark.parametrize("part", [0.25, 0.5, 0.875])
def test_stochastic_rounding_picks_a_neighbour_by_its_nearness(format, dtype, part):
    al.random.seed(0)
    grid = every_number(dtype)
    low, high = (np.resize(side, 65_000) for side in (grid[:-1], grid[1:]))
    rounded = quantize((low + part * (high - low)).astype("f"), format, "stochastic").numpy()
    assert np.all((rounded == low) | (rounded == high))
    for side in low < 0, low >= 0:
        assert np.mean((rounded == high)[side]) == pytest.approx(part, abs=0.015)


@pytest.mark.parametrize("mantissa_bits", [1, 19, 20, 21, 22])
def test_stochastic_rounding_is_unbiased_beside_a_power_of_two(mantissa_bits):
    al.random.seed(0)
    gap = 2.0**-mantissa_bits
    for low in 1, 2 - gap, 2 - 2 * gap:
        x = np.full(4000, low + gap / 2, np.float32)
        rounded = quantize(x, Format(6, mantissa_bits), "stochastic").numpy()
        assert set(rounded.tolist()) == {low, low + gap}
        assert np.mean(rounded == low) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(("format", "dtype"), FORMATS)
def test_stochastic_rounding_leaves_exact_numbers_alone(format, dtype):
    x = np.append(every_number(dtype), np.nan).astype(np.float32)
    np.testing.assert_array_equal(quantize(x, format, "stochastic"), x)


def test_stochastic_rounding_overflows_as_nearest_does():
    rounded = quantize([65510.0, 1e6, -np.inf], "float16", "stochastic")
    assert rounded.tolist() == [65504, np.inf, -np.inf]


@pytest.mark.parametrize("rounding", ["nearest", "stochastic"])
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: al.jit(f)], ids=["eager", "jit"])
def test_the_gradient_passes_straight_through_unrounded(rounding, wrap):
    def f(x):
        return quantize(x, Format(3, 1), rounding) * 1e-9

    assert wrap(al.grad(f))(0.3).item() == np.float32(1e-9)
    assert al.jvp(wrap(f), (0.3,), (1.0,))[1].item() == np.float32(1e-9)


def test_each_compiled_call_rounds_afresh_and_a_seed_repeats_it():
    f = al.jit(lambda: quantize(np.full(64, 1.1, "f"), Format(4, 2), "stochastic"))
    al.random.seed(1)
    first, second = f().tolist(), f().tolist()
    al.random.seed(1)
    assert first == f().tolist() != second


def test_float64_is_rounded_once():
    rounded = quantize(np.array(1 + 2**-11 + 2**-40), "float16")
    assert (rounded.dtype, rounded.item()) == (np.float64, 1 + 2**-10)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="`rounding`"):
        quantize(1.0, "float16", "random")
    with pytest.raises(TypeError, match="`format`"):
        quantize(1.0, "int32")
    with pytest.raises(ValueError, match="`exponent_bits`"):
        Format(0, 3)

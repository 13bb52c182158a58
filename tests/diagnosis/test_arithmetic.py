"""A replay with unlimited exponents rounds only the mantissa."""

import math
from fractions import Fraction

import numpy as np
import pytest

from autograd_lab.analysis.diagnosis.arithmetic import _round_mantissa


def in_fractions(x, mantissa_bits):
    if not x or not math.isfinite(x):
        return x
    gap = Fraction(2) ** (math.frexp(x)[1] - 1 - mantissa_bits)
    return float(round(Fraction(x) / gap) * gap)  # Python rounds ties to even.


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mantissa_bits", [0, 1, 2, 3, 7, 10, 22, 23, 40, 51])
@pytest.mark.parametrize("has_extremes", [False, True])
def test_it_rounds_to_nearest_and_ties_to_even(dtype, mantissa_bits, has_extremes):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    ties = 1 + np.arange(16) * 2.0 ** -(mantissa_bits + 1)
    near_ties = [np.nextafter(ties.astype(dtype), dtype(side)) for side in (0, 99)]
    subnormals = rng.integers(2**22, size=200) * float(limits.smallest_subnormal)
    spread = rng.normal(size=500) * 2.0 ** rng.integers(-100, 60, 500)
    extremes = [np.inf, np.nan, limits.max / 3] * has_extremes
    x = np.concatenate([ties, *near_ties, subnormals, spread, extremes, [0]]).astype(dtype)
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        got = _round_mantissa(x, mantissa_bits, is_spare=False)
    assert got.dtype == dtype
    np.testing.assert_array_equal(got, [in_fractions(each, mantissa_bits) for each in x.tolist()])
    np.testing.assert_array_equal(np.signbit(got[x == 0]), np.signbit(x[x == 0]))

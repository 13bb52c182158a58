"""The special functions far from the table's inputs, and what `top_k` does with ties."""

import math

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 4e-7), ("float64", 2e-15)])
def test_erf_keeps_its_digits_near_zero(dtype, rtol):
    x = np.concatenate([np.geomspace(1e-30, 30, 500), -np.linspace(0, 3, 500)]).astype(dtype)
    for erf in anp.erf, al.jit(anp.erf):
        np.testing.assert_allclose(erf(x), [math.erf(each) for each in x], rtol=rtol)


def test_gammaln_from_tiny_to_huge_and_between_the_poles():
    x = np.concatenate([np.geomspace(1e-300, 1e300, 300), np.linspace(-40.013, 40, 999)])
    expected = [math.lgamma(each) for each in x]
    np.testing.assert_allclose(anp.gammaln(x), expected, rtol=1e-14, atol=2e-14)
    assert anp.gammaln([1, 2, 0, -3]).numpy().tolist() == [0, 0, math.inf, math.inf]


def test_the_derivatives_of_gammaln_at_one_are_zetas():
    zeta_3 = 1.2020569031595942
    derivative = anp.gammaln
    for expected in -np.euler_gamma, math.pi**2 / 6, -2 * zeta_3, math.pi**4 / 15:
        derivative = al.grad(derivative)
        assert derivative(np.float64(1)).item() == pytest.approx(expected, rel=1e-14)


def test_the_slope_of_rsqrt_fits_float16_where_the_cube_does_not():
    x = al.constant(2.0**-12, "float16")
    assert al.grad(lambda x: anp.rsqrt(x) / 1024)(x).item() == -128


def test_top_k_puts_the_earlier_of_equal_elements_first():
    values, indices = nn.top_k(np.array([0, 255, 7, 255, 7], np.uint8), 3)
    assert (values.numpy().tolist(), indices.numpy().tolist()) == ([255, 255, 7], [1, 3, 2])


@pytest.mark.parametrize("k", [-1, 4])
def test_top_k_refuses_more_than_there_are(k):
    with pytest.raises(ValueError, match=f"from 0 to the axis's 3, not {k}"):
        anp.top_k([1.0, 2.0, 3.0], k)

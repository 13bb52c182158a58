"""GELU and the error function beneath it. NumPy has no erf, so polynomials stand in."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from autograd_lab.dtypes import Array, Spec
from autograd_lab.engine import Operand, Tensor, widen
from autograd_lab.ops.arithmetic import square
from autograd_lab.ops.elementary import exp, sigmoid
from autograd_lab.ops.elementwise import unary

_ROOT_PI = math.sqrt(math.pi)
_ROOT_HALF = math.sqrt(0.5)


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """By Horner's rule. The constant term comes first."""
    total, *lower = reversed(coefficients)
    for coefficient in lower:
        total = total * x + coefficient
    return total


def _scaled_erfc(z: float) -> float:
    """`exp(z**2) * erfc(z)`. Far out both factors leave float64, so use a continued fraction."""
    if z < 2:
        return math.exp(z * z) * math.erfc(z)
    tail = z
    for k in range(200, 0, -1):
        tail = z + k / 2 / tail
    return 1 / (_ROOT_PI * tail)


@functools.cache
def _tail_coefficients(degree: int) -> list[float]:
    """Fits `_scaled_erfc(z) / t` as a polynomial in `2t - 1`, where `t = 3 / (3 + z)`."""

    chebyshev = np.polynomial.chebyshev
    nodes = chebyshev.chebpts1(4 * degree)
    targets = [_scaled_erfc(3 / t - 3) / t for t in (nodes + 1) / 2]
    return chebyshev.cheb2poly(chebyshev.chebfit(nodes, targets, degree)).tolist()


def _erfc(x: Array) -> Array:
    """Its relative error is small however small the result is."""
    t = 3 / (3 + np.abs(x))
    total = polynomial(_tail_coefficients(23 if x.dtype.itemsize > 4 else 9), 2 * t - 1)
    tail = np.exp(-x * x) * (t * total)
    return np.where(x < 0, 2 - tail, tail)


def _erf(x: Array) -> Array:
    """Near 0, `1 - erfc(x)` cancels, so Taylor's series takes over."""
    powers = range(18 if x.dtype.itemsize > 4 else 10)
    series = [2 / _ROOT_PI * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in powers]
    far = np.sign(x) * (1 - _erfc(np.abs(x)))
    return np.where(np.abs(x) < 1, x * polynomial(series, x * x), far)


def _gelu(x: Array) -> Array:
    return x * (0.5 * _erfc(x * -_ROOT_HALF))


def _bell(x: Tensor) -> Tensor:
    return exp(-square(widen(x))) * (2 / _ROOT_PI)


def _erfc_rule(g: Tensor, out: Spec, x: Tensor) -> Tensor:
    return -g * _bell(x)


def _gelu_rule(g: Tensor, out: Spec, x: Tensor) -> Tensor:
    z = widen(x) * _ROOT_HALF
    return g * (0.5 * (erfc(-z) + z * _bell(z)))


erf = unary(
    "erf",
    _erf,
    lambda g, out, x: g * _bell(x),
    formulas=["g * 2 / sqrt(π) * exp(-x**2)"],
    expand=_erf,
)
erfc = unary("erfc", _erfc, _erfc_rule, formulas=["-g * 2 / sqrt(π) * exp(-x**2)"], expand=_erfc)
_exact_gelu = unary("gelu", _gelu, _gelu_rule, formulas=["g * (cdf(x) + x * pdf(x))"], expand=_gelu)

_SLOPE, _CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def _logit(x: Array) -> Array:
    """`(1 + tanh(u)) / 2` is `sigmoid(2u)`, which does not cancel for negative x. This is 2u."""
    return _SLOPE * x * (1 + _CUBIC * x * x)


def _tanh_gelu_rule(g: Tensor, out: Spec, x: Tensor) -> Tensor:
    x = widen(x)
    logit, slope = _logit(x), _SLOPE * (1 + 3 * _CUBIC * x * x)
    return g * (sigmoid(logit) * (1 + x * sigmoid(-logit) * slope))


_tanh_gelu = unary(
    "gelu",
    lambda x: x / (1 + np.exp(-_logit(x))),
    _tanh_gelu_rule,
    formulas=["g * (cdf(x) + x * pdf(x)), with tanh for the cdf"],
    expand=lambda x: x / (1 + exp(-_logit(x))),
    key="tanh_gelu",
)


def gelu(x: Operand, approximate: bool = False) -> Tensor:
    """`x` times the normal distribution's cdf at `x`. `approximate` uses tanh for the cdf."""
    return _tanh_gelu(x) if approximate else _exact_gelu(x)

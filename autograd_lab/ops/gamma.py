"""The logarithm of the gamma function, and its derivatives. NumPy has none of them.

Each is Stirling's series, which holds for large x. `gamma(x + 1) = x * gamma(x)` carries a small x
up to there, and `gamma(x) * gamma(1 - x) = π / sin(πx)` mirrors a negative one. These steps cancel
digits, so they are taken in float64.
"""

import math

import numpy as np

from autograd_lab.dtypes import Array
from autograd_lab.engine import Operand, Tensor, as_float, bind
from autograd_lab.engine.op import elementwise_op
from autograd_lab.ops.elementwise import unary
from autograd_lab.ops.gaussian import polynomial

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_LARGE = 12  # From here on, those terms give all the digits of float64.


def _stirling_tail(z: Array, order: int) -> Array:
    """The sum of `B_k * (k + order - 1)! / (k! * z**(k + order))`. The logarithm has order -1."""
    terms = [b * math.factorial(k + order - 1) / math.factorial(k) for k, b in _BERNOULLI.items()]
    return polynomial(terms, 1 / (z * z)) / z ** (order + 2)


def _angle(x: Array) -> Array:
    """`πx`, less whole half turns. Those go first, since multiplying by π rounds."""
    return math.pi * (x - np.rint(x))


def _gammaln(given: Array) -> Array:
    x = given.astype(np.float64)
    z = np.where(x < 0, 1 - x, x)
    skipped = np.where(z < _LARGE, math.prod(z + k for k in range(_LARGE)), 1)
    z = np.where(z < _LARGE, z + _LARGE, z)
    out = (z - 0.5) * (np.log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + _stirling_tail(z, -1)
    out = out - np.log(skipped)
    out = np.where(x < 0, math.log(math.pi) - np.log(np.abs(np.sin(_angle(x)))) - out, out)
    out = np.where(np.isinf(x), math.inf, np.where((x == 1) | (x == 2), 0, out))
    return out.astype(given.dtype)


def _cotangent_derivative(x: Array, order: int) -> Array:
    """That of `π * cot(πx)`. Each one is a polynomial in the cotangent itself."""
    in_cotangent = np.polynomial.Polynomial([0, math.pi])
    for _ in range(order):
        in_cotangent = in_cotangent.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
    return polynomial(in_cotangent.coef.astype(float).tolist(), 1 / np.tan(_angle(x)))


def _polygamma(given: Array, order: int) -> Array:
    x = given.astype(np.float64)
    z, steps = np.where(x < 0, 1 - x, x), _LARGE + 2 * order
    skipped = sum(1 / (z + k) ** (order + 1) for k in range(steps))
    z = z + steps
    out = math.factorial(order - 1) / z**order if order else -np.log(z)
    out = out + math.factorial(order) * (skipped + 0.5 / z ** (order + 1))
    out = out + _stirling_tail(z, order)
    out = np.where(x < 0, -out - _cotangent_derivative(x, order), out if order % 2 else -out)
    if order % 2 == 0:  # At a negative integer it is inf from one side and -inf from the other.
        out = np.where((x < 0) & (x == np.rint(x)), math.nan, out)
    return out.astype(given.dtype)


POLYGAMMA = elementwise_op(
    "polygamma",
    _polygamma,
    lambda g, out, x, order: g * polygamma(order + 1, x),
    formulas=["g * polygamma(order + 1, x)"],
    expand=_polygamma,
)


def polygamma(order: int, x: Operand) -> Tensor:
    """The derivative of `digamma`, taken `order` times."""
    return bind(POLYGAMMA, as_float(x), order=order)


def _digamma(x: Array) -> Array:
    return _polygamma(x, 0)


digamma = unary(
    "digamma",
    _digamma,
    lambda g, out, x: g * polygamma(1, x),
    formulas=["g * polygamma(1, x)"],
    expand=_digamma,
)
gammaln = unary("gammaln", _gammaln, lambda g, out, x: g * digamma(x), expand=_gammaln)

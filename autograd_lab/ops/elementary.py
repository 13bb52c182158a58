"""Powers, exponentials, logarithms and trigonometry, each beside its derivative."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autograd_lab.core.convert import as_float, as_operand, as_tensor, widen
from autograd_lab.core.levels import bind
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.arithmetic import isinf, square, where
from autograd_lab.ops.pointwise import Binary, Unary, binary, pointwise_op, unary

LN2, LN10 = math.log(2), math.log(10)

sqrt = unary("sqrt", np.sqrt, "g / (2 * out)", lambda g, out, _x: g / (2 * out))
cbrt = unary("cbrt", np.cbrt, "g / (3 * out**2)", lambda g, out, _x: g / (3 * square(out)))
exp = unary("exp", np.exp, "g * out", lambda g, out, _x: g * out)
exp2 = unary("exp2", np.exp2, "g * out * ln(2)", lambda g, out, _x: g * out * LN2)
expm1 = unary("expm1", np.expm1, "g * exp(x)", lambda g, _out, x: g * exp(x))
log = unary("log", np.log, "g / x", lambda g, _out, x: g / x)
log2 = unary("log2", np.log2, "g / x / ln(2)", lambda g, _out, x: g / x / LN2)
log10 = unary("log10", np.log10, "g / x / ln(10)", lambda g, _out, x: g / x / LN10)
log1p = unary("log1p", np.log1p, "g / (1 + x)", lambda g, _out, x: g / (1 + x))

sin = unary("sin", np.sin, "g * cos(x)", lambda g, _out, x: g * cos(x))
cos: Unary = unary("cos", np.cos, "-g * sin(x)", lambda g, _out, x: -g * sin(x))
tan = unary("tan", np.tan, "g * (1 + out**2)", lambda g, out, _x: g * (1 + square(out)))
sinh = unary("sinh", np.sinh, "g * cosh(x)", lambda g, _out, x: g * cosh(x))
cosh: Unary = unary("cosh", np.cosh, "g * sinh(x)", lambda g, _out, x: g * sinh(x))


def _one_minus_square(x: Tensor) -> Tensor:
    return (1 - x) * (1 + x)  # 1 - x * x cancels near 1.


arcsin = unary(
    "arcsin", np.arcsin, "g / sqrt(1 - x**2)", lambda g, _out, x: g / sqrt(_one_minus_square(x))
)
arccos = unary(
    "arccos", np.arccos, "-g / sqrt(1 - x**2)", lambda g, _out, x: -g / sqrt(_one_minus_square(x))
)
arctanh = unary(
    "arctanh", np.arctanh, "g / (1 - x**2)", lambda g, _out, x: g / _one_minus_square(x)
)
arctan = unary("arctan", np.arctan, "g / (1 + x**2)", lambda g, _out, x: g / (1 + square(widen(x))))
arcsinh = unary("arcsinh", np.arcsinh, "g / sqrt(x**2 + 1)", lambda g, _out, x: g / hypot(x, 1))
arccosh = unary(
    "arccosh", np.arccosh, "g / sqrt(x**2 - 1)", lambda g, _out, x: g / sqrt(x - 1) / sqrt(x + 1)
)


def _sigmoid_kernel(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))  # Where exp overflows, 1 / inf is the 0 that is wanted.


sigmoid: Unary = unary(
    "sigmoid",
    _sigmoid_kernel,
    "g * (out * sigmoid(-x))",
    lambda g, out, x: g * (out * sigmoid(-x)),  # 1 - out would cancel to 0 for large x.
)


def _times_tanh_slope(x: Any, value: Any) -> Any:
    return x * (1 - value * value)


# One op instead of three, as in other frameworks: recurrent networks spend their time here.
_tanh_backward: Binary = binary(
    "tanh_backward",
    _times_tanh_slope,
    ("g * (1 - value**2)", lambda g, _out, _x, value: _tanh_backward(g, value)),
    ("-2 * g * x * value", lambda g, _out, x, value: -2 * g * x * value),
    expand=_times_tanh_slope,
)
_tanh = unary("tanh", np.tanh, "g * (1 - out**2)", lambda g, out, _x: _tanh_backward(g, out))
_tanh_float64 = unary(
    "tanh",
    np.tanh,
    "g / cosh(x)**2",
    lambda g, _out, x: g * (4 * sigmoid(2 * x) * sigmoid(-2 * x)),
    key="tanh_float64",
)


def tanh(x: Any) -> Tensor:
    """The hyperbolic tangent, element by element."""
    # A rule that reads only the output halves what a deep network keeps, but gives 0 once tanh
    # has rounded to 1. Training dtypes take that trade; float64 keeps the tails.
    x = as_float(x)
    return _tanh_float64(x) if x._spec.dtype.itemsize > 4 else _tanh(x)


def _power_base_rule(g: Tensor, _out: Any, x: Tensor, y: Tensor) -> Tensor:
    # x**0 is flat at 0 too, where y * x**(y - 1) would be 0 * inf.
    return g * (y * power(where((x == 0) & (y == 0), 1, x), y - 1))


_power = binary(
    "power",
    np.power,
    ("g * y * x**(y - 1)", _power_base_rule),
    ("g * out * log(x)", lambda g, out, x, _y: g * (out * log(where(x == 0, 1, x)))),
    accepts="numbers",
)


def _fixed_power_rule(g: Tensor, _out: Any, x: Tensor, exponent: float) -> Tensor:
    if exponent == 0:
        return where(False, g, 0)
    return g * (exponent * (x if exponent == 2 else power(x, exponent - 1)))


def _fixed_power_kernel(x: Any, exponent: float) -> Any:
    if exponent == 2:
        return x * x
    if exponent % 1 != 0:
        return np.power(x, exponent)
    size = np.power(np.abs(x), exponent)  # NumPy can be fifty times slower on a negative base.
    return np.copysign(size, x) if exponent % 2 else size


FIXED_POWER = pointwise_op(
    "power",
    _fixed_power_kernel,
    ("g * exponent * x**(exponent - 1)", _fixed_power_rule),
    key="fixed_power",
)


def power(x: Any, y: Any) -> Tensor:
    """`x ** y`, element by element."""
    if type(y) in (int, float) and not isinstance(x, int | float | list | tuple | np.generic):
        x = as_operand(x)
        if x._spec.dtype.weak and y < 0:
            x = x * 1.0  # A Python int that was passed to jit: `n ** -1` is a float.
        if x._spec.dtype.is_float:  # A Python exponent needs none of the general rule's care.
            return bind(FIXED_POWER, x, exponent=y)
    return _power(x, y)


direction = binary(
    "direction",
    lambda x, length: np.where(length == 0, 0, x / length),
    ("g / length", lambda g, _out, _x, length: g / length),
    ("-g * out / length", lambda g, out, _x, length: -g * out / length),
    accepts="floats",
    expand=lambda x, length: where(length == 0, 0, x / length),
)
"""`x / length`, but 0 at the origin. Its own derivative there is NaN: a cone has no curvature to
report at its tip, and a made-up 0 would give `norm(x)**2` a wrong Hessian without a word."""

hypot: Binary = binary(
    "hypot",
    np.hypot,
    ("g * x / out", lambda g, out, x, _y: g * direction(x, out)),
    ("g * y / out", lambda g, out, _x, y: g * direction(y, out)),
    accepts="floats",
)


def _over_radius_squared(value: Tensor, x: Tensor, y: Tensor) -> Tensor:
    radius = hypot(x, y)
    return direction(direction(value, radius), radius)


arctan2 = binary(
    "arctan2",
    np.arctan2,
    ("g * x / (x**2 + y**2)", lambda g, _out, y, x: g * _over_radius_squared(x, x, y)),
    ("-g * y / (x**2 + y**2)", lambda g, _out, y, x: -g * _over_radius_squared(y, x, y)),
    accepts="floats",
)


def _lead(x: Tensor, y: Tensor) -> Tensor:
    """`x - y`, but 0 for two masks of -inf, whose difference would be NaN."""
    return where(isinf(as_tensor(x)) & (x == y), 0, x - y)


logaddexp = binary(
    "logaddexp",
    np.logaddexp,
    ("g * sigmoid(x - y)", lambda g, _out, x, y: g * sigmoid(_lead(x, y))),
    ("g * sigmoid(y - x)", lambda g, _out, x, y: g * sigmoid(_lead(y, x))),
    accepts="floats",
)

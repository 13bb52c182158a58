"""Powers, exponentials, logarithms and trigonometry, each beside its derivative."""

import math

import numpy as np

from autograd_lab.dtypes import Array, Spec
from autograd_lab.engine import Operand, Tensor, as_float, as_operand, as_tensor, bind, widen
from autograd_lab.engine.op import elementwise_op
from autograd_lab.ops.arithmetic import isinf, maximum, where
from autograd_lab.ops.autocasting import for_op
from autograd_lab.ops.elementwise import Binary, Unary, binary, unary

LN2, LN10 = math.log(2), math.log(10)

sqrt = unary("sqrt", np.sqrt, lambda g, out, x: g / (2 * out))
rsqrt = unary(
    "rsqrt",
    lambda x: 1 / np.sqrt(x),
    lambda g, out, x: g * (-0.5 * widen(out) ** 3),  # In float16 the cube would overflow.
    expand=lambda x: 1 / sqrt(x),
)
cbrt = unary("cbrt", np.cbrt, lambda g, out, x: g / (3 * out**2))
exp = unary("exp", np.exp, lambda g, out, x: g * out)
expm1 = unary("expm1", np.expm1, lambda g, out, x: g * exp(x))
log = unary("log", np.log, lambda g, out, x: g / x)
log1p = unary("log1p", np.log1p, lambda g, out, x: g / (1 + x))
sin = unary("sin", np.sin, lambda g, out, x: g * cos(x))
cos: Unary = unary("cos", np.cos, lambda g, out, x: -g * sin(x))
tan = unary("tan", np.tan, lambda g, out, x: g * (1 + out**2))
sinh = unary("sinh", np.sinh, lambda g, out, x: g * cosh(x))
cosh: Unary = unary("cosh", np.cosh, lambda g, out, x: g * sinh(x))

# A picture writes a rule out as it runs. `formulas` stand in where that would be hard to read.
exp2 = unary("exp2", np.exp2, lambda g, out, x: g * out * LN2, formulas=["g * out * ln(2)"])
log2 = unary("log2", np.log2, lambda g, out, x: g / x / LN2, formulas=["g / x / ln(2)"])
log10 = unary("log10", np.log10, lambda g, out, x: g / x / LN10, formulas=["g / x / ln(10)"])


def _one_minus_square(x: Tensor) -> Tensor:
    return (1 - x) * (1 + x)  # 1 - x * x cancels near 1.


arcsin = unary("arcsin", np.arcsin, lambda g, out, x: g / sqrt(_one_minus_square(x)))
arccos = unary("arccos", np.arccos, lambda g, out, x: -g / sqrt(_one_minus_square(x)))
arctanh = unary("arctanh", np.arctanh, lambda g, out, x: g / _one_minus_square(x))
arctan = unary("arctan", np.arctan, lambda g, out, x: g / (1 + widen(x) ** 2))
arcsinh = unary("arcsinh", np.arcsinh, lambda g, out, x: g / hypot(x, 1))
arccosh = unary("arccosh", np.arccosh, lambda g, out, x: g / sqrt(x - 1) / sqrt(x + 1))


sigmoid: Unary = unary(
    "sigmoid",
    lambda x: 1 / (1 + np.exp(-x)),  # Where exp overflows, 1 / inf is the 0 that is wanted.
    lambda g, out, x: g * (out * sigmoid(-x)),  # 1 - out would cancel to 0 for large x.
)


def _times_tanh_slope(x: Array, value: Array) -> Array:
    return x * (1 - value * value)


# One op instead of three, as in PyTorch: recurrent networks spend their time here.
_tanh_backward: Binary = binary(
    "tanh_backward",
    _times_tanh_slope,
    lambda g, out, x, value: _tanh_backward(g, value),
    lambda g, out, x, value: -2 * g * x * value,
    formulas=["g * (1 - value**2)", ""],
    expand=_times_tanh_slope,
)
_tanh = unary(
    "tanh", np.tanh, lambda g, out, x: _tanh_backward(g, out), formulas=["g * (1 - out**2)"]
)
_tanh_float64 = unary(
    "tanh",
    np.tanh,
    lambda g, out, x: g * (4 * sigmoid(2 * x) * sigmoid(-2 * x)),
    formulas=["g / cosh(x)**2"],
    key="tanh_float64",
)


def tanh(x: Operand) -> Tensor:
    """The hyperbolic tangent, element by element."""
    # A rule that reads only the output halves what a deep network keeps, but gives 0 once tanh
    # has rounded to 1. Training dtypes take that trade; float64 keeps the tails.
    x = as_float(x)
    return _tanh_float64(x) if x.spec.dtype.itemsize > 4 else _tanh(x)


def _power_base_rule(g: Tensor, out: Spec, x: Tensor, y: Tensor) -> Tensor:
    # x**0 is flat at 0 too, where y * x**(y - 1) would be 0 * inf.
    return g * (y * power(where((x == 0) & (y == 0), 1, x), y - 1))


_power = binary(
    "power",
    np.power,
    _power_base_rule,
    lambda g, out, x, y: g * (out * log(where(x == 0, 1, x))),
    formulas=["g * y * x**(y - 1)", "g * out * log(x)"],
    accepts="numbers",
)


def _fixed_power_rule(g: Tensor, out: Spec, x: Tensor, exponent: float) -> Tensor:
    if exponent == 0:
        return where(False, g, 0)
    return g * (exponent * (x if exponent == 2 else power(x, exponent - 1)))


def _fixed_power_kernel(x: Array, exponent: float) -> Array:
    if exponent == 2:
        return x * x
    if exponent % 1 != 0:
        return np.power(x, exponent)
    size = np.power(np.abs(x), exponent)  # NumPy can be fifty times slower on a negative base.
    return np.copysign(size, x) if exponent % 2 else size


FIXED_POWER = elementwise_op("power", _fixed_power_kernel, _fixed_power_rule, key="fixed_power")


def power(x: Operand, y: Operand) -> Tensor:
    """`x ** y`, element by element."""
    if type(y) in (int, float) and not isinstance(x, int | float | list | tuple | np.generic):
        x = as_operand(x)
        if x.spec.dtype.weak and y < 0:
            x = x * 1.0  # A Python int that was passed to jit: `n ** -1` is a float.
        if x.spec.dtype.is_float:  # A Python exponent needs none of the general rule's care.
            return bind(FIXED_POWER, for_op("power", x), exponent=y)
    return _power(for_op("power", as_operand(x)), for_op("power", as_operand(y)))


direction = binary(
    "direction",
    lambda x, length: np.where(length == 0, 0, x / length),
    lambda g, out, x, length: g / length,
    lambda g, out, x, length: -g * out / length,
    accepts="floats",
    expand=lambda x, length: where(length == 0, 0, x / length),
)
"""`x / length`, but 0 at the origin. Its own derivative there is NaN: a cone has no curvature to
report at its tip, and a made-up 0 would give `norm(x)**2` a wrong Hessian without a word."""

hypot: Binary = binary(
    "hypot",
    np.hypot,
    lambda g, out, x, y: g * direction(x, out),
    lambda g, out, x, y: g * direction(y, out),
    formulas=["g * x / out", "g * y / out"],
    accepts="floats",
)


def _over_radius_squared(value: Tensor, x: Tensor, y: Tensor) -> Tensor:
    radius = hypot(x, y)
    return direction(direction(value, radius), radius)


arctan2 = binary(
    "arctan2",
    np.arctan2,
    lambda g, out, y, x: g * _over_radius_squared(x, x, y),
    lambda g, out, y, x: -g * _over_radius_squared(y, x, y),
    formulas=["g * x / (x**2 + y**2)", "-g * y / (x**2 + y**2)"],
    accepts="floats",
)


def _lead(x: Tensor, y: Tensor) -> Tensor:
    """`x - y`, but 0 for two masks of -inf, whose difference would be NaN."""
    return where(isinf(as_tensor(x)) & (x == y), 0, x - y)


logaddexp = binary(
    "logaddexp",
    np.logaddexp,
    lambda g, out, x, y: g * sigmoid(_lead(x, y)),
    lambda g, out, x, y: g * sigmoid(_lead(y, x)),
    formulas=["g * sigmoid(x - y)", "g * sigmoid(y - x)"],
    accepts="floats",
    expand=lambda x, y: where(x == y, x + LN2, maximum(x, y) + log1p(exp(-abs(x - y)))),
)

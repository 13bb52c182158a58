"""Arithmetic and elementary functions"""

# The ops' own functions are NumPy's as they stand. `__all__` says which are handed on.
# ruff: noqa: F403, F405

import math
import operator

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.engine.convert import as_float, as_tensor, cast, identity, placed, promote
from autograd_lab.engine.tensor import Operand, Tensor, as_operand, bind, filled
from autograd_lab.numpy._shared import rounded_once
from autograd_lab.ops.arithmetic import *
from autograd_lab.ops.autocasting import for_op
from autograd_lab.ops.elementary import *
from autograd_lab.ops.elementwise import elementwise_operands

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctan2", "arctanh", "around", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "ceil",
    "clip", "conj", "conjugate", "copysign", "cos", "cosh", "deg2rad", "degrees", "divide",
    "divmod", "exp", "exp2", "expm1", "fabs", "fix", "float_power", "floor", "floor_divide",
    "fmax", "fmin", "fmod", "heaviside", "hypot", "imag", "log", "log1p", "log2", "log10",
    "logaddexp", "logaddexp2", "maximum", "minimum", "mod", "modf", "multiply", "nan_to_num",
    "negative", "positive", "pow", "power", "rad2deg", "radians", "real", "reciprocal",
    "remainder", "rint", "round", "sign", "sin", "sinc", "sinh", "sqrt", "square", "subtract",
    "tan", "tanh", "true_divide", "trunc",
]  # fmt: skip


def clip(
    a: Operand,
    a_min: Operand = None,
    a_max: Operand = None,
    *,
    min: Operand = None,
    max: Operand = None,
) -> Tensor:
    """Limits `a` to an interval. At the edges the gradient still goes to `a`."""
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise located(
            TypeError, "clip got one bound twice: `min` is `a_min`, and `max` is `a_max`."
        )
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = as_operand(a)
    dtype = x.spec.dtype
    if not dtype.is_float and (low is None or high is None):
        x = x if low is None else where(x < low, low, x)
        return identity(x) if high is None else where(x > high, high, x)
    bounds = -math.inf if low is None else low, math.inf if high is None else high
    return bind(CLIP, *elementwise_operands([x, *bounds]))


def positive(x: Operand) -> Tensor:
    """`+x`: the same values."""
    return identity(x)


def real(val: Operand) -> Tensor:
    """The same values, as tensors are never complex."""
    return identity(val)


def conjugate(x: Operand) -> Tensor:
    """The same values, as tensors are never complex."""
    return identity(x)


def imag(val: Operand) -> Tensor:
    """Zeros, as tensors are never complex."""
    return placed(filled(as_tensor(val).spec, 0), like=val)


def fabs(x: Operand) -> Tensor:
    """The absolute value, as a float."""
    return absolute(as_float(x))


def reciprocal(x: Operand) -> Tensor:
    """`1 / x`. Integers become floats first."""
    return 1 / for_op("reciprocal", as_float(x))


def float_power(x1: Operand, x2: Operand) -> Tensor:
    """`x1 ** x2` in float64."""
    return power(as_tensor(x1, "float64"), as_tensor(x2, "float64"))


def divmod(x1: Operand, x2: Operand) -> tuple[Tensor, Tensor]:
    """`(x1 // x2, x1 % x2)`."""
    return floor_divide(x1, x2), remainder(x1, x2)


def modf(x: Operand) -> tuple[Tensor, Tensor]:
    """The fractional and the whole part, each with the sign of `x`."""
    x = as_float(x)
    whole = trunc(x)
    return where(absolute(x) == math.inf, 0, x - whole), whole


def round(a: Operand, decimals: int = 0) -> Tensor:
    """Rounds to `decimals` places, ties to even. The gradient is zero."""
    x, decimals = as_tensor(a), operator.index(decimals)
    is_float, scale = x.spec.dtype.is_float, 10.0 ** max(decimals, -decimals)
    if decimals == 0 or (decimals > 0 and not is_float):
        return rint(x)
    if decimals > 0:
        return rounded_once(lambda x: rint(x * scale) / scale, x)
    return cast(rint(cast(x, "float64") / scale) * scale, x.spec.dtype)


def copysign(x1: Operand, x2: Operand) -> Tensor:
    """The size of `x1` with the sign of `x2`."""
    return rounded_once(lambda x, y: where(signbit(x) == signbit(y), x, -x), x1, x2)


def heaviside(x1: Operand, x2: Operand) -> Tensor:
    """A step: 0 below zero, `x2` at zero and 1 above."""
    return rounded_once(lambda x, at_zero: where(x == 0, at_zero, (sign(x) + 1) / 2), x1, x2)


def _without_nans(x1: Operand, x2: Operand) -> tuple[Tensor, Tensor]:
    x, y = promote(x1, x2)
    return where(isnan(x), y, x), where(isnan(y), x, y)


def fmax(x1: Operand, x2: Operand) -> Tensor:
    """`maximum`, but a number wins over a NaN."""
    return maximum(*_without_nans(x1, x2))


def fmin(x1: Operand, x2: Operand) -> Tensor:
    """`minimum`, but a number wins over a NaN."""
    return minimum(*_without_nans(x1, x2))


def nan_to_num(
    x: Operand, *, nan: Operand = 0.0, posinf: Operand = None, neginf: Operand = None
) -> Tensor:
    """Replaces NaN by `nan`, and infinities by the largest finite numbers unless told otherwise."""
    x = as_tensor(x)
    format = x.spec.dtype.format
    if format is None:
        return identity(x)
    out = where(isnan(x), nan, x)
    out = where(x == np.inf, format.max if posinf is None else posinf, out)
    return where(x == -np.inf, -format.max if neginf is None else neginf, out)


def deg2rad(x: Operand) -> Tensor:
    """Degrees as radians."""
    return as_float(x) * (math.pi / 180)


def rad2deg(x: Operand) -> Tensor:
    """Radians as degrees."""
    return as_float(x) * (180 / math.pi)


def logaddexp2(x1: Operand, x2: Operand) -> Tensor:
    """`log2(2**x1 + 2**x2)`, without overflow."""
    return rounded_once(lambda x, y: logaddexp(x * LN2, y * LN2) / LN2, x1, x2)


def _sinc(x: Tensor) -> Tensor:
    # Near 0 the quotient's derivatives cancel, and at 0 they are 0 / 0, so use Taylor's series.
    angle = x * math.pi
    near = absolute(angle) < 1
    small, large = square(where(near, angle, 0)), where(near, 1, angle)
    series: Operand = 1
    for n in range(20, 0, -2):
        series = 1 - series * small / (n * (n + 1))
    return where(near, series, sin(large) / large)


def sinc(x: Operand) -> Tensor:
    """`sin(πx) / (πx)`, which is 1 at 0 and smooth there."""
    return rounded_once(_sinc, x)


abs, pow, mod, true_divide, around, fix = absolute, power, remainder, divide, round, trunc
acos, asin, atan, atan2 = arccos, arcsin, arctan, arctan2
acosh, asinh, atanh = arccosh, arcsinh, arctanh
conj, degrees, radians = conjugate, rad2deg, deg2rad

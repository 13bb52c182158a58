"""Rounding each element on purpose: in any direction, at random, or after scaling to fit."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.base.arguments import one_of
from autograd_lab.base.location import located
from autograd_lab.dtypes import FLOAT32, FLOAT64, Array, DType, DTypeLike, Format, Shape, as_dtype
from autograd_lab.dtypes.tensor_core import LOWEST_POWER
from autograd_lab.engine import Tensor, bind, with_dtype
from autograd_lab.numpy import ceil, clip, floor, isinf, rint, trunc
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import STAND_IN, maximum, sign, stop_gradient, where
from autograd_lab.ops.elementwise import unary

INT8, E4M3, E5M2 = map(as_dtype, ("int8", "float8_e4m3fn", "float8_e5m2"))

Noise = Callable[[Shape], Tensor]
"""Gives numbers that are uniform on [0, 1), for stochastic rounding."""


def _exponent_only(x: Array) -> Array:
    bits = f"u{x.dtype.itemsize}"
    return (x.view(bits) & x.dtype.type(np.inf).view(bits)).view(x.dtype)


power_below = unary("power_below", _exponent_only)
"""2 ** floor(log2(abs(x))), with no rounding error. 0 for a subnormal, and inf for inf and NaN."""


def _nearest_away(x: Tensor) -> Tensor:
    whole = trunc(x)  # Adding a half first would itself round.
    return where(abs(x - whole) >= 0.5, whole + sign(x), whole)


_TO_WHOLE: dict[str, Callable[[Tensor], Tensor]] = {
    "nearest": rint,
    "nearest_away": _nearest_away,
    "toward_zero": trunc,
    "up": ceil,
    "down": floor,
}
ROUNDINGS = (*_TO_WHOLE, "stochastic")


def straight_through(rounder: Callable[..., Tensor], x: Tensor, *args: Any, **kw: Any) -> Tensor:
    """The value of `rounder(x, ...)`, with the gradient of `x` itself."""
    return bind(STAND_IN, rounder(stop_gradient(x), *args, **kw), x)


def round_elements(
    x: Tensor, dtype: DType, rounding: str, noise: Noise | None = None, *, saturate: bool = False
) -> Tensor:
    """`x`, still in its own dtype, with only the values of `dtype`: a float, or int8."""
    if dtype is INT8:
        x = clip(x, -128, 127)
        if rounding != "stochastic":
            return _TO_WHOLE[rounding](x) + 0.0  # Which turns -0 into 0.
        assert noise is not None
        return floor(x) + (noise(x.shape) < x - floor(x))
    own = x.spec.dtype
    x = with_dtype(x, FLOAT64) if dtype.wide is FLOAT64 else x
    if saturate:
        x = clip(x, -largest(dtype), largest(dtype))
    if rounding == "stochastic":
        assert noise is not None
        x = round_stochastically(x, dtype, noise(x.shape))
    elif rounding != "nearest":
        x = _round_directed(x, format_of(dtype), rounding)
    return with_dtype(with_dtype(x, dtype), own)


def _round_directed(x: Tensor, format: Format, rounding: str) -> Tensor:
    """To a whole number of gaps. What ends up beyond the format is left for the cast."""
    gap = clip(power_below(x), format.smallest_normal, 2.0**format.max_exponent) * format.eps
    rounded = _TO_WHOLE[rounding](x / gap) * gap
    # As in IEEE 754, a finite number never overflows against the direction of its rounding.
    lowest = -format.max if rounding in ("toward_zero", "up") else -np.inf
    highest = format.max if rounding in ("toward_zero", "down") else np.inf
    return where(isinf(x), x, clip(rounded, lowest, highest))


def largest(dtype: DType) -> float:
    return 127.0 if dtype is INT8 else format_of(dtype).max


def round_stochastically(x: Tensor, dtype: DType, noise: Tensor) -> Tensor:
    """`x` cast to `dtype`, up or down as `noise`, which is uniform on [0, 1), decides."""
    format = format_of(dtype)
    x = with_dtype(x, FLOAT64) if format.mantissa_bits > 20 or dtype.wide is FLOAT64 else x
    nearest = with_dtype(x, dtype)
    near = with_dtype(nearest, x.spec.dtype)
    # The gap to the next number is from half to all of `eps * near`, on either side. So a stride
    # of 0.7 times that always lands closest to the neighbour on the other side of x.
    stride = maximum(abs(near) * (0.7 * format.eps), format.smallest_subnormal)
    other = with_dtype(near + sign(x - near) * stride, dtype)
    gap = abs(with_dtype(other, x.spec.dtype) - near)
    return where(noise * gap < abs(x - near), other, nearest)


def round_scaled(x: Tensor, dtype: DType) -> Tensor:
    """`x` rounded to `dtype` as float8 hardware does it: its largest magnitude fills the range."""
    return rounded_and_scale(x, dtype)[0] if x.size else x


def rounded_and_scale(x: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """What `round_scaled` gives, and the one scale that all of it shares."""
    values = stop_gradient(x)
    scale = scale_for(reductions.max(abs(values)), largest(dtype))
    rounded = with_dtype(with_dtype(values / scale, dtype), FLOAT32) * scale
    return bind(STAND_IN, rounded, x), scale


def scale_for(amax: Tensor, top: float) -> Tensor:
    """Dividing by it takes `amax` to `top`. It is never so small that it loses digits, or is 0."""
    return maximum(amax / top, LOWEST_POWER)


def format_of(dtype: DType) -> Format:
    assert dtype.format is not None
    return dtype.format


def float_dtype(value: DTypeLike, argument: str) -> DType:
    dtype = as_dtype(value)
    if not dtype.is_float:
        raise located(TypeError, f"`{argument}` must be a float dtype or a Format, not {dtype}.")
    return dtype


def element_dtype(value: DTypeLike, argument: str) -> DType:
    dtype = as_dtype(value).strong
    if not (dtype.is_float or dtype is INT8):
        raise located(
            TypeError, f"`{argument}` must be a float dtype, a Format or int8, not {dtype}."
        )
    return dtype


def checked_rounding(name: str, rounding: str) -> str:
    return one_of(name, rounding, "nearest", "stochastic")

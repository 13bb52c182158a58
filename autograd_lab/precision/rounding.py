"""Rounding to a format on purpose: to nearest, at random, or after scaling to fit."""

import numpy as np

from autograd_lab import random
from autograd_lab.base.arguments import one_of
from autograd_lab.base.location import located
from autograd_lab.dtypes import FLOAT32, FLOAT64, DType, DTypeLike, Format, as_dtype
from autograd_lab.engine import Operand, Tensor, as_float, bind, widen, with_dtype
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import STAND_IN, maximum, sign, stop_gradient, where


def quantize(x: Operand, format: DTypeLike, rounding: str = "nearest") -> Tensor:
    """`x` with only the values that `format` has. The gradient passes straight through.

    `format` is a `Format` or a float dtype. The result is float32, or float64 if `x` is.
    With `rounding="stochastic"` a value goes to one of its two neighbours at random, the nearer
    one more often, so that on average it is unchanged.
    """
    x, dtype = widen(as_float(x)), float_dtype(format, "format")
    plain = stop_gradient(x)
    if checked_rounding("rounding", rounding) == "nearest":
        rounded = with_dtype(plain, dtype)
    else:
        rounded = round_stochastically(plain, dtype, random.uniform(x.shape))
    return bind(STAND_IN, with_dtype(rounded, x.spec.dtype), x)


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
    if not x.size:
        return x
    plain = stop_gradient(x)
    scale = maximum(reductions.max(abs(plain)) / format_of(dtype).max, _TINIEST_SCALE)
    return bind(STAND_IN, with_dtype(with_dtype(plain / scale, dtype), FLOAT32) * scale, x)


_TINIEST_SCALE = float(np.finfo(np.float32).smallest_normal)


def format_of(dtype: DType) -> Format:
    assert dtype.format is not None
    return dtype.format


def float_dtype(value: DTypeLike, argument: str) -> DType:
    dtype = as_dtype(value)
    if not dtype.is_float:
        raise located(TypeError, f"`{argument}` must be a float dtype or a Format, not {dtype}.")
    return dtype


def checked_rounding(name: str, rounding: str) -> str:
    return one_of(name, rounding, "nearest", "stochastic")

"""`quantize`: a tensor's values in another format, with a gradient that passes straight through."""

from autograd_lab import random
from autograd_lab.base.arguments import one_of
from autograd_lab.dtypes import DTypeLike
from autograd_lab.engine import Operand, Tensor, as_float, widen
from autograd_lab.ops.axes import as_axes
from autograd_lab.precision.blocks import BlockFormat, format_named, round_blocks
from autograd_lab.precision.rounding import (
    ROUNDINGS,
    element_dtype,
    round_elements,
    straight_through,
)


def quantize(
    x: Operand,
    format: DTypeLike | BlockFormat,
    rounding: str = "nearest",
    *,
    saturate: bool = False,
    axis: int | tuple[int, ...] = -1,
) -> Tensor:
    """`x` with only the values that `format` has. The gradient passes straight through.

    `format` is a float dtype, a `Format`, "int8", a `BlockFormat`, or the name of one such as
    "mxfp4_e2m1" or "nvfp4". Blocks lie along `axis`, and along two axes they are square tiles.
    The result is float32, or float64 if `x` is.

    `rounding` is "nearest" (ties to even), "nearest_away", "toward_zero", "up", "down" or
    "stochastic", which picks a neighbour at random, so that on average a value is unchanged.
    With `saturate`, what is too large becomes the largest number. In a block it always does.
    """
    x, format = widen(as_float(x)), format_named(format)
    one_of("rounding", rounding, *ROUNDINGS)
    if isinstance(format, BlockFormat):
        axes = as_axes(axis, x.ndim) if x.ndim else ()
        return straight_through(round_blocks, x, format, axes, rounding, random.uniform)
    dtype = element_dtype(format, "format")
    return straight_through(round_elements, x, dtype, rounding, random.uniform, saturate=saturate)

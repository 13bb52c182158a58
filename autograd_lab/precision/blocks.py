"""Block formats: a few neighbours share one scale, so each of them needs very few bits."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from autograd_lab.base.arguments import whole_number
from autograd_lab.base.location import located
from autograd_lab.dtypes import DTypeLike, as_dtype
from autograd_lab.dtypes.tensor_core import LOWEST_POWER
from autograd_lab.engine import Tensor, filled
from autograd_lab.numpy import clip, concatenate, isnan, maximum, where
from autograd_lab.ops import reductions
from autograd_lab.ops.shapes import with_shape
from autograd_lab.ops.slicing import along
from autograd_lab.precision.rounding import (
    Noise,
    element_dtype,
    float_dtype,
    format_of,
    largest,
    power_below,
    round_elements,
    scale_for,
)

E8M0 = "e8m0"
"""A scale that is only an exponent: a power of two from 2**-127 to 2**127."""


@dataclass(frozen=True)
class BlockFormat:
    """Each `block_size` neighbours are numbers of the format `element`, times one shared scale.

    `element` is a float format or "int8". `scale` is "e8m0", a power of two chosen as in the MX
    formats, or a float format, which holds the block's largest magnitude over the largest element.
    Either may clip that magnitude a little, unless `round_scale_up`. With `tensor_scale`, a float32
    for the whole tensor first brings the blocks' scales into their format's range, as in NVFP4.
    """

    element: DTypeLike
    block_size: int
    scale: DTypeLike
    _: KW_ONLY
    round_scale_up: bool = False
    tensor_scale: bool = False

    def __post_init__(self) -> None:
        element = element_dtype(self.element, "element")
        spelled = getattr(self.scale, "__name__", str(self.scale))
        is_power = spelled.lower() in (E8M0, "float8_e8m0fnu")
        scale = None if is_power else float_dtype(self.scale, "scale")
        if element.is_float and format_of(element).exponent_bits >= 8:
            raise located(
                ValueError,
                f"{element} already has float32's range, so a scale adds nothing. Give `element` "
                "at most 7 exponent bits, or quantize to it without blocks.",
            )
        if scale and scale.compute.itemsize > 4:
            raise located(ValueError, f"`scale` must fit in float32, and {scale} does not.")
        if self.tensor_scale and (not scale or format_of(scale).exponent_bits >= 8):
            raise located(
                ValueError,
                f"A scale in {scale or E8M0} already has float32's range. Drop `tensor_scale`.",
            )
        # Kept by name, so that two spellings of one format are equal.
        object.__setattr__(self, "element", element.name)
        object.__setattr__(self, "block_size", whole_number("block_size", self.block_size, 1))
        object.__setattr__(self, "scale", scale.name if scale else E8M0)


BLOCK_FORMATS = {
    "mxfp8_e4m3": BlockFormat("float8_e4m3fn", 32, E8M0),
    "mxfp8_e5m2": BlockFormat("float8_e5m2", 32, E8M0),
    "mxfp6_e3m2": BlockFormat("float6_e3m2fn", 32, E8M0),
    "mxfp6_e2m3": BlockFormat("float6_e2m3fn", 32, E8M0),
    "mxfp4_e2m1": BlockFormat("float4_e2m1fn", 32, E8M0),
    "nvfp4": BlockFormat("float4_e2m1fn", 16, "float8_e4m3fn", tensor_scale=True),
}


def format_named(format: DTypeLike | BlockFormat) -> DTypeLike | BlockFormat:
    """The block format or the dtype of this name."""
    if not isinstance(format, str):
        return format
    try:
        return BLOCK_FORMATS.get(format) or as_dtype(format)
    except TypeError:
        raise located(
            TypeError,
            f'There is no format {format!r}. Use a float dtype such as "float8_e4m3fn", '
            f'"float6_e3m2fn", "float6_e2m3fn", "float4_e2m1fn" or "tf32", a Format, a '
            f'BlockFormat, or one of {", ".join(BLOCK_FORMATS)}. `quantize` also takes "int8".',
        ) from None


def round_blocks(
    x: Tensor,
    format: BlockFormat,
    axes: Sequence[int],
    rounding: str = "nearest",
    noise: Noise | None = None,
) -> Tensor:
    """`x` with only the values of `format`. A block has `block_size` along each of the `axes`."""
    if not x.size:
        return x
    whole = x
    split: list[int] = []  # The shape, with each of the axes as two: which block, and where in it.
    inside = []
    for axis, length in enumerate(x.shape):
        if axis in axes:
            size = min(format.block_size, length)
            whole = padded(whole, axis, size)
            split += [whole.shape[axis] // size, size]
            inside.append(len(split) - 1)
        else:
            split.append(length)
    blocks = with_shape(whole, tuple(split))
    amax = reductions.max(abs(blocks), tuple(inside), keepdims=True)
    scaled, scale = scaled_blocks(blocks, amax, format)
    elements = round_elements(scaled, as_dtype(format.element), rounding, noise, saturate=True)
    rounded = with_shape(elements * scale, whole.shape)
    for axis in axes:
        if rounded.shape[axis] != x.shape[axis]:
            rounded = along(rounded, axis, slice(x.shape[axis]))
    return rounded


def padded(x: Tensor, axis: int, multiple: int) -> Tensor:
    """With zeros that fill the last block along `axis`. They change no maximum and no product."""
    if not (missing := -x.shape[axis] % multiple):
        return x
    shape = (*x.shape[:axis], missing, *x.shape[axis + 1 :])
    return concatenate([x, filled(x.spec.dtype.spec(shape), 0)], axis)


def scaled_blocks(blocks: Tensor, amax: Tensor, format: BlockFormat) -> tuple[Tensor, Tensor]:
    """The blocks over their scales, and the scales. `amax` is each block's largest magnitude."""
    top = largest(as_dtype(format.element))
    if format.scale == E8M0:
        scale = _power_of_two(amax, top, format.round_scale_up)
        return blocks * (1 / scale), scale  # As exact as dividing, and quicker.
    dtype = as_dtype(format.scale)
    if not format.tensor_scale:
        scale = _stored(amax / top, format)
        return blocks / scale, scale
    outer = scale_for(reductions.max(amax), top * largest(dtype))
    inner = _stored(amax / top / outer, format)
    # The order of these steps decides near ties, and is torchao's. `lift` changes no digit: it
    # keeps the reciprocal finite for a tiny tensor.
    lift = where(outer < 2.0**-60, 2.0**64, 1.0)
    return blocks * lift * (1 / (outer * lift) / inner), outer * inner


def _power_of_two(amax: Tensor, top: float, round_up: bool) -> Tensor:
    if round_up:
        scale = maximum(power_below(amax / top), 2.0**-127)
        scale = where(scale * top < amax, 2 * scale, scale)
    else:  # The largest magnitude gets the elements' top exponent, whatever its mantissa.
        scale = power_below(amax) * 2.0 ** -math.floor(math.log2(top))
    return where(isnan(amax), amax, clip(scale, 2.0**-127, 2.0**127))


def _stored(scale: Tensor, format: BlockFormat) -> Tensor:
    dtype = as_dtype(format.scale)
    of_scale = format_of(dtype)
    # NVFP4 keeps its scales normal. With no scale for the tensor, small blocks need the rest.
    lowest = of_scale.smallest_normal if format.tensor_scale else of_scale.smallest_subnormal
    scale = clip(scale, max(lowest, LOWEST_POWER), largest(dtype))
    return round_elements(scale, dtype, "up" if format.round_scale_up else "nearest")

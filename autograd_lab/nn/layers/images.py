"""Layers that slide a window over images of shape (batch, height, width, channels)."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from autograd_lab.base.arguments import one_of, whole_number
from autograd_lab.base.location import located
from autograd_lab.engine import Tensor, as_float
from autograd_lab.nn import activations
from autograd_lab.nn.config import Identifier
from autograd_lab.nn.graph import OpenShape
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.layers.affine import _Affine, expect_input, expect_shape, with_bias
from autograd_lab.numpy import pad
from autograd_lab.ops import reductions
from autograd_lab.ops.shapes import concatenate, reshape, stack

Pair = tuple[int, ...]
_AXES = "batch", "height", "width", "channels"


class Conv2D(_Affine):
    """A convolution, computed as one matrix product of the image's patches with the kernel.

    The kernel has shape (*kernel_size, channels, filters). `padding` is "valid" or "same".
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = (1, 1),
        padding: str = "valid",
        *,
        dilation_rate: int | Sequence[int] = (1, 1),
        activation: Identifier = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = whole_number("filters", filters, least=1)
        self.kernel_size = _pair("kernel_size", kernel_size)
        self.strides = _pair("strides", strides)
        self.padding = one_of("padding", padding, "valid", "same")
        self.dilation_rate = _pair("dilation_rate", dilation_rate)
        self.activation = activations.get(activation)

    def build(self, input_shape: OpenShape) -> None:
        expect_shape(self, input_shape, *_AXES)
        self.kernel = self._add_kernel((*self.kernel_size, input_shape[-1], self.filters))
        self.bias = self._add_bias((self.filters,))

    def call(self, x: Tensor) -> Tensor:
        expect_input(self, x, *_AXES, last=self.kernel.shape[2])
        patches = concatenate(_shifted(self, x, self.kernel_size, self.dilation_rate, 0), -1)
        y = patches @ reshape(self.kernel, (-1, self.filters))
        return activations.activate(self.activation, with_bias(y, self.bias))


class MaxPooling2D(Layer):
    """The largest value in each window. By default the windows do not overlap."""

    def __init__(
        self,
        pool_size: int | Sequence[int] = (2, 2),
        strides: int | Sequence[int] | None = None,
        padding: str = "valid",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.pool_size = _pair("pool_size", pool_size)
        self.strides = self.pool_size if strides is None else _pair("strides", strides)
        self.padding = one_of("padding", padding, "valid", "same")

    def call(self, x: Tensor) -> Tensor:
        expect_input(self, x, *_AXES)
        views = _shifted(self, as_float(x), self.pool_size, (1, 1), -math.inf)
        return reductions.max(stack(views), 0)


def _pair(name: str, value: int | Sequence[int]) -> Pair:
    sizes = value if isinstance(value, tuple | list) else (value, value)
    if len(sizes) != 2:
        raise located(ValueError, f"`{name}` must be one number or two, but got: {value!r}")
    return tuple(whole_number(name, size, least=1) for size in sizes)


_LARGEST_WINDOW = 4096


def _shifted(
    layer: Conv2D | MaxPooling2D, x: Tensor, window: Pair, dilation: Pair, fill: float
) -> list[Tensor]:
    """For each place in the window, the pixels that it covers as the window slides."""
    if math.prod(window) > _LARGEST_WINDOW:
        raise located(ValueError, f"A window can have {_LARGEST_WINDOW} pixels, but is {window}.")
    margins, slices = [], []
    for size, count, gap, stride in zip(x.shape[1:3], window, dilation, layer.strides, strict=True):
        reach = (count - 1) * gap + 1
        stops = -(-size // stride) if layer.padding == "same" else (size - reach) // stride + 1
        if stops < 1:
            raise located(
                ValueError,
                f"The {window} window of {layer.name!r} does not fit in images of shape {x.shape}. "
                'Use a smaller window, padding="same", or less pooling before it.',
            )
        travel = (stops - 1) * stride
        margin = max(travel + reach - size, 0)
        margins.append((margin // 2, margin - margin // 2))
        slices.append([slice(i, i + travel + 1, stride) for i in range(0, reach, gap)])
    if layer.padding == "same":
        x = pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)
    return [x[:, rows, columns] for rows, columns in itertools.product(*slices)]

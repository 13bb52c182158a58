"""Layers that slide a window along sequences or over images. The channels are the last axis."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from autograd_lab.base.arguments import one_of, whole_number
from autograd_lab.base.location import located
from autograd_lab.engine import Tensor, as_float, as_tensor, widen, with_dtype
from autograd_lab.nn import activations
from autograd_lab.nn.config import Identifier
from autograd_lab.nn.graph import OpenShape
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.layers.affine import _Affine, expect_input, expect_shape, with_bias
from autograd_lab.nn.layers.lora import AdaptedWeight, _LowRank
from autograd_lab.numpy import einsum, pad
from autograd_lab.ops import reductions
from autograd_lab.ops.shapes import concatenate, reshape, stack

Sizes = tuple[int, ...]
"""One for each axis that the window slides along."""
SizesLike = int | Sequence[int]

_SEQUENCES = "batch", "steps", "channels"
_IMAGES = "batch", "height", "width", "channels"
_LARGEST_WINDOW = 4096


class _Windowed(Layer):
    _axes: ClassVar[tuple[str, ...]]
    strides: Sizes
    padding: str

    def _sizes(self, name: str, value: SizesLike) -> Sizes:
        rank = len(self._axes) - 2
        sizes = value if isinstance(value, tuple | list) else (value,) * rank
        if len(sizes) != rank:
            wanted = "one number" if rank == 1 else "one number or two"
            raise located(ValueError, f"`{name}` must be {wanted}, but got: {value!r}")
        return tuple(whole_number(name, size, least=1) for size in sizes)

    def _shifted(
        self, x: Tensor, window: Sizes, dilation: Sizes | None = None, fill: float = 0
    ) -> list[Tensor]:
        """For each place in the window, the pixels that it covers as the window slides."""
        if math.prod(window) > _LARGEST_WINDOW:
            raise located(
                ValueError, f"A window can have {_LARGEST_WINDOW} pixels, but is {window}."
            )
        margins, slices, gaps = [], [], dilation or (1,) * len(window)
        for size, count, gap, stride in zip(x.shape[1:-1], window, gaps, self.strides, strict=True):
            reach = (count - 1) * gap + 1
            stops = (size - (reach if self.padding == "valid" else 1)) // stride + 1
            if stops < 1:
                raise located(
                    ValueError,
                    f"The {window} window of {self.name!r} does not fit in an input of shape "
                    f'{x.shape}. Use a smaller window, padding="same", or less pooling before it.',
                )
            travel = (stops - 1) * stride
            margin = max(travel + reach - size, 0)
            is_causal = self.padding == "causal"
            margins.append((reach - 1, 0) if is_causal else (margin // 2, margin - margin // 2))
            slices.append([slice(i, i + travel + 1, stride) for i in range(0, reach, gap)])
        if self.padding != "valid":
            x = pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)
        return [x[:, *place] for place in itertools.product(*slices)]


class _Convolution(_Affine, _LowRank, _Windowed):
    _paddings: ClassVar[tuple[str, ...]] = "valid", "same"
    kernel = AdaptedWeight()

    def __init__(
        self,
        filters: int,
        kernel_size: SizesLike,
        strides: SizesLike = 1,
        padding: str = "valid",
        *,
        dilation_rate: SizesLike = 1,
        groups: int = 1,
        activation: Identifier = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = whole_number("filters", filters, least=1)
        self.kernel_size = self._sizes("kernel_size", kernel_size)
        self.strides = self._sizes("strides", strides)
        self.padding = one_of("padding", padding, *self._paddings)
        self.dilation_rate = self._sizes("dilation_rate", dilation_rate)
        self.groups = whole_number("groups", groups, least=1)
        self.activation = activations.get(activation)
        self._in_each_group(self.filters, "filters")

    def _in_each_group(self, count: int, what: str) -> int:
        if count % self.groups:
            raise located(ValueError, f"`groups={self.groups}` must divide the {count} {what}.")
        return count // self.groups

    def build(self, input_shape: OpenShape) -> None:
        expect_shape(self, input_shape, *self._axes)
        channels = input_shape[-1] and self._in_each_group(input_shape[-1], "channels")
        self.kernel = self._add_kernel((*self.kernel_size, channels, self.filters))
        self.bias = self._add_bias((self.filters,))
        self._build_lora()

    def call(self, x: Tensor) -> Tensor:
        kernel, groups = self.kernel, self.groups
        channels = kernel.shape[-2]
        expect_input(self, x, *self._axes, last=groups * channels)
        views = self._shifted(x, self.kernel_size, self.dilation_rate)
        patches, stops = concatenate(views, -1), views[0].shape[:-1]
        if groups == 1:
            y = patches @ reshape(kernel, (-1, self.filters))
        else:  # The letters stand for the window, the groups, their channels and their filters.
            patches = reshape(patches, (*stops, len(views), groups, channels))
            kernel = reshape(kernel, (len(views), channels, groups, -1))
            y = reshape(einsum("...wgc,wcgf->...gf", patches, kernel), (*stops, self.filters))
        return activations.activate(self.activation, with_bias(y, self.bias))


class Conv1D(_Convolution):
    """A convolution along sequences of shape (batch, steps, channels), as `Conv2D` is over images.

    With `padding="causal"`, no output depends on a later step.
    """

    _axes, _paddings = _SEQUENCES, ("valid", "same", "causal")


class Conv2D(_Convolution):
    """A convolution, computed as one matrix product of the image's patches with the kernel.

    The kernel has shape (*kernel_size, channels / groups, filters): each of the `groups` of
    filters sees only its own part of the channels. `padding` is "valid" or "same".
    """

    _axes = _IMAGES

    def __init__(
        self,
        filters: int,
        kernel_size: SizesLike,
        strides: SizesLike = (1, 1),
        padding: str = "valid",
        *,
        dilation_rate: SizesLike = (1, 1),
        groups: int = 1,
        activation: Identifier = None,
        **kwargs: Any,
    ) -> None:
        kwargs.update(dilation_rate=dilation_rate, groups=groups, activation=activation)
        super().__init__(filters, kernel_size, strides, padding, **kwargs)


class _Pooling(_Windowed):
    def __init__(
        self,
        pool_size: SizesLike,
        strides: SizesLike | None = None,
        padding: str = "valid",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.pool_size = self._sizes("pool_size", pool_size)
        self.strides = self.pool_size if strides is None else self._sizes("strides", strides)
        self.padding = one_of("padding", padding, "valid", "same")

    def _windows(self, x: Tensor, fill: float) -> Tensor:
        """With the places of a window along a new first axis."""
        expect_input(self, x, *self._axes)
        return stack(self._shifted(as_float(x), self.pool_size, fill=fill))


class MaxPooling2D(_Pooling):
    """The largest value in each window. By default the windows do not overlap."""

    _axes = _IMAGES

    def __init__(
        self,
        pool_size: SizesLike = (2, 2),
        strides: SizesLike | None = None,
        padding: str = "valid",
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, **kwargs)

    def call(self, x: Tensor) -> Tensor:
        return reductions.max(self._windows(x, -math.inf), 0)


class AveragePooling2D(_Pooling):
    """The mean of each window, without its padding. By default the windows do not overlap."""

    _axes = _IMAGES

    def call(self, x: Tensor) -> Tensor:
        windows = self._windows(x, 0)
        if self.padding == "valid":
            return reductions.mean(windows, 0)
        inside = self._windows(as_tensor(np.ones((1, *x.shape[1:-1], 1), np.float32)), 0)
        mean = reductions.sum(widen(windows), 0) / reductions.sum(inside, 0)
        return with_dtype(mean, windows.spec.dtype)

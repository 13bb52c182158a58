"""Ops that slide a window over the last one, two or three axes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from autograd_lab import numpy as anp
from autograd_lab.dtypes import Shape, Spec
from autograd_lab.engine import Tensor, bind
from autograd_lab.importers.pytorch.rules.layers import same_dtype
from autograd_lab.importers.pytorch.rules.shapes import padded
from autograd_lab.importers.pytorch.rules.table import RULES, fused, rule
from autograd_lab.ops.arithmetic import stop_gradient, where
from autograd_lab.ops.matmul import product
from autograd_lab.ops.shapes import with_shape
from autograd_lab.ops.slicing import UNSLICE, along

Sizes = Sequence[int]


def _for_each_axis(count: int, *options: Sizes) -> list[Sizes]:
    return [list(sizes) * count if len(sizes) == 1 else sizes for sizes in options]


@rule("convolution")
def _convolution(
    out: Spec,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    """One product of the kernel with the patches of `x`."""
    same_dtype(x, weight, bias)
    window, stops = weight.shape[2:], out.shape[2:]
    strides, padding, dilation = _for_each_axis(len(window), strides, padding, dilation)
    reaches = [(size - 1) * gap for size, gap in zip(window, dilation, strict=True)]
    if is_transposed:  # That is an ordinary one, with zeros between the pixels.
        x, strides = _spread_out(x, strides), [1] * len(window)
        padding = [reach - margin for reach, margin in zip(reaches, padding, strict=True)]
        weight = anp.flip(weight, range(2, weight.ndim)).reshape(groups, -1, *weight.shape[1:])
        weight = anp.swapaxes(weight, 1, 2)
    sides = zip(x.shape[2:], stops, strides, padding, reaches, strict=True)
    x = padded(x, [(a, max((n - 1) * s + r + 1 - size - a, 0)) for size, n, s, a, r in sides])
    for i, (size, gap, stride, count) in enumerate(
        zip(window, dilation, strides, stops, strict=True)
    ):
        starts = range(0, size * gap, gap)
        parts = [slice(start, start + (count - 1) * stride + 1, stride) for start in starts]
        x = anp.stack([along(x, 2 + 2 * i, part) for part in parts], 2 + i)
    kernel = weight.reshape(groups, out.shape[1] // groups, -1)
    patches = with_shape(x, (len(x), groups, kernel.shape[2], math.prod(stops)))
    y = with_shape(product(kernel, patches), out.shape)
    return y if bias is None else y + with_shape(bias, (len(bias), *[1] * len(window)))


def _spread_out(x: Tensor, strides: Sizes) -> Tensor:
    steps = list(zip(x.shape, [1, 1, *strides], strict=True))
    shape = tuple([max((size - 1) * step + 1, 0) for size, step in steps])
    places = tuple([range(0, size * step, step) for size, step in steps])
    return x if shape == x.shape else bind(UNSLICE, x, windows=(places,), shape=shape)


# A pool has a table for each axis: in row i, the positions of window i. Some may be outside.


def _sliding(stops: Shape, *options: Sizes) -> Iterator[np.ndarray]:
    """The options are the window, the strides, the padding and the dilation."""
    for count, *each in zip(stops, *_for_each_axis(len(stops), *options), strict=True):
        size, stride, margin, gap = each
        yield np.arange(count)[:, None] * stride - margin + np.arange(size) * gap


def _adaptive(sizes: Shape, stops: Shape) -> Iterator[np.ndarray]:
    for size, count in zip(sizes, stops, strict=True):
        first, ends = np.arange(count) * size // count, -(np.arange(1, count + 1) * size // -count)
        table = first[:, None] + np.arange((ends - first).max(initial=1))
        yield np.where(table < ends[:, None], table, -1)


def _means(x: Tensor, tables: Sequence[np.ndarray], margins: Sizes, divisor: Any = None) -> Tensor:
    """Positions in the `margins` count as zeros, and those beyond do not count."""
    counts: Any = 1
    for axis, table, margin in zip(range(-len(tables), 0), tables, margins, strict=True):
        size, after = x.shape[axis], [1] * (-1 - axis)
        is_inside = (table >= 0) & (table < size)
        if table.shape == (1, size) and is_inside.all():
            windows = anp.expand_dims(x, axis - 1)
        else:
            windows = anp.take(x, table.clip(0, size - 1), axis)
        if not is_inside.all():
            windows = where(is_inside.reshape(*table.shape, *after), windows, 0)
        x = anp.sum(windows, axis)
        counts = counts * ((table >= -margin) & (table < size + margin)).sum(1).reshape(-1, *after)
    return x / (divisor or counts.astype(x.spec.dtype.compute))


def _largest(x: Tensor, tables: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
    """And where it is, in the flattened image. The first of equals gets the whole gradient."""
    outer, image = x.shape[: -len(tables)], x.shape[-len(tables) :]
    best = stop_gradient(x)
    places = anp.broadcast_to(np.arange(math.prod(image)).reshape(image), x.shape)
    for axis, table in enumerate(tables[::-1], 1):
        is_inside = (table >= 0) & (table < x.shape[-axis])
        first = np.take_along_axis(table, is_inside.argmax(1)[:, None], 1)
        table = np.where(is_inside, table, first)
        best, places = (anp.take(y, table, -axis) for y in (best, places))
        winners = anp.argmax(best, -axis, keepdims=True)
        best, places = (
            anp.take_along_axis(y, winners, -axis).squeeze(-axis) for y in (best, places)
        )
    x, flat = [with_shape(y, (*outer, math.prod(y.shape[len(outer) :]))) for y in (x, places)]
    return with_shape(anp.take_along_axis(x, flat, -1), places.shape), places


def _add_pools(axes: int) -> None:
    @rule(f"avg_pool{axes}d")
    @fused
    def average(
        out: Spec,
        x: Tensor,
        window: Sizes,
        strides: Sizes,
        padding: Sizes,
        ceil_mode: bool,
        counts_padding: bool,
        divisor: int | None,
    ) -> Tensor:
        tables = list(_sliding(out.shape[-axes:], window, strides or window, padding, [1]))
        (margins,) = _for_each_axis(axes, padding if counts_padding else [0])
        return _means(x, tables, margins, divisor)

    @rule(f"max_pool{axes}d_with_indices")
    def largest(outs: Any, x: Tensor, window: Sizes, strides: Sizes, *options: Any) -> Any:
        return _largest(
            x, list(_sliding(outs[0].shape[-axes:], window, strides or window, *options[:2]))
        )

    RULES[f"max_pool{axes}d"] = lambda out, *args: largest([out], *args)[0]
    RULES[f"_adaptive_avg_pool{axes}d"] = RULES[f"adaptive_avg_pool{axes}d"] = fused(
        lambda out, x, _: _means(x, list(_adaptive(x.shape[-axes:], out.shape[-axes:])), [0] * axes)
    )
    RULES[f"adaptive_max_pool{axes}d"] = lambda outs, x, _: _largest(
        x, list(_adaptive(x.shape[-axes:], outs[0].shape[-axes:]))
    )


_add_pools(2)
_add_pools(3)
RULES["max_pool1d"] = lambda out, x, window, strides, *options: _largest(
    x, list(_sliding(out.shape[-1:], window, strides or window, *options[:2]))
)[0]


def _antialiased(name: str) -> None:
    """It is linear along each axis, so PyTorch's answer for an identity is the matrix."""

    def resize(out: Spec, x: Tensor, size: Sizes, aligns: bool, *scales: float | None) -> Tensor:
        for old, new, scale in zip(x.shape[-2:], out.shape[-2:], scales, strict=True):
            identity = torch.eye(old, dtype=torch.float64)[None, None]
            matrix = getattr(torch.ops.aten, name)(identity, [old, new], aligns, None, scale)[0, 0]
            x = product(x.mT, matrix.numpy().astype(x.spec.dtype.compute))
        return x

    RULES[f"{name}.default"] = fused(resize)


_antialiased("_upsample_bilinear2d_aa")
_antialiased("_upsample_bicubic2d_aa")

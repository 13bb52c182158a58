"""Ops that only rearrange values."""

import itertools
from collections.abc import Sequence

from autograd_lab import numpy as anp
from autograd_lab.dtypes import Spec
from autograd_lab.engine import Operand, Tensor, bind, with_dtype
from autograd_lab.importers.pytorch.rules.table import rule
from autograd_lab.ops.shapes import with_shape
from autograd_lab.ops.slicing import UNSLICE, along

_RESHAPES = (
    "view",
    "_unsafe_view",
    "_reshape_alias",
    "squeeze",
    "unsqueeze",
    "squeeze_",
    "unsqueeze_",
)

rule(*_RESHAPES)(lambda out, x, *details: with_shape(x, out.shape))
rule("alias", "detach", "detach_", "expand")(lambda out, x, *details, **options: x)
rule("t", "t_")(lambda out, x: x.T if x.ndim == 2 else x)
rule("transpose", "transpose_")(lambda out, x, i, j: anp.swapaxes(x, i, j) if x.ndim else x)
rule("permute")(lambda out, x, axes: anp.transpose(x, axes))
rule("select")(lambda out, x, axis, index: along(x, axis % x.ndim, index))
rule("flip")(lambda out, x, axes: anp.flip(x, axes) if x.ndim else x)
rule("repeat")(lambda out, x, counts: anp.tile(x, counts))
rule("tril")(lambda out, x, diagonal: anp.tril(x, diagonal))
rule("triu")(lambda out, x, diagonal: anp.triu(x, diagonal))
rule("unbind")(lambda out, x, axis: anp.unstack(x, axis=axis))
rule("stack")(lambda out, parts, axis: anp.stack([with_dtype(x, out.dtype) for x in parts], axis))


@rule("slice")
def _slice(out: Spec, x: Tensor, axis: int, start: int, stop: int, step: int) -> Tensor:
    return x if out.shape == x.shape else along(x, axis % x.ndim, slice(start, stop, step))


@rule("split.Tensor", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def _split(outs: Sequence[Spec], x: Tensor, sizes: object, axis: int) -> list[Tensor]:
    edges = itertools.accumulate([out.shape[axis] for out in outs], initial=0)
    return [along(x, axis % x.ndim, slice(*pair)) for pair in itertools.pairwise(edges)]


@rule("cat")
def _cat(out: Spec, parts: Sequence[Tensor], axis: int) -> Tensor:
    """An empty vector joins tensors of any shape."""
    kept = [with_dtype(x, out.dtype) for x in parts if x.shape != (0,)] or parts[:1]
    return anp.concatenate(kept, axis) if len(kept) > 1 else kept[0]


@rule("constant_pad_nd")
def _pad(out: Spec, x: Tensor, amounts: Sequence[int], value: Operand) -> Tensor:
    """The amounts go from the last axis backward."""
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    return padded(x, pairs, value)


def padded(x: Tensor, margins: Sequence[tuple[int, int]], value: Operand = 0) -> Tensor:
    """Around the last axes. A negative margin cuts."""
    margins = [(0, 0)] * (x.ndim - len(margins)) + list(margins)
    sides = list(zip(x.shape, margins, strict=True))
    if min(map(min, margins), default=0) < 0:
        x = x[tuple([slice(max(-a, 0), max(n + min(b, 0), 0)) for n, (a, b) in sides])]
    widths = [(max(a, 0), max(b, 0)) for a, b in margins]
    if not any(map(any, widths)):
        return x
    if value:
        return anp.pad(x, widths, constant_values=value)
    window = tuple([range(a, a + n) for n, (a, _) in zip(x.shape, widths, strict=True)])
    shape = tuple([a + n + b for n, (a, b) in zip(x.shape, widths, strict=True)])
    return bind(UNSLICE, x, windows=(window,), shape=shape)

"""Joining, splitting, padding and repeating"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from autograd_lab.base.arguments import one_of
from autograd_lab.base.location import located
from autograd_lab.dtypes import DTypeLike
from autograd_lab.engine import Operand, Tensor, as_operand, as_tensor, promote
from autograd_lab.numpy import _shared
from autograd_lab.numpy._reshaping import atleast_1d, atleast_2d, atleast_3d, ndim
from autograd_lab.numpy._shared import flat, flat_or_along, fresh, known_now
from autograd_lab.ops import shapes
from autograd_lab.ops.axes import AxisLike, ShapeLike, as_axes, as_axis, as_shape
from autograd_lab.ops.shapes import (
    concatenate,
    promote_parts,
    reshape,
    spread_to,
    stack,
    with_shape,
)
from autograd_lab.ops.slicing import along
from autograd_lab.ops.taking import take_along

__all__ = [
    "append", "array_split", "block", "column_stack", "concat", "concatenate", "delete", "dsplit",
    "dstack", "hsplit", "hstack", "insert", "pad", "repeat", "resize", "roll", "split", "stack",
    "tile", "unstack", "vsplit", "vstack",
]  # fmt: skip


def vstack(tup: Iterable[Operand], *, dtype: DTypeLike | None = None) -> Tensor:
    """Joins tensors one below the other. A vector counts as a row."""
    return concatenate([atleast_2d(x) for x in promote_parts("vstack", tup, dtype)])


def hstack(tup: Iterable[Operand], *, dtype: DTypeLike | None = None) -> Tensor:
    """Joins tensors side by side, or vectors end to end."""
    parts = [atleast_1d(x) for x in promote_parts("hstack", tup, dtype)]
    return concatenate(parts, 1 if parts[0].ndim > 1 else 0)


def dstack(tup: Iterable[Operand]) -> Tensor:
    """Joins tensors along their third axis."""
    return concatenate([atleast_3d(x) for x in promote_parts("dstack", tup)], 2)


def column_stack(tup: Iterable[Operand]) -> Tensor:
    """Joins tensors side by side. A vector counts as a column."""
    parts = promote_parts("column_stack", tup)
    return concatenate([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in parts], 1)


def block(arrays: Operand) -> Tensor:
    """Assembles nested lists of blocks. The innermost lists join along the last axis."""

    def leaves(item: Any, depth: int) -> list[tuple[Any, int]]:
        if not isinstance(item, list):
            return [(item, depth)]
        return [leaf for inner in item for leaf in leaves(inner, depth + 1)]

    found = leaves(arrays, 0)
    if len({depth for _, depth in found}) != 1 or any(isinstance(x, tuple) for x, _ in found):
        raise located(ValueError, "block needs lists, not tuples, that are nested equally deep.")
    rank = max(found[0][1], *(ndim(x) for x, _ in found))
    blocks = iter(promote(*(x for x, _ in found)))

    def assemble(item: Any, axis: int) -> Tensor:
        if isinstance(item, list):
            return concatenate([assemble(inner, axis + 1) for inner in item], axis)
        x = next(blocks)
        return with_shape(x, (1,) * (rank - x.ndim) + x.shape)

    return fresh(assemble(arrays, -found[0][1]), arrays)


def append(arr: Operand, values: Operand, axis: int | None = None) -> Tensor:
    """`arr` followed by `values`. Both are flattened unless `axis` is given."""
    return concatenate([arr, values], axis)


def array_split(ary: Operand, indices_or_sections: Operand, axis: int = 0) -> list[Tensor]:
    """Cuts at the given indices, or into a number of parts whose sizes differ by at most 1."""
    x = as_tensor(ary)
    axis, cuts = as_axis(axis, x.ndim), known_now(indices_or_sections, "Where to split")
    if not cuts.ndim:
        if cuts < 1:
            raise located(ValueError, f"Cannot split into {cuts} parts.")
        size, extra = divmod(x.shape[axis], operator.index(cuts))
        cuts = np.array([i * size + min(i, extra) for i in range(1, cuts)])
    edges = itertools.pairwise([0, *cuts.tolist(), None])
    return [along(x, axis, slice(start, stop)) for start, stop in edges]


def split(ary: Operand, indices_or_sections: Operand, axis: int = 0) -> list[Tensor]:
    """Cuts at the given indices, or into a number of equal parts."""
    parts = array_split(ary, indices_or_sections, axis)
    if not ndim(indices_or_sections) and parts[0].shape[axis] != parts[-1].shape[axis]:
        length = sum(part.shape[axis] for part in parts)
        raise located(
            ValueError,
            f"An axis of size {length} has no {len(parts)} equal parts. array_split allows that.",
        )
    return parts


def vsplit(ary: Operand, indices_or_sections: Operand) -> list[Tensor]:
    """`split` between rows."""
    return split(_shared.with_axes("vsplit", ary, 2), indices_or_sections, 0)


def hsplit(ary: Operand, indices_or_sections: Operand) -> list[Tensor]:
    """`split` between columns, or along a vector."""
    return split(ary, indices_or_sections, 1 if ndim(ary) > 1 else 0)


def dsplit(ary: Operand, indices_or_sections: Operand) -> list[Tensor]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)


def unstack(x: Operand, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along `axis`, which `stack` would join again."""
    return tuple(shapes.unstack(shapes.with_axis_at(as_tensor(x), axis, 0)))


def tile(A: Operand, reps: ShapeLike) -> Tensor:
    """Repeats the whole tensor, `reps[i]` times along axis i."""
    x, counts = as_tensor(A), as_shape(reps)
    sizes = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, sizes, strict=True))
    spaced = with_shape(x, tuple(n for size in sizes for n in (1, size)))
    copies = spread_to(spaced, tuple(n for pair in pairs for n in pair))
    return reshape(copies, [count * size for count, size in pairs])


def repeat(a: Operand, repeats: Operand, axis: int | None = None) -> Tensor:
    """Repeats each element, by one count for all or by its own."""
    (x, axis), counts = flat_or_along(a, axis), known_now(repeats, "How often to repeat")
    if counts.size != 1 or counts.min() < 0:
        return take_along(x, as_tensor(np.repeat(np.arange(x.shape[axis]), counts)), axis)
    count, before, after = operator.index(counts.item()), x.shape[: axis + 1], x.shape[axis + 1 :]
    copies = spread_to(with_shape(x, (*before, 1, *after)), (*before, count, *after))
    return reshape(copies, (*before[:-1], before[-1] * count, *after))


def resize(a: Operand, new_shape: ShapeLike) -> Tensor:
    """Fills a new shape with the elements in order, starting again when they run out."""
    x = flat(a)
    x = x if x.size else append(x, as_tensor(0, x.spec.dtype))
    return x[np.resize(np.arange(x.size), as_shape(new_shape))]


def roll(a: Operand, shift: Operand, axis: AxisLike = None) -> Tensor:
    """Shifts the elements along `axis`. Those that leave at one end come back at the other."""
    x = as_tensor(a)
    if axis is None:
        return reshape(roll(flat(x), shift, 0), x.shape)
    if isinstance(shift, Tensor) and not shift.ndim and not ndim(axis):  # It may be traced.
        (axis,) = as_axes(axis, x.ndim)
        sources = (as_tensor(np.arange(x.shape[axis])) - shift) % max(x.shape[axis], 1)
        return take_along(x, sources, axis)
    for steps, along_axis in np.broadcast(known_now(shift, "Several shifts of roll"), axis):
        axis = as_axis(along_axis, x.ndim)
        cut = -operator.index(steps) % max(x.shape[axis], 1)
        x = concatenate([along(x, axis, slice(cut, None)), along(x, axis, slice(cut))], axis)
    return fresh(x, a)


def pad(
    array: Operand, pad_width: Operand, mode: str = "constant", *, constant_values: Operand = None
) -> Tensor:
    """Extends each axis. `mode` is "constant", "edge", "reflect", "symmetric" or "wrap"."""
    one_of("mode", mode, "constant", "edge", "reflect", "symmetric", "wrap")
    x, widths = as_tensor(array), known_now(pad_width, "The width of a padding")
    fits = widths.ndim <= 2 and all(
        size in (1, wanted) for size, wanted in zip(widths.shape[::-1], (2, x.ndim), strict=False)
    )
    if widths.dtype.kind not in "iu" or not fits or (widths < 0).any():
        raise located(
            ValueError,
            "`pad_width` must be a count, a pair (before, after) or a pair for each of the "
            f"{x.ndim} axes, with nothing negative, but got {pad_width}.",
        )
    if mode != "constant" and constant_values is not None:
        raise located(ValueError, f'`constant_values` needs mode="constant", not {mode!r}.')
    fill = as_tensor(0 if constant_values is None else constant_values, x.spec.dtype)
    fill = spread_to(fill, (x.ndim, 2)) if fill.ndim else fill
    for axis, pair in enumerate(np.broadcast_to(widths, (x.ndim, 2)).tolist()):
        if not any(pair):
            continue
        if mode != "constant":
            sources = np.pad(np.arange(x.shape[axis]), pair, mode)  # type: ignore[call-overload]
            x = take_along(x, as_tensor(sources), axis)
            continue
        edges = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in pair]
        before, after = (spread_to(fill[axis, i] if fill.ndim else fill, edges[i]) for i in (0, 1))
        x = concatenate([before, x, after], axis)
    return fresh(x, array)


def _places(obj: Operand | slice, use: str) -> np.ndarray | slice:
    if isinstance(obj, slice):
        return obj
    places = known_now(obj, use)
    return places if places.size else places.astype(int)


def delete(arr: Operand, obj: Operand | slice, axis: int | None = None) -> Tensor:
    """A copy without the slices at the indices `obj`."""
    x, axis = flat_or_along(arr, axis)
    kept = np.delete(np.arange(x.shape[axis]), _places(obj, "What to delete"))
    return take_along(x, as_tensor(kept), axis)


def insert(arr: Operand, obj: Operand | slice, values: Operand, axis: int | None = None) -> Tensor:
    """A copy with `values` put in before the indices `obj`."""
    (x, axis), new = flat_or_along(arr, axis), as_operand(values)
    # Let NumPy insert the elements' positions, and read the values from there.
    old, added = np.arange(x.size).reshape(x.shape), np.arange(new.size).reshape(new.shape)
    sources = np.insert(old, _places(obj, "Where to insert"), x.size + added, axis)
    return append(x, as_tensor(new, x.spec.dtype))[sources]


concat = concatenate

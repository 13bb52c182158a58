"""Reading and writing at indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from autograd_lab import numpy as anp
from autograd_lab.dtypes import Spec
from autograd_lab.engine import Operand, Tensor, as_tensor, bind
from autograd_lab.importers.pytorch.convert import refusal
from autograd_lab.importers.pytorch.rules.table import rewrite, rule
from autograd_lab.ops.arithmetic import stop_gradient, where
from autograd_lab.ops.gathering import WRAP_INDEX, index_error
from autograd_lab.ops.shapes import spread_to, with_shape

Indices = Sequence[Any]


def _from_zero(indices: Tensor, size: int) -> Tensor:
    """Outside square brackets, PyTorch does not count a negative index from the end."""
    if type(indices) is Tensor and (lowest := np.min(indices.array, initial=0)) < 0:
        raise index_error(int(lowest), size)
    return indices


def _as_index(indices: Indices) -> tuple[Any, ...]:
    return tuple([slice(None) if x is None else x for x in indices])


@rewrite("index.Tensor", "_unsafe_index")
def _index_by_masks(x: torch.Tensor, indices: Indices) -> Any:
    """How many elements a mask picks must be known before the result's shape can be."""
    is_mask = [y is not None and y.dtype in (torch.bool, torch.uint8) for y in indices]
    if not any(is_mask):
        return NotImplemented
    parts = [y.nonzero().unbind(1) if m else [y] for y, m in zip(indices, is_mask, strict=True)]
    return torch.ops.aten.index(x, [y for part in parts for y in part])


rule("index.Tensor", "_unsafe_index")(lambda out, x, indices: x[_as_index(indices)])


@rule("index_put", "_unsafe_index_put", "_index_put_impl")
def _index_put(
    out: Spec, x: Tensor, indices: Indices, values: Tensor, accumulate: bool, *_: Any
) -> Tensor:
    place = x.at[indices[0] if len(indices) == 1 else _as_index(indices)]
    while values.shape[:1] == (1,):
        values = values[0]
    return place.add(values) if accumulate else place.set(values)


@rewrite("masked_select")
def _masked_select(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


@rule("masked_scatter")
def _masked_scatter(out: Spec, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = spread_to(mask, out.shape)
    turns = with_shape(anp.cumsum(mask.reshape(-1)), out.shape) - 1
    return where(mask, source.reshape(-1)[where(mask, turns, 0)], x) if source.size else x


@rule("embedding")
def _embedding(
    out: Spec, table: Tensor, ids: Tensor, padding: int, scales_by_count: bool, sparse: bool
) -> Tensor:
    if scales_by_count:
        raise refusal("an embedding with `scale_grad_by_freq`", "Turn that option off.")
    rows = table[_from_zero(ids, len(table))]
    return rows if padding < 0 else where((ids == padding)[..., None], stop_gradient(rows), rows)


@rule("index_select")
def _index_select(out: Spec, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    x = with_shape(x, x.shape or (1,))
    return with_shape(anp.take(x, _from_zero(indices, x.shape[axis]), axis), out.shape)


def _places(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """In the flattened `x`: `indices` along one axis, and each element's own place on the rest."""
    shape, indices = x.shape or (1,), with_shape(indices, indices.shape or (1,))
    strides = [int(np.prod(shape[i + 1 :])) for i in range(len(shape))]
    own = np.ix_(
        *[np.arange(n) * stride for n, stride in zip(indices.shape, strides, strict=False)]
    )
    others = sum([steps for i, steps in enumerate(own) if i != axis % len(shape)], np.int64(0))
    chosen = bind(WRAP_INDEX, _from_zero(indices, shape[axis]).astype(int), size=shape[axis])
    return (chosen * strides[axis] + others).reshape(-1)


def _values_for(indices: Tensor, source: Operand, x: Tensor) -> Tensor:
    source = as_tensor(source, x.spec.dtype)
    source = source[tuple(map(slice, indices.shape))] if source.ndim else source
    return spread_to(source, indices.shape or source.shape).reshape(-1)


@rule("gather")
def _gather(out: Spec, x: Tensor, axis: int, indices: Tensor, sparse_grad: bool = False) -> Tensor:
    return with_shape(x.reshape(-1)[_places(x, axis, indices)], out.shape)


@rule("scatter.src", "scatter.value")
def _scatter(out: Spec, x: Tensor, axis: int, indices: Tensor, source: Operand) -> Tensor:
    place = x.reshape(-1).at[_places(x, axis, indices)]
    return with_shape(place.set(_values_for(indices, source, x)), out.shape) if indices.size else x


@rule("scatter_add")
def _scatter_add(out: Spec, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    place = x.reshape(-1).at[_places(x, axis, indices)]
    return with_shape(place.add(_values_for(indices, source, x)), out.shape) if indices.size else x


@rule("scatter_reduce")
def _scatter_reduce(
    out: Spec,
    x: Tensor,
    axis: int,
    indices: Tensor,
    source: Tensor,
    how: str,
    include_self: bool = True,
) -> Tensor:
    if how == "prod":
        raise refusal('`scatter_reduce` with "prod"', "Sum the logarithms.")
    if not indices.size:
        return x
    x, places, values = x.reshape(-1), _places(x, axis, indices), _values_for(indices, source, x)
    if include_self:
        places, values = anp.concat([anp.arange(x.size), places]), anp.concat([x, values])
    counts = anp.ones(values.shape, bool)
    if how in ("amax", "amin"):  # It is the mean of those that tie, so they share the gradient.
        order = anp.argsort(values)[:: 1 if how == "amax" else -1]
        counts = values == x.at[places[order]].set(values[order])[places]
    total = anp.zeros_like(x).at[places].add(where(counts, values, 0))
    count = anp.zeros(x.shape, int).at[places].add(counts.astype(int))
    if how != "sum":
        divide = anp.divide if x.spec.dtype.is_float else anp.floor_divide
        total = divide(total, anp.maximum(count, 1))
    return with_shape(where(count > 0, total, x), out.shape)


@rewrite("embedding_bag")
def _embedding_bag(
    table: torch.Tensor,
    ids: torch.Tensor,
    offsets: torch.Tensor,
    scales_by_count: bool,
    mode: int,
    sparse: bool,
    weights: torch.Tensor | None,
    has_last_offset: bool,
    padding: int | None = None,
) -> tuple[torch.Tensor, ...]:
    """The other three results are only for PyTorch's own backward pass."""
    rows = torch.embedding(table, ids, -1, scales_by_count)
    rows = rows if weights is None else rows * weights[:, None]
    count = len(offsets) - has_last_offset
    bags = torch.searchsorted(offsets.contiguous(), torch.arange(len(ids)), right=True) - 1
    bags = bags if padding is None else bags.masked_fill(ids == padding % len(table), count)
    totals = rows.new_zeros(count + 1, rows.shape[1]).scatter_reduce(
        0, bags[:, None].expand_as(rows), rows, ("sum", "mean", "amax")[mode], include_self=False
    )
    return totals[:count], bags, offsets.clone(), offsets.clone()

"""NumPy's `x[index]` and `x.at[index]`, reduced to a slice, a transpose and one gather."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.dtypes import Shape
from autograd_lab.engine import LEVEL, Op, Operand, Tensor, as_operand, as_tensor, bind, with_dtype
from autograd_lab.engine.convert import placed
from autograd_lab.engine.op import broadcast_shapes
from autograd_lab.engine.traced import TracedTensor, TracedValueError
from autograd_lab.ops import gathering
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.gathering import WRAP_INDEX, as_indices, index_error
from autograd_lab.ops.shapes import spread_to, with_shape
from autograd_lab.ops.slicing import SLICE, Window
from autograd_lab.ops.taking import Layout, take_along, take_rows


def getitem(x: Operand, index: Any) -> Tensor:
    """`x[index]`, in every form that NumPy allows."""
    x = as_tensor(x)
    if type(index) is int and x.spec.ndim:
        return bind(SLICE, x, window=(_position(index, x.spec.shape[0]),))
    entries = [_entry(entry) for entry in (index if isinstance(index, tuple) else (index,))]
    if len(entries) > 1 and not LEVEL.value.staged:
        # As a number, `label` in `x[i, label]` makes a slice, and a loop of those is linear.
        entries = [int(entry) if _is_one_index(entry) else entry for entry in entries]
    has_arrays = any(isinstance(entry, Tensor) for entry in entries)
    # NumPy's rule: beside an index array, a plain integer counts as one too.
    arrays_at = [i for i, entry in enumerate(entries) if isinstance(entry, Tensor | int)]
    adjacent = has_arrays and arrays_at[-1] - arrays_at[0] == len(arrays_at) - 1

    window: list[int | range] = []
    shape: list[int] = []  # After slicing, with new axes in and indexed axes still whole.
    arrays: dict[int, Tensor] = {}
    for entry in _fill_ellipsis(entries, x.ndim):
        if entry is None:
            shape.append(1)
        elif isinstance(entry, slice):
            try:
                positions = range(*entry.indices(x.shape[len(window)]))
            except TracedValueError as error:
                x = take_along(x, _traced_slice(entry, x.shape[len(window)], error), len(window))
                positions = range(x.shape[len(window)])
            window.append(positions)
            shape.append(len(positions))
        elif isinstance(entry, int) and not has_arrays:
            window.append(_position(entry, x.shape[len(window)]))
        else:
            sizes = x.shape[len(window) : len(window) + _axes_used(entry)]
            window.extend(map(range, sizes))
            for size, indices in zip(sizes or (1,), _index_arrays(entry, sizes), strict=True):
                arrays[len(shape)] = indices
                shape.append(size)

    while window and window[-1] == range(x.shape[len(window) - 1]):
        window.pop()
    if arrays:
        return _take(x, tuple(window), tuple(shape), arrays, min(arrays) if adjacent else 0)
    return with_shape(bind(SLICE, x, window=tuple(window)), tuple(shape))


def _traced_slice(entry: slice, size: int, error: TracedValueError) -> Tensor:
    """The indices of a slice such as `i : i + 3`, whose length is known but not its place."""
    length = None
    if entry.start is not None and entry.stop is not None:
        start, stop = as_indices(entry.start), as_indices(entry.stop)
        span = stop - start
        length = span._same_integer() if isinstance(span, TracedTensor) else int(span)
    if length is None:
        raise located(
            TracedValueError,
            "A slice can start at a traced position if it ends a fixed number after that, as in "
            f"x[i : i + 3]. For a length that varies, keep the shape and use a mask. {error}",
        ) from None
    indices = start + np.arange(0, length, 1 if entry.step is None else operator.index(entry.step))
    # NumPy would cut short a slice that passes an end, as -2:1 does. Here that must be an error.
    return where((start < 0) == (stop < 0), indices, size)


def _is_one_index(entry: object) -> bool:
    return type(entry) is Tensor and not entry.ndim and entry.spec.dtype.is_integer


def _position(index: int, size: int) -> int:
    if not -size <= index < size:
        raise index_error(index, size)
    return index % size


def _entry(entry: Any) -> Any:
    if entry is None or entry is Ellipsis or isinstance(entry, slice):
        return entry
    if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
        return operator.index(entry)
    if isinstance(entry, str):
        raise located(IndexError, f"A tensor has no named columns, but got the index {entry!r}.")
    tensor = as_tensor(entry)
    return tensor if tensor.spec.dtype.is_bool else as_indices(tensor)


def _axes_used(entry: Any) -> int:
    if isinstance(entry, Tensor) and entry.spec.dtype.is_bool:
        return entry.ndim
    return 0 if entry is None or entry is Ellipsis else 1


def _fill_ellipsis(entries: list[Any], ndim: int) -> list[Any]:
    used = sum(map(_axes_used, entries))
    if used > ndim:
        raise located(IndexError, f"Too many indices: {used} for a tensor with {ndim} axes.")
    places = [i for i, entry in enumerate(entries) if entry is Ellipsis]
    if len(places) > 1:
        raise located(IndexError, "An index can have only one ellipsis (...).")
    place = places[0] if places else len(entries)
    return [*entries[:place], *[slice(None)] * (ndim - used), *entries[place + 1 :]]


def _index_arrays(entry: Any, sizes: Shape) -> list[Tensor]:
    entry = as_tensor(entry)
    if not entry.spec.dtype.is_bool:
        return [entry]
    if entry.shape != sizes:
        raise located(IndexError, f"A mask of shape {entry.shape} cannot index sizes {sizes}.")
    mask = entry._concrete("A boolean mask as an index (try where(mask, x, 0))")
    return [placed(as_indices(found), like=entry) for found in np.nonzero(np.atleast_1d(mask))]


def _take(
    x: Tensor, window: Window, shape: Shape, arrays: dict[int, Tensor], destination: int
) -> Tensor:
    """Indexes several axes of `shape` at once by merging them into one."""
    rest = [axis for axis in range(len(shape)) if axis not in arrays]
    sizes, (flat, *others) = [shape[axis] for axis in arrays], arrays.values()
    if others:
        try:
            np.broadcast_shapes(*(indices.shape for indices in arrays.values()))
        except ValueError:
            shapes = " and ".join(str(indices.shape) for indices in arrays.values())
            raise located(IndexError, f"Index arrays of shapes {shapes} do not match.") from None
        flat = bind(WRAP_INDEX, flat, size=sizes[0])
        for size, indices in zip(sizes[1:], others, strict=True):
            flat = flat * size + bind(WRAP_INDEX, indices, size=size)
    rows = (math.prod(sizes), *[shape[axis] for axis in rest])
    return take_rows(x, Layout(window, shape, (*arrays, *rest), rows), flat, destination)


class At:
    """`x.at[index].set(values)` and `.add(values)`: changed copies of an immutable tensor."""

    def __init__(self, x: Operand, index: Any = ...) -> None:
        self._x, self._index = x, index

    def __getitem__(self, index: Any) -> At:
        return At(self._x, index)

    def get(self) -> Tensor:
        return getitem(self._x, self._index)

    def set(self, values: Operand) -> Tensor:
        """A copy with `values` at the index. Where an index repeats, the last value wins."""
        return self._scatter(gathering.SCATTER_SET, values)

    def add(self, values: Operand) -> Tensor:
        """A copy with `values` added at the index. Where an index repeats, all are added."""
        return self._scatter(gathering.SCATTER_ADD, values)

    def _scatter(self, op: Op, values: Operand) -> Tensor:
        x, values = as_tensor(self._x), as_operand(values)
        if values.spec.dtype.is_float and not x.spec.dtype.is_float:
            raise located(
                TypeError, f"Floats put into a tensor of {x.dtype} would be truncated. Cast one."
            )
        first: Any = None if isinstance(self._index, tuple) or not x.ndim else _entry(self._index)
        is_mask = isinstance(first, Tensor) and first.spec.dtype.is_bool
        if is_mask and not values.ndim and first.shape == x.shape[: first.ndim]:
            # One value fits however many places the mask picks, so this works under jit too.
            mask = with_shape(first, first.shape + (1,) * (x.ndim - first.ndim))
            values = with_dtype(values, x.spec.dtype)
            return where(mask, x + values if op is gathering.SCATTER_ADD else values, x)
        if isinstance(first, int | Tensor) and not is_mask:
            rows, places = x, as_indices(first)
        else:  # Index the elements' own positions, and so learn which ones are meant.
            rows = with_shape(x, (x.size,))
            places = getitem(np.arange(x.size).reshape(x.shape), self._index)
        shape = places.shape + rows.shape[1:]
        if broadcast_shapes("at[]", shape, values.shape) != shape:
            raise located(ValueError, f"Cannot put shape {values.shape} into shape {shape}.")
        values = spread_to(with_dtype(values, x.spec.dtype), shape)
        return with_shape(bind(op, rows, values, places), x.shape)

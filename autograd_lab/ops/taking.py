"""Indexing any axes by index tensors: bring them to the front as one axis, and take rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from autograd_lab.dtypes import Array, DType, Shape, Spec
from autograd_lab.engine import Flags, Gradient, Op, Operand, Tensor, as_tensor, bind
from autograd_lab.engine.backward import total
from autograd_lab.ops.axes import as_axis
from autograd_lab.ops.gathering import GATHER, TAKE, IndexedSlices, RowGradient, as_indices
from autograd_lab.ops.shapes import moveaxis, rearranging_op, transpose, with_shape
from autograd_lab.ops.slicing import SLICE, SliceGradient, Window, numpy_index

AS_ONE_OP_FROM = 4096
"""Smaller tensors go through the ops of a `Layout` one by one, where a trace can show them."""


class Layout(NamedTuple):
    """How a tensor becomes rows: sliced, given new axes, transposed, and its first axes merged."""

    window: Window
    shape: Shape
    order: tuple[int, ...]
    rows: Shape

    def of(self, x: Tensor) -> Tensor:
        x = bind(SLICE, x, window=self.window) if self.window else x
        return with_shape(_in_order(with_shape(x, self.shape), self.order), self.rows)

    def undone(self, rows: Tensor, x: Spec) -> Gradient:
        """The gradient of `x`, given that of its rows."""
        moved = with_shape(rows, tuple([self.shape[axis] for axis in self.order]))
        g = _in_order(moved, [self.order.index(axis) for axis in range(len(self.order))])
        g = with_shape(g, SLICE.result(x, self.window).shape)
        return SliceGradient(g, self.window, x.shape) if self.window else g


def _in_order(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == sorted(order) else transpose(x, order)


class LaidOutGradient(NamedTuple):
    """The gradient of a few rows of a layout. Each would take a whole tensor to lay back alone."""

    rows: IndexedSlices
    layout: Layout
    x: Spec

    def dense(self) -> Tensor:
        return self._total([self], self.rows.values.spec.dtype.spec(self.x.shape), False, False)

    def _handed_out(self) -> Gradient:
        return self.dense()

    def _cast(self, dtype: DType) -> LaidOutGradient:
        return self._replace(rows=self.rows._cast(dtype))

    def _total(
        self, parts: Sequence[Gradient], spec: Spec, keep_sparse: bool, wide: bool
    ) -> Tensor:
        """Lays back all the parts of each layout at once, and leaves the rest to `total`."""
        by_layout: dict[Layout, list[Gradient]] = defaultdict(list)
        others = []
        for part in parts:
            if isinstance(part, LaidOutGradient):
                by_layout[part.layout].append(part.rows)
            else:
                others.append(part)
        for layout, rows in by_layout.items():
            summed = total(rows, spec.dtype.spec(layout.rows), wide=True)
            others.append(layout.undone(summed, spec))
        return total(others, spec, wide=wide)


def _kernel(x: Array, indices: Array, layout: Layout) -> Array:
    window, shape, order, rows = layout
    laid_out = x[numpy_index(window)].reshape(shape).transpose(order).reshape(rows)
    return TAKE.kernel(laid_out, indices)


def _rule(g: Tensor, out: Spec, x: Spec, indices: Tensor, layout: Layout) -> LaidOutGradient:
    values = with_shape(g, (indices.size, *layout.rows[1:]))
    rows = RowGradient(values, with_shape(indices, (indices.size,)), layout.rows)
    return LaidOutGradient(rows, layout, x)


def _batch(op: Op, inputs: Sequence[Tensor], mapped: Flags, layout: Layout) -> Tensor:
    x, indices = inputs
    if mapped[0]:
        (window, shape, order, rows), n = layout, len(x)
        order = (0, *[axis + 1 for axis in order])
        layout = Layout((range(n), *window), (n, *shape), order, (n, *rows))
    assert TAKE.batch is not None
    return TAKE.batch(TAKE, [layout.of(x), indices], mapped)


TAKE_LAID_OUT = rearranging_op(
    "getitem",
    _kernel,
    lambda x, indices, layout: x.dtype.spec(indices.shape + layout.rows[1:]),
    rules=[_rule, None],
    formulas=["g, added to the places that were read"],
    batch=_batch,
    expand=lambda x, indices, layout: bind(TAKE, layout.of(x), indices),
    key="take_laid_out",
)
"""As one op its gradient stays sparse, so a loop over `x[:, [i]]` takes linear time."""


def take_rows(x: Tensor, layout: Layout, indices: Tensor, destination: int) -> Tensor:
    """`layout.of(x)[indices]`, with the axes of `indices` moved to `destination`."""
    is_plain = layout == ((), x.shape, tuple(range(x.ndim)), x.shape)
    if is_plain or x.size < AS_ONE_OP_FROM:
        taken = bind(TAKE, layout.of(x), indices)
    else:
        taken = bind(TAKE_LAID_OUT, x, indices, layout=layout)
    if destination == 0 or indices.ndim == 0:
        return taken
    axes = range(indices.ndim)
    return moveaxis(taken, axes, [destination + axis for axis in axes])


def take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`gather` with a dense gradient."""
    order = (axis, *range(axis), *range(axis + 1, x.ndim))
    layout = Layout((), x.shape, order, tuple([x.shape[each] for each in order]))
    return take_rows(x, layout, indices, axis)


def gather(x: Operand, indices: Operand, axis: int = 0) -> Tensor:
    """The slices of `x` at `indices` along `axis`. On axis 0 a tape gives `IndexedSlices`."""
    x, indices = as_tensor(x), as_indices(indices)
    axis = as_axis(axis, x.ndim)
    return bind(GATHER, x, indices) if axis == 0 else take_along(x, indices, axis)

"""Reading and writing rows by index tensors, and the sparse gradients that this gives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.base.tree import Container
from autograd_lab.dtypes import INT64, Array, DType, DTypeLike, Shape, Spec
from autograd_lab.dtypes.summation import SHORT
from autograd_lab.engine import Operand, Tensor, as_tensor
from autograd_lab.engine.backward import Gradient, total
from autograd_lab.engine.op import Flags, Op, elementwise_op
from autograd_lab.engine.tensor import as_operand, bind, filled, to_tensor, with_dtype
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.axes import ShapeLike, as_shape
from autograd_lab.ops.shapes import concatenate, map_all, rearranging_op, with_axis_at, with_shape


class IndexedSlices(Container):
    """A sparse gradient: row `indices[i]` of a tensor of `dense_shape` gets `values[i]`.

    An index may be repeated, and its rows then add up. `np.asarray` gives the dense form.
    """

    __slots__ = ("dense_shape", "indices", "values")

    def __init__(self, values: Operand, indices: Operand, dense_shape: ShapeLike) -> None:
        self.values = as_tensor(values) if isinstance(values, np.ndarray | list) else values
        self.indices = as_indices(indices) if isinstance(indices, np.ndarray | list) else indices
        self.dense_shape = as_shape(dense_shape)

    @property
    def shape(self) -> Shape:
        return self.dense_shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def dense(self) -> Tensor:
        """The same gradient as an ordinary Tensor."""
        zeros = filled(self.values.spec.dtype.spec(self.dense_shape), 0)
        return bind(SCATTER_ADD, zeros, self.values, self.indices)

    def numpy(self) -> Array:
        return self.dense().numpy()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return self.dense().__array__(dtype, copy)

    def _take_apart(self) -> tuple[Sequence[Any], Any]:
        return (self.values, self.indices), self.dense_shape

    def _cast(self, dtype: DType) -> IndexedSlices:
        return type(self)(with_dtype(self.values, dtype), self.indices, self.dense_shape)

    def _handed_out(self) -> Gradient:
        return self

    def _total(
        self, parts: Sequence[Gradient], spec: Spec, keep_sparse: bool, wide: bool
    ) -> Gradient:
        """Adds all the rows among `parts` into the sum of the others, with one op."""
        rows = _joined([part for part in parts if isinstance(part, IndexedSlices)])
        others = [part for part in parts if not isinstance(part, IndexedSlices)]
        if keep_sparse and not others:
            return rows
        dtype = spec.dtype.strong.wide if wide or others else spec.dtype.strong
        start = total(others, spec, wide=True) if others else filled(dtype.spec(spec.shape), 0)
        result = bind(SCATTER_ADD, start, with_dtype(rows.values, dtype), rows.indices)
        return result if wide else with_dtype(result, spec.dtype.strong)

    def __repr__(self) -> str:
        return (
            f"IndexedSlices(values={self.values}, indices={self.indices}, "
            f"dense_shape={self.dense_shape})"
        )


class RowGradient(IndexedSlices):
    """The gradient of `x[indices]`: sparse while it is pending, but dense when handed out."""

    __slots__ = ()

    def _handed_out(self) -> Gradient:
        return self.dense()


to_tensor.register(IndexedSlices, IndexedSlices.dense)


def _joined(rows: Sequence[IndexedSlices]) -> IndexedSlices:
    if len(rows) == 1:
        return rows[0]
    kind = RowGradient if any(isinstance(part, RowGradient) for part in rows) else IndexedSlices
    values = concatenate([part.values for part in rows])
    return kind(values, concatenate([part.indices for part in rows]), rows[0].dense_shape)


def as_indices(value: Operand) -> Tensor:
    indices = as_tensor(value)
    if not indices.spec.dtype.is_integer and indices.size:
        raise located(
            IndexError, f"Indices must be integers, but got {indices.dtype}. Use .astype(int)."
        )
    return with_dtype(indices, INT64)


def index_error(index: int, size: int) -> IndexError:
    return located(IndexError, f"index {index} is out of bounds for an axis of size {size}.")


def check_bounds(indices: Array, size: int) -> None:
    if indices.size and not -size <= indices.min() <= indices.max() < size:
        outside = (indices < -size) | (indices >= size)
        raise index_error(int(np.extract(outside, indices)[0]), size)


def _wrap_kernel(indices: Array, size: int) -> Array:
    check_bounds(indices, size)
    return np.where(indices < 0, indices + size, indices)


WRAP_INDEX = elementwise_op("wrap_index", _wrap_kernel)
"""Checks indices against `size`, and counts negative ones from the left."""


def _merge_examples(x: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Lays the examples' rows end to end, and points each example's indices at its own rows."""
    examples, rows, *rest = x.shape
    starts = np.arange(examples).reshape(-1, *(1,) * (indices.ndim - 1)) * rows
    return with_shape(x, (examples * rows, *rest)), bind(WRAP_INDEX, indices, size=rows) + starts


def _gather_kernel(x: Array, indices: Array) -> Array:
    check_bounds(indices, len(x))
    return x[indices]


def _batch_gather(op: Op, inputs: Sequence[Tensor], mapped: Flags) -> Tensor:
    x, indices = inputs
    if not mapped[0]:
        return bind(op, x, indices)
    if not mapped[1]:
        return with_axis_at(bind(op, with_axis_at(x, 0, 1), indices), indices.ndim, 0)
    return bind(op, *_merge_examples(x, indices))


def _gather_op(name: str, key: str, gradient: type[IndexedSlices]) -> Op:
    def rule(g: Tensor, out: Spec, x: Spec, indices: Tensor) -> IndexedSlices:
        rows = with_shape(g, (indices.size, *x.shape[1:]))
        if gradient is IndexedSlices:  # Its reader must not take -1 and n - 1 for two rows.
            indices = bind(WRAP_INDEX, indices, size=x.shape[0])
        return gradient(rows, with_shape(indices, (indices.size,)), x.shape)

    return rearranging_op(
        name,
        _gather_kernel,
        lambda x, indices: x.dtype.spec(indices.shape + x.shape[1:]),
        rules=[rule, None],
        formulas=["g, added to the rows that were read"],
        batch=_batch_gather,
        key=key,
    )


GATHER = _gather_op("gather", "gather", IndexedSlices)
TAKE = _gather_op("getitem", "take", RowGradient)


def _scatter_result(x: Spec, rows: Spec, indices: Spec) -> Spec:
    if rows.shape != indices.shape + x.shape[1:] or rows.dtype is not x.dtype:
        raise located(ValueError, f"Cannot put values {rows} at indices {indices} of a tensor {x}.")
    return x


def _scatter_add_kernel(x: Array, rows: Array, indices: Array) -> Array:
    check_bounds(indices, len(x))
    if x.size > 2**20 and np.size(rows) < x.size / 100 and np.size(indices) <= SHORT:
        np.add.at(out := x.astype(rows.dtype), indices, rows)  # A transposed table stays so.
        return out
    indices, out = np.ravel(indices), np.array(x, rows.dtype, order="C")
    if len(indices) > SHORT and out.dtype == np.float32:
        hit, places, counts = np.unique(indices % len(x), return_inverse=True, return_counts=True)
        if counts.max() > SHORT:  # A long sum, such as the gradient of a frequent word.
            out[hit] = _scatter_add_kernel(out[hit].astype(float), rows.astype(float), places)
            return out
    width = math.prod(x.shape[1:])
    # np.add.at is fast only on flat arrays.
    places = indices[:, None] * width + np.arange(width)
    np.add.at(out.reshape(-1), places.reshape(-1), np.ravel(rows))
    return out


def _scatter_set_kernel(x: Array, rows: Array, indices: Array) -> Array:
    check_bounds(indices, len(x))
    out = np.array(x, order="C")
    out[np.ravel(indices)] = np.reshape(rows, (indices.size, *x.shape[1:]))
    return out


def _batch_scatter(op: Op, inputs: Sequence[Tensor], mapped: Flags) -> Tensor:
    x, rows, indices = map_all(inputs, mapped)
    merged, indices = _merge_examples(x, indices)
    return with_shape(bind(op, merged, rows, indices), x.shape)


SCATTER_ADD = Op(
    "scatter_add",
    _scatter_add_kernel,
    _scatter_result,
    rules=[
        lambda g, out, x, rows, indices: g,
        lambda g, out, x, rows, indices: bind(TAKE, g, indices),
        None,
    ],
    batch=_batch_scatter,
    family="linear",
)


def _overwritten_rule(g: Tensor, out: Spec, x: Spec, rows: Spec, indices: Tensor) -> Tensor:
    return bind(SCATTER_SET, g, filled(g.spec.dtype.spec(rows.shape), 0), indices)


def _written_rule(g: Tensor, out: Spec, x: Spec, rows: Spec, indices: Tensor) -> Tensor:
    # Of the rows written to one place, only the last reaches the result.
    turns = as_operand(np.arange(indices.size, dtype=np.int64).reshape(indices.shape))
    last_turn = bind(SCATTER_SET, filled(INT64.spec(x.shape[:1]), 0), turns, indices)
    survived = bind(TAKE, last_turn, indices) == turns
    survived = with_shape(survived, indices.shape + (1,) * (len(x.shape) - 1))
    return where(survived, bind(TAKE, g, indices), 0)


SCATTER_SET = rearranging_op(
    "scatter_set",
    _scatter_set_kernel,
    _scatter_result,
    rules=[_overwritten_rule, _written_rule, None],
    formulas=[
        "g, with 0 where it was overwritten",
        "g[indices], with 0 for a row that was overwritten",
    ],
    batch=_batch_scatter,
)


def on_values(fn: Callable[[Tensor], Tensor], gradient: Operand) -> Tensor | IndexedSlices | None:
    """Applies `fn` to a gradient's numbers. None stays None, and sparse stays sparse."""
    if isinstance(gradient, IndexedSlices):
        return IndexedSlices(fn(gradient.values), gradient.indices, gradient.dense_shape)
    return None if gradient is None else fn(gradient)

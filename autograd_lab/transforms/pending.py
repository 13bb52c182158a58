"""Gradients on their way to a tensor: fitted to it, collected, and summed when all have come."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from typing import Any

from autograd_lab.core.convert import filled, widen, with_dtype
from autograd_lab.core.dtypes import DType, Spec
from autograd_lab.core.levels import bind, state, using
from autograd_lab.core.location import located
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.arithmetic import ADD_N
from autograd_lab.ops.gathering import SCATTER_ADD, IndexedSlices, RowGradient
from autograd_lab.ops.reductions import sum_to_shape
from autograd_lab.ops.shapes import concatenate
from autograd_lab.ops.slicing import UNSLICE, SliceGradient


def aggregation(count: int = 4, nbytes: int = 2**27) -> contextlib.AbstractContextManager[None]:
    """A context manager that sets when the gradients waiting at one tensor are summed early.

    That happens once there are at least `count` of them and they hold more than `nbytes`.
    """
    if operator.index(count) < 2 or nbytes < 0:
        raise located(
            ValueError,
            f"aggregation needs a count of 2 or more and nbytes of 0 or more, but got {count} and "
            f"{nbytes}.",
        )
    return using(aggregation=(count, nbytes))


def fitted(gradient: Any, spec: Spec) -> Any:
    """What a rule returned, in the shape and dtype of the tensor that it is for."""
    dtype = spec.dtype.strong
    if isinstance(gradient, SliceGradient):
        return gradient._replace(values=with_dtype(gradient.values, dtype))
    if isinstance(gradient, IndexedSlices):
        return with_values_as(gradient, dtype)
    if gradient.shape != spec.shape:
        gradient = sum_to_shape(gradient, spec.shape, wide=gradient._spec.dtype is not dtype)
    return with_dtype(gradient, dtype)


def with_values_as(rows: IndexedSlices, dtype: DType) -> IndexedSlices:
    return type(rows)(with_dtype(rows.values, dtype), rows.indices, rows.dense_shape)


def dense(gradient: Any, spec: Spec) -> Tensor:
    """Any gradient as an ordinary Tensor, with zeros for None."""
    if gradient is None:
        return filled(spec.dtype.strong.spec(spec.shape), 0)
    return gradient if isinstance(gradient, Tensor) else gradient.dense()


class Pending:
    """The gradients that have reached each tensor so far, by serial number."""

    def __init__(self) -> None:
        self.dense: dict[int, list[Tensor]] = {}
        self.sparse: dict[int, list[Any]] = {}
        self.count, self.nbytes = state.aggregation

    def add(self, serial: int, gradient: Any) -> None:
        if not isinstance(gradient, Tensor):
            self.sparse.setdefault(serial, []).append(gradient)
        elif (parts := self.dense.get(serial)) is None:
            self.dense[serial] = [gradient]
        else:
            parts.append(gradient)
            if len(parts) >= self.count and len(parts) * gradient._spec.nbytes > self.nbytes:
                parts[:] = [bind(ADD_N, *map(widen, parts))]  # A partial sum is not rounded.

    def take(self, serial: int) -> list[Any] | None:
        if serial in self.sparse:
            return self.dense.pop(serial, []) + self.sparse.pop(serial)
        return self.dense.pop(serial, None)


def total(parts: Sequence[Any], spec: Spec, keep_sparse: bool, wide: bool = False) -> Any:
    """The sum of a tensor's gradients, rounded once, or not at all if `wide`."""
    if len(parts) == 2 and not wide:  # The usual fan-out.
        a, b = parts
        if type(a) is Tensor and type(b) is Tensor and a._spec is spec and b._spec is spec:
            return bind(ADD_N, a, b)
    dtype = spec.dtype.strong
    tensors = [part for part in parts if isinstance(part, Tensor)]
    windows = [part for part in parts if isinstance(part, SliceGradient)]
    rows = [part for part in parts if isinstance(part, IndexedSlices)]
    if keep_sparse and len(rows) == len(parts):
        return _joined(rows)
    several_sums = bool(tensors) + bool(windows) + bool(rows) > 1
    summed_early = any(part._spec.dtype is not dtype for part in tensors)
    sum_dtype = dtype.wide if wide or several_sums or summed_early else dtype

    terms = [with_dtype(part, sum_dtype) for part in tensors]
    if windows:
        values = [with_dtype(part.values, sum_dtype) for part in windows]
        places = tuple([part.window for part in windows])
        terms.append(bind(UNSLICE, *values, windows=places, shape=spec.shape))
    if len(terms) > 1:
        terms = [bind(ADD_N, *terms)]
    result = terms[0] if terms else filled(sum_dtype.spec(spec.shape), 0)
    if rows:
        joined = with_values_as(_joined(rows), sum_dtype)
        result = bind(SCATTER_ADD, result, joined.values, joined.indices)
    return result if wide else with_dtype(result, dtype)


def _joined(rows: Sequence[IndexedSlices]) -> IndexedSlices:
    if len(rows) == 1:
        return rows[0]
    kind = RowGradient if any(isinstance(part, RowGradient) for part in rows) else IndexedSlices
    values = concatenate([part.values for part in rows])
    return kind(values, concatenate([part.indices for part in rows]), rows[0].dense_shape)

"""Indexing by integers and slices that are known in advance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.dtypes import Array, DType, Shape, Spec
from autograd_lab.engine import Flags, Gradient, JointRule, Op, Tensor, bind, with_dtype
from autograd_lab.engine.backward import total
from autograd_lab.ops.shapes import batch_size, map_all, rearranging_op

Window = tuple[int | range, ...]
"""What to take from each leading axis. All positions are in bounds and counted from the left."""
Windows = Sequence[Window]


def numpy_index(window: Window) -> tuple[int | slice, ...]:
    return tuple([_as_slice(entry) if isinstance(entry, range) else entry for entry in window])


def _as_slice(positions: range) -> slice:
    if not positions:
        return slice(0, 0)
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


def spell_window(window: Window) -> str:
    """The text between the brackets: `0:2, 1`."""

    def spelled(entry: int | slice) -> str:
        if isinstance(entry, int):
            return str(entry)
        stop = "" if entry.stop is None else entry.stop
        return f"{entry.start}:{stop}" + (f":{entry.step}" if entry.step not in (None, 1) else "")

    return ", ".join(map(spelled, numpy_index(window))) or "()"


def _slice_result(x: Spec, window: Window) -> Spec:
    kept = [len(entry) for entry in window if isinstance(entry, range)]
    return x.dtype.spec((*kept, *x.shape[len(window) :]))


class SliceGradient(NamedTuple):
    """The gradient of a slice, not yet set among its zeros. The backward pass pads only once."""

    values: Tensor
    window: Window
    dense_shape: Shape

    def dense(self) -> Tensor:
        return bind(UNSLICE, self.values, windows=(self.window,), shape=self.dense_shape)

    def _handed_out(self) -> Gradient:
        return self.dense()

    def _cast(self, dtype: DType) -> SliceGradient:
        return self._replace(values=with_dtype(self.values, dtype))

    def _total(
        self, parts: Sequence[Gradient], spec: Spec, keep_sparse: bool, wide: bool
    ) -> Gradient:
        """Pads all the slices among `parts` with one op, and leaves the rest to `total`."""
        slices = [part for part in parts if isinstance(part, SliceGradient)]
        others = [part for part in parts if not isinstance(part, SliceGradient)]
        dtype = spec.dtype.strong.wide if wide or others else spec.dtype.strong
        values = [with_dtype(part.values, dtype) for part in slices]
        windows = tuple([part.window for part in slices])
        padded = bind(UNSLICE, *values, windows=windows, shape=spec.shape)
        return total([*others, padded], spec, wide=wide)


def _slice_kernel(x: Array, window: Window) -> Array:
    is_row = len(window) == 1 and type(window[0]) is int
    return x[window[0] if is_row else numpy_index(window)]


SLICE = rearranging_op(
    "getitem",
    _slice_kernel,
    _slice_result,
    rules=[lambda g, out, x, window: SliceGradient(g, window, x.shape)],
    formulas=["g, in the place that was read"],
    batch=lambda op, inputs, mapped, window: bind(
        op, *inputs, window=(range(len(inputs[0])), *window)
    ),
    key="slice",
)


def _unslice_kernel(*parts: Array, windows: Windows, shape: Shape) -> Array:
    total = np.zeros(shape, parts[0].dtype)
    for part, window in zip(parts, windows, strict=True):
        total[numpy_index(window)] += part
    return total


def _unslice_backward(
    g: Tensor, out: Spec, parts: Sequence[Spec], needed: Flags, windows: Windows, shape: Shape
) -> list[Tensor | None]:
    pairs = zip(windows, needed, strict=True)
    return [bind(SLICE, g, window=window) if wanted else None for window, wanted in pairs]


def _batch_unslice(
    op: Op, inputs: Sequence[Tensor], mapped: Flags, windows: Windows, shape: Shape
) -> Tensor:
    size = batch_size(inputs, mapped)
    windows = tuple((range(size), *window) for window in windows)
    return bind(op, *map_all(inputs, mapped), windows=windows, shape=(size, *shape))


UNSLICE = Op(
    "unslice",
    _unslice_kernel,
    lambda *parts, windows, shape: parts[0].dtype.spec(shape),
    joint_rule=JointRule(_unslice_backward),
    formulas=["its window of g"],
    batch=_batch_unslice,
    family="linear",
)
"""Adds each part into its window of a tensor of zeros."""


def along(x: Tensor, axis: int, index: Any) -> Tensor:
    """`x` indexed along one axis, which is counted from the left."""
    return x[(*[slice(None)] * axis, index)]

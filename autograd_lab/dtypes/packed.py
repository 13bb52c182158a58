"""Large narrow values, kept in the 16 or 8 bits of their format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autograd_lab.dtypes.bits import bits_dtype, pack, unify_nans, unpack
from autograd_lab.dtypes.dtype import Array, DType, Spec
from autograd_lab.dtypes.layout import layout_like
from autograd_lab.dtypes.stored import StoredArray, fetched

LARGE = 2**15
"""Elements. A smaller value stays in float32: converting it would cost more than it saves."""


def is_packed(spec: Spec) -> bool:
    """Whether such a value is packed. A `Format` of your own has no narrow dtype to go in."""
    dtype = spec.dtype
    return spec.size >= LARGE and dtype.narrow and dtype.storage != dtype.compute and spec.ndim > 0


class Packed(StoredArray):
    """`bits` are unsigned integers, laid out in memory as the float32 array would be."""

    __slots__ = ("bits", "format")

    def __init__(self, bits: np.ndarray, dtype: DType) -> None:
        assert dtype.format is not None
        self.bits, self.format, self.spec = bits, dtype.format, dtype.spec(bits.shape)

    @classmethod
    def empty(cls, spec: Spec) -> Packed:
        return cls(np.empty(spec.shape, f"u{spec.dtype.itemsize}"), spec.dtype)

    @property
    def nbytes(self) -> int:
        return self.bits.nbytes

    def fetch(self) -> np.ndarray:
        if not self.bits.flags.c_contiguous:
            return self._fetch({})
        values = np.empty(self.shape, np.float32)
        unpack(self.bits.ravel(), values.ravel(), self.format)
        return values

    def _fetch(self, known: dict[object, np.ndarray]) -> np.ndarray:
        """`known` has the memory that was filled for other views, which this one may share."""
        bits = self.bits
        if not bits.size:
            return np.empty(bits.shape, np.float32)
        layout = layout_like(bits.shape, [stride // bits.itemsize for stride in bits.strides])
        shape = [bits.shape[axis] for axis in layout.axes]
        steps = [bits.strides[axis] for axis in layout.axes]
        key = (bits.__array_interface__["data"], *shape, *steps)
        if key not in known:
            distinct = (
                bits.ravel("K") if bits.flags.forc else as_strided(bits, shape, steps).ravel()
            )
            values = known[key] = np.empty(distinct.size, np.float32)
            unpack(distinct, values, self.format)
            if layout.start or layout.length != values.size:  # It runs backward, or has gaps.
                memory = known[key] = np.empty(layout.length, np.float32)
                strides = [layout.strides[axis] for axis in layout.axes]
                _view(memory, shape, strides, layout.start)[...] = values.reshape(shape)
        return _view(known[key], bits.shape, layout.strides, layout.start)

    def __getitem__(self, key: Any) -> Any:
        return fetched(Packed(np.asarray(self.bits[key]), self.spec.dtype))


def _view(memory: np.ndarray, shape: Sequence[int], strides: Sequence[int], start: int) -> Array:
    size = memory.itemsize
    return np.ndarray(shape, memory.dtype, memory, start * size, [x * size for x in strides])


def unpacked(arrays: Sequence[Array]) -> list[Array]:
    """Each as NumPy's own. Views of one memory still are: BLAS has a routine for `x @ x.T`."""
    if sum([type(x) is Packed for x in arrays]) < 2:
        return list(map(fetched, arrays))
    known: dict[object, np.ndarray] = {}
    return [x._fetch(known) if type(x) is Packed else fetched(x) for x in arrays]


def rounded_and_packed(values: np.ndarray, dtype: DType) -> Packed:
    """Any `values` as a narrow `dtype`, with their axes in the same order in memory."""
    assert dtype.format is not None
    if values.dtype != np.float32 or not _is_dense(values):
        values = dtype.convert(values)
    bits = np.empty_like(values, bits_dtype(dtype.format))
    pack(values.ravel("K"), bits.ravel("K"), dtype.format)
    return Packed(bits, dtype)


def held(values: Array, spec: Spec) -> Array:
    """Rounded `values` as a Tensor holds them. A view with repeats or gaps stays a view."""
    if is_packed(spec) and isinstance(values, np.ndarray) and _is_dense(values):
        return rounded_and_packed(values, spec.dtype)
    return values


def contiguous_bits(values: Array, dtype: DType) -> np.ndarray:
    """The bits of a value, packed or not, row after row."""
    if type(values) is not Packed:
        values = rounded_and_packed(np.asarray(values, dtype.compute, "C"), dtype)
    return np.asarray(values.bits, order="C")


def adopted(values: np.ndarray, dtype: DType) -> Packed:
    """Takes over a contiguous array that is in `dtype.storage` already."""
    packed = Packed(values.view(f"u{values.itemsize}"), dtype)
    unify_nans(packed.bits.ravel(), packed.format)
    return packed


def host_memory(array: Array) -> np.ndarray | None:
    """The NumPy array in which its elements lie, if there is one. Nothing is fetched."""
    memory = array.bits if type(array) is Packed else array
    return memory if isinstance(memory, np.ndarray) else None


def may_share_memory(x: Array, y: Array) -> bool:
    one, other = host_memory(x), host_memory(y)
    return x is y if one is None or other is None else np.may_share_memory(one, other)


def _is_dense(values: np.ndarray) -> bool:
    """Whether it is contiguous, with its axes in some order."""
    order = sorted(range(values.ndim), key=lambda axis: -values.strides[axis])
    return values.transpose(order).flags.c_contiguous

"""`DType`, an element type, and `Spec`: all that is known of a tensor but its values."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from autograd_lab.base.caching import cached_property
from autograd_lab.dtypes.formats import Array, Format, storage_for
from autograd_lab.dtypes.truncation import truncate

Shape = tuple[int, ...]


class DType:
    """There is one object for each element type, so `is` compares them. Users see `storage`.

    Values are computed in the NumPy dtype `compute`. For a *narrow* float such as float16 that is
    wider than its own, and each result is rounded to `format`. A *weak* dtype is that of a plain
    number: it adapts to the tensor that it meets, and becomes `strong` when it meets none.
    """

    def __init__(
        self, name: str, compute: Any, format: Format | None = None, strong: DType | None = None
    ) -> None:
        self.name, self.compute, self.format = name, np.dtype(compute), format
        self.weak, self.strong = strong is not None, strong or self
        kind = self.compute.kind
        self.is_float, self.is_bool, self.is_integer = kind == "f", kind == "b", kind in "iu"
        self.narrow = not self.weak and name != self.compute.name
        self.wide = DTYPES[self.compute.name] if self.narrow else self  # `compute`, as a DType.
        self.itemsize = -(-format.bits // 8) if format else self.compute.itemsize
        self.spec = functools.lru_cache(4096)(lambda shape: Spec(shape, self))

    @cached_property
    def storage(self) -> np.dtype:
        """The NumPy dtype in which values are kept when they are not being computed with."""
        return storage_for(self.format, self.compute) if self.format else self.compute

    @cached_property
    def as_weak(self) -> DType:
        return self if self.weak else DType(self.name, self.compute, self.format, strong=self)

    def convert(self, values: Array) -> Array:
        """Any `values` as this dtype computes with them. float64 is rounded once, not twice."""
        if self.narrow and self.format:
            exact = values if values.dtype == self.compute else values.astype(np.float64)
            values = self.format.round(exact)
        elif self.is_integer and values.dtype.kind == "f":
            return truncate(values, self.compute)
        return values.astype(self.compute, copy=False)

    def __repr__(self) -> str:
        return self.name


DTYPES: dict[str, DType] = {}
"""By name. `names.py` fills it."""


class Spec:
    """A shape and a dtype. `dtype.spec(shape)` gives one."""

    __slots__ = ("dtype", "nbytes", "ndim", "shape", "size", "spec")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype
        self.ndim, self.size = len(shape), math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.spec = self  # So a Spec can stand in for a tensor whose values were not kept.

    def stacked(self, count: int) -> Spec:
        """The Spec of `count` such tensors, along a new first axis."""
        return self.dtype.spec((count, *self.shape))

    @property
    def row(self) -> Spec:
        return self.dtype.spec(self.shape[1:])

    def matches(self, other: Spec) -> bool:
        """Equal specs are nearly always one object, but `is` alone may miss."""
        return (self.dtype, self.shape) == (other.dtype, other.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

"""Arrays that are kept in another form than the one that NumPy computes with."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from autograd_lab.dtypes.dtype import DType, Spec

CPU = "cpu"


def in_memory(dtype: DType) -> np.dtype:
    """Its `storage`, except that a Python float keeps all its digits."""
    return dtype.storage if dtype.narrow else dtype.compute


class StoredArray(np.lib.mixins.NDArrayOperatorsMixin):
    """Values in their dtype's `storage`, here or on a GPU. A Tensor may hold one as its `array`.

    To code that only wants to look, it is the array in the compute dtype, fetched on demand.
    """

    __slots__ = ("__weakref__", "spec")
    spec: Spec
    device = CPU

    def fetch(self) -> np.ndarray:
        """The values in their compute dtype, in this process's memory."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def ndim(self) -> int:
        return self.spec.ndim

    @property
    def size(self) -> int:
        return self.spec.size

    @property
    def dtype(self) -> np.dtype:
        return self.spec.dtype.compute

    @property
    def nbytes(self) -> int:
        """In this process's memory, once it is fetched."""
        return self.size * self.dtype.itemsize

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.fetch(), dtype, copy=copy or None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, StoredArray) for x in options.get("out", ())):
            return NotImplemented  # The result would go into a copy.
        options = {name: fetched(x) for name, x in options.items()}
        return getattr(ufunc, method)(*map(fetched, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # NumPy must not take the address of a copy that is soon gone.
            raise AttributeError(name)
        return getattr(self.fetch(), name)

    def __getitem__(self, key: Any) -> Any:
        return self.fetch()[key]

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("A scalar has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fetch())  # Once, and not for each row.

    def __bool__(self) -> bool:
        return bool(self.fetch())

    def __int__(self) -> int:
        return int(self.fetch())

    def __float__(self) -> float:
        return float(self.fetch())

    def __format__(self, format_spec: str) -> str:
        return format(self.fetch()[()], format_spec)

    def __str__(self) -> str:
        return str(fetched(self))

    def __deepcopy__(self, memo: object) -> Self:
        return self  # It never changes.

    def __reduce__(self) -> Any:
        return self.fetch().__reduce__()  # A pickle opens on any machine.


def fetched(array: Any) -> Any:
    """What a Tensor holds, as NumPy's own array or scalar."""
    if not isinstance(array, StoredArray):
        return array
    return array.fetch() if array.ndim else array.fetch()[()]

"""A GPU's memory, and the arrays in it.

Asking the driver for memory takes longer than most kernels, so a freed block is kept for the next
array of its size. It can be handed out at once: the GPU works through one queue, in order.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.dtypes import Spec, StoredArray, in_memory

if TYPE_CHECKING:
    from autograd_lab.compiler.cuda.driver import Driver

Result = TypeVar("Result")


def size_class(nbytes: int) -> int:
    """Rounded up by at most an eighth, so that arrays of about one size can share blocks."""
    step = max(1 << max(nbytes.bit_length() - 4, 0), 512)
    return max(-(-nbytes // step), 1) * step


@functools.lru_cache(4096)
def _size_class_of(spec: Spec) -> int:
    return size_class(spec.size * in_memory(spec.dtype).itemsize)


class Allocation:
    """Memory that goes back to its list of free addresses when nothing refers to it any more."""

    __slots__ = ("address", "free", "size")

    def __init__(self, address: int, size: int, free: list[int]) -> None:
        self.address, self.size, self.free = address, size, free

    def __del__(self) -> None:
        self.free.append(self.address)


class DeviceArray(StoredArray):
    """Values on a GPU, row after row, in their dtype's own bits."""

    __slots__ = ("_fetched", "address", "block", "device", "memory")

    def __init__(self, memory: Memory, block: Allocation, spec: Spec) -> None:
        self.memory, self.device, self.spec = memory, memory.device, spec
        self.block, self.address = block, block.address
        self._fetched: weakref.ref[np.ndarray] | None = None

    def fetch(self) -> np.ndarray:
        values = self._fetched() if self._fetched else None  # It lasts while someone holds it.
        if values is None:
            dtype = self.spec.dtype
            flat = self.memory.read(self.address, self.size, in_memory(dtype), dtype.compute)
            self._fetched = weakref.ref(values := flat.reshape(self.shape))
        return values


class Memory:
    def __init__(self, device: str, driver: Driver) -> None:
        self.device, self._driver = device, driver
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # By size class.
        self._workspaces: list[Allocation] = []

    def allocate(self, nbytes: int) -> Allocation:
        return self._block(size_class(nbytes))

    def _block(self, size: int) -> Allocation:
        free = self._free[size]
        try:
            return Allocation(free.pop(), size, free)
        except IndexError:
            address = self.with_room(f"{-(-size // 2**20):,} MiB more", self._driver.allocate, size)
            return Allocation(address, size, free)

    def with_room(self, need: str, call: Callable[..., Result], *args: Any) -> Result:
        """A call of the driver that takes memory. It fails only if no unused block is left."""
        with contextlib.suppress(MemoryError):
            return call(*args)
        self.release()
        with contextlib.suppress(MemoryError):
            return call(*args)
        free, total = self._driver.free_and_total()
        raise located(
            MemoryError,
            f"{self.device} has too little memory: this needs {need}, and {free // 2**20:,} of "
            f"its {total // 2**20:,} MiB are free. Use a smaller batch, a 16-bit policy or "
            "remat, or delete tensors that you no longer need.",
        )

    def release(self) -> None:
        """Gives the driver back all that is not in use."""
        self._workspaces.clear()
        for free in list(self._free.values()):
            with contextlib.suppress(IndexError):  # Another thread may take the last one.
                while free:
                    self._driver.free(free.pop())

    def empty(self, specs: Sequence[Spec]) -> list[DeviceArray]:
        return [DeviceArray(self, self._block(_size_class_of(x)), x) for x in specs]

    def holding(self, values: np.ndarray) -> Allocation:
        block = self.allocate(values.nbytes)
        self.write(block.address, values, values.dtype)
        return block

    def borrow_workspace(self, nbytes: int) -> Allocation:
        """Memory for one call's temporaries. Nearly always the same, so that graphs stay valid."""
        try:
            block = self._workspaces.pop()
        except IndexError:
            return self.allocate(nbytes)
        if block.size >= nbytes:
            return block
        del block  # So that it can be released, if memory is short.
        return self.allocate(nbytes)

    def give_back_workspace(self, block: Allocation) -> None:
        self._workspaces.append(block)

    def write(self, address: int, values: np.ndarray, stored: np.dtype) -> None:
        if values.dtype != stored:
            with np.errstate(all="ignore"):
                values = values.astype(stored, "C")
        if values.size:
            data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
            self._driver.upload(address, data, data.size)

    def read(self, address: int, count: int, stored: np.dtype, compute: np.dtype) -> np.ndarray:
        data = np.empty(count * stored.itemsize, np.uint8)
        if count:
            self._driver.download(data, address)
        with np.errstate(all="ignore"):
            return data.view(stored).astype(compute, copy=False)

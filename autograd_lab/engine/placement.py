"""Which device an op runs on, and how values get there. It is all skipped until a GPU is opened.

An op runs on the device of the `with device(...)` block around it. Outside any, it runs where its
first input on a GPU is, or else on the processor. The other inputs are copied.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from autograd_lab.base.settings import Setting, setting
from autograd_lab.dtypes import CPU, Array, Spec
from autograd_lab.dtypes.stored import StoredArray, fetched

if TYPE_CHECKING:
    from autograd_lab.engine.op import Op, Params


class Gpu(Protocol):
    """`compiler.cuda` provides it."""

    name: str
    model: str

    def put(self, array: Array, spec: Spec) -> Array: ...
    def compiled(self, program: Any) -> Callable[..., Sequence[Array]]: ...
    def compute(
        self, op: Op, specs: Sequence[Spec], arrays: Sequence[Array], params: Params, result: Any
    ) -> Any: ...


GPUS: dict[str, Gpu] = {}
"""Those that have been opened, by name."""
DEVICE: Setting[str | None] = setting(None, changes_ops=True)
PENDING_CHECKS: Setting[list[Callable[[], None]] | None] = setting(None)
"""If there is a list, a compiled call does not wait to hear of errors. It adds what does wait."""


class Returning(StoredArray):
    """A copy from a GPU to the processor, put off until something there needs the values.

    So a Variable that is on the processor, but that only a GPU's steps use, never stalls them.
    """

    __slots__ = ("source",)

    def __init__(self, source: Array, spec: Spec) -> None:
        self.source, self.spec = source, spec

    def fetch(self) -> np.ndarray:
        self.source = np.asarray(self.source)
        return self.source


def device_of(array: Array) -> str:
    return array.device if isinstance(array, StoredArray) else CPU


def is_same_value(x: Array, y: Array) -> bool:
    """Whether they are one array, or one could be the other's copy on another device."""
    if x is y or not any(type(z) is Returning or device_of(z) != CPU for z in (x, y)):
        return x is y
    return x.dtype == y.dtype and fetched(x).tobytes() == fetched(y).tobytes()


def gpu_for(arrays: Sequence[Array]) -> Gpu | None:
    """Where an op or a program with these inputs runs. None is the processor."""
    if (name := DEVICE.value) is None:
        name = next(filter(CPU.__ne__, map(device_of, arrays)), CPU)
    return GPUS.get(name)


def device_for(values: Iterable[Any]) -> str | None:
    """The block's device, or else the first GPU among those of these tensors, if there is one."""
    return DEVICE.value or next(filter(CPU.__ne__, (x.device for x in values)), None)


def on_host(arrays: Sequence[Array]) -> list[Array]:
    return [fetched(x) if type(x) is Returning or device_of(x) != CPU else x for x in arrays]


def compute_on_a_device(
    op: Op, specs: Sequence[Spec], arrays: Sequence[Array], params: Params, result: Any
) -> Any:
    """`Op.compute`, wherever it belongs."""
    if gpu := gpu_for(arrays):
        return gpu.compute(op, specs, arrays, params, result)
    with np.errstate(all="ignore"):
        return op.compute(on_host(arrays), params, result)


def moved(array: Array, spec: Spec, device: str | None) -> Array:
    """The values on `device`, or where they are if that is None."""
    if device is None or device == device_of(array):
        return array
    return Returning(array, spec) if device == CPU else GPUS[device].put(array, spec)

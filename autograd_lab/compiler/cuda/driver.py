"""The calls of NVIDIA's driver. With `blas`, this is all the code that only a GPU can run."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from cuda.bindings import driver as cuda

from autograd_lab.base.caching import cached_property
from autograd_lab.compiler.cuda import nvrtc
from autograd_lab.compiler.cuda.blas import Blas
from autograd_lab.compiler.loops.tasks import Product

Method = TypeVar("Method", bound=Callable[..., Any])
_MOST_ARGUMENTS = 512


def count_gpus() -> int:
    """Raises a RuntimeError that says why, if there is none to use."""
    try:
        (status,) = cuda.cuInit(0)
    except RuntimeError:
        raise RuntimeError("No NVIDIA driver is installed.") from None
    if status:
        raise RuntimeError(f"NVIDIA's driver found no GPU to use ({status.name}).")
    supported, needed = _checked(cuda.cuDriverGetVersion()) // 1000, nvrtc.major_version()
    if supported < needed:
        raise RuntimeError(f"NVIDIA's driver is for CUDA {supported}. Update it to CUDA {needed}.")
    return _checked(cuda.cuDeviceGetCount())


def _checked(returned: tuple[Any, ...]) -> Any:
    if status := returned[0]:
        kind = MemoryError if status == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY else RuntimeError
        reason = cuda.cuGetErrorString(status)[1].decode()
        raise kind(f"The GPU's driver failed: {reason} ({status.name}).")
    return returned[-1]


def _in_context(method: Method) -> Method:
    """One thread at a time, and without changing which GPU another library is using."""

    @functools.wraps(method)
    def run(self: Driver, *args: Any) -> Any:
        with self._lock:
            _checked(cuda.cuCtxPushCurrent(self._context))
            try:
                return method(self, *args)
            finally:
                cuda.cuCtxPopCurrent()

    return run  # type: ignore[return-value]


class Alarm(NamedTuple):
    address: int  # Of a byte that both the host and the GPU can reach.
    flag: ctypes.c_bool
    event: Any


class CapturedGraph:
    def __init__(self, graph: Any) -> None:
        self.graph = graph
        weakref.finalize(self, cuda.cuGraphExecDestroy, graph).atexit = False


class Driver:
    """One GPU. All its work goes through one stream, and so runs in the order of these calls."""

    def __init__(self, number: int) -> None:
        device, attribute = _checked(cuda.cuDeviceGet(number)), cuda.CUdevice_attribute
        major = attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        minor = attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
        major, minor = (_checked(cuda.cuDeviceGetAttribute(x, device)) for x in (major, minor))
        self.architecture = 10 * major + minor
        self.model = _checked(cuda.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
        if self.architecture not in (known := nvrtc.architectures()):
            raise RuntimeError(
                f"The {self.model} is an sm_{self.architecture}, and the NVRTC that is installed "
                f"compiles only for sm_{min(known)} to sm_{max(known)}."
            )
        self._device, self._lock = device, threading.RLock()
        self._alarms: list[Alarm] = []
        # A launch takes a list of pointers to its arguments.
        self._arguments = (ctypes.c_uint64 * _MOST_ARGUMENTS)()
        first = ctypes.addressof(self._arguments)
        self._pointers = (ctypes.c_uint64 * _MOST_ARGUMENTS)(
            *range(first, first + 8 * _MOST_ARGUMENTS, 8)
        )

    @cached_property
    def _context(self) -> Any:
        """It takes hundreds of megabytes, so a GPU that is only named gets none."""
        return _checked(cuda.cuDevicePrimaryCtxRetain(self._device))

    @cached_property
    def _stream(self) -> Any:
        return _checked(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))

    # Memory.

    @_in_context
    def allocate(self, nbytes: int) -> int:
        return int(_checked(cuda.cuMemAlloc(nbytes)))

    @_in_context
    def free(self, address: int) -> None:
        self.wait()
        _checked(cuda.cuMemFree(address))

    @_in_context
    def free_and_total(self) -> tuple[int, int]:
        return cuda.cuMemGetInfo()[1:]

    @_in_context
    def upload(self, address: int, data: Any, nbytes: int) -> None:
        """The driver takes a copy of `data` at once, since our arrays are not in pinned memory."""
        _checked(cuda.cuMemcpyHtoDAsync(address, data, nbytes, self._stream))

    @_in_context
    def download(self, data: np.ndarray, address: int) -> None:
        _checked(cuda.cuMemcpyDtoHAsync(data, address, data.nbytes, self._stream))
        self.wait()

    @_in_context
    def wait(self) -> None:
        _checked(cuda.cuStreamSynchronize(self._stream))

    # Kernels and products.

    def compile(self, source: str) -> bytes:
        return nvrtc.compile_for(self.architecture, source)

    @_in_context
    def load(self, binary: bytes, names: Sequence[str]) -> list[Any]:
        module = _checked(cuda.cuModuleLoadData(binary))
        return [_checked(cuda.cuModuleGetFunction(module, name.encode())) for name in names]

    @_in_context
    def launch(self, function: Any, blocks: int, threads: int, addresses: list[Any]) -> None:
        self._arguments[: len(addresses)] = addresses
        sizes, pointers = (blocks, 1, 1, threads, 1, 1), ctypes.addressof(self._pointers)
        _checked(cuda.cuLaunchKernel(function, *sizes, 0, self._stream, pointers, 0))

    @cached_property
    def _blas_workspace(self) -> int:
        return self.allocate(Blas.WORKSPACE)

    @cached_property
    def _blas(self) -> Blas:
        return Blas(int(self._stream), self._blas_workspace)

    @_in_context
    def multiply(self, product: Product, target: int, left: int, right: int) -> None:
        self._blas.multiply(product, target, left, right)

    # Graphs.

    @_in_context
    def record(self, launch_all: Callable[[], None]) -> CapturedGraph:
        """Notes the launches down, and runs none of them."""
        relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _checked(cuda.cuStreamBeginCapture(self._stream, relaxed))
        try:
            try:
                launch_all()
            finally:
                captured = cuda.cuStreamEndCapture(self._stream)
            return CapturedGraph(_checked(cuda.cuGraphInstantiate(_checked(captured), 0)))
        finally:
            if not captured[0]:
                cuda.cuGraphDestroy(captured[1])

    @_in_context
    def replay(self, recording: CapturedGraph) -> None:
        _checked(cuda.cuGraphLaunch(recording.graph, self._stream))

    # Alarms.

    def alarm(self) -> Alarm:
        """One that is not ringing. `has_rung` takes it back."""
        try:
            return self._alarms.pop()
        except IndexError:
            return self._new_alarm()

    @_in_context
    def _new_alarm(self) -> Alarm:
        address = int(_checked(cuda.cuMemHostAlloc(1, cuda.CU_MEMHOSTALLOC_DEVICEMAP)))
        flag = ctypes.c_bool.from_address(address)
        flag.value = False
        event = _checked(cuda.cuEventCreate(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        return Alarm(int(_checked(cuda.cuMemHostGetDevicePointer(address, 0))), flag, event)

    @_in_context
    def mark(self, alarm: Alarm) -> None:
        """Says that nothing later in the queue can ring it."""
        _checked(cuda.cuEventRecord(alarm.event, self._stream))

    @_in_context
    def has_rung(self, alarm: Alarm) -> bool:
        """Waits for the mark."""
        _checked(cuda.cuEventSynchronize(alarm.event))
        rang, alarm.flag.value = alarm.flag.value, False
        self._alarms.append(alarm)
        return rang

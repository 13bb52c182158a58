"""Back ends: each turns an optimised program into a function from arrays to a sequence of arrays.

Arrays come and go in their compute dtypes, or as StoredArrays. A back end never writes to its
inputs, nor to an output that it has handed out.
"""

import functools
import os
from collections.abc import Sequence
from typing import Any

from autograd_lab.base.arguments import one_of
from autograd_lab.base.installed import has
from autograd_lab.base.location import located
from autograd_lab.compiler.numpy_source import NumpyExecutable
from autograd_lab.compiler.passes import for_a_back_end
from autograd_lab.dtypes import Array, Format, bits
from autograd_lab.engine.placement import GPUS, gpu_for, on_host
from autograd_lab.program.record import Program


@functools.cache
def native_is_installed() -> bool:
    return has("llvmlite")


def choose(backend: str) -> str:
    """Resolves "auto", whose meaning the environment variable AUTOGRAD_LAB_BACKEND can set."""
    if backend == "auto":
        backend = os.environ.get("AUTOGRAD_LAB_BACKEND") or "auto"
    if backend == "auto":
        return "native" if native_is_installed() else "numpy"
    one_of("backend", backend, "native", "numpy", "auto")
    if backend == "native" and not native_is_installed():
        raise located(
            RuntimeError,
            'The native back end needs llvmlite. Install that, or use backend="numpy".',
        )
    return backend


def run(program: Program, backend: str, arrays: Sequence[Array]) -> Sequence[Array]:
    """Runs a raw program where it belongs. `backend` says how, if that is the processor."""
    if GPUS:
        if (gpu := gpu_for(arrays)) is not None:
            return program.derived(id(gpu), lambda: gpu.compiled(program))(*arrays)
        arrays = on_host(arrays)
    return compiled(program, backend)(*arrays)


def compiled(program: Program, backend: str) -> Any:
    """The processor's executable for a raw program, made once."""

    def make() -> Any:
        if backend == "numpy":
            return NumpyExecutable(for_a_back_end(program))
        from autograd_lab.compiler import cpu  # Only now, since it loads llvmlite.

        return cpu.NativeExecutable(for_a_back_end(program))

    return program.derived(backend, make)


def _convert_natively(source: Array, target: Array, format: Format) -> bool:
    if choose("auto") != "native":
        return False
    from autograd_lab.compiler.cpu import converters, processor

    packs = source.itemsize > target.itemsize
    converters.converter(format, packs, processor.current())(source, target)
    return True


bits.convert_natively = _convert_natively

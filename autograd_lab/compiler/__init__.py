"""Back ends: each turns an optimised program into a function from arrays to a sequence of arrays.

Arrays come and go in their compute dtypes. A back end never writes to its inputs, nor to an output
that it has handed out.
"""

import functools
import importlib.util
import os
from typing import Any

from autograd_lab.base.arguments import one_of
from autograd_lab.base.location import located
from autograd_lab.compiler.numpy_source import NumpyExecutable
from autograd_lab.compiler.passes import optimised
from autograd_lab.program.record import Program


@functools.cache
def native_is_installed() -> bool:
    return importlib.util.find_spec("llvmlite") is not None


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


def compiled(program: Program, backend: str) -> Any:
    """The executable for a raw program, made once."""

    def make() -> Any:
        if backend == "numpy":
            return NumpyExecutable(optimised(program))
        from autograd_lab.compiler import cpu  # Only now, since it loads llvmlite.

        return cpu.NativeExecutable(optimised(program))

    return program.derived(backend, make)

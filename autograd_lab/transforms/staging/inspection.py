"""What `jitted.inspect` shows: one function at each stage on its way to machine code."""

from typing import Any

from autograd_lab import compiler
from autograd_lab.compiler.passes import optimised
from autograd_lab.program.record import Program


class Inspection:
    """Each attribute is worked out when it is first asked for. Print them."""

    def __init__(self, traced: Program, on_gpu: bool = False) -> None:
        self._on_gpu = on_gpu
        self.traced = traced
        """The program as it was recorded. `len` counts a program's ops."""

    @property
    def graph(self) -> Program:
        """The program after constant folding, merging and dead-code removal."""
        return optimised(self.traced)

    @property
    def numpy_source(self) -> str:
        """The code that the NumPy back end runs."""
        return compiler.compiled(self.traced, "numpy").source

    @property
    def loops(self) -> str | None:
        """The fused loops of the native back end, or None without llvmlite."""
        return self._native("loops")

    @property
    def llvm(self) -> str | None:
        """The LLVM IR of the native back end, or None without llvmlite."""
        return self._native("llvm")

    @property
    def cuda(self) -> str:
        """The CUDA C++ that a GPU would run. It can be had on any machine."""
        return self._for_gpu().source

    @property
    def fallbacks(self) -> tuple[str, ...] | None:
        """The ops that call back to NumPy, on the device where this call would run.

        None for the processor without llvmlite.
        """
        return self._for_gpu().fallbacks if self._on_gpu else self._native("fallbacks")

    def _for_gpu(self) -> Any:
        from autograd_lab.compiler.cuda.compilation import Compilation

        return Compilation(self.traced)

    def _native(self, name: str) -> Any:
        if not compiler.native_is_installed():
            return None
        return getattr(compiler.compiled(self.traced, "native"), name)

    def __repr__(self) -> str:
        return repr(self.graph)

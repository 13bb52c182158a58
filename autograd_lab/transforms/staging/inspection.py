"""What `jitted.inspect` shows: one function at each stage on its way to machine code."""

from typing import Any

from autograd_lab import compiler
from autograd_lab.compiler.passes import optimised
from autograd_lab.program.record import Program


class Inspection:
    """Each attribute is worked out when it is first asked for. Print them."""

    def __init__(self, traced: Program) -> None:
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
    def fallbacks(self) -> Any:
        """The ops for which native code calls back to NumPy, or None without llvmlite."""
        return self._native("fallbacks")

    def _native(self, name: str) -> Any:
        if not compiler.native_is_installed():
            return None
        return getattr(compiler.compiled(self.traced, "native"), name)

    def __repr__(self) -> str:
        return repr(self.graph)

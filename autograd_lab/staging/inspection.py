"""What `jitted.inspect` shows: one function at each stage on its way to machine code."""

from __future__ import annotations

from typing import Any

from autograd_lab import backends
from autograd_lab.ir.graph import Graph
from autograd_lab.ir.optimise import optimised


class Inspection:
    """Each attribute is worked out when it is first asked for. Print them."""

    def __init__(self, traced: Graph) -> None:
        self.traced = traced
        """The graph as it was recorded. `len` counts a graph's ops."""

    @property
    def graph(self) -> Graph:
        """The graph after constant folding, merging and dead-code removal."""
        return optimised(self.traced)

    @property
    def numpy_source(self) -> str:
        """The program that the NumPy back end runs."""
        return backends.compiled(self.traced, "numpy").source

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
        if not backends.native_is_installed():
            return None
        return getattr(backends.compiled(self.traced, "native"), name)

    def __repr__(self) -> str:
        return repr(self.graph)

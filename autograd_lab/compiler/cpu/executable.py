"""Runs the passes on a program, and calls the machine code that comes out."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lab.base.caching import cached_property
from autograd_lab.compiler.cpu import machine, processor, threads
from autograd_lab.compiler.cpu.calls import RESERVED
from autograd_lab.compiler.cpu.driver import Driver
from autograd_lab.compiler.cpu.epilogues import attach_epilogues
from autograd_lab.compiler.cpu.fusing import VectorGroup
from autograd_lab.compiler.cpu.lower import CpuLowering
from autograd_lab.compiler.cpu.processor import CACHE_LINE
from autograd_lab.compiler.loops.fuse import fuse
from autograd_lab.compiler.loops.listing import Listing
from autograd_lab.compiler.loops.lowered import Lowered
from autograd_lab.compiler.loops.views import Buffer, View
from autograd_lab.dtypes import Array
from autograd_lab.dtypes.packed import Packed, contiguous_bits
from autograd_lab.program.record import Program

# ctypes releases the GIL for the length of the call.
_MAIN = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.py_object, ctypes.c_void_p, ctypes.c_int32)

_LARGEST_SPARE = 2**25  # Bytes.
_spare: list[Workspace] = []


class Workspace:
    """Memory for one call's temporaries. Between calls, any executable may have it."""

    def __init__(self, size: int) -> None:
        self.size = size
        raw = np.empty(size + CACHE_LINE, np.uint8)
        self.bytes = raw[-raw.ctypes.data % CACHE_LINE :]
        self.address = self.bytes.ctypes.data


class Compilation(Lowered):
    """A program after every pass."""

    def __init__(self, program: Program, target: processor.Processor) -> None:
        super().__init__(program, CpuLowering())
        fuse(self.tasks, VectorGroup)
        attach_epilogues(self.tasks)
        self.place(CACHE_LINE)
        self.driver = Driver(self.tasks, self.workspace, target)


class NativeExecutable:
    """A program as machine code. Several threads may call it at once."""

    def __init__(self, program: Program) -> None:
        self._processor = processor.current()
        # Not the program itself, which keeps this executable: a cycle would delay freeing the code.
        self._program = Program(program.inputs, program.nodes, program.outputs)
        made = Compilation(program, self._processor)
        driver = made.driver
        self.fallbacks = made.fallbacks
        """The names of the ops that have no native form, and call their NumPy kernel."""
        self._team = threads.team(threads.count()) if driver.part_functions else None
        imports = {"share": self._team.share} if self._team else {}
        self._code = machine.compile_code(
            driver.main, driver.kernels.names, driver.kernels.work, self._processor, imports
        )
        self._main = _MAIN(self._code.address)
        self._pauses = {n: (p.run, [*p.inputs, *p.outputs]) for n, p in driver.pauses.items()}
        private = driver.private_bytes * self._team.size if self._team else 0
        self._workspace = RESERVED + made.workspace + private
        self._input_dtypes = [_array_dtype(x.buffer) for x in made.inputs]
        self._input_shapes = [x.spec.shape for x in program.inputs]
        self._output_dtypes = [_array_dtype(x.buffer) for x in made.outputs]
        self._output_shapes = [x.spec.shape for x in made.computed]
        self._orders: Any = "C" * len(program.inputs)
        self._constants = [x.value for x in made.constants] + [x.value for x in made.known]
        self._results = made.results
        places = enumerate(zip([*program.inputs, *made.computed], made.arrays, strict=False))
        self._packed = {i: x.spec.dtype for i, (x, buffer) in places if buffer.is_narrow}

    def __call__(self, *inputs: Array) -> list[Array]:
        if packed := self._packed:
            inputs = tuple(
                [contiguous_bits(x, packed[i]) if i in packed else x for i, x in enumerate(inputs)]
            )
        given = list(map(np.asarray, inputs, self._input_dtypes, self._orders))
        if [x.shape for x in given] != self._input_shapes:  # Machine code would read past the end.
            raise ValueError(f"This executable takes arrays of the shapes {self._input_shapes}.")
        outputs = map(np.empty, self._output_shapes, self._output_dtypes)
        arrays = (*given, *outputs, *self._constants)
        try:
            workspace = _spare.pop()
        except IndexError:
            workspace = Workspace(self._workspace)
        if workspace.size < self._workspace:
            workspace = Workspace(self._workspace)
        if self._team:
            self._team.start()
        pause = 0
        while pause := self._main(arrays, workspace.address, pause):
            run, views = self._pauses[pause]
            run(*[_as_array(view, arrays, workspace) for view in views])
        if workspace.size <= _LARGEST_SPARE:
            _spare.append(workspace)
        if packed:
            return [
                Packed(arrays[i], packed[i]) if i in packed else arrays[i] for i in self._results
            ]
        return [arrays[place] for place in self._results]

    @cached_property
    def _again(self) -> Compilation:
        """The passes' results are large and seldom wanted, so they are worked out again."""
        return Compilation(self._program, self._processor)

    @property
    def loops(self) -> str:
        """The fused loops, in a notation like Python's."""
        made = self._again
        listing = Listing(made.driver.numbers, made.arrays)
        return listing.text(made.tasks, made.workspace)

    @property
    def llvm(self) -> str:
        """The LLVM IR: a function for each distinct loop, and `main`, which calls them."""
        driver = self._again.driver
        shared = "\ndeclare void @share(ptr, ptr, ptr, i64)\n" if driver.part_functions else ""
        return f"{machine.module_text(driver.kernels.names)}\n\n{driver.main}\n{shared}".lstrip()


def _array_dtype(buffer: Buffer) -> np.dtype:
    """Python handles narrow memory as bits."""
    return np.dtype(f"u{buffer.stored.itemsize}") if buffer.is_narrow else buffer.dtype


def _as_array(view: View, arrays: Sequence[Array], workspace: Workspace) -> Array:
    if view.buffer.kind == "number":
        return view.buffer.value
    if not view.size:
        return np.empty(view.shape, view.dtype)
    buffer, itemsize, offset = view.buffer, view.buffer.stored.itemsize, view.offset
    for counter, stride in view.moves:
        offset += stride * int(_as_array(View(counter, (), ()), arrays, workspace))
    if buffer.kind == "temporary":
        owner, start = workspace.bytes, RESERVED + buffer.place
    else:
        owner, start = arrays[buffer.place], 0
    strides = [stride * itemsize for stride in view.strides]
    return np.ndarray(view.shape, _array_dtype(buffer), owner, start + offset * itemsize, strides)

"""A program after every pass. No GPU is needed for this."""

from autograd_lab.base.caching import cached_property
from autograd_lab.compiler.cuda.fusing import fuse_for_gpu
from autograd_lab.compiler.cuda.lower import CudaLowering
from autograd_lab.compiler.cuda.schedule import Schedule, can_hope, checks_first, source_of
from autograd_lab.compiler.loops.lowered import Lowered
from autograd_lab.compiler.passes import for_a_back_end
from autograd_lab.program.record import Program

ALIGNMENT = 256
"""Bytes. cuBLAS takes its quickest kernels only for matrices that start at such a multiple."""


class Compilation(Lowered):
    def __init__(self, program: Program) -> None:
        program = for_a_back_end(program)
        super().__init__(program, CudaLowering(program))
        fuse_for_gpu(self.tasks)
        if hopeful := can_hope(self.tasks):
            checks_first(self.tasks)
        self.place(ALIGNMENT)
        self.usual = Schedule(self.tasks, hopeful=hopeful)

    @cached_property
    def careful(self) -> Schedule:
        """For after an alarm."""
        return Schedule(self.tasks, hopeful=False)

    @property
    def source(self) -> str:
        return source_of(list(self.usual.kernels.values()))

"""Finds the kernel for each task. Tasks that differ only in their addresses share one."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from autograd_lab.compiler.cpu import effort, threads
from autograd_lab.compiler.cpu.assembly import Kernel, Launch
from autograd_lab.compiler.cpu.loop_kernel import is_built_in, loop_kernel
from autograd_lab.compiler.cpu.processor import Processor
from autograd_lab.compiler.cpu.product_kernel import product_kernel
from autograd_lab.compiler.cpu.transpose_kernel import is_transpose, transpose_kernel
from autograd_lab.compiler.loops.tasks import Loop, Product
from autograd_lab.compiler.loops.views import Buffer, View


class _Written(NamedTuple):
    call: Launch
    picks: list[int]  # Which of the task's views are the call's.
    shared: bool


class Kernels:
    """Those of one executable."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.names: dict[Kernel, str] = {}
        self.work: Counter[Kernel] = Counter()
        self.numbers: dict[Loop | Product, int] = {}
        self._written: dict[Hashable, _Written] = {}

    def call_for(self, task: Loop | Product, rounds: int) -> tuple[Launch, bool]:
        """Also tells whether threads should share the call. The task runs `rounds` times."""
        self.numbers[task] = len(self.numbers) + 1
        pattern, views = _pattern(task)
        if pattern not in self._written:  # An unrolled loop has the same pattern again and again.
            self._written[pattern] = self._write(task, views)
        call, picks, shared = self._written[pattern]
        self.work[call.kernel] += rounds * effort.work(task)
        return call._replace(views=[views[i] for i in picks]), shared

    def _write(self, task: Loop | Product, views: list[View]) -> _Written:
        shared = False
        if isinstance(task, Product):
            stem, call = "matmul", product_kernel(task, self.processor)
        else:
            loop = task.with_fewest_axes()
            views = _pattern(loop)[1]
            if is_transpose(loop):
                stem, call = "transpose", transpose_kernel(loop, self.processor)
            else:
                stem, call = "loop", loop_kernel(loop, self.processor)
                shared = threads.worth_sharing(loop)
        self.names.setdefault(call.kernel, f"{stem}_{self.numbers[task]}")
        picks = range(3) if stem == "matmul" else map(views.index, call.views)
        return _Written(call, list(picks), shared)


def _pattern(task: Loop | Product) -> tuple[Hashable, list[View]]:
    """All that a kernel's text depends on, and the task's views in the order of their first use."""
    if isinstance(task, Product):
        operands = [task.target, task.left, task.right]
        return tuple([(x.buffer.stored, x.shape, x.strides) for x in operands]), operands
    views: dict[View, int] = {}
    buffers: dict[Buffer, int] = {}
    pattern: list[Hashable] = [task.shape, task.alone, task.serial]
    for statement in task.statements:
        pattern += statement.op, statement.param, statement.mode
        for view in (*statement.args, statement.target):
            buffer = view.buffer
            pattern += views.setdefault(view, len(views)), buffers.setdefault(buffer, len(buffers))
            pattern += buffer.stored.num, view.strides, buffer in task.in_registers
            if buffer.kind == "number":
                pattern.append(is_built_in(view, statement) and buffer.value.tobytes())
    return tuple(pattern), list(views)

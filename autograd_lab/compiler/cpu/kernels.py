"""Finds the kernel for each task. Tasks that differ only in their addresses share one."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from autograd_lab.compiler.cpu import effort
from autograd_lab.compiler.cpu.assembly import Kernel, Launch
from autograd_lab.compiler.cpu.loop_kernel import is_built_in, is_streamed, loop_kernel
from autograd_lab.compiler.cpu.processor import Processor
from autograd_lab.compiler.cpu.product_kernel import product_kernel
from autograd_lab.compiler.cpu.transpose_kernel import is_transpose, transpose_kernel
from autograd_lab.compiler.loops.tasks import Loop, Product
from autograd_lab.compiler.loops.views import Buffer, View


class _Written(NamedTuple):
    call: Launch
    picks: list[int]  # Which of the task's views are the call's.


class Kernels:
    """Those of one executable."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.names: dict[Kernel, str] = {}
        self.work: Counter[Kernel] = Counter()
        self._namesakes: Counter[str] = Counter()
        self._written: dict[Hashable, _Written] = {}

    def call_for(self, task: Loop | Product, rounds: int, number: int) -> Launch:
        """The task runs `rounds` times. If its kernel is new, the `number` goes into its name."""
        pattern, views = _pattern(task)
        if pattern not in self._written:  # An unrolled loop has the same pattern again and again.
            self._written[pattern] = self._write(task, views, number)
        call, picks = self._written[pattern]
        self.work[call.kernel] += rounds * effort.work(task)
        return call._replace(views=[views[i] for i in picks])

    def _write(self, task: Loop | Product, views: list[View], number: int) -> _Written:
        if isinstance(task, Product):
            stem, call = "matmul", product_kernel(task, self.processor)
        else:
            loop = task.with_fewest_axes()
            views = _pattern(loop)[1]
            if is_transpose(loop):
                stem, call = "transpose", transpose_kernel(loop, self.processor)
            else:
                stem, call = "loop", loop_kernel(loop, self.processor)
        if call.kernel not in self.names:
            name = f"{stem}_{number}"
            earlier = self._namesakes[name]  # A task in parts may need several kernels.
            self.names[call.kernel] = f"{name}.{earlier}" if earlier else name
            self._namesakes[name] += 1
        picks = range(3) if stem == "matmul" else map(views.index, call.views)
        return _Written(call, list(picks))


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
            pattern += (
                buffer.stored.num,
                view.strides,
                buffer in task.in_registers,
                is_streamed(view),
            )
            if buffer.kind == "number":
                pattern.append(is_built_in(view, statement) and buffer.value.tobytes())
    return tuple(pattern), list(views)

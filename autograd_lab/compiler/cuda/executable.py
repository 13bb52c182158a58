"""Runs a compiled program on a GPU. A call only puts work in the GPU's queue, and returns."""

from __future__ import annotations

import array
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.compiler.cuda.compilation import Compilation
from autograd_lab.compiler.cuda.kernel import Kernel, is_brought
from autograd_lab.compiler.cuda.memory import Allocation, DeviceArray
from autograd_lab.compiler.cuda.schedule import Choice, Graph, Rounds, Schedule, Step
from autograd_lab.compiler.loops.tasks import Pause, Product
from autograd_lab.compiler.loops.views import Buffer, View
from autograd_lab.dtypes import Array
from autograd_lab.engine.placement import PENDING_CHECKS
from autograd_lab.program.record import Program

if TYPE_CHECKING:
    from autograd_lab.compiler.cuda.gpu import Gpu

_MOST_RECORDINGS = 4


class CudaExecutable:
    """Takes arrays from any device, and gives arrays on its GPU."""

    def __init__(self, program: Program, gpu: Gpu, may_check_later: bool) -> None:
        self.gpu, self._may_check_later = gpu, may_check_later
        made = self._made = Compilation(program)
        self._input_specs = [x.spec for x in program.inputs]
        self._output_specs = [x.spec for x in made.computed]
        self._constants = [gpu.memory.holding(x.value) for x in made.constants]
        self._known = [gpu.put(x.value, x.spec) for x in made.known]
        self._prepared: dict[Schedule, _Prepared] = {}

    def __call__(self, *inputs: Array) -> list[DeviceArray]:
        gpu, schedule = self.gpu, self._made.usual
        given = list(map(gpu.put, inputs, self._input_specs))
        alarm = gpu.driver.alarm() if schedule.has_alarms else None
        arrays: list[Any] = [
            *given,
            *self._run(schedule, given, alarm),
            *self._constants,
            *self._known,
        ]
        results = [arrays[place] for place in self._made.results]
        if alarm is not None:
            pending = PENDING_CHECKS.value
            if pending is not None and self._may_check_later:
                pending.append(functools.partial(self._check, alarm, given))
            else:
                self._check(alarm, given)
        return results

    def _check(self, alarm: Any, given: list[DeviceArray]) -> None:
        """The second run raises or calls back. If it ends, the first one's results were right."""
        if self.gpu.driver.has_rung(alarm):
            self._run(self._made.careful, given, None)

    def _run(self, schedule: Schedule, given: list[DeviceArray], alarm: Any) -> list[DeviceArray]:
        gpu = self.gpu
        prepared = self._prepared.get(schedule)
        if prepared is None:
            prepared = self._prepared[schedule] = _Prepared(schedule, self._made.workspace, gpu)
        outputs = gpu.memory.empty(self._output_specs)
        starts = [x.address for x in given + outputs] + [x.address for x in self._constants]
        starts.append(alarm.address if alarm else 0)
        workspace = gpu.memory.borrow_workspace(prepared.workspace)
        try:
            if prepared.slots:
                table = array.array("Q", [starts[place] + shift for place, shift in prepared.slots])
                gpu.driver.upload(workspace.address + prepared.table, table, 8 * len(table))
            _Call(gpu, prepared, workspace, starts, alarm).run(schedule.steps)
        finally:
            gpu.memory.give_back_workspace(workspace)
        return outputs


class _Prepared:
    """A schedule's kernels, loaded. Its table of addresses follows the temporaries."""

    def __init__(self, schedule: Schedule, temporaries: int, gpu: Gpu) -> None:
        self.schedule, self.table = schedule, temporaries
        self.slots = [(x.buffer.place, x.offset * x.buffer.stored.itemsize) for x in schedule.slots]
        self.workspace = temporaries + 8 * len(self.slots)
        gpu.load(list(schedule.kernels.values()))


class _Call:
    def __init__(
        self, gpu: Gpu, prepared: _Prepared, workspace: Allocation, starts: list[int], alarm: Any
    ) -> None:
        self.gpu, self.driver, self.prepared = gpu, gpu.driver, prepared
        self.workspace, self.starts, self.alarm = workspace.address, starts, alarm
        self.is_recording = False

    def run(self, steps: Sequence[Step]) -> None:
        driver = self.driver
        for step in steps:
            if isinstance(step, Graph):
                self.graph(step)
            elif isinstance(step, Kernel):
                addresses = list(map(self.argument, step.arguments))
                driver.launch(self.gpu.functions[step.text], step.blocks, step.threads, addresses)
            elif isinstance(step, Product):
                matrices = map(self.address, (step.target, step.left, step.right))
                self.gpu.memory.with_room("room for cuBLAS", driver.multiply, step, *matrices)
            elif isinstance(step, Pause):
                self.on_host(step)
            elif isinstance(step, Choice):
                self.run(step.if_true if self.read(step.flag) else step.if_false)
            elif not isinstance(step, Rounds):
                driver.mark(self.alarm)
            elif step.length is None:
                while self.read(step.flag):
                    self.run(step.body)
            else:
                for _ in range(step.length):
                    self.run(step.body)

    def graph(self, graph: Graph) -> None:
        if self.is_recording or not graph.has_run:  # cuBLAS sets itself up in the first run.
            self.run(graph.steps)
            graph.has_run = True
            return
        recording = graph.recorded.get(self.workspace)
        if recording is None:
            if len(graph.recorded) >= _MOST_RECORDINGS:
                graph.recorded.clear()
            self.is_recording = True
            launch_all = functools.partial(self.run, graph.steps)
            recording = self.gpu.memory.with_room(
                "room for a graph", self.driver.record, launch_all
            )
            graph.recorded[self.workspace], self.is_recording = recording, False
        self.driver.replay(recording)

    def argument(self, view: View) -> int:
        if is_brought(view):
            return self.workspace + self.prepared.table + 8 * self.prepared.schedule.slots[view]
        return self.address(view)

    def address(self, view: View) -> int:
        turns = [stride * int(self.read(View(counter, (), ()))) for counter, stride in view.moves]
        return self.start_of(view.buffer) + (view.offset + sum(turns)) * view.buffer.stored.itemsize

    def start_of(self, buffer: Buffer) -> int:
        is_temporary = buffer.kind == "temporary"
        return self.workspace + buffer.place if is_temporary else self.starts[buffer.place]

    def on_host(self, pause: Pause) -> None:
        outputs = [np.empty(view.shape, view.dtype) for view in pause.outputs]
        pause.run(*map(self.read, pause.inputs), *outputs)
        for view, values in zip(pause.outputs, outputs, strict=True):
            self.gpu.memory.write(self.address(view), values, view.buffer.stored)

    def read(self, view: View) -> np.ndarray:
        """Waits for the GPU, and copies the stretch of memory in which the view lies."""
        if not view.size:
            return np.empty(view.shape, view.dtype)
        reaches = [(n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True)]
        before, stored = -sum([reach for reach in reaches if reach < 0]), view.buffer.stored
        start = self.address(view) - before * stored.itemsize
        stretch = self.gpu.memory.read(start, sum(map(abs, reaches)) + 1, stored, view.dtype)
        size = view.dtype.itemsize
        strides = [stride * size for stride in view.strides]
        return np.ndarray(view.shape, view.dtype, stretch, before * size, strides)

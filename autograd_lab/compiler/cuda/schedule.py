"""The steps of one call. The host should never have to wait for the GPU in the middle of them.

So a branch is, where it can be, kernels that test its flag themselves. And a check that calls
Python only if something is wrong becomes an *alarm*: a kernel that sets a flag for the host to see
later. If it rang, the program is run again *carefully*, with the host taking each branch.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import groupby
from typing import Any, NamedTuple

from autograd_lab.compiler.cuda.bundles import bundles
from autograd_lab.compiler.cuda.kernel import Condition, Guarded, Kernel, is_brought, write_kernel
from autograd_lab.compiler.loops.operations import BOOL, INT64
from autograd_lab.compiler.loops.tasks import (
    Branch,
    Loop,
    Pause,
    Product,
    Repeat,
    Statement,
    Task,
    blocks,
    buffers_read_and_written,
    walk,
)
from autograd_lab.compiler.loops.views import Buffer, View, number

_FEWEST_IN_A_GRAPH, _MOST_IN_A_SCAN = 3, 2048  # Launches.

ALARM = View(Buffer("output", BOOL, 1, place=-1), (), ())
"""A byte of the host's memory that the GPU can write. A call brings it after all its arrays."""


@dataclass(eq=False)
class Graph:
    """Steps that are the same in every call. CUDA records them once, and then starts all as one."""

    steps: list[Step]
    has_run: bool = False
    recorded: dict[int, Any] = field(default_factory=dict)  # By the address of the workspace.


class Choice(NamedTuple):
    """The host reads the flag."""

    flag: View
    if_true: list[Step]
    if_false: list[Step]


class Rounds(NamedTuple):
    """`length` of them, or without a length as long as the host reads a true `flag`."""

    flag: View
    length: int | None
    body: list[Step]


class LastAlarm:
    """No alarm can ring after this, so it is all that the host waits for."""


Step = Kernel | Product | Pause | Graph | Choice | Rounds | LastAlarm


def can_hope(tasks: Sequence[Task], in_branch: bool = False) -> bool:
    """Whether a run may go on past a failed check: the host does no work in it, and it must end."""
    for task in tasks:
        if isinstance(task, Pause) and (task.outputs or not in_branch):
            return False
        if isinstance(task, Repeat) and task.length is None:
            return False
        if not all(can_hope(x, in_branch or isinstance(task, Branch)) for x in blocks(task)):
            return False
    return True


def _pauses(tasks: Sequence[Task]) -> bool:
    return any(isinstance(task, Pause) for task in walk(tasks))


def checks_first(tasks: list[Task]) -> None:
    """Moves the checks to the front, unless they need a product, so that the host waits less."""
    read: set[Buffer] = set()
    written: set[Buffer] = set()
    early: set[Task] = set()
    for task in reversed(tasks):
        reads, writes = buffers_read_and_written(task)
        if _pauses([task]) or writes & (read | written) or reads & written:
            early.add(task)
            read |= reads
            written |= writes
    if not any(isinstance(task, Product) for task in walk(list(early))):
        tasks.sort(key=lambda task: task not in early)


class Schedule:
    def __init__(self, tasks: Sequence[Task], *, hopeful: bool) -> None:
        self.hopeful = hopeful
        self.has_alarms = hopeful and _pauses(tasks)
        self.kernels: dict[str, Kernel] = {}  # By their text.
        self.slots: dict[View, int] = {}  # In the table of addresses that a call fills.
        checks = [i + 1 for i, task in enumerate(tasks) if self.has_alarms and _pauses([task])]
        end = max(checks, default=0)
        mark: list[Step] = [LastAlarm()] if end else []
        self.steps = self.block(tasks[:end]) + mark + self.block(tasks[end:])

    def block(self, tasks: Sequence[Task]) -> list[Step]:
        steps: list[Step] = []
        for is_fixed, group in groupby(self.bundled(tasks), lambda step: _launches(step) > 0):
            run = list(group)
            is_graph = is_fixed and sum(map(_launches, run)) >= _FEWEST_IN_A_GRAPH
            steps += [Graph(run)] if is_graph else run
        return steps

    def bundled(self, tasks: Sequence[Task]) -> Iterator[Step]:
        for kind, group in groupby(self.steps_of(tasks, ()), type):
            run = list(group)
            yield from map(self.kernel, bundles(run)) if kind is Guarded else run

    def steps_of(self, tasks: Sequence[Task], conditions: Sequence[Condition]) -> Iterator[Any]:
        """Steps, but in place of kernels their `Guarded` loops."""
        for task in tasks:
            if isinstance(task, Loop):
                yield Guarded(task, conditions)
            elif isinstance(task, Pause) and self.hopeful:
                yield Guarded(_once("copy", ALARM, number(True, BOOL)), conditions)
            elif isinstance(task, Branch) and self.is_all_kernels(task):
                yield from self.steps_of(task.if_true, [*conditions, (task.flag, True)])
                yield from self.steps_of(task.if_false, [*conditions, (task.flag, False)])
            elif isinstance(task, Branch):
                yield Choice(task.flag, self.block(task.if_true), self.block(task.if_false))
            elif not isinstance(task, Repeat):
                yield task
            elif task.length is None:
                yield Rounds(task.control, None, self.block(task.body))
            else:
                counter = task.control
                yield Guarded(_once("copy", counter, number(0, INT64)), conditions)
                count = _once("add", counter, counter, number(1, INT64))
                yield Rounds(counter, task.length, self.block([*task.body, count]))

    def is_all_kernels(self, branch: Branch) -> bool:
        kinds = (Loop, Branch, Pause) if self.hopeful else (Loop, Branch)
        return all(isinstance(task, kinds) for task in walk([branch]))

    def kernel(self, bundle: Sequence[Guarded]) -> Kernel:
        kernel = write_kernel(bundle)
        self.kernels.setdefault(kernel.text, kernel)
        for view in filter(is_brought, kernel.arguments):
            self.slots.setdefault(view, len(self.slots))
        return kernel


def _once(op: str, target: View, *args: View) -> Loop:
    return Loop((), [Statement(op, target, args)])


def _launches(step: Step) -> int:
    """How many a graph would record, or 0 if the step cannot be in one."""
    if isinstance(step, Product):
        return not any(map(is_brought, (step.target, step.left, step.right)))
    if isinstance(step, Graph):
        return sum(map(_launches, step.steps))
    if isinstance(step, Rounds) and step.length:
        each = list(map(_launches, step.body))
        count = step.length * sum(each)
        return count if all(each) and count <= _MOST_IN_A_SCAN else 0
    return isinstance(step, Kernel)


def source_of(kernels: Sequence[Kernel]) -> str:
    """A whole file of CUDA C++, in which they are called kernel0, kernel1, …"""
    helpers = files(__package__).joinpath("helpers.cuh").read_text("utf-8")
    return "\n".join([helpers, *[x.named(f"kernel{i}") for i, x in enumerate(kernels)]])

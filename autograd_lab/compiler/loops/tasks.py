"""The tasks that a program is lowered to. They run in order, and speak of memory, not values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from autograd_lab.compiler.loops.views import Buffer, View, merge_axes
from autograd_lab.dtypes import Shape


class Statement(NamedTuple):
    """`target = op(*args)`, for each element. All of its views have its loop's shape.

    A reduction's target has stride 0 along the reduced axes, so many elements meet in one place.
    There `op` combines them: starting afresh ("reduce"), or from what it finds ("accumulate").
    """

    op: str
    target: View
    args: tuple[View, ...]
    param: Any = None
    mode: Literal["set", "reduce", "accumulate"] = "set"

    def with_views(self, change: Callable[[View], Any]) -> Statement:
        args = tuple(map(change, self.args))
        return Statement(self.op, change(self.target), args, self.param, self.mode)


@dataclass(eq=False, slots=True)
class Loop:
    """Runs all its statements on one element, and then on the next."""

    shape: Shape
    statements: list[Statement]
    alone: bool = False  # It reaches beyond the current element, so it cannot be fused.
    serial: bool = False  # An element may need the one before it, so they go one at a time.
    in_registers: frozenset[Buffer] = frozenset()  # No other task needs these: they get no memory.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def views(self) -> list[View]:
        """In the order of their first use."""
        return list(dict.fromkeys([x for s in self.statements for x in (*s.args, s.target)]))

    def with_fewest_axes(self) -> Loop:
        if not self.shape:
            return self
        views = self.views
        merged = dict(zip(views, merge_axes(views), strict=True))
        statements = [s.with_views(merged.__getitem__) for s in self.statements]
        return Loop(merged[views[0]].shape, statements, self.alone, self.serial, self.in_registers)


@dataclass(eq=False)
class Product:
    """`target = left @ right`, for stacks of one shape."""

    target: View
    left: View
    right: View
    epilogue: Loop | None = field(default=None, kw_only=True)
    """It runs on each block of the target, as soon as that is done."""


@dataclass(eq=False)
class Pause:
    """The machine code returns, Python calls `run(*inputs, *outputs)`, and the code resumes."""

    name: str
    run: Callable[..., object]
    inputs: Sequence[View]
    outputs: Sequence[View] = ()


@dataclass(eq=False)
class Branch:
    flag: View
    if_true: list[Task]
    if_false: list[Task]


@dataclass(eq=False)
class Repeat:
    """Runs `body` `length` times, counting in `control`; or without a length, while it is true."""

    control: View
    length: int | None
    body: list[Task]


Task = Loop | Product | Pause | Branch | Repeat


def reads_and_writes(task: Task) -> tuple[Sequence[View], Sequence[View]]:
    """Of the task itself, without the tasks inside it."""
    if isinstance(task, Loop):
        args = [x for s in task.statements for x in s.args if x.buffer.kind != "number"]
        return args, [s.target for s in task.statements]
    if isinstance(task, Product):
        reads, writes = reads_and_writes(task.epilogue) if task.epilogue else ([], [])
        return [task.left, task.right, *reads], [task.target, *writes]
    if isinstance(task, Pause):
        return task.inputs, task.outputs
    if isinstance(task, Branch):
        return [task.flag], []
    return [task.control], [] if task.length is None else [task.control]


def blocks(task: Task) -> list[list[Task]]:
    if isinstance(task, Branch):
        return [task.if_true, task.if_false]
    return [task.body] if isinstance(task, Repeat) else []


def walk(tasks: Sequence[Task]) -> Iterator[Task]:
    """Every task, those inside branches and repeats too."""
    for task in tasks:
        yield task
        for block in blocks(task):
            yield from walk(block)


def buffers_read_and_written(task: Task) -> tuple[set[Buffer], set[Buffer]]:
    """By the task, or by any inside it."""
    touched = [reads_and_writes(inner) for inner in walk([task])]
    reads = {x.buffer for views, _ in touched for x in views}
    return reads, {x.buffer for _, views in touched for x in views}


def stored_buffers(task: Task) -> list[Buffer]:
    """The memory that the task itself touches."""
    loop = task.epilogue if isinstance(task, Product) else task
    skipped = loop.in_registers if isinstance(loop, Loop) else ()
    buffers = dict.fromkeys([view.buffer for views in reads_and_writes(task) for view in views])
    return [buffer for buffer in buffers if buffer not in skipped]

"""The second pass: loops over the same elements become one, so values stay in registers.

It goes through the tasks backward. Each loop slides down until it meets the first task that
depends on it, and joins that task if it can. No task ever moves up, so nothing runs before the
check that guards it, and what `remat` recomputes late stays late.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable

from autograd_lab.compiler.loops.tasks import (
    Loop,
    Task,
    blocks,
    buffers_read_and_written,
    reads_and_writes,
    stored_buffers,
    walk,
)
from autograd_lab.compiler.loops.views import Buffer, View
from autograd_lab.dtypes import Shape

LONGEST_LOOP = 120
"""Statements. LLVM's time grows faster than a function's length, and short kernels recur."""

_SMALL = 2**16  # Bytes that are not worth freeing early.


def fuse(tasks: list[Task], kind: type[Group]) -> None:
    """Joins loops, and finds what then needs no memory. A back end's `kind` says which can join."""
    join(tasks, kind)
    users = Counter(buffer for task in walk(tasks) for buffer in stored_buffers(task))
    for task in walk(tasks):
        if isinstance(task, Loop) and not task.alone:
            made = kind.held_in_registers(task)
            private = [b for b in made if b.kind == "temporary" and users[b] == 1]
            task.in_registers = frozenset(private)


def join(tasks: list[Task], kind: type[Group]) -> None:
    end = len(tasks)
    first_read: dict[Buffer, int] = {}  # Among the later tasks, by position.
    first_write: dict[Buffer, int] = {}
    groups: dict[int, Group] = {}
    nearest: dict[int, int] = {}  # By number of elements: the next loop with that many.
    next_other = end  # The next task that is no loop.
    kept = []
    for position in reversed(range(end)):
        task = tasks[position]
        for block in blocks(task):
            join(block, kind)
        reads, writes = buffers_read_and_written(task)
        place = position
        if isinstance(task, Loop) and not task.alone:
            limit = min(
                [first_write.get(b, end) for b in reads | writes]
                + [first_read.get(b, end) for b in writes]
            )
            freed = _bytes(b for b in reads if b not in first_read) - _bytes(writes)
            candidates = [limit]
            sibling = nearest.get(task.size, end)
            if sibling < limit and (task.size == 1 or not reads.isdisjoint(groups[sibling].views)):
                candidates.append(sibling)
            for target in candidates:
                hoards = freed > _SMALL and next_other < target  # Delay would keep memory in use.
                if target in groups and not hoards and groups[target].take(task):
                    place = target
                    break
            else:
                groups[position], nearest[task.size] = kind(task), position
        else:
            next_other = position
        if place == position:
            kept.append(task)
        for buffers, first in (reads, first_read), (writes, first_write):
            for buffer in buffers:
                first[buffer] = min(place, first.get(buffer, end))
    tasks[:] = kept[::-1]


def _bytes(buffers: Iterable[Buffer]) -> int:
    return sum([buffer.nbytes for buffer in buffers if buffer.kind == "temporary"])


class Group:
    """A loop, and what it touches."""

    totals_are_ready = False  # Whether a loop can read what it has itself reduced.

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.views: dict[Buffer, set[View]] = {}
        self.written: set[Buffer] = set()
        self.reduced: set[Buffer] = set()
        self._note(loop)

    def _note(self, loop: Loop) -> None:
        for view in itertools.chain(*reads_and_writes(loop)):
            self.views.setdefault(view.buffer, set()).add(view)
        for statement in loop.statements:
            (self.written if statement.mode == "set" else self.reduced).add(statement.target.buffer)

    @staticmethod
    def held_in_registers(loop: Loop) -> list[Buffer]:
        """What needs no memory, if no other task wants it."""
        return [s.target.buffer for s in loop.statements if s.mode == "set"]

    def take(self, earlier: Loop) -> bool:
        """Puts the earlier loop's statements in front, if that changes no result."""
        loop = self.loop
        if earlier.size != loop.size or len(loop.statements) >= LONGEST_LOOP:
            return False
        if same_shape := reshaped_loop(earlier, loop.shape):
            if not self.fits(same_shape):
                return False
            self._note(same_shape)
            loop.statements[:0] = same_shape.statements
            return True
        reshaped = reshaped_loop(loop, earlier.shape)
        if reshaped is None or not (other := type(self)(reshaped)).take(earlier):
            return False
        self.become(other)
        return True

    def become(self, other: Group) -> None:
        self.loop.shape, self.loop.statements = other.loop.shape, other.loop.statements
        self.views, self.written, self.reduced = other.views, other.written, other.reduced

    def fits(self, earlier: Loop) -> bool:
        """Whatever one loop writes, the other may touch only at the very same element."""
        if earlier.size == 1:
            return True
        other = Group(earlier)
        for buffer in other.views.keys() & self.views.keys():
            is_total = buffer in self.reduced or buffer in other.reduced
            if is_total and not self.totals_are_ready:
                return False
            changes = is_total or buffer in self.written or buffer in other.written
            if changes and len(self.views[buffer] | other.views[buffer]) > 1:
                return False
        return True


def reshaped_loop(loop: Loop, shape: Shape) -> Loop | None:
    if loop.shape == shape:
        return loop
    statements = [s.with_views(lambda view: view.reshaped(shape)) for s in loop.statements]
    if any(s.target is None or None in s.args for s in statements):
        return None
    return Loop(shape, statements)

"""The third pass: gives each temporary a place in one workspace, and reuses the places."""

import bisect
from collections import defaultdict
from collections.abc import Sequence

from autograd_lab.compiler.loops.tasks import Repeat, Task, blocks, stored_buffers
from autograd_lab.compiler.loops.views import Buffer


def plan(tasks: Sequence[Task], alignment: int) -> int:
    """Sets each temporary's `place`, and returns the workspace's size in bytes."""
    born: dict[int, list[Buffer]] = defaultdict(list)
    dead: dict[int, list[Buffer]] = defaultdict(list)
    for buffer, (first, last) in _lifetimes(tasks).items():
        born[first].append(buffer)
        dead[last].append(buffer)
    allocator = _Allocator()
    for time in sorted(born.keys() | dead.keys()):
        for buffer in born[time]:
            buffer.place = allocator.take(_padded(buffer, alignment))
        for buffer in dead[time]:
            allocator.give_back(buffer.place, _padded(buffer, alignment))
    return allocator.size


def _padded(buffer: Buffer, alignment: int) -> int:
    """Whole cache lines, so that no vector straddles two needlessly."""
    return -(-max(buffer.nbytes, 1) // alignment) * alignment


def _lifetimes(tasks: Sequence[Task]) -> dict[Buffer, tuple[int, int]]:
    """When each temporary is first and last needed."""
    spans: dict[Buffer, tuple[int, int]] = {}
    clock = 0

    def visit(tasks: Sequence[Task], depth: int) -> set[Buffer]:
        nonlocal clock
        outer: set[Buffer] = set()
        for task in tasks:
            start = clock = clock + 1
            used = stored_buffers(task)
            for block in blocks(task):
                # A buffer from outside a repeat must last through all of it, for the next round.
                inner = visit(block, depth + isinstance(task, Repeat))
                used += sorted(inner, key=spans.__getitem__)
            for buffer in used:
                if buffer.kind == "temporary":
                    spans[buffer] = min(start, spans.get(buffer, (start,))[0]), clock
                    if buffer.depth < depth:
                        outer.add(buffer)
        return outer

    visit(tasks, 0)
    return spans


class _Allocator:
    """Hands out the first gap that is large enough, or else grows."""

    def __init__(self) -> None:
        self.size = 0
        self.gaps: list[tuple[int, int]] = []  # Start and stop, in order. No two touch.

    def take(self, nbytes: int) -> int:
        for i, (start, stop) in enumerate(self.gaps):
            if stop - start >= nbytes or stop == self.size:
                self.gaps[i : i + 1] = [(start + nbytes, stop)] if start + nbytes < stop else []
                break
        else:
            start = self.size
        self.size = max(self.size, start + nbytes)
        return start

    def give_back(self, start: int, nbytes: int) -> None:
        stop = start + nbytes
        i = bisect.bisect(self.gaps, (start, stop))
        if i < len(self.gaps) and self.gaps[i][0] == stop:
            stop = self.gaps.pop(i)[1]
        if i and self.gaps[i - 1][1] == start:
            i -= 1
            start = self.gaps.pop(i)[0]
        self.gaps.insert(i, (start, stop))

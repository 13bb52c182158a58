"""Cuts a long task into parts for threads.

The cuts depend on the task alone, and each result comes whole from one part. So the bits are the
same for any number of threads, whichever of them gets which part.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from autograd_lab.compiler.cpu import effort
from autograd_lab.compiler.cpu.assembly import INT64
from autograd_lab.compiler.loops.tasks import Loop, Product, Task
from autograd_lab.compiler.loops.views import Buffer, View

_MOST_PARTS = 32
_GRAIN = 16  # Whole vectors and cache lines.
_LONG_RUN = 512


@dataclass(eq=False)
class Axis:
    """Pieces of one `size` that cover a `length`. The last may step back to end at the edge."""

    length: int
    size: int
    start: Buffer = field(default_factory=lambda: Buffer("temporary", INT64, 1))
    """Stands for where the piece at hand starts."""

    @property
    def pieces(self) -> int:
        return -(-self.length // self.size)

    def piece(self, x: View, axis: int) -> View:
        axis %= len(x.shape)
        first, stride = x.along(axis, range(self.size)), x.strides[axis]
        moves = stride and self.pieces > 1
        return first._replace(moves=(*x.moves, (self.start, stride))) if moves else first


@dataclass
class Parts:
    """The `tasks` run once for each piece of the `axes`. One more part runs the `rest`, if any."""

    axes: Sequence[Axis]
    tasks: Sequence[Task]
    rest: Task | None = None
    private: Sequence[Buffer] = ()  # Each thread has its own.

    @property
    def count(self) -> int:
        return math.prod([axis.pieces for axis in self.axes]) + (self.rest is not None)


def in_slices(task: Loop | Product) -> Parts | None:
    """A loop, or a stack of small products, cut along one axis. None if it is best left whole."""
    wanted = min(effort.work(task) // effort.PART, _MOST_PARTS)
    if wanted < 2:
        return None
    if isinstance(task, Product):
        shape, targets, free = task.target.shape, [task.target], len(task.target.shape) - 2
    else:
        task = task.with_fewest_axes()
        shape, targets, free = task.shape, [s.target for s in task.statements], len(task.shape)
        if task.serial or task.statements[0].op.startswith("scatter"):
            return None
    for axis, length in enumerate(shape[:free]):
        size, is_last = max(length // wanted, 1), axis == len(shape) - 1
        if is_last:  # Short runs of memory are slow to fetch.
            size = max(size, min(_LONG_RUN, length // 2))
        size -= size % _GRAIN if is_last or size > _GRAIN else 0
        if 0 < size < length and all(x.strides[axis] for x in targets):
            return _sliced(task, axis, length, size)
    return None


def _sliced(task: Loop | Product, axis: int, length: int, size: int) -> Parts:
    """No slice steps back, since a loop may update in place. The last is longer instead."""
    even = Axis(length if length % size == 0 else length - length % size - size, size)
    parts = Parts([even], [with_views(task, lambda x: even.piece(x, axis))])
    if even.length < length:
        parts.rest = with_views(task, lambda x: x.along(axis, range(even.length, length)))
    return parts


def with_views(task: Loop | Product, change: Callable[[View], View]) -> Loop | Product:
    if isinstance(task, Product):
        return Product(change(task.target), change(task.left), change(task.right))
    statements = [statement.with_views(change) for statement in task.statements]
    return replace(task, shape=statements[0].target.shape, statements=statements)

"""Which loops start together. A GPU takes longer to start a small kernel than to run it.

So small loops that do not need each other, such as the updates of all the weights, become one
kernel, in which each has some of the blocks of threads.
"""

from __future__ import annotations

from collections.abc import Iterable

from autograd_lab.compiler.cuda.kernel import Guarded
from autograd_lab.compiler.loops.tasks import reads_and_writes
from autograd_lab.compiler.loops.views import Buffer, View

SMALL = 2**20
"""Elements."""
_MOST_LOOPS, _MOST_VIEWS = 16, 500  # A view may bring an address, and a kernel takes 512.
_LOOK_BACK = 8  # Bundles. Without a limit the search would be quadratic.


def bundles(loops: Iterable[Guarded]) -> list[list[Guarded]]:
    """Each loop goes into the earliest bundle that it can reach and that has room."""
    made: list[_Bundle] = []
    for new in map(_Bundle, loops):
        home = None
        for earlier in reversed(made[-_LOOK_BACK:]):
            if new.must_follow(earlier):
                break
            if earlier.has_room_for(new):
                home = earlier
        if home:
            home.take(new)
        else:
            made.append(new)
    return [bundle.loops for bundle in made]


class _Bundle:
    def __init__(self, first: Guarded) -> None:
        loop, conditions = first
        reads, writes = reads_and_writes(loop)
        views = {*reads, *writes, *[flag for flag, _ in conditions]}
        views |= {View(counter, (), ()) for view in views for counter, _ in view.moves}
        self.loops, self.is_small = [first], loop.size <= SMALL
        self.views = sum([view.buffer not in loop.in_registers for view in views])
        self.touched = {view.buffer for view in views} - loop.in_registers
        self.written = {view.buffer for view in writes} - loop.in_registers

    def must_follow(self, earlier: _Bundle) -> bool:
        pairs = (self.written, earlier.touched), (self.touched, earlier.written)
        return any(_overlap(x, y) for ours, theirs in pairs for x in ours for y in theirs)

    def has_room_for(self, new: _Bundle) -> bool:
        fits = len(self.loops) < _MOST_LOOPS and self.views + new.views <= _MOST_VIEWS
        return fits and self.is_small and new.is_small

    def take(self, new: _Bundle) -> None:
        self.loops += new.loops
        self.views += new.views
        self.touched |= new.touched
        self.written |= new.written


def _overlap(x: Buffer, y: Buffer) -> bool:
    """Temporaries whose lives do not overlap may have been given the same bytes."""
    if x.kind == y.kind == "temporary":
        return x.place < y.place + y.nbytes and y.place < x.place + x.nbytes
    return x is y

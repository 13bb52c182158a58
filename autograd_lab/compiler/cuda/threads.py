"""Which thread takes which elements of a loop.

A loop's elements are seen as rows: `row` counts along the axes that it keeps, and `j` along those
that it reduces. A thread takes *packs* of neighbours on the last axis, since memory is quickest
when each instruction moves 16 bytes and neighbouring threads move neighbouring bytes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from autograd_lab.compiler.loops.tasks import Loop, Statement
from autograd_lab.dtypes.summation import SHORT

BLOCK = 256
"""Threads that are started together, and can wait for each other."""
LARGEST_TEAM = 512
MOST_HELD = 16
"""Elements of a row that one thread keeps in its registers."""
LONGEST_ROW = LARGEST_TEAM * MOST_HELD
BUSY = 2**17
"""About as many threads as keep a large GPU busy."""
PACKS_FROM = 2**14
"""Elements. A smaller loop ends sooner with a thread for each."""
FITS_THE_CACHE = 2**16
"""Elements. Up to here it is no loss that a team reads down a column."""


@dataclass(eq=False, slots=True)
class Partial(Loop):
    """A loop whose reductions are shared by `parts` threads for each row, which never meet.

    Each stores its own total. A reduction's `param` is the stride from one part's to the next's.
    """

    parts: int = 1


def axes_reduced_by(statement: Statement) -> tuple[int, ...]:
    """Those along which its target stays in one place: a total, or a value for a whole row."""
    if statement.op.startswith("scatter"):
        return ()
    shape, strides = statement.target.shape, statement.target.strides
    return tuple([axis for axis, size in enumerate(shape) if size > 1 and not strides[axis]])


def reduced_axes(loop: Loop) -> tuple[int, ...]:
    """All statements that have such axes have the same."""
    return max(map(axes_reduced_by, loop.statements))


def suits_teams(loop: Loop) -> bool:
    threads = Threads(loop)
    is_in_order = threads.reduced[0] == len(threads.kept)
    return threads.length <= LONGEST_ROW and (is_in_order or loop.size <= FITS_THE_CACHE)


def parts_for(loop: Loop) -> int:
    """Enough to keep the GPU busy, and to keep each thread's sum short."""
    threads = Threads(loop)
    terms = min(max(loop.size // threads.pack // BUSY, MOST_HELD), SHORT)
    return -(-threads.length // terms)


class Threads:
    """`count` threads run the loop, in blocks of `block`. Each holds `packs` packs at a time."""

    def __init__(self, loop: Loop, least_block: int = 32) -> None:
        self.reduced = reduced_axes(loop)
        self.kept = tuple([axis for axis in range(len(loop.shape)) if axis not in self.reduced])
        self.length = math.prod([loop.shape[axis] for axis in self.reduced])
        self.rows = loop.size // self.length
        self.pack = _pack(loop)
        self.along_rows = len(loop.shape) - 1 in self.reduced  # Or else a pack is of several rows.
        self.parts = loop.parts if isinstance(loop, Partial) else 0
        self.team = self.packs = 1
        if self.parts:
            self.count = self.parts * self.rows // (1 if self.along_rows else self.pack)
        elif self.reduced:  # A team of threads holds a whole row.
            packs = self.length // self.pack
            held = max(MOST_HELD // self.pack, 1) if loop.size > BUSY else 1
            self.team = min(_power_of_two(max(-(-packs // held), min(packs, 32))), LARGEST_TEAM)
            self.packs = -(-packs // self.team)
            self.count = self.rows * self.team
        else:
            self.count = loop.size // self.pack
        self.block = max(self.team, least_block, min(BLOCK, _power_of_two(self.count)))
        self.blocks = -(-self.count // self.block)


def _pack(loop: Loop) -> int:
    if loop.size < PACKS_FROM or loop.alone:
        return 1
    streamed = [x for x in loop.views if x.strides[-1] and x.buffer not in loop.in_registers]
    widest = max([x.buffer.stored.itemsize for x in streamed], default=4)
    return math.gcd(loop.shape[-1], 8 if widest <= 2 else 4)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()

"""Which loops share a kernel. On a GPU, each that does not is one more trip through memory."""

from __future__ import annotations

import math

from autograd_lab.compiler.cuda.threads import Partial, parts_for, reduced_axes, suits_teams
from autograd_lab.compiler.loops import fuse
from autograd_lab.compiler.loops.fuse import Group
from autograd_lab.compiler.loops.tasks import Loop, Repeat, Statement, Task, blocks
from autograd_lab.compiler.loops.views import Buffer, View, whole
from autograd_lab.dtypes import Shape


def fuse_for_gpu(tasks: list[Task]) -> None:
    fuse.join(tasks, _SameAxes)
    _arrange_reductions(tasks, depth=0)
    fuse.join(tasks, _Rows)  # A reduction takes in what is computed from its totals,
    fuse.fuse(tasks, _Rows)  # and then joins the loop that spreads that over the row again.


class _SameAxes(Group):
    """All the reductions of a kernel run along the same axes."""

    def take(self, earlier: Loop) -> bool:
        # Each statement may bring four addresses, and a kernel takes 512.
        length = len(earlier.statements) + len(self.loop.statements)
        return length <= fuse.LONGEST_LOOP and super().take(earlier)

    def fits(self, earlier: Loop) -> bool:
        ours, theirs = reduced_axes(self.loop), reduced_axes(earlier)
        return (ours == theirs or not ours or not theirs) and super().fits(earlier)


class _Rows(_SameAxes):
    """A team of threads holds a whole row, so it can go on with the row's total, as softmax must.

    A loop over the totals joins as statements whose views stand still along the row.
    """

    totals_are_ready = True

    @staticmethod
    def held_in_registers(loop: Loop) -> list[Buffer]:
        if isinstance(loop, Partial):
            return Group.held_in_registers(loop)
        return [statement.target.buffer for statement in loop.statements]

    def take(self, earlier: Loop) -> bool:
        loop = self.loop
        if isinstance(loop, Partial) or isinstance(earlier, Partial):
            return False
        if earlier.size < loop.size:
            spread = _for_each_row(earlier, loop)
            return spread is not None and super().take(spread)
        if earlier.size > loop.size:
            spread = _for_each_row(loop, earlier)
            if spread is None or not (other := _Rows(spread)).take(earlier):
                return False
            self.become(other)
            return True
        return super().take(earlier)


def _for_each_row(small: Loop, large: Loop) -> Loop | None:
    """`small` in the shape of `large`, if it has one element for each of that one's rows."""
    axes = reduced_axes(large)
    if not axes or reduced_axes(small) or math.prod(large.shape[: axes[0]]) != small.size:
        return None
    shape = tuple([size if axis < axes[0] else 1 for axis, size in enumerate(large.shape)])
    column = fuse.reshaped_loop(small, shape)
    if column is None:
        return None
    spread = [s.with_views(lambda view: view.broadcast(large.shape)) for s in column.statements]
    return Loop(large.shape, spread)


def _arrange_reductions(tasks: list[Task], depth: int) -> None:
    """Afterward a loop reduces its last axes, along rows that a team can hold, or is `Partial`."""
    arranged: list[Task] = []
    for task in tasks:
        for block in blocks(task):
            _arrange_reductions(block, depth + isinstance(task, Repeat))
        arranged += _arranged(task, depth) if isinstance(task, Loop) else [task]
    tasks[:] = arranged


def _arranged(loop: Loop, depth: int) -> list[Loop]:
    if not reduced_axes(loop):
        return [loop]
    loop = loop.with_fewest_axes()
    reduced = reduced_axes(loop)
    kept = [axis for axis in range(len(loop.shape)) if axis not in reduced]
    if suits_teams(loop):
        order = [*kept, *reduced]
        turned = [s.with_views(lambda view: view.transposed(order)) for s in loop.statements]
        return [Loop(turned[0].target.shape, turned)]
    parts, statements, finishing = parts_for(loop), [], []
    for statement in loop.statements:
        if statement.mode == "reduce" and parts > 1:
            statement, finish = _in_parts(statement, kept, parts, depth)
            finishing += _arranged(finish, depth)
        statements.append(statement)
    return [Partial(loop.shape, statements, parts=parts), *finishing]


def _in_parts(total: Statement, kept: list[int], parts: int, depth: int) -> tuple[Statement, Loop]:
    """A reduction into partial totals, and the loop that combines those."""
    target = total.target
    rows: Shape = tuple([target.shape[axis] for axis in kept])
    buffer = Buffer("temporary", target.dtype, parts * math.prod(rows), depth)
    if len(target.shape) - 1 in kept:  # Neighbouring threads should write neighbouring totals.
        partials = whole(buffer, (parts, *rows)).transposed([*range(1, len(rows) + 1), 0])
    else:
        partials = whole(buffer, (*rows, parts))
    strides = dict(zip(kept, partials.strides, strict=False))
    first = View(buffer, target.shape, tuple([strides.get(a, 0) for a in range(len(target.shape))]))
    result = target.strided(partials.shape, [*[target.strides[axis] for axis in kept], 0])
    finish = Statement(total.op, result, (partials,), mode="reduce")
    return total._replace(target=first, param=partials.strides[-1]), Loop(result.shape, [finish])

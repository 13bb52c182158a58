"""Where lowering for a GPU is its own: no element may wait for the one before it."""

from typing import Any

import numpy as np

from autograd_lab.compiler.cuda import elements
from autograd_lab.compiler.cuda.lower_products import matmul, turned_values
from autograd_lab.compiler.loops.lower import RULES, Lowering
from autograd_lab.compiler.loops.lower_ops import COMBINE, by_rows
from autograd_lab.compiler.loops.operations import FLOAT64, INT64
from autograd_lab.compiler.loops.tasks import Statement
from autograd_lab.compiler.loops.views import Buffer, View, number, whole
from autograd_lab.program.record import Node, Program


def _running(to: Lowering, node: Node, x: View, axis: int) -> View:
    """Each round doubles how many of the elements before it an element has taken in."""
    op, length = COMBINE[node.op.key], x.shape[axis]
    # In float32 a stretch from the middle could overflow, though no running total does.
    x = to.converted(x, FLOAT64) if x.dtype.kind == "f" else x
    for reach in [2**i for i in range(max(length - 1, 0).bit_length())]:
        done, later, out = range(reach), range(reach, length), to.temporary(x.shape, x.dtype)
        to.copy(x.along(axis, done), out.along(axis, done))
        earlier = x.along(axis, range(length - reach))
        to.apply(op, earlier, x.along(axis, later), into=out.along(axis, later))
        x = out
    return to.converted(x, node.outputs[0].spec.dtype.compute)


def _scatter_add(to: Lowering, node: Node, x: View, rows: View, indices: View) -> View:
    """Rows with one index are added by atomic instructions, in whatever order they come.

    With totals in float64, that order hardly ever shows in a float32 result.
    """
    wide = INT64 if x.dtype.kind != "f" else FLOAT64 if indices.size > 1 else x.dtype
    totals = to.copy(x, to.result(node)) if wide == x.dtype else to.converted(x, wide)
    first_row, indices = by_rows(to, node, totals, indices)
    if x.size:
        to.loop(Statement("scatter_add", first_row, (rows, indices), totals.strides[0]), alone=True)
    return to.converted(totals, x.dtype)


def _scatter_set(to: Lowering, node: Node, x: View, rows: View, indices: View) -> View:
    """The last row with an index wins. So each place first finds its winner, and then reads it."""
    count, row_shape = indices.size, x.shape[1:]
    winners = to.copy(number(-1, INT64), to.temporary(x.shape[:1], INT64))
    first, indices = by_rows(to, node, winners, to.reshaped(indices, (count,)))
    if not x.size or not count:
        return x
    turns = whole(Buffer("constant", INT64, count, value=np.arange(count)), (count,))
    to.loop(Statement("scatter_maximum", first, (turns, indices), winners.strides[0]), alone=True)
    rows = to.in_memory(to.reshaped(rows, (count, *row_shape)))
    column, zero = (x.shape[0], *[1] * len(row_shape)), number(0, INT64)
    winners = to.reshaped(winners, column)
    args = rows.along(0, 0), to.apply("maximum", winners, zero)
    written = to.temporary(x.shape, x.dtype)
    take = Statement("take", written, tuple([a.broadcast(x.shape) for a in args]), rows.strides[0])
    to.loop(take, alone=True)
    return to.apply("where", to.apply("less", winners, zero), x, written, into=to.result(node))


class CudaLowering(Lowering):
    rules = RULES | {
        "matmul": lambda to, node, left, right: matmul(to, node, left, right, to.turned_later),
        "cumsum": _running,
        "cumprod": _running,
        "scatter_add": _scatter_add,
        "scatter_set": _scatter_set,
    }
    reduces_any_axes = True

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.turned_later = turned_values(program)

    def computes(self, op: str, dtype: np.dtype, size: int, param: Any) -> bool:
        return elements.can_compute(op, dtype)

    def harmless(self, indices: View, stray: View) -> View:
        """The kernels after a stray index run before the host has heard of it."""
        return self.apply("where", stray, number(0, INT64), indices)

"""Where lowering for a processor is its own: transposes, running totals and scattering."""

from typing import Any

import numpy as np

from autograd_lab.compiler.cpu import elements
from autograd_lab.compiler.cpu.lower_products import matmul
from autograd_lab.compiler.cpu.widening import widened
from autograd_lab.compiler.loops.lower import RULES, Lowering
from autograd_lab.compiler.loops.lower_ops import COMBINE, by_rows, reduce
from autograd_lab.compiler.loops.tasks import Pause, Statement
from autograd_lab.compiler.loops.views import View
from autograd_lab.dtypes import Spec
from autograd_lab.dtypes.packed import is_packed
from autograd_lab.dtypes.summation import total_dtype
from autograd_lab.ops.reductions import Axes
from autograd_lab.program.record import Node

NUMPY_FROM = 2048
"""On so many elements a function such as arctan goes to NumPy, which may have it vectorised."""


def _running(to: Lowering, node: Node, x: View, axis: int) -> View:
    op, result, length = COMBINE[node.op.key], to.result(node), x.shape[axis]
    x = to.converted(x, total_dtype(x.dtype, length)) if op == "add" else x
    out = result if x.dtype == result.dtype else to.temporary(x.shape, x.dtype)
    if length:
        to.copy(x.along(axis, 0), out.along(axis, 0))
        earlier, later = range(length - 1), range(1, length)
        args = out.along(axis, earlier), x.along(axis, later)
        to.loop(Statement(op, out.along(axis, later), args), serial=True)
    return out if out is result else to.apply("convert", out, param=result.dtype, into=result)


def _extreme(to: Lowering, node: Node, x: View, axes: Axes, **params: object) -> Any:
    """It may start from an infinity in memory, and float8_e4m3fn has none."""
    result = to.result(node)
    if not result.buffer.is_narrow or x.size == result.size:
        return RULES[node.op.key](to, node, x, axes, **params)
    wide = to.temporary(result.shape, result.dtype)
    return to.copy(reduce(to, COMBINE[node.op.key], x, axes, wide), result)


def _scatter(to: Lowering, node: Node, x: View, rows: View, indices: View) -> View | None:
    wide = total_dtype(x.dtype, indices.size) if node.op.key == "scatter_add" else x.dtype
    if wide == x.dtype:
        return _scatter_into(to, node, to.copy(x, to.result(node)), rows, indices)
    if x.size > 4 * rows.size:  # The NumPy kernel widens only the rows that get a long sum.
        return None
    totals = _scatter_into(to, node, to.converted(x, wide), to.converted(rows, wide), indices)
    return to.apply("convert", totals, param=x.dtype, into=to.result(node))


def _scatter_into(to: Lowering, node: Node, out: View, rows: View, indices: View) -> View:
    first_row, indices = by_rows(to, node, out, indices)
    statement = Statement(node.op.key, first_row, (rows, indices), out.strides[0])
    # Neighbours within a row never collide, but neighbouring indices may be equal.
    to.loop(statement, alone=True, serial=np.prod(out.shape[1:]) == 1 or out.shape[0] == 1)
    return out


class CpuLowering(Lowering):
    rules = RULES | {
        "matmul": matmul,
        "max": _extreme,
        "min": _extreme,
        "cumsum": _running,
        "cumprod": _running,
        "scatter_add": _scatter,
        "scatter_set": _scatter,
    }

    def stored(self, spec: Spec) -> np.dtype:
        return spec.dtype.storage if is_packed(spec) else spec.dtype.compute

    def _in_python(self, node: Node, inputs: list[View]) -> list[View]:
        """Python reads and writes float32, and loops convert."""
        homes = super()._in_python(node, widened(self, *inputs))
        pause = self.tasks[-1]
        assert isinstance(pause, Pause)
        pause.outputs = [
            self.temporary(x.shape, x.dtype) if x.buffer.is_narrow else x for x in homes
        ]
        return list(map(self.copy, pause.outputs, homes))

    def computes(self, op: str, dtype: np.dtype, size: int, param: Any) -> bool:
        is_slow = size >= NUMPY_FROM and elements.calls_c(op, dtype, param)
        return elements.can_compute(op) and not is_slow

    def turned(self, x: View) -> View:
        """A copy, if that is quicker than fetching its columns number by number."""
        return x if _crosswise_axis(x) is None else self.copy_once(x)

    def move(self, source: View, target: View) -> None:
        if (axis := _crosswise_axis(source)) is None:
            return super().move(source, target)
        *others, last = [other for other in range(len(source.shape)) if other != axis]
        target, source = (x.transposed([*others, axis, last]) for x in (target, source))
        self.loop(Statement("copy", target, (source,)), alone=True)  # For the transposing kernel.


def _crosswise_axis(x: View) -> int | None:
    """In a large transposed view, the axis along which neighbours in memory lie."""
    if 1 not in x.strides or abs(x.strides[-1]) <= 1 or x.size < 1024:
        return None
    axis = x.strides.index(1)
    repeats = any(size > 1 and not stride for size, stride in zip(x.shape, x.strides, strict=True))
    return None if repeats or min(x.shape[axis], x.shape[-1]) < 8 else axis

"""How a matrix product is lowered for cuBLAS, which runs 16-bit ones on the tensor cores."""

import math

import numpy as np

from autograd_lab.compiler.cuda.kernel import is_brought
from autograd_lab.compiler.loops.lower import Lowering
from autograd_lab.compiler.loops.products import as_matrices, multiply_and_sum
from autograd_lab.compiler.loops.tasks import Product
from autograd_lab.compiler.loops.views import View, merge_axes, number
from autograd_lab.dtypes import FLOAT16, DType
from autograd_lab.ops.shapes import TRANSPOSE
from autograd_lab.program.record import Atom, Node, Program

_WORTH_COPYING = 2**20
"""Bytes. A graph cannot hold a product on a call's own arrays, but it can hold one on copies."""


def turned_values(program: Program) -> set[Atom]:
    """The stacks of matrices whose columns a transpose makes into rows."""
    transposes = [node for node in program.walk() if node.op is TRANSPOSE]
    orders = [(node.inputs[0], node.params["axes"]) for node in transposes]
    return {x for x, axes in orders if len(axes) > 2 and axes[-1] == len(axes) - 2}


def matmul(
    to: Lowering, node: Node, left: View, right: View, turned: set[Atom]
) -> View | list[View]:
    dtype, shape = node.outputs[0].spec.dtype, node.outputs[0].spec.shape
    if not left.size or not right.size:
        return number(0, dtype.compute).broadcast(shape)
    if not dtype.is_float or left.shape[-1] == 1 or math.prod(shape) == 1:
        result = to.result(node)
        target, left, right = as_matrices(to, result, left, right)
        multiply_and_sum(to, target, _stacked(left, target), _stacked(right, target))
        return result
    kind = _operand_type(dtype)
    is_turned = node.outputs[0] in turned and min(len(left.shape), len(right.shape)) > 2
    if is_turned:  # (AB)ᵀ = BᵀAᵀ costs nothing, and spares the transpose a copy.
        left, right, shape = right.swapped(), left.swapped(), (*shape[:-2], shape[-1], shape[-2])
    is_rounded = kind == dtype.storage != dtype.compute  # cuBLAS adds in float32, and rounds once.
    stored = kind if is_rounded else dtype.compute
    result = to.result(node, rounded=is_rounded)
    if is_turned or not _can_use(result, stored):
        result = to.temporary(shape, dtype.compute, stored)
    if len(right.shape) == 2 and len(left.shape) > 2:  # It will be one tall matrix.
        tall = left.size // left.shape[-1], left.shape[-1]
        left = left.reshaped(tall) or to.reshaped(to.shared_copy(left, kind), tall)
    target, left, right = as_matrices(to, result, left, right)
    operands = [_operand(to, _stacked(x, target), kind) for x in (left, right)]
    to.tasks.append(Product(*map(_as_one_stack, (target, *operands))))
    result = result.swapped() if is_turned else result
    return [result] if is_rounded else result


def _operand_type(dtype: DType) -> np.dtype:
    """float16 holds every float8 exactly. A format of your own is multiplied as it is computed."""
    if not dtype.narrow or dtype.storage == dtype.compute:
        return dtype.compute
    return dtype.storage if dtype.itemsize == 2 else FLOAT16.storage


def _stacked(x: View, target: View) -> View:
    return x.broadcast((*target.shape[:-2], *x.shape[-2:]))


def _can_use(x: View, stored: np.dtype) -> bool:
    is_small = x.size * stored.itemsize <= _WORTH_COPYING
    has_address = x.buffer.kind != "number" and not x.moves and not (is_brought(x) and is_small)
    return has_address and x.buffer.stored == stored


def layout(x: View) -> tuple[bool, int] | None:
    """Whether the matrices lie column by column, and how far apart. None if neither way."""
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return False, max(down, columns)
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return True, max(across, rows)
    return None


def _stacks(x: View) -> View:
    return merge_axes([x.transposed(range(len(x.shape) - 2))])[0]


def _operand(to: Lowering, x: View, stored: np.dtype) -> View:
    """`x` itself if cuBLAS can read it, or else a copy."""
    steps = _stacks(x).strides
    if _can_use(x, stored) and layout(x) and len(steps) <= 1 and min(steps, default=0) >= 0:
        return x
    if x.strides[-2] == 1 < abs(x.strides[-1]):  # Copy it as it lies, and let cuBLAS transpose.
        return _operand(to, x.swapped(), stored).swapped()
    once = x if any(steps) else x.sliced((0,) * (len(x.shape) - 2))
    return to.shared_copy(once, stored).broadcast(x.shape)


def _as_one_stack(x: View) -> View:
    stacks = _stacks(x)
    return x.strided((stacks.size, *x.shape[-2:]), (*(stacks.strides or (0,)), *x.strides[-2:]))

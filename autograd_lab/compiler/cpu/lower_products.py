"""How a matrix product is lowered: to a tiled kernel, to BLAS, or to multiplying and summing."""

import math

import numpy as np

from autograd_lab.base.cores import with_blas_threads
from autograd_lab.compiler.cpu.widening import wide_copy, widened
from autograd_lab.compiler.loops.lower import Lowering
from autograd_lab.compiler.loops.lower_ops import reduce
from autograd_lab.compiler.loops.products import as_matrices, multiply_and_sum, suits_blas
from autograd_lab.compiler.loops.tasks import Pause, Product
from autograd_lab.compiler.loops.views import View, number
from autograd_lab.dtypes import Array
from autograd_lab.dtypes.summation import LONG_PRODUCT, SHORT
from autograd_lab.ops.matmul import large_product
from autograd_lab.program.record import Node

BLAS_FROM = 2**24
"""Multiplications in one product. From here on BLAS repays its packing, and has threads."""


@np.errstate(all="ignore")
def _by_blas(left: Array, right: Array, target: Array) -> None:
    if left.shape[-1] > LONG_PRODUCT:
        target[...] = large_product(left, right)
    else:
        work = math.prod(left.shape[-2:]) * right.shape[-1]
        with_blas_threads(work, np.matmul, left, right, target)


def matmul(to: Lowering, node: Node, left: View, right: View) -> View:
    result = to.result(node)
    if not left.size or not right.size:
        return to.copy(number(0, result.dtype), result)
    target, left, right = as_matrices(to, result, left, right)
    stacks = target.shape[:-2]
    if right.shape[-1] == 1:  # Vectors run along the result's rows, so make it one long row.
        target, left, right = target.swapped(), right.swapped(), left.swapped()
    (rows, inner), columns = left.shape[-2:], right.shape[-1]

    def stacked(x: View) -> View:
        return to.in_memory(x).broadcast((*stacks, *x.shape[-2:]))

    ready = right.strides[-1] == 1
    worth_copying = rows >= 4 or to.is_fixed(right)
    if result.dtype.kind != "f" or inner == 1 or columns == 1 or not (ready or worth_copying):
        multiply_and_sum(to, target, stacked(left), stacked(right))
    elif rows * inner * columns >= BLAS_FROM:
        suited = [x if suits_blas(x) else wide_copy(to, x) for x in (left, right)]
        operands = [stacked(x) for x in widened(to, *suited)]
        to.tasks.append(Pause("BLAS matmul", _by_blas, operands, [target]))
    elif not ready and not to.is_fixed(right) and 8 <= rows < min(inner, columns) / 4:
        # A few rows times transposed weights. The product's transpose needs less turning over.
        turned = to.temporary(target.swapped().shape, target.dtype)
        few = to.copy(left.swapped(), to.temporary(left.swapped().shape, left.dtype))
        _by_tiles(to, turned, stacked(right.swapped()), stacked(few))
        to.copy(turned.swapped(), target)
    else:
        right = right if ready else wide_copy(to, right)
        _by_tiles(to, target, stacked(left), stacked(right))
    return result


def _by_tiles(to: Lowering, target: View, left: View, right: View) -> None:
    """A long sum is cut into a stack of short products, and their results are added."""
    left, right = widened(to, left, right)
    inner, last = left.shape[-1], len(left.shape) - 1
    if inner <= LONG_PRODUCT or target.dtype != np.float32:
        to.tasks.append(Product(target, left, right))
        return
    count = (inner - 1) // SHORT
    pieces = to.temporary((count + 1, *target.shape), target.dtype)
    rest = range(count * SHORT, inner)

    def cut(x: View, axis: int) -> View:
        first = x.along(axis, range(SHORT))
        return first.strided((count, *first.shape), (SHORT * x.strides[axis], *first.strides))

    to.tasks += [
        Product(pieces.along(0, range(count)), cut(left, last), cut(right, last - 1)),
        Product(pieces.along(0, count), left.along(last, rest), right.along(last - 1, rest)),
    ]
    to.copy(reduce(to, "add", pieces, (0,), to.temporary(target.shape, target.dtype)), target)

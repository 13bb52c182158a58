"""How a matrix product is lowered: to a tiled kernel, to BLAS, or to multiplying and summing."""

import math

import numpy as np

from autograd_lab.base.cores import with_blas_threads
from autograd_lab.compiler.cpu.lower import Lowering, lowers
from autograd_lab.compiler.cpu.lower_ops import reduce
from autograd_lab.compiler.cpu.tasks import Pause, Product, Statement
from autograd_lab.compiler.cpu.views import View, number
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


@lowers("matmul")
def _matmul(to: Lowering, node: Node, left: View, right: View) -> View:
    result = to.result(node)
    if not left.size or not right.size:
        return to.copy(number(0, result.dtype), result)
    left = left if len(left.shape) > 1 else left.with_axis(0)
    right = right if len(right.shape) > 1 else right.with_axis(1)
    if len(right.shape) == 2:  # One tall product is faster than a stack of them.
        left = left.reshaped((left.size // left.shape[-1], left.shape[-1])) or left
    stacks = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    target = to.reshaped(result, (*stacks, left.shape[-2], right.shape[-1]))
    if right.shape[-1] == 1:  # Vectors run along the result's rows, so make it one long row.
        target, left, right = target.swapped(), right.swapped(), left.swapped()
    (rows, inner), columns = left.shape[-2:], right.shape[-1]

    def stacked(x: View) -> View:
        return to.in_memory(x).broadcast((*stacks, *x.shape[-2:]))

    ready = right.strides[-1] == 1
    worth_copying = rows >= 4 or to.is_fixed(right)
    if result.dtype.kind != "f" or inner == 1 or columns == 1 or not (ready or worth_copying):
        _multiply_and_sum(to, target, stacked(left), stacked(right))
    elif rows * inner * columns >= BLAS_FROM:
        operands = [stacked(x if _suits_blas(x) else to.copy_once(x)) for x in (left, right)]
        to.tasks.append(Pause("BLAS matmul", _by_blas, operands, [target]))
    elif not ready and not to.is_fixed(right) and 8 <= rows < min(inner, columns) / 4:
        # A few rows times transposed weights. The product's transpose needs less turning over.
        turned = to.temporary(target.swapped().shape, target.dtype)
        _by_tiles(to, turned, stacked(right.swapped()), stacked(to.copy(left.swapped())))
        to.copy(turned.swapped(), target)
    else:
        right = right if ready else to.copy_once(right)
        _by_tiles(to, target, stacked(left), stacked(right))
    return result


def _by_tiles(to: Lowering, target: View, left: View, right: View) -> None:
    """A long sum is cut into a stack of short products, and their results are added."""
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


def _suits_blas(x: View) -> bool:
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    return (across == 1 and down >= columns) or (down == 1 and across >= rows)


def _multiply_and_sum(to: Lowering, target: View, left: View, right: View) -> None:
    shape, last = (*target.shape, left.shape[-1]), len(target.shape)
    args = left.with_axis(last - 1), right.swapped().with_axis(last - 2)
    args = args[0].broadcast(shape), args[1].broadcast(shape)
    target = target.with_axis(last).broadcast(shape)
    if shape[-1] == 1:
        to.loop(Statement("multiply", target, args))
    else:
        terms = to.temporary(shape, target.dtype)
        total = Statement("add", target, (terms,), mode="reduce")
        to.loop(Statement("multiply", terms, args), total)

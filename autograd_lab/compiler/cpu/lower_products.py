"""How a matrix product is lowered: to blocks, to one tile kernel, or to multiplying and summing."""

from autograd_lab.compiler.cpu.product_blocks import LargeProduct
from autograd_lab.compiler.cpu.widening import wide_copy, widened
from autograd_lab.compiler.loops.lower import Lowering
from autograd_lab.compiler.loops.lower_ops import reduce
from autograd_lab.compiler.loops.operations import FLOAT32
from autograd_lab.compiler.loops.products import as_matrices, multiply_and_sum
from autograd_lab.compiler.loops.tasks import Product
from autograd_lab.compiler.loops.views import View, number
from autograd_lab.dtypes.summation import LONG_PRODUCT, SHORT
from autograd_lab.program.record import Node

LARGE_FROM = 2**21
"""Multiplications for one matrix. From here on, packing repays its cost."""

_FEW_RESULTS = 2**14  # They make too few blocks for the threads, which share a long sum instead.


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

    ready, is_large = right.strides[-1] == 1, rows * inner * columns >= LARGE_FROM
    worth_copying = rows >= (3 if is_large else 4) or to.is_fixed(right)
    if result.dtype.kind != "f" or inner == 1 or columns == 1 or not (ready or worth_copying):
        multiply_and_sum(to, target, stacked(left), stacked(right))
    elif is_large:
        _in_short_sums(to, LargeProduct, target, stacked(left), stacked(right))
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
    _in_short_sums(to, Product, target, *widened(to, left, right))


def _in_short_sums(
    to: Lowering, kind: type[Product], target: View, left: View, right: View
) -> None:
    """A long sum is cut into a stack of short products, and their results are added."""
    inner, last = left.shape[-1], len(left.shape) - 1
    length, longest = SHORT, LONG_PRODUCT
    if kind is LargeProduct and target.size > _FEW_RESULTS:
        length = longest = SHORT * SHORT  # Each block makes the first cut itself, in the cache.
    if inner <= longest or target.dtype != FLOAT32:
        to.tasks.append(kind(target, left, right))
        return
    count = (inner - 1) // length
    pieces = to.temporary((count + 1, *target.shape), target.dtype)
    rest = range(count * length, inner)

    def cut(x: View, axis: int) -> View:
        first = x.along(axis, range(length))
        return first.strided((count, *first.shape), (length * x.strides[axis], *first.strides))

    to.tasks += [
        kind(pieces.along(0, range(count)), cut(left, last), cut(right, last - 1)),
        kind(pieces.along(0, count), left.along(last, rest), right.along(last - 1, rest)),
    ]
    to.copy(reduce(to, "add", pieces, (0,), to.temporary(target.shape, target.dtype)), target)

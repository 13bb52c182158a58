"""A matrix product as a function in LLVM IR, one tile of the result at a time.

A tile is as large as the vector registers can hold. It stays in them through the whole sum, so
each number that is loaded serves a whole row or column of the tile.
"""

import functools
import itertools
import operator

import numpy as np

from autograd_lab.compiler.cpu.assembly import Code, Launch, Value
from autograd_lab.compiler.cpu.processor import CACHE_LINE, Processor
from autograd_lab.compiler.loops.tasks import Product
from autograd_lab.compiler.loops.views import View

_BUSY = 8
"""A multiply-add takes several cycles, and so many independent ones keep the processor busy."""

_AHEAD = 12
"""Terms. Where each lies in a cache line of its own, the processor does not fetch them in time."""


def _evenly(length: int, most: int) -> int:
    """The size of the fewest equal pieces, of at most `most`, that cover `length`."""
    pieces = -(-length // most)
    return -(-length // pieces)


def tile_for(rows: int, columns: int, dtype: np.dtype, processor: Processor) -> tuple[int, int]:
    """Its height and width."""
    lanes = min(processor.vector_bytes // dtype.itemsize, columns)
    vectors = _evenly(-(-columns // lanes), _BUSY if rows == 1 else processor.registers // 8)
    height = _evenly(rows, min(12, max(1, (processor.registers - vectors - 2) // vectors)))
    return height, min(columns, vectors * lanes)


def product_kernel(product: Product, processor: Processor) -> Launch:
    target, left, right = product.target, product.left, product.right
    (*stacks, rows, columns), inner, dtype = target.shape, left.shape[-1], target.dtype
    lanes = min(processor.vector_bytes // dtype.itemsize, columns)
    height, width = tile_for(rows, columns, dtype, processor)
    starts = [min(start, width - lanes) for start in range(0, width, lanes)]
    cells = list(itertools.product(range(height), starts))
    # A tiny tile has too few sums to keep busy, so each is split into several.
    ways = next(n for n in (4, 2, 1) if n == 1 or (inner % n == 0 and n * len(cells) <= _BUSY))
    code = Code(processor)

    def at(name: str, view: View, indices: list[Value]) -> str:
        return code.address(name, dtype, code.offset(indices, view.strides))

    def tile(*indices: Value) -> None:
        *stack, j, i = indices  # Down a strip of columns, which stays in the cache meanwhile.

        def add_terms(k: Value, sums: list[Value]) -> list[Value]:
            a, b = at("%left", left, [*stack, i, k]), at("%right", right, [*stack, k, j])
            if abs(left.strides[-1]) * dtype.itemsize >= CACHE_LINE:  # A transposed operand.
                ahead = _AHEAD * left.strides[-1] + (height - 1) * left.strides[-2]
                code.prefetch(code.address(a, dtype, ahead))
            updated: list[Value] = []
            for way in range(ways):
                first = way * right.strides[-2]
                row = [code.load(code.address(b, dtype, first + s), dtype, lanes) for s in starts]
                for r in range(height):
                    place = code.address(a, dtype, r * left.strides[-2] + way * left.strides[-1])
                    factor = code.load(place, dtype, lanes, stride=0)
                    for vector in row:
                        updated.append(factor.times_plus(vector, sums[len(updated)]))
            return updated

        zeros = [code.constant(0, dtype, lanes)] * (ways * len(cells))
        sums = code.repeat((0, code.parameter("%inner"), ways), add_terms, zeros)
        corner = at("%target", target, [*stack, i, j])
        for n, (r, start) in enumerate(cells):
            total = functools.reduce(operator.add, sums[n :: len(cells)])
            code.store(code.address(corner, dtype, r * target.strides[-2] + start), total)

    length = 1 if rows == 1 else code.parameter("%rows")
    code.in_tiles([*stacks, columns, length], [width, height], tile)
    kernel = code.kernel(["ptr %target", "ptr %left", "ptr %right", "i64 %rows", "i64 %inner"])
    return Launch(kernel, [target, left, right], (rows, inner))

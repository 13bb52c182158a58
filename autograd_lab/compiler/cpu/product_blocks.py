"""A large matrix product, a block of the result at a time. Each block is a part for one thread.

A tile kernel is fast only on operands that lie close together in the cache. So a thread first
*packs* what its block needs: it copies it into memory of its own, in the order in which the tiles
will read it. That copy also turns a transposed operand over, and widens a narrow one.
"""

import itertools
import math

from autograd_lab.compiler.cpu.assembly import INT64
from autograd_lab.compiler.cpu.parts import Axis, Parts, with_views
from autograd_lab.compiler.cpu.processor import Processor
from autograd_lab.compiler.cpu.product_kernel import tile_for
from autograd_lab.compiler.loops.tasks import Loop, Product, Repeat, Statement, Task
from autograd_lab.compiler.loops.views import Buffer, View, whole
from autograd_lab.dtypes import Shape
from autograd_lab.dtypes.summation import LONG_PRODUCT, SHORT

_PACKED_BYTES = 2**19  # The most for each operand of a block, so that they stay in the cache.
_LONGEST_SIDE = 512
_PACKING, _READING = 8, 2  # What one number of an operand costs, in multiply-adds.
_PAGE = 4096  # Bytes. Numbers so far apart compete for the same few places in the cache.
_FEW_ROWS = 4  # They fit one tile.
_STREAMS = 8  # The rows of a matrix that the processor can fetch side by side.


class LargeProduct(Product):
    """One that goes by blocks. Its operands may lie anyhow, and it may have an epilogue."""


def in_blocks(product: Product, processor: Processor) -> Parts:
    """A long sum goes in short pieces, which keeps it accurate, and its operands in the cache."""
    target, inner, depth = product.target, product.left.shape[-1], _depth(product)
    block = _Block(product, depth, processor)
    epilogue, result = product.epilogue, block.of(target)
    is_stored = not epilogue or target.buffer not in epilogue.in_registers
    total = result if is_stored and depth == inner else block.own(result.shape)
    later = (inner - 1) // depth
    first = inner - later * depth
    left, right = block.of(product.left, -2), block.of(product.right, -1)
    tasks = block.multiply(total, left.along(1, range(first)), right.along(0, range(first)))
    if later:
        turn, piece = Buffer("temporary", INT64, 1), block.own(result.shape)

        def later_piece(x: View, axis: int) -> View:
            x = x.along(axis, range(first, first + depth))
            return x._replace(moves=(*x.moves, (turn, depth * x.strides[axis])))

        body = block.multiply(piece, later_piece(left, 1), later_piece(right, 0))
        body.append(_loop("add", total, total, piece))
        tasks.append(Repeat(View(turn, (), ()), later, body))
        if is_stored:
            tasks.append(_loop("copy", result, total))
    if epilogue:
        tasks.append(with_views(epilogue, lambda x: total if x == target else block.of(x)))
    return Parts(block.axes, tasks, private=block.private)


def _depth(product: Product) -> int:
    """How many terms of each sum one piece takes."""
    rows, inner = product.left.shape[-2:]
    if rows <= _FEW_ROWS and _is_far_apart(product.right, -2) and inner <= _STREAMS * SHORT:
        return min(inner, _STREAMS)  # The right operand is read once, so it should be in order.
    if inner > LONG_PRODUCT or _is_far_apart(product.left, -1):  # Or few rows could be packed.
        return min(inner, SHORT)
    return inner


def _is_far_apart(x: View, axis: int) -> bool:
    return abs(x.strides[axis]) * x.dtype.itemsize >= _PAGE


def _loop(op: str, target: View, *args: View) -> Loop:
    return Loop(target.shape, [Statement(op, target, args)])


class _Block:
    """The block at hand, and the thread's own memory for it."""

    def __init__(self, product: Product, depth: int, processor: Processor) -> None:
        target, left, right = product.target, product.left, product.right
        self.dtype, self.depth, self.private = target.dtype, depth, list[Buffer]()
        *stacks, rows, columns = target.shape
        self.height, self.width = tile_for(rows, columns, self.dtype, processor)
        # The tile kernel can read a wide operand where it lies, and some lie well enough.
        is_scattered = _is_far_apart(left, -1) and columns > self.width
        packs_left = left.buffer.is_narrow or is_scattered
        is_scattered = rows > self.height and right.strides[-2] != self.width
        packs_right = right.buffer.is_narrow or right.strides[-1] != 1 or is_scattered
        down, across = self.best_shape(product, packs_left)
        self.axes = [*map(Axis, target.shape, (*[1] * len(stacks), down, across))]
        self.left = self.like(left, down) if packs_left else None
        self.right = self.own((across // self.width, depth, self.width)) if packs_right else None

    def best_shape(self, product: Product, packs_left: bool) -> tuple[int, int]:
        """Small blocks pack the same numbers again and again, and large ones leave threads idle."""
        *stacks, rows, columns = product.target.shape
        multiplications = product.target.size * product.left.shape[-1]
        enough = 2 * min(4, max(1, math.isqrt(multiplications >> 22)))  # Parts.

        def cost(shape: tuple[int, int]) -> int:
            down, across = shape
            parts = math.prod(stacks) * -(-rows // down) * -(-columns // across)
            tiles = -(-down // self.height) * self.height * across
            operands = (_PACKING if packs_left else _READING) * down + _PACKING * across
            return max(parts + parts % 2, enough) * (tiles + operands)

        longest = _LONGEST_SIDE * (_STREAMS if rows <= _FEW_ROWS else 1)
        most = min(longest, _PACKED_BYTES // self.dtype.itemsize // self.depth)
        fewest = -(-rows // (most if packs_left else _LONGEST_SIDE))
        heights = [-(-rows // pieces) for pieces in range(fewest, fewest + enough)]
        widths = range(self.width, max(self.width, min(columns, most)) + 1, self.width)
        return min(itertools.product(heights, widths), key=cost)

    def own(self, shape: Shape) -> View:
        self.private.append(Buffer("temporary", self.dtype, math.prod(shape)))
        return whole(self.private[-1], shape)

    def like(self, left: View, rows: int) -> View:
        """Memory for so many rows of the left operand. If that is transposed, so is this."""
        if left.strides[-2] != 1:
            return self.own((rows, self.depth))
        padded = -(-rows // 16) * 16 | 16  # An odd number of cache lines spreads over the cache.
        return self.own((self.depth, padded)).along(1, range(rows)).swapped()

    def of(self, x: View, *cut: int) -> View:
        """This block's matrix in the stack `x`, cut along both axes or along the one given."""
        stacks = range(len(x.shape) - 2)
        for axis in (*stacks, *(cut or (-2, -1))):
            x = self.axes[axis].piece(x, axis)
        return x.sliced((0,) * len(stacks))

    def in_strips(self, x: View) -> View:
        """As a stack of matrices that are each as wide as a tile."""
        shape = x.shape[1] // self.width, x.shape[0], self.width
        return x.strided(shape, (self.width * x.strides[1], *x.strides))

    def multiply(self, target: View, left: View, right: View) -> list[Task]:
        tasks: list[Task] = []

        def packed(x: View, memory: View, order: tuple[int, ...]) -> View:
            tasks.append(_loop("copy", memory.transposed(order), x.transposed(order)))
            return memory

        # Each copy reads its operand as that lies in memory.
        terms, right = range(left.shape[1]), self.in_strips(right)
        if self.right:
            order = (1, 0, 2) if right.strides[2] == 1 else (0, 1, 2)
            right = packed(right, self.right.along(1, terms), order)
        if self.left:
            left = packed(
                left, self.left.along(1, terms), (1, 0) if left.strides[0] == 1 else (0, 1)
            )
        left = left.broadcast((right.shape[0], *left.shape))
        return [*tasks, Product(self.in_strips(target), left, right)]

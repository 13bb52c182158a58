"""A transposing copy as a function in LLVM IR. Every backward pass needs its weights transposed.

Fetching a column number by number is slow. This loads a square of rows, turns it over within the
registers, and stores it as rows.
"""

from autograd_lab.compiler.cpu.assembly import Code, Launch, Value
from autograd_lab.compiler.cpu.processor import Processor
from autograd_lab.compiler.loops.tasks import Loop


def is_transpose(loop: Loop) -> bool:
    op, target, args, _, _ = loop.statements[0]
    if len(loop.statements) > 1 or op != "copy" or len(loop.shape) < 2 or loop.in_registers:
        return False
    return min(loop.shape[-2:]) >= 4 and target.strides[-1] == args[0].strides[-2] == 1


def transpose_kernel(loop: Loop, processor: Processor) -> Launch:
    target, (source,) = loop.statements[0].target, loop.statements[0].args
    code, read, written = Code(processor), source.buffer.stored, target.buffer.stored
    most = 16 if loop.size >= 2**16 else 8  # Whole cache lines, where that repays a longer kernel.
    side = min(most, processor.vector_bytes // 4, 1 << (min(loop.shape[-2:]).bit_length() - 1))
    half = side // 2
    zips = [[lane + start for i in range(half) for lane in (i, side + i)] for start in (0, half)]

    def square(*indices: Value) -> None:
        corner = code.address("%source", read, code.offset(indices, source.strides))
        places = [code.address(corner, read, i * source.strides[-1]) for i in range(side)]
        rows = [code.load(place, read, side) for place in places]
        for _ in range(side.bit_length() - 1):  # So many perfect shuffles make a transpose.
            rows = [rows[i].shuffle(picks, rows[i + half]) for i in range(half) for picks in zips]
        corner = code.address("%target", written, code.offset(indices, target.strides))
        for i, row in enumerate(rows):
            code.store(code.address(corner, written, i * target.strides[-2]), row, 1, written)

    code.in_tiles(loop.shape, [side, side], square)
    return Launch(code.kernel(["ptr %target", "ptr %source"]), [target, source])

"""A fused loop as a function in LLVM IR. Its innermost axis goes a vector at a time.

Where that axis is no whole number of vectors, the last vector steps back to end at the edge. So
there is one loop body, and no access beyond an array. The lanes that it repeats just give the same
results again, unless the loop sums or updates in place: then they are masked.
"""

from collections.abc import Sequence
from typing import Any

from autograd_lab.compiler.cpu import elements
from autograd_lab.compiler.cpu.assembly import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT8,
    Code,
    Launch,
    Value,
)
from autograd_lab.compiler.cpu.packing import prefetch
from autograd_lab.compiler.cpu.processor import Processor
from autograd_lab.compiler.loops.operations import neutral
from autograd_lab.compiler.loops.tasks import Loop, Statement
from autograd_lab.compiler.loops.views import View

_BEYOND_THE_CACHE = 2**22  # Bytes.
_AHEAD = 2048  # Bytes.

_INTERLEAVED = 4
"""Each step of a polynomial waits for the one before, so several vectors take turns."""


def loop_kernel(loop: Loop, processor: Processor) -> Launch:
    """After its operands, the kernel takes where on the first axis to start and to stop."""
    code = Code(processor)
    writer = _Writer(loop, code)
    writer.axis([], [])
    parameters = [
        str(code.parameter(name, view.dtype)) if view.buffer.kind == "number" else f"ptr {name}"
        for view, name in writer.parameters.items()
    ]
    if not loop.shape:
        return Launch(code.kernel(parameters), list(writer.parameters))
    kernel = code.kernel([*parameters, "i64 %start", "i64 %stop"])
    return Launch(kernel, list(writer.parameters), (0, loop.shape[0]))


def is_built_in(number: View, statement: Statement) -> bool:
    """Other numbers are arguments, so that a new learning rate needs no new kernel."""
    if number.dtype.kind != "f" and statement.op in elements.FAST_WITH_A_CONSTANT:
        return True
    return number.buffer.value in (-1, 0, 0.5, 1, 2)


def is_streamed(x: View) -> bool:
    """Whether it is read in order from far memory. The processor's own prefetching is too timid."""
    if x.buffer.nbytes < _BEYOND_THE_CACHE or _stride(x) != 1:
        return False
    return x.shape[-1] >= _AHEAD or x.reshaped((x.size,)) is not None


def _lanes(loop: Loop, processor: Processor) -> int:
    if loop.serial or not loop.shape or not all(map(elements.takes_vectors, loop.statements)):
        return 1
    floats = [s.target.dtype.itemsize for s in loop.statements if s.target.dtype.kind == "f"]
    widest = processor.vector_bytes // min(floats, default=4)
    if _is_slow_and_simple(loop):
        widest *= _INTERLEAVED
    return min(widest, 1 << (loop.shape[-1].bit_length() - 1))


def _is_slow_and_simple(loop: Loop) -> bool:
    """A long loop with a short body, where a function such as exp keeps the processor waiting."""
    if loop.shape[-1] < 1024 or len(loop.statements) > 16:
        return False
    is_slow = any(elements.cost(s.op) > 1 for s in loop.statements)
    return is_slow and all(s.mode == "set" for s in loop.statements)


def _finished_at(reduction: Statement) -> int:
    """The first of the axes along which the reduction's target no longer moves."""
    return max([axis + 1 for axis, stride in enumerate(reduction.target.strides) if stride] or [0])


class _Writer:
    def __init__(self, loop: Loop, code: Code) -> None:
        self.loop, self.code = loop, code
        self.lanes = _lanes(loop, code.processor)
        self.parameters: dict[View, str] = {}
        self.offsets: dict[tuple[int, ...], Value | int] = {}
        reductions = [s for s in loop.statements if s.mode != "set"]
        self.running = [s for s in reductions if _finished_at(s) < len(loop.shape)]
        self.running.sort(key=_finished_at)  # Their totals stay in registers, the outer ones first.
        written = {s.target.buffer for s in loop.statements}
        self.in_place = False
        made: set[View] = set()
        self.fixed: dict[View, Value] = {}  # Loaded once, before the loop.
        for statement in loop.statements:
            for x in statement.args[statement.op == "take" :]:
                if x.buffer.kind == "number":
                    self.fixed[x] = self.number(x, statement)
                elif x.buffer in written:
                    self.in_place |= x not in made
                elif loop.shape and not any(x.strides) and x not in self.fixed:
                    self.fixed[x] = code.load(self.pointer(x), x.buffer.stored, self.lanes, 0)
            made.add(statement.target)
        scatters = loop.statements[0].op == "scatter_add"
        self.masks = self.in_place or bool(reductions) or scatters

    def pointer(self, view: View) -> str:
        return self.parameters.setdefault(view, f"%array{len(self.parameters)}")

    def number(self, view: View, statement: Statement) -> Value:
        if is_built_in(view, statement):
            return self.code.constant(view.buffer.value, view.dtype, self.lanes)
        name = self.parameters.setdefault(view, f"%number{len(self.parameters)}")
        return self.code.parameter(name, view.dtype).spread(self.lanes)

    def address(self, view: View, indices: Sequence[Value]) -> str:
        if view.strides not in self.offsets:
            self.offsets[view.strides] = self.code.offset(indices, view.strides)
        return self.code.address(self.pointer(view), view.buffer.stored, self.offsets[view.strides])

    def axis(self, indices: list[Value], totals: list[Value]) -> list[Value]:
        """Writes the loop over the next axis, with everything inside it."""
        shape, depth, code = self.loop.shape, len(indices), self.code
        if depth == len(shape):
            return self.body(indices, totals, None)
        opened = [s for s in self.running if _finished_at(s) == depth]
        step = self.lanes if depth == len(shape) - 1 else 1
        span: Any = (0, shape[depth]) if depth else map(code.parameter, ["%start", "%stop"])
        start, stop = span

        def inside(index: Value, totals: list[Value]) -> list[Value]:
            if shape[depth] % step == 0:
                return self.axis([*indices, index], totals)
            first, new = index.intrinsic("smin", stop - step), None
            if self.masks:
                repeated = (index - first).cast("trunc", INT32).spread(step)
                new = code.vector(range(step), INT32) >= repeated
            return self.body([*indices, first], totals, new)

        finished = code.repeat((start, stop, step), inside, [*totals, *map(self.opening, opened)])
        for reduction, total in zip(opened, finished[len(totals) :], strict=True):
            self.offsets = {}
            self.finish(reduction, total, self.address(reduction.target, indices))
        return finished[: len(totals)]

    def opening(self, reduction: Statement) -> Value:
        dtype = reduction.target.dtype
        if (reduction.op, dtype) == ("add", FLOAT32):
            dtype = FLOAT64  # There a large total still feels a small term.
        return self.code.constant(neutral(reduction.op, dtype), dtype, self.lanes)

    def finish(self, reduction: Statement, total: Value, address: str) -> None:
        while total.lanes > 1:  # Fold the vector in half until one number is left.
            half = total.lanes // 2
            halves = total.shuffle(range(half)), total.shuffle(range(half, 2 * half))
            total = elements.compute(reduction.op, *halves)
        total = elements.convert(total, reduction.target.dtype)
        stored = reduction.target.buffer.stored
        if reduction.mode == "accumulate":
            total = elements.compute(reduction.op, self.code.load(address, stored), total)
        self.code.store(address, total, 1, stored)

    def body(self, indices: list[Value], totals: list[Value], new: Value | None) -> list[Value]:
        """One vector of elements. `new` tells which lanes the vector before did not cover."""
        code, values, totals = self.code, dict(self.fixed), list(totals)
        results: dict[View, Value] = {}
        known: dict[object, Value] = {}

        def read(view: View) -> Value:
            if view not in values:
                address = self.address(view, indices)
                if is_streamed(view):
                    code.prefetch(code.address(address, UINT8, _AHEAD))
                values[view] = self.load(address, view)
            return values[view]

        for statement in self.loop.statements:
            op, target, args, param, mode = statement
            if op == "take":
                results[target] = self.take(statement, indices)
            elif op.startswith("scatter"):
                self.scatter(statement, read(args[0]), indices, new)
            elif mode == "set":
                operands = [read(x) for x in args]
                key = (op, param, *[(x.name, x.dtype) for x in operands])
                if key not in known:
                    if elements.cost(op) > 1 or op == "round":
                        code.do(f"; {op}" + (f" to {param.name}" if op == "round" else ""))
                    known[key] = elements.compute(op, *operands, param=param)
                values[target] = results[target] = known[key]
            else:
                x = read(args[0])
                x = new.choose(x, neutral(op, x.dtype)) if new else x
                if statement in self.running:
                    i = self.running.index(statement)
                    x = elements.convert(x, totals[i].dtype)
                    totals[i] = elements.compute(op, x, totals[i])
                else:
                    results[target] = elements.compute(op, read(target), x)
        for view, x in results.items():
            if view.buffer not in self.loop.in_registers:
                address = self.address(view, indices)
                x = new.choose(x, self.load(address, view)) if new and self.in_place else x
                code.store(address, x, _stride(view), view.buffer.stored)
        return totals

    def load(self, address: str, view: View) -> Value:
        if view.buffer.is_narrow and _stride(view) == 1:
            prefetch(self.code, address)
        return self.code.load(address, view.buffer.stored, self.lanes, _stride(view))

    def row(self, table: View, statement: Statement, indices: Sequence[Value]) -> str:
        """The address in the table's row that the statement's last argument picks."""
        chosen = self.code.load(self.address(statement.args[-1], indices), INT64)
        first = self.address(table, indices)
        return self.code.address(first, table.buffer.stored, chosen * statement.param)

    def take(self, statement: Statement, indices: Sequence[Value]) -> Value:
        table, rows = statement.args
        if self.lanes == 1 or not _stride(rows):
            return self.load(self.row(table, statement, indices), table)
        offsets = self.load(self.address(rows, indices), rows) * statement.param
        return self.code.gather(self.address(table, indices), table.buffer.stored, offsets)

    def scatter(
        self, statement: Statement, x: Value, indices: Sequence[Value], new: Value | None
    ) -> None:
        address = self.row(statement.target, statement, indices)
        if statement.op == "scatter_add":
            old = self.load(address, statement.target)
            x = elements.compute("add", old, x)
            x = new.choose(x, old) if new else x
        self.code.store(address, x, _stride(statement.target), statement.target.buffer.stored)


def _stride(view: View) -> int:
    """From one lane to the next."""
    return view.strides[-1] if view.strides else 0

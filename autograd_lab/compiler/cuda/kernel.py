"""Writes fused loops as a CUDA kernel.

Each value is a small array with the thread's elements, or one number if those are all the same.
A thread stores only at the end, so that all its loads can be on their way at once.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from autograd_lab.compiler.cuda.elements import expression, literal
from autograd_lab.compiler.cuda.threads import Threads
from autograd_lab.compiler.loops.operations import INT64, neutral
from autograd_lab.compiler.loops.tasks import Loop
from autograd_lab.compiler.loops.views import View, merge_axes

Condition = tuple[View, bool]
"""A loop in a branch does nothing, unless the flag in the view has this value."""

_ATOMICS = {"scatter_add": "atomicAdd", "scatter_maximum": "atomicMax"}


class Guarded(NamedTuple):
    loop: Loop
    conditions: Sequence[Condition]


class Kernel(NamedTuple):
    text: str  # All but its name, so that loops which are alike share one kernel.
    blocks: int
    threads: int  # In each block.
    arguments: list[View]  # It takes the address of each, or for a call's array that of a slot.

    def named(self, name: str) -> str:
        return f'extern "C" __global__ __launch_bounds__({self.threads}) void {name}{self.text}'


def is_brought(view: View) -> bool:
    """Whether each call has its own such array. A graph's arguments are fixed, so the kernel then
    gets a slot in a table, where the call leaves the address."""
    return view.buffer.kind in ("input", "output")


def write_kernel(bundle: Sequence[Guarded]) -> Kernel:
    """The loops run side by side. Each gets the next few blocks."""
    loops = [_with_fewest_axes(loop) for loop, _ in bundle]
    block, blocks = max([Threads(loop).block for loop in loops]), 0
    parameters: list[str] = []
    arguments: list[View] = []
    lines = []
    for loop, (_, conditions) in zip(loops, bundle, strict=True):
        writer = _Writer(loop, Threads(loop, block), parameters, arguments)
        own = writer.body(conditions, f"(blockIdx.x - {blocks})" if blocks else "blockIdx.x")
        blocks += writer.threads.blocks
        if len(bundle) > 1:
            own = [f"if (blockIdx.x < {blocks}) {{", *_indented([*own, "return;"]), "}"]
        lines += own
    head, body = ",\n    ".join(parameters), "\n".join(_indented(lines))
    return Kernel(f"(\n    {head}) {{\n{body}\n}}\n", blocks, block, arguments)


def _with_fewest_axes(loop: Loop) -> Loop:
    """Of the same class, which may be `Partial`."""
    merged = loop.with_fewest_axes()
    return dataclasses.replace(loop, shape=merged.shape, statements=merged.statements)


class _Writer:
    """Writes one loop, and adds what it needs to the kernel's `parameters` and `arguments`."""

    def __init__(
        self, loop: Loop, threads: Threads, parameters: list[str], arguments: list[View]
    ) -> None:
        self.loop, self.threads = loop, threads
        self.parameters, self.arguments = parameters, arguments
        self.held = self.threads.pack * self.threads.packs
        self.is_team = bool(self.threads.reduced) and not self.threads.parts
        self.written = {statement.target.buffer for statement in loop.statements}
        self.pointers: dict[View, str] = {}
        self.values: dict[View, str] = {}
        self.names = 0
        self.in_place = False
        self.head: list[str] = []
        self.lines: list[str] = []

    def body(self, conditions: Sequence[Condition], block_number: str) -> list[str]:
        for flag, wanted in conditions:
            self.head.append(f"if ({'!' * wanted}*{self.pointer(flag)}) return;")
        threads = self.threads
        largest = max([2 * self.loop.size, *[x.buffer.size for x in self.loop.views]])
        index = "uint32" if largest < 2**31 else "uint64"
        self.lines += [f"typedef {index} Index;"]
        self.lines += [f"Index thread = (Index){block_number} * {threads.block} + threadIdx.x;"]
        if not self.is_team and threads.count % threads.block:
            self.lines.append(f"if (thread >= {threads.count}) return;")
        (self.by_teams if self.is_team else self.in_parts if threads.parts else self.by_packs)()
        return self.head + self.lines

    # The three ways to go through a loop.

    def by_packs(self) -> None:
        self.lines.append(f"Index row = {_times('thread', self.threads.pack)};")
        self.statements()

    def by_teams(self) -> None:
        """A thread that has nothing left must still meet its team, so it repeats the last pack."""
        t = self.threads
        self.lines += [
            f"Index row = minimum<Index>(thread / {t.team}, {t.rows - 1});",
            f"Index lane = thread % {t.team};",
            f"Index j[{t.packs}]; bool live[{t.packs}];",
            f"EACH(k, {t.packs}) {{",
            f"  j[k] = {_times(f'(k * {t.team} + lane)', t.pack)};",
        ]
        tests = [f"j[k] < {t.length}"] * (t.team * self.held > t.length)
        tests += [f"thread < {t.count}"] * bool(t.count % t.block)
        self.lines += [f"  live[k] = {' && '.join(tests) or 'true'};"]
        self.lines += [f"  j[k] = minimum<Index>(j[k], {t.length - t.pack});"] * bool(tests) + ["}"]
        self.statements()

    def in_parts(self) -> None:
        t = self.threads
        if t.along_rows:
            step = t.pack
            self.lines.append(f"Index row = thread / {t.parts}, part = thread % {t.parts};")
        else:
            step, across = 1, t.rows // t.pack
            row = _times(f"thread % {across}", t.pack)
            self.lines.append(f"Index row = {row}, part = thread / {across};")
        totals = [s for s in self.loop.statements if s.mode == "reduce"]
        for total in totals:
            self.start(total.op, total.target)
        before, self.lines = self.lines, []
        self.statements()
        turns = f"Index j = {_times('part', step)}; j < {t.length}; j += {t.parts * step}"
        self.lines = [*before, "#pragma unroll 4", f"for ({turns}) {{", *_indented(self.lines), "}"]
        for total in totals:
            self.store(total.target, f" + {_times('part', total.param)}" if total.param else "")

    # Statements.

    def statements(self) -> None:
        finished: dict[View, None] = {}
        for statement in self.loop.statements:
            op, target, args, param, mode = statement
            if op == "take":
                self.define(target, f"*({self.row_of(args[0], args[1], param)})")
            elif op in _ATOMICS:
                place = self.row_of(target, args[1], param)
                if op == "scatter_add" and target.dtype == INT64:  # CUDA adds only unsigned ones.
                    place = f"(uint64*)({place})"
                self.lines.append(f"{_ATOMICS[op]}({place}, {self.element(args[0])});")
                continue
            elif mode == "set":
                elements = [self.element(x) for x in args]
                self.define(target, expression(op, elements, args[-1].dtype, param))
            else:
                self.reduce(op, target, self.element(args[0]))
            if (mode == "set" or self.is_team) and target.buffer not in self.loop.in_registers:
                finished[target] = None
        if self.is_team and self.in_place:  # Others of the team may not have loaded it yet.
            self.lines.append("__syncthreads();")
        for view in finished:
            self.store(view)

    def start(self, op: str, total: View) -> None:
        self.define(total, literal(neutral(op, total.dtype), total.dtype))

    def reduce(self, op: str, target: View, term: str) -> None:
        dtype, t = target.dtype, self.threads
        if self.is_team:
            self.start(op, target)
        total = self.element(target)
        is_live = f"if (live[{f'e / {t.pack}' if t.packs > 1 else 0}]) " * self.is_team
        self.lines.append(f"{self.each}{is_live}{total} = {expression(op, [total, term], dtype)};")
        if self.is_team and t.team > 1:
            combined = expression(op, ["x", "y"], dtype)
            combine = f"[]({dtype} x, {dtype} y) -> {dtype} {{ return {combined}; }}"
            self.lines.append(f"{total} = across<{t.team}>({total}, {combine});")

    @property
    def each(self) -> str:
        return f"EACH(e, {self.held}) " * (self.held > 1)

    def varies(self, view: View) -> bool:
        """Whether it differs between the elements of one thread."""
        axes = self.threads.reduced if self.is_team else (-1,)
        return self.held > 1 and any(view.strides[axis] for axis in axes)

    def declare(self, view: View) -> str:
        name = self.values[view] = f"v{self.names}"
        self.names += 1
        return name

    def define(self, view: View, value: str) -> None:
        name = self.declare(view)
        if self.varies(view):
            self.lines.append(f"{view.dtype} {name}[{self.held}]; {self.each}{name}[e] = {value};")
        else:
            self.lines.append(f"{view.dtype} {name} = {value};")

    def element(self, view: View) -> str:
        if view.buffer.kind == "number":
            return literal(view.buffer.value, view.dtype)
        if view not in self.values:
            self.load(view)
        return self.values[view] + "[e]" * self.varies(view)

    # Memory.

    def load(self, view: View) -> None:
        self.in_place |= view.buffer in self.written
        if not self.varies(view):
            return self.define(view, f"*({self.address(view)})")
        name, pack = self.declare(view), self.threads.pack
        each_pack, first = self.each_pack()
        if self.is_packed(view):
            moving = f"load<{pack}>({name}{first and ' + ' + first}, {self.address(view)})"
        else:
            moving = f"EACH(e, {pack}) {name}[{first and first + ' + '}e] = {self.neighbour(view)}"
        self.lines.append(f"{view.dtype} {name}[{self.held}]; {each_pack}{moving};")

    def store(self, view: View, shift: str = "") -> None:
        name, pack = self.values[view], self.threads.pack
        each_pack, first = self.each_pack()
        if not self.varies(view):
            line = f"*({self.address(view)}{shift}) = {name};"
        elif self.is_packed(view):
            line = f"store<{pack}>({self.address(view)}{shift}, {name}{first and ' + ' + first});"
        else:
            value = f"{name}[{first and first + ' + '}e]"
            line = f"EACH(e, {pack}) {self.neighbour(view, shift)} = {value};"
        if self.is_team and any(view.strides[axis] for axis in self.threads.reduced):
            line = f"{each_pack}if (live[k]) {line}"
        elif self.is_team:
            line = f"if (lane == 0 && live[0]) {line}"
        self.lines.append(line)

    def each_pack(self) -> tuple[str, str]:
        """The loop over a thread's packs, and where in its array the current one starts."""
        if not self.is_team:
            return "", ""
        return f"EACH(k, {self.threads.packs}) ", _times("k", self.threads.pack)

    def is_packed(self, view: View) -> bool:
        """Whether every pack lies together in memory, and starts at a multiple of its size."""
        *others, last = view.strides
        shifts = [*others, view.offset, *[stride for _, stride in view.moves]]
        return last == 1 and not any(shift % self.threads.pack for shift in shifts)

    def neighbour(self, view: View, shift: str = "") -> str:
        return f"({self.address(view)}{shift})[(int64){_times('e', view.strides[-1])}]"

    def row_of(self, table: View, indices: View, stride: int) -> str:
        return f"{self.address(table)} + {_times(self.element(indices), stride)}"

    def address(self, view: View) -> str:
        """Of the current element, or of the first in the current pack."""
        j = "j" if not self.is_team else "j[k]" if self.varies(view) else "j[0]"
        terms = _terms(view, "row", self.threads.kept) + _terms(view, j, self.threads.reduced)
        text = self.pointer(view)
        for sign, direction in ("+", 1), ("-", -1):  # An Index cannot be negative.
            if steps := [_times(i, abs(stride)) for i, stride in terms if stride * direction > 0]:
                text += f" {sign} " + (steps[0] if len(steps) == 1 else f"({' + '.join(steps)})")
        return text

    def pointer(self, view: View) -> str:
        """To the view's first element. Asking for one makes it a parameter."""
        start = View(view.buffer, (), (), view.offset, view.moves)
        if start not in self.pointers:
            shifts = [f" + *{self.pointer(View(c, (), ()))} * {stride}" for c, stride in view.moves]
            name = self.pointers[start] = f"p{len(self.parameters)}"
            kind = f"{'const ' * (view.buffer not in self.written)}{view.buffer.stored.name}*"
            self.arguments.append(start._replace(moves=()))
            if is_brought(view):
                self.parameters.append(f"{kind} const* slot_{name}")
                self.head.append(f"{kind} {name} = *slot_{name};")
            else:
                self.parameters.append(f"{kind} {name}")
            if shifts:
                self.head.append(f"{name} = {name}{''.join(shifts)};")
        return self.pointers[start]


def _terms(view: View, count: str, axes: Sequence[int]) -> list[tuple[str, int]]:
    """The indices, and their strides, at the element with this `count` along these `axes`."""
    (merged,) = merge_axes([view.transposed(axes)])
    terms, inner = [], merged.size
    for size, stride in zip(merged.shape, merged.strides, strict=True):
        is_outermost, inner = inner == merged.size, inner // size
        index = count + f" / {inner}" * (inner > 1) + f" % {size}" * (not is_outermost)
        terms.append((index, stride))
    return terms


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _times(text: str, factor: int) -> str:
    return text if factor == 1 else f"{text} * {factor}"

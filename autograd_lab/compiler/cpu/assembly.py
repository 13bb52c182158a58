"""Writes LLVM IR. Arithmetic on a `Value` does not compute: it appends an instruction."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.compiler.cpu.packing import decoded, encoded, narrow_format
from autograd_lab.compiler.cpu.processor import Processor
from autograd_lab.compiler.loops.views import View

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
UINT8, UINT32, UINT64 = np.dtype(np.uint8), np.dtype(np.uint32), np.dtype(np.uint64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)

_ELEMENTS = {BOOL: "i1", FLOAT16: "half", FLOAT32: "float", FLOAT64: "double"}
_ELEMENTS |= {np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)}


def type_of(dtype: np.dtype, lanes: int = 1) -> str:
    return _ELEMENTS[dtype] if lanes == 1 else f"<{lanes} x {_ELEMENTS[dtype]}>"


def _suffix(dtype: np.dtype, lanes: int) -> str:
    element = f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
    return element if lanes == 1 else f"v{lanes}{element}"


def _in_memory(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}") if dtype == BOOL or narrow_format(dtype) else dtype


def _loaded(x: Value, dtype: np.dtype) -> Value:
    if format := narrow_format(dtype):
        return decoded(x, format)
    return x.differs(0) if dtype == BOOL else x


def _literal(number: Any, dtype: np.dtype) -> str:
    if dtype.kind != "f":
        return str(bool(number)).lower() if dtype == BOOL else str(int(number))
    number = float(dtype.type(number))
    if abs(number) < 2**24 and (number * 256).is_integer():
        return repr(number)
    return "0x" + struct.pack(">d", number).hex().upper()  # LLVM takes only exact decimals.


def _operator(on_floats: str, on_signed: str, on_unsigned: str = "", swap: bool = False) -> Any:
    def method(self: Value, other: Value | float) -> Value:
        x, y = (self.like(other), self) if swap else (self, self.like(other))
        kind = self.dtype.kind
        word = on_floats if kind == "f" else on_signed if kind == "i" else on_unsigned or on_signed
        dtype = BOOL if "cmp" in word else self.dtype
        result = self.code.value(f"{word} {x}, {y.name}", dtype, self.lanes)
        result.plain_nans = dtype == FLOAT32 and x.plain_nans and y.plain_nans
        return result

    return method


@dataclass(eq=False, slots=True)
class Value:
    """A register or a constant: one number, or a vector with a number in each of its lanes."""

    code: Code
    name: str
    dtype: np.dtype
    lanes: int
    plain_nans: bool = False  # No NaN in it has a payload. Arithmetic on such values makes none.

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Value | float) -> Value:
        if isinstance(other, Value):
            return other
        return self.code.constant(other, self.dtype, self.lanes)

    # No instruction carries a fast-math flag: those let LLVM assume that inf and NaN never occur.
    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swap=True)
    __truediv__ = _operator("fdiv", "sdiv", "udiv")
    __rtruediv__ = _operator("fdiv", "sdiv", "udiv", swap=True)
    __mod__ = _operator("frem", "srem", "urem")
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr", "lshr")
    __lt__ = _operator("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _operator("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _operator("fcmp oge", "icmp sge", "icmp uge")
    equals, differs = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")

    def __neg__(self) -> Value:
        if self.dtype.kind != "f":
            return 0 - self
        return self.code.value(f"fneg {self}", self.dtype, self.lanes)

    def __invert__(self) -> Value:
        return self ^ -1

    def choose(self, if_true: Value | float, if_false: Value | float) -> Value:
        """`where(self, if_true, if_false)`. One of the two may be a plain number."""
        model = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(model, Value)
        text = f"select {self}, {model.like(if_true)}, {model.like(if_false)}"
        return self.code.value(text, model.dtype, model.lanes)

    def within(self, lowest: float, highest: float) -> Value:
        """Clipped to an interval. A NaN stays."""
        x = (self < lowest).choose(lowest, self)
        return (x > highest).choose(highest, x)

    def cast(self, instruction: str, dtype: np.dtype) -> Value:
        text = f"{instruction} {self} to {type_of(dtype, self.lanes)}"
        return self.code.value(text, dtype, self.lanes)

    def view(self, dtype: np.dtype) -> Value:
        """The same bits as another type."""
        if _ELEMENTS[dtype] == _ELEMENTS[self.dtype]:
            return Value(self.code, self.name, dtype, self.lanes)
        return self.cast("bitcast", dtype)

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        """One of LLVM's own functions, such as sqrt, on arguments of this type."""
        name = f"llvm.{name}.{_suffix(self.dtype, self.lanes)}"
        return self.code.call(name, [self, *map(self.like, others)], self.dtype, self.lanes)

    def times_plus(self, factor: Value | float, term: Value | float) -> Value:
        """`self * factor + term`, in one instruction where the processor has it."""
        if self.code.processor.modern:  # Not left to LLVM, whose choice may vary with its effort.
            return self.intrinsic("fma", factor, term)
        return self * factor + term

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """Picks lanes from this vector and then `other`."""
        if len(picks) == 1:
            return self.code.value(f"extractelement {self}, i32 {picks[0]}", self.dtype)
        second = other or f"{self.type} poison"
        text = f"shufflevector {self}, {second}, {self.code.vector(picks, INT32)}"
        return self.code.value(text, self.dtype, len(picks))

    def spread(self, lanes: int) -> Value:
        """This one number in every lane."""
        if lanes == self.lanes:
            return self
        kind = type_of(self.dtype, lanes)
        first = self.code.value(f"insertelement {kind} poison, {self}, i32 0", self.dtype, lanes)
        text = f"shufflevector {first}, {kind} poison, <{lanes} x i32> zeroinitializer"
        return self.code.value(text, self.dtype, lanes)


class Kernel(NamedTuple):
    """A function's text without its name. Equal kernels are compiled once."""

    text: str
    declarations: frozenset[str]


class Launch(NamedTuple):
    """A kernel and its arguments. With lengths among them, one kernel serves many shapes."""

    kernel: Kernel
    views: list[View]  # It takes the address of each, or the value of one that is a number.
    lengths: tuple[int, ...] = ()


class Code:
    """The body of one function."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.lines = ["entry:"]
        self.block = "entry"
        self.declarations: set[str] = set()
        self.names = 0

    def fresh(self, stem: str) -> str:
        self.names += 1
        return f"{stem}{self.names}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def named(self, instruction: str, stem: str = "%v") -> str:
        name = self.fresh(stem)
        self.lines.append(f"  {name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: np.dtype, lanes: int = 1) -> Value:
        return Value(self, self.named(instruction), dtype, lanes)

    def constant(self, number: Any, dtype: np.dtype, lanes: int = 1) -> Value:
        text = _literal(number, dtype)
        text = text if lanes == 1 else f"splat ({_ELEMENTS[dtype]} {text})"
        return Value(self, text, dtype, lanes)

    def parameter(self, name: str, dtype: np.dtype = INT64) -> Value:
        return Value(self, name, dtype, 1)

    def vector(self, numbers: Sequence[int], dtype: np.dtype) -> Value:
        text = ", ".join([f"{_ELEMENTS[dtype]} {number}" for number in numbers])
        return Value(self, f"<{text}>", dtype, len(numbers))

    def call(self, name: str, args: Sequence[Value], dtype: np.dtype, lanes: int = 1) -> Value:
        head = f"{type_of(dtype, lanes)} @{name}"
        self.declarations.add(f"declare {head}({', '.join([x.type for x in args])})")
        return self.value(f"call {head}({', '.join(map(str, args))})", dtype, lanes)

    def kernel(self, parameters: Sequence[str]) -> Kernel:
        lines = [f"({', '.join(parameters)}) nounwind {{", *self.lines, "  ret void", "}"]
        return Kernel("\n".join(lines), frozenset(self.declarations))

    # Memory. Here a `dtype` is a buffer's `stored`. A narrow float is float32 in a register.

    def offset(self, indices: Sequence[Value], strides: Sequence[int]) -> Value | int:
        total: Value | int = 0
        for index, stride in zip(indices, strides, strict=False):
            if stride and index.name != "0":
                term = index if stride == 1 else index * stride
                total = term + total if isinstance(total, Value) else term
        return total

    def address(self, pointer: str, dtype: np.dtype, offset: Value | int) -> str:
        """`offset` elements past `pointer`. A vector of offsets gives a vector of addresses."""
        if not isinstance(offset, Value) and not offset:
            return pointer
        index = offset if isinstance(offset, Value) else f"i64 {offset}"
        element = _ELEMENTS[_in_memory(dtype)]
        return self.named(f"getelementptr {element}, ptr {pointer}, {index}", "%p")

    def load(self, pointer: str, dtype: np.dtype, lanes: int = 1, stride: int = 1) -> Value:
        if lanes > 1 and stride == 0:
            return self.load(pointer, dtype).spread(lanes)
        if lanes > 1 and stride != 1:
            return self.gather(pointer, dtype, self.vector(range(0, stride * lanes, stride), INT64))
        kind = type_of(_in_memory(dtype), lanes)
        x = self.value(f"load {kind}, ptr {pointer}, align 1", _in_memory(dtype), lanes)
        return _loaded(x, dtype)

    def gather(self, pointer: str, dtype: np.dtype, offsets: Value) -> Value:
        stored, n = _in_memory(dtype), offsets.lanes
        kind = type_of(stored, n)
        head = f"{kind} @llvm.masked.gather.{_suffix(stored, n)}.v{n}p0"
        self.declarations.add(f"declare {head}(<{n} x ptr>, i32, <{n} x i1>, {kind})")
        places, every = self.address(pointer, dtype, offsets), self.constant(True, BOOL, n)
        arguments = f"<{n} x ptr> {places}, i32 1, {every}, {kind} poison"
        return _loaded(self.value(f"call {head}({arguments})", stored, n), dtype)

    def store(self, pointer: str, x: Value, stride: int = 1, dtype: np.dtype | None = None) -> None:
        """Only a value that has been rounded to it may go into a narrow `dtype`."""
        if dtype is not None and (format := narrow_format(dtype)):
            x = encoded(x, format)
        x = x.cast("zext", UINT8) if x.dtype == BOOL else x
        if x.lanes == 1 or stride == 1:
            self.do(f"store {x}, ptr {pointer}, align 1")
            return
        for lane in range(x.lanes):
            self.store(self.address(pointer, x.dtype, lane * stride), x.shuffle([lane]))

    def prefetch(self, pointer: str) -> None:
        """Asks for a cache line that will soon be read. Any address is harmless."""
        self.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.do(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 3, i32 1)")

    # Control flow.

    def label(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def repeat(
        self,
        span: tuple[Any, Any, int],
        body: Callable[[Value, list[Value]], list[Value]],
        carried: Sequence[Value] = (),
    ) -> list[Value]:
        """`for i in range(*span): carried = body(i, carried)`, for a range that is not empty."""
        start, stop, step = span
        if isinstance(stop, int) and stop <= start + step:
            return body(self.constant(start, INT64), list(carried))
        before, top, after = self.block, self.fresh("loop"), self.fresh("done")
        self.do(f"br label %{top}")
        self.label(top)
        index = Value(self, self.fresh("%i"), INT64, 1)
        current = [Value(self, self.fresh("%acc"), x.dtype, x.lanes) for x in carried]
        opening = len(self.lines)
        following = [*body(index, current), index + step]
        # A phi has one value if we came from before the loop, and another if from its end.
        triples = zip([*current, index], [*carried, index.like(start)], following, strict=True)
        self.lines[opening:opening] = [
            f"  {x.name} = phi {x.type} [{first.name}, %{before}], [{later.name}, %{self.block}]"
            for x, first, later in triples
        ]
        self.do(f"br {following[-1] < stop}, label %{top}, label %{after}")
        self.label(after)
        return following[:-1]

    def in_tiles(
        self, shape: Sequence[Any], tile: Sequence[int], body: Callable[..., None], *corner: Value
    ) -> None:
        """Calls `body(*corner)` for each tile of the last axes. At an edge, a tile steps back."""
        if not shape:
            body(*corner)
            return
        length, width = shape[0], tile[-len(shape)] if len(shape) <= len(tile) else 1

        def piece(index: Value, _: list[Value]) -> list[Value]:
            if isinstance(length, Value) or length % width:
                index = index.intrinsic("smin", length - width)
            self.in_tiles(shape[1:], tile, body, *corner, index)
            return []

        self.repeat((0, length, width), piece)

    def unless(self, rare: Value, usual: Value, instead: Callable[[], Value]) -> Value:
        """`where(rare, instead(), usual)`, which skips `instead` if no lane needs it."""
        lanes = self.named(f"bitcast {rare} to i{rare.lanes}")
        needed = self.named(f"icmp ne i{rare.lanes} {lanes}, 0")
        before, detour, after = self.block, self.fresh("rare"), self.fresh("done")
        self.do(f"br i1 {needed}, label %{detour}, label %{after}")
        self.label(detour)
        mended, last = rare.choose(instead(), usual), self.block
        self.do(f"br label %{after}")
        self.label(after)
        text = f"phi {usual.type} [{usual.name}, %{before}], [{mended.name}, %{last}]"
        return self.value(text, usual.dtype, usual.lanes)

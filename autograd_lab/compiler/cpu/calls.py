"""Writes calls of kernels, with the addresses of their operands."""

from collections.abc import Sequence

from autograd_lab.compiler.cpu.assembly import INT64, UINT8, Code, Value
from autograd_lab.compiler.cpu.kernels import Kernels
from autograd_lab.compiler.cpu.parts import Parts
from autograd_lab.compiler.cpu.processor import CACHE_LINE
from autograd_lab.compiler.loops.tasks import Loop, Product, Repeat, Task
from autograd_lab.compiler.loops.views import Buffer, View

RESERVED = 64
"""Bytes of the workspace before the temporaries. They count the work left until the next poll."""

# `main` gets a Python tuple of NumPy arrays, and reads their addresses as C code would.
_FIRST_ITEM, _DATA = tuple.__basicsize__, object.__basicsize__


class Caller:
    """Writes a function that has `%arrays` and `%workspace`."""

    def __init__(self, kernels: Kernels, rounds: int) -> None:
        self.code, self.kernels = Code(kernels.processor), kernels
        self.rounds = rounds  # How often the task at hand runs.
        self.counters: dict[Buffer, Value] = {}  # Those that are in registers.
        self.private: dict[Buffer, str] = {}  # The addresses of a thread's own buffers.

    def call(self, task: Loop | Product, number: int) -> None:
        call = self.kernels.call_for(task, self.rounds, number)
        arguments = [*map(self.argument, call.views), *[f"i64 {n}" for n in call.lengths]]
        self.code.do(f"call void @{self.kernels.names[call.kernel]}({', '.join(arguments)})")

    def argument(self, view: View) -> str:
        if view.buffer.kind == "number":
            return str(self.code.constant(view.buffer.value, view.dtype))
        return f"ptr {self.address(view)}"

    def address(self, view: View) -> str:
        code, buffer = self.code, view.buffer
        offset = view.offset * buffer.stored.itemsize
        if buffer in self.private:
            pointer = code.address(self.private[buffer], UINT8, offset)
        elif buffer.kind == "temporary":
            pointer = code.address("%workspace", UINT8, RESERVED + buffer.place + offset)
        else:
            item = code.address("%arrays", UINT8, _FIRST_ITEM + tuple.__itemsize__ * buffer.place)
            array = code.named(f"load ptr, ptr {item}", "%array")
            data = code.named(f"load ptr, ptr {code.address(array, UINT8, _DATA)}", "%data")
            pointer = code.address(data, UINT8, offset)
        for counter, stride in view.moves:
            turn = self.counters.get(counter)
            turn = turn or code.load(self.address(View(counter, (), ())), INT64)
            pointer = code.address(pointer, buffer.stored, turn * stride)
        return pointer


class PartWriter(Caller):
    """Writes the function that does one part of a task, on any thread."""

    def __init__(
        self, parts: Parts, kernels: Kernels, rounds: int, number: int, temporaries: int
    ) -> None:
        super().__init__(kernels, rounds * parts.count)
        code, self.number = self.code, number
        thread, part = code.parameter("%thread"), code.parameter("%part")
        sizes = [-(-buffer.nbytes // CACHE_LINE) * CACHE_LINE for buffer in parts.private]
        self.private_bytes = sum(sizes)
        for i, buffer in enumerate(parts.private):
            place = thread * self.private_bytes + (RESERVED + temporaries + sum(sizes[:i]))
            self.private[buffer] = code.address("%workspace", UINT8, place)
        if parts.rest:
            code.do(f"br {part.equals(parts.count - 1)}, label %rest, label %piece")
            code.label("rest")
            self.block([parts.rest])
            code.do("ret void")
            code.label("piece")
        for axis in reversed(parts.axes):
            start, last = part % axis.pieces * axis.size, axis.length - axis.size
            self.counters[axis.start] = (start < last).choose(start, last)
            part = part / axis.pieces
        self.block(parts.tasks)
        function = code.kernel(["ptr %arrays", "ptr %workspace", "i64 %thread", "i64 %part"])
        self.text = f"define void @part_of_{number}{function.text}\n"

    def block(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            if isinstance(task, Repeat):
                self.repeat(task)
            else:
                assert isinstance(task, Loop | Product)
                self.call(task, self.number)

    def repeat(self, task: Repeat) -> None:
        def body(turn: Value, _: list[Value]) -> list[Value]:
            self.counters[task.control.buffer] = turn
            self.block(task.body)
            return []

        self.code.repeat((0, task.length, 1), body)

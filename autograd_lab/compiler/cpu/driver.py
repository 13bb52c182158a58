"""The last pass: writes `main`, which calls the kernels and holds the control flow.

`main` never calls Python. When it needs Python it returns the number of a pause, and is then called
again with that number to go on from there. All that it must remember is in the workspace. So a
callback's exception, or Ctrl-C, is an ordinary exception in the loop that calls `main`.
"""

from collections.abc import Sequence

from autograd_lab.compiler.cpu import effort
from autograd_lab.compiler.cpu.assembly import BOOL, INT64, UINT8, Code, Launch
from autograd_lab.compiler.cpu.kernels import Kernels
from autograd_lab.compiler.cpu.processor import Processor
from autograd_lab.compiler.loops.tasks import Branch, Loop, Pause, Product, Repeat, Task, walk
from autograd_lab.compiler.loops.views import View

RESERVED = 64
"""Bytes of the workspace before the temporaries. They count the work left until the next poll."""

# `main` gets a Python tuple of NumPy arrays, and reads their addresses as C code would.
_FIRST_ITEM, _DATA = tuple.__basicsize__, object.__basicsize__


class Driver:
    def __init__(self, tasks: Sequence[Task], processor: Processor) -> None:
        self.code = code = Code(processor)
        self.kernels = Kernels(processor)
        self.rounds = 1  # How often the task at hand runs.
        self.pauses: dict[int, Pause | Launch] = {}  # A launch that threads share.
        code.label("start")
        self.refill()
        self.block(tasks)
        cases = "".join([f"\n    i32 {n}, label %resume{n}" for n in self.pauses])
        code.lines.insert(1, f"  switch i32 %pause, label %start [{cases}]")
        head = "define i32 @main(ptr %arrays, ptr %workspace, i32 %pause) nounwind {"
        self.main = "\n".join([head, *code.lines, "  ret i32 0", "}"])

    def block(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            if isinstance(task, Pause):
                self.pause(task)
            elif isinstance(task, Branch):
                self.branch(task)
            elif isinstance(task, Repeat):
                self.repeat(task)
            else:
                self.call(task)

    def call(self, task: Loop | Product) -> None:
        code, (call, shared) = self.code, self.kernels.call_for(task, self.rounds)
        name, label = self.kernels.names[call.kernel], f"kernel{self.kernels.numbers[task]}"
        code.do(f"br label %{label}")
        code.label(label)
        if shared:
            code.do(f"; threads share @{name}")
            self.pause(call)
        else:
            arguments = [*map(self.argument, call.views), *[f"i64 {n}" for n in call.lengths]]
            code.do(f"call void @{name}({', '.join(arguments)})")

    def argument(self, view: View) -> str:
        if view.buffer.kind == "number":
            return str(self.code.constant(view.buffer.value, view.dtype))
        return f"ptr {self.address(view)}"

    def address(self, view: View) -> str:
        code, buffer = self.code, view.buffer
        offset = view.offset * buffer.stored.itemsize
        if buffer.kind == "temporary":
            pointer = code.address("%workspace", UINT8, RESERVED + buffer.place + offset)
        else:
            item = code.address("%arrays", UINT8, _FIRST_ITEM + tuple.__itemsize__ * buffer.place)
            array = code.named(f"load ptr, ptr {item}", "%array")
            data = code.named(f"load ptr, ptr {code.address(array, UINT8, _DATA)}", "%data")
            pointer = code.address(data, UINT8, offset)
        for counter, stride in view.moves:
            turn = code.load(self.address(View(counter, (), ())), INT64)
            pointer = code.address(pointer, buffer.stored, turn * stride)
        return pointer

    def pause(self, pause: Pause | Launch) -> None:
        number = len(self.pauses) + 1
        self.pauses[number] = pause
        self.code.do(f"ret i32 {number}")
        self.code.label(f"resume{number}")

    def branch(self, task: Branch) -> None:
        code = self.code
        if_true, if_false, after = code.fresh("true"), code.fresh("false"), code.fresh("after")
        flag = code.load(self.address(task.flag), BOOL)
        code.do(f"br {flag}, label %{if_true}, label %{if_false}")
        for label, tasks in (if_true, task.if_true), (if_false, task.if_false):
            code.label(label)
            self.block(tasks)
            code.do(f"br label %{after}")
        code.label(after)

    def repeat(self, task: Repeat) -> None:
        code, counts = self.code, task.length is not None
        test, body, poll, after = map(code.fresh, ("test", "body", "poll", "after"))
        if counts:
            code.store(self.address(task.control), code.constant(0, INT64))
        code.do(f"br label %{test}")
        code.label(test)
        control = code.load(self.address(task.control), task.control.dtype)
        code.do(f"br {control < task.length if counts else control}, label %{body}, label %{after}")
        code.label(body)
        rounds, self.rounds = self.rounds, self.rounds * (task.length or effort.CAREFUL_FROM)
        self.block(task.body)
        self.rounds = rounds
        if counts:
            counter = self.address(task.control)
            code.store(counter, code.load(counter, INT64) + 1)
        # Now and then Python gets a turn, if only to notice Ctrl-C.
        left = code.load("%workspace", INT64) - sum(map(effort.work, walk([task])))
        code.store("%workspace", left)
        code.do(f"br {left > 0}, label %{test}, label %{poll}")
        code.label(poll)
        self.pause(Pause("poll", lambda: None, ()))
        self.refill()
        code.do(f"br label %{test}")
        code.label(after)

    def refill(self) -> None:
        self.code.store("%workspace", self.code.constant(effort.POLL_EVERY, INT64))

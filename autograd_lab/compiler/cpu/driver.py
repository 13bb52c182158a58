"""The last pass: writes `main`, which calls the kernels and holds the control flow.

`main` never calls Python. When it needs Python it returns the number of a pause, and is then called
again with that number to go on from there. All that it must remember is in the workspace. So a
callback's exception, or Ctrl-C, is an ordinary exception in the loop that calls `main`.
"""

from collections.abc import Sequence

from autograd_lab.compiler.cpu import effort
from autograd_lab.compiler.cpu.assembly import BOOL, INT64
from autograd_lab.compiler.cpu.calls import Caller, PartWriter
from autograd_lab.compiler.cpu.kernels import Kernels
from autograd_lab.compiler.cpu.parts import in_slices
from autograd_lab.compiler.cpu.processor import Processor
from autograd_lab.compiler.cpu.product_blocks import LargeProduct, in_blocks
from autograd_lab.compiler.loops.tasks import Branch, Loop, Pause, Product, Repeat, Task, walk


class Driver(Caller):
    def __init__(self, tasks: Sequence[Task], temporaries: int, processor: Processor) -> None:
        super().__init__(Kernels(processor), rounds=1)
        code, self.temporaries = self.code, temporaries  # Their bytes in the workspace.
        self.private_bytes = 0  # After those, each thread needs so many for itself.
        self.numbers: dict[Loop | Product, int] = {}
        self.pauses: dict[int, Pause] = {}
        self.part_functions: list[str] = []
        self.since_poll = 0
        code.label("start")
        self.refill()
        self.block(tasks)
        cases = "".join([f"\n    i32 {n}, label %resume{n}" for n in self.pauses])
        code.lines.insert(1, f"  switch i32 %pause, label %start [{cases}]")
        head = "define i32 @main(ptr %arrays, ptr %workspace, i32 %pause) nounwind {"
        self.main = "\n".join([*self.part_functions, head, *code.lines, "  ret i32 0", "}"])

    def block(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            if isinstance(task, Pause):
                self.pause(task)
            elif isinstance(task, Branch):
                self.branch(task)
            elif isinstance(task, Repeat):
                self.repeat(task)
            else:
                self.compute(task)

    def compute(self, task: Loop | Product) -> None:
        code = self.code
        if self.since_poll > effort.POLL_EVERY:
            self.since_poll = 0
            self.poll()
        self.since_poll += effort.work(task)
        self.numbers[task] = number = len(self.numbers) + 1
        code.do(f"br label %kernel{number}")
        code.label(f"kernel{number}")
        parts = in_blocks(task, code.processor) if type(task) is LargeProduct else in_slices(task)
        if parts is None:
            self.call(task, number)
            return
        writer = PartWriter(parts, self.kernels, self.rounds, number, self.temporaries)
        self.part_functions.append(writer.text)
        self.private_bytes = max(self.private_bytes, writer.private_bytes)
        arguments = f"ptr @part_of_{number}, ptr %arrays, ptr %workspace, i64 {parts.count}"
        code.do(f"call void @share({arguments})")

    def pause(self, pause: Pause) -> None:
        number = len(self.pauses) + 1
        self.pauses[number] = pause
        self.code.do(f"ret i32 {number}")
        self.code.label(f"resume{number}")

    def poll(self) -> None:
        """Python gets a turn, if only to notice Ctrl-C."""
        self.pause(Pause("poll", lambda: None, ()))
        self.refill()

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
        left = code.load("%workspace", INT64) - sum(map(effort.work, walk([task])))
        code.store("%workspace", left)
        code.do(f"br {left > 0}, label %{test}, label %{poll}")
        code.label(poll)
        self.poll()
        code.do(f"br label %{test}")
        code.label(after)

    def refill(self) -> None:
        self.code.store("%workspace", self.code.constant(effort.POLL_EVERY, INT64))

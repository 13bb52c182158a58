"""The tasks as text, to show what was fused and what is kept in memory."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from autograd_lab.compiler.loops.tasks import Branch, Loop, Pause, Product, Statement, Task
from autograd_lab.compiler.loops.views import Buffer, View
from autograd_lab.ops.formulas import SIGNS

_LEGEND = """\
# in, out, const and tmp are in memory, indexed by element. r0, r1, … stay in registers.
# The tmp arrays share a workspace of {:,} bytes.
"""
_STEMS = {"input": "in", "output": "out", "constant": "const", "temporary": "tmp"}
_SIGNS = SIGNS | {"left_shift": "<<", "right_shift": ">>"}
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


class Listing:
    def __init__(self, kernels: Mapping[Loop | Product, int], arrays: Sequence[Buffer]) -> None:
        self.kernels = kernels
        self.names: dict[Buffer, str] = {}
        self.counts: Counter[str] = Counter()
        for buffer in arrays:
            self.name(buffer)

    def text(self, tasks: Sequence[Task], workspace: int) -> str:
        return _LEGEND.format(workspace) + "\n".join(self.block(tasks, ""))

    def name(self, buffer: Buffer, stem: str = "") -> str:
        if buffer not in self.names:
            stem = stem or _STEMS[buffer.kind]
            self.names[buffer] = f"{stem}{self.counts[stem]}"
            self.counts[stem] += 1
        return self.names[buffer]

    def block(self, tasks: Sequence[Task], indent: str) -> Iterator[str]:
        for task in tasks:
            yield from (indent + line for line in self.task(task))
        if not tasks:
            yield f"{indent}pass"

    def task(self, task: Task) -> Iterator[str]:
        if isinstance(task, Loop):
            yield from self.loop(task, f"kernel {self.kernels[task]}")
        elif isinstance(task, Product):
            if task.epilogue and task.target.buffer in task.epilogue.in_registers:
                self.name(task.target.buffer, "product")
            target, left, right = map(self.array, (task.target, task.left, task.right))
            yield f"{target} = {left} @ {right}  # kernel {self.kernels[task]}"
            if task.epilogue:
                yield from self.loop(task.epilogue, "its epilogue, on each block as it is done")
        elif isinstance(task, Pause):
            results = ", ".join(map(self.array, task.outputs))
            call = f"{task.name}({', '.join(map(self.array, task.inputs))})  # in Python"
            yield f"{results} = {call}" if results else call
        elif isinstance(task, Branch):
            yield f"if {self.element(task.flag)}:"
            yield from self.block(task.if_true, "    ")
            if task.if_false:
                yield "else:"
                yield from self.block(task.if_false, "    ")
        elif task.length is None:
            yield f"while {self.element(task.control)}:"
            yield from self.block(task.body, "    ")
        else:
            yield f"for {self.name(task.control.buffer, 'step')} in range({task.length}):"
            yield from self.block(task.body, "    ")

    def loop(self, loop: Loop, comment: str) -> Iterator[str]:
        sizes = [size for size in loop.shape if size > 1]
        indices = ", ".join(map(_index, range(len(sizes))))
        span = f"{'range' if len(sizes) == 1 else 'ndindex'}({', '.join(map(str, sizes))})"
        yield f"{f'for {indices} in {span}' if sizes else 'once'}:  # {comment}"
        self.counts["r"] = 0
        for statement in loop.statements:
            if statement.target.buffer in loop.in_registers:
                self.name(statement.target.buffer, "r")
            yield f"    {self.statement(statement)}"

    def statement(self, statement: Statement) -> str:
        op, target, views, param, mode = statement
        args = [self.element(x) for x in views]
        if op == "take":
            return f"{self.element(target)} = {self.element(views[0], (args[1], param))}"
        if op.startswith("scatter"):
            sign = "+=" if op == "scatter_add" else "="
            return f"{self.element(target, (args[1], param))} {sign} {args[0]}"
        if mode != "set":
            over = ", ".join(index for index, stride in _axes(target) if not stride)
            value = f"{_REDUCTIONS[op]} over {over} of {args[0]}"
        elif op in _SIGNS:
            value = f" {_SIGNS[op]} ".join(args)
        elif op in ("round", "convert"):
            value = f"{op}_to_{param.name}({args[0]})"
        else:
            extra = [] if param is None else [str(param)]
            value = args[0] if op == "copy" else f"{op}({', '.join(args + extra)})"
        return f"{self.element(target)} = {value}"

    def element(self, view: View, *terms: tuple[str, int]) -> str:
        if view.buffer.kind == "number":
            return str(view.buffer.value)
        name = self.name(view.buffer)
        if view.buffer.size == 1 or name.startswith("r"):
            return name
        return f"{name}[{self.position(view, [*terms, *_axes(view)]) or 0}]"

    def array(self, view: View) -> str:
        start = self.position(view, [])
        name = self.name(view.buffer) + (f"[{start}:]" if start else "")
        turned = len(view.shape) > 1 and view.strides[-2] == 1 < view.strides[-1]
        shape = "×".join(map(str, view.shape)) + ", transposed" * turned
        return f"{name}<{shape}>" if shape else name

    def position(self, view: View, terms: Sequence[tuple[str, int]]) -> str:
        terms = [*[(self.name(counter), stride) for counter, stride in view.moves], *terms]
        parts = [index if stride == 1 else f"{stride}*{index}" for index, stride in terms if stride]
        return " + ".join([str(view.offset)] * bool(view.offset) + parts).replace("+ -", "- ")


def _axes(view: View) -> list[tuple[str, int]]:
    """The index and the stride of each axis that has more than one element."""
    strides = [stride for size, stride in zip(view.shape, view.strides, strict=True) if size > 1]
    return [(_index(axis), stride) for axis, stride in enumerate(strides)]


def _index(axis: int) -> str:
    return "ijklmn"[axis] if axis < 6 else f"i{axis}"

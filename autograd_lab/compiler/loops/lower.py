"""The first pass: from a program of values to tasks on memory. Each op gets a loop of its own."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from autograd_lab.compiler.loops import python_tasks
from autograd_lab.compiler.loops.expand import expansion
from autograd_lab.compiler.loops.operations import result_dtype
from autograd_lab.compiler.loops.tasks import Loop, Pause, Statement, Task
from autograd_lab.compiler.loops.views import Buffer, View, number, whole
from autograd_lab.dtypes import Shape, Spec, in_memory
from autograd_lab.program.executor import execute
from autograd_lab.program.record import Atom, Const, Node, Program

LoweringRule = Callable[..., View | list[View] | None]

RULES: dict[str, LoweringRule] = {}
"""By op key: `rule(lowering, node, *views, **params)` gives the result, or None to decline."""


def lowers(*keys: str) -> Callable[[LoweringRule], LoweringRule]:
    def register(rule: LoweringRule) -> LoweringRule:
        RULES.update(dict.fromkeys(keys, rule))
        return rule

    return register


class Around(NamedTuple):
    """A scan or while loop whose body is being lowered."""

    before: list[Task]
    changing: set[Buffer]


class Lowering:
    """A back end's subclass adds the `rules` that differ, such as that of `matmul`."""

    rules: ClassVar[Mapping[str, LoweringRule]] = RULES
    reduces_any_axes = False  # Or else only the last ones in one go, and others by accumulating.

    def __init__(self) -> None:
        self.tasks: list[Task] = []
        self.around: list[Around] = []
        self.homes: dict[Atom, View] = {}  # Where a value must end up. It is best computed there.
        self.constants: dict[Const, View] = {}
        self.copies: dict[object, View] = {}
        self.expanding: list[tuple[Node, Sequence[View]]] = []
        self.fallbacks: dict[str, None] = {}

    # What a back end may decide for itself.

    def stored(self, spec: Spec) -> np.dtype:
        """The NumPy dtype in which such a value lies in memory."""
        return in_memory(spec.dtype)

    def computes(self, op: str, dtype: np.dtype, size: int, param: Any) -> bool:
        """Whether a loop should do this elementwise op. If not, its NumPy kernel does."""
        return True

    def turned(self, x: View) -> View:
        """`x` as an elementwise loop should read it."""
        return x

    def harmless(self, indices: View, stray: View) -> View:
        """The `indices` to go on with. Here a `stray` one has stopped the program by then."""
        return indices

    # Programs and nodes.

    def program(
        self, program: Program, inputs: Sequence[View], homes: Sequence[View | None]
    ) -> list[View]:
        """Appends the program's tasks. Each output that has a home is left in it."""
        outer, self.homes = self.homes, _homes(program, homes)
        outputs = execute(program, inputs, self.node, self.constant)
        self.homes = outer
        results = zip(outputs, homes, strict=True)
        return [view if home is None else self.copy(view, home) for view, home in results]

    def node(self, node: Node, inputs: list[View]) -> list[View]:
        rule = self.rules.get(node.op.key)
        result = rule and rule(self, node, *inputs, **node.params)
        if result is None:
            result = self._expanded(node, inputs)
        if result is None:
            return self._in_python(node, inputs)
        if not isinstance(result, View):
            return result
        dtype = node.outputs[0].spec.dtype
        if needs_rounding(node):
            return [self.apply("round", result, param=dtype.format, into=self.result(node, True))]
        return [self.converted(result, dtype.compute)]

    def _expanded(self, node: Node, inputs: list[View]) -> View | None:
        program = expansion(node)
        if program is None:
            return None
        fits = program.outputs[0].spec.dtype is node.outputs[0].spec.dtype
        self.expanding.append((node, inputs))
        home = self.homes.get(node.outputs[0]) if fits else None
        (result,) = self.program(program, inputs, [home])
        self.expanding.pop()
        is_new = all(result.buffer is not x.buffer for x in inputs)
        if node.op.exact and is_new and result.buffer.kind == "temporary":
            result.buffer.stored = self.stored(node.outputs[0].spec)
        return result

    def _in_python(self, node: Node, inputs: list[View]) -> list[View]:
        if node.op.run is None:
            self.fallbacks[node.op.name] = None
        outputs = [self.home(var) for var in node.outputs]
        inputs = [self.in_memory(x) for x in inputs]
        self.tasks.append(Pause(node.op.name, python_tasks.for_node(node), inputs, outputs))
        return outputs

    # Places for values.

    def temporary(self, shape: Shape, dtype: np.dtype, stored: np.dtype | None = None) -> View:
        buffer = Buffer("temporary", dtype, math.prod(shape), len(self.around), stored=stored)
        return whole(buffer, shape)

    def home(self, atom: Atom) -> View:
        spec = atom.spec
        return self.homes.get(atom) or self.temporary(
            spec.shape, spec.dtype.compute, self.stored(spec)
        )

    def result(self, node: Node, rounded: bool = False) -> View:
        """Contiguous memory for the node's output. Only a finished value may go to its home."""
        spec = node.outputs[0].spec
        if needs_rounding(node) and not rounded:
            return self.temporary(spec.shape, spec.dtype.compute)
        return self.home(node.outputs[0])

    def constant(self, atom: Const) -> View:
        if atom not in self.constants:
            array, dtype = np.asarray(atom.value), atom.spec.dtype.compute
            array = array[(*[slice(None if stride else 1) for stride in array.strides], ...)]
            if array.size == 1:
                view = number(array.reshape(())[()], dtype)
            else:
                array = np.require(array, dtype, ["C", "A"])
                view = whole(Buffer("constant", dtype, array.size, value=array), array.shape)
            self.constants[atom] = view.broadcast(atom.spec.shape)
        return self.constants[atom]

    # Tasks.

    def loop(self, *statements: Statement, alone: bool = False, serial: bool = False) -> None:
        shape = statements[0].target.shape
        if 0 not in shape:
            self.tasks.append(Loop(shape, list(statements), alone or serial, serial))

    def apply(self, op: str, *args: View, param: Any = None, into: View | None = None) -> View:
        """One of `operations.py` on each element of the arguments, which broadcast."""
        if into is None:
            shape = np.broadcast_shapes(*[x.shape for x in args])
            into = self.temporary(shape, result_dtype(op, args[-1].dtype, param))
        args = tuple([self.turned(x).broadcast(into.shape) for x in args])
        self.loop(Statement(op, into, args, param))
        return into

    def copy(self, source: View, into: View | None = None) -> View:
        if source == into:
            return source
        into = into or self.temporary(source.shape, source.dtype, source.buffer.stored)
        self.move(source, into)
        return into

    def shared_copy(self, x: View, stored: np.dtype) -> View:
        """A contiguous copy, which later tasks of the same block get too."""
        key = id(self.tasks), x, stored
        if key not in self.copies:
            self.copies[key] = self.copy(x, self.temporary(x.shape, x.dtype, stored))
        return self.copies[key]

    def move(self, source: View, target: View) -> None:
        self.apply("copy", source, into=target)

    def converted(self, x: View, dtype: np.dtype) -> View:
        return x if x.dtype == dtype else self.apply("convert", x, param=dtype)

    def reshaped(self, x: View, shape: Shape) -> View:
        return x.reshaped(shape) or self.reshaped(self.copy(x), shape)

    def in_memory(self, x: View) -> View:
        """For tasks that take addresses, which a number does not have."""
        if x.buffer.kind != "number":
            return x
        stored = Buffer("constant", x.dtype, 1, value=np.array([x.buffer.value]))
        return x._replace(buffer=stored)

    @contextlib.contextmanager
    def block(self, changing: set[Buffer] | None = None) -> Iterator[list[Task]]:
        """Collects the tasks of a branch, or of a repeated body that is `changing` buffers."""
        tasks, around = self.tasks, self.around
        self.tasks = []
        if changing is not None:
            self.around = [*around, Around(tasks, changing)]
        yield self.tasks
        self.tasks, self.around = tasks, around

    def is_fixed(self, x: View) -> bool:
        """Whether `x` is the same in every round of the loop around."""
        if x.buffer.depth >= len(self.around):
            return False
        return self.around[-1].changing.isdisjoint([x.buffer, *dict(x.moves)])

    def copy_once(self, x: View) -> View:
        """A contiguous copy, made outside every loop in which `x` stays the same."""
        tasks, around = self.tasks, self.around
        while self.is_fixed(x):
            self.tasks, self.around = self.around[-1].before, self.around[:-1]
        copied = self.copy(x)
        self.tasks, self.around = tasks, around
        return copied


def needs_rounding(node: Node) -> bool:
    return node.outputs[0].spec.dtype.narrow and not node.op.exact


def _homes(program: Program, homes: Sequence[View | None]) -> dict[Atom, View]:
    """The outputs' homes, handed back through ops that leave the memory as it is."""
    found = {atom: home for atom, home in zip(program.outputs, homes, strict=True) if home}
    for node in reversed(program.nodes):
        if node.op.key in ("reshape", "cast") and node.outputs[0] in found:
            (x,), (out,) = node.inputs, node.outputs
            same_values = node.op.key == "reshape" or x.spec.dtype.wide is out.spec.dtype
            if same_values and x not in found and (home := found[out].reshaped(x.spec.shape)):
                found[x] = home
    return found

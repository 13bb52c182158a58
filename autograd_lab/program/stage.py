"""Staging: running a function on stand-ins that have shapes but no values, to get its program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from autograd_lab.base.caching import cached_property
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located, user_location
from autograd_lab.base.tree import PyTree, Structure, flatten
from autograd_lab.dtypes import Array, Spec
from autograd_lab.engine.assignment import assign_all
from autograd_lab.engine.context import MUTED, PHASE, Assignments
from autograd_lab.engine.convert import IDENTITY
from autograd_lab.engine.observers import eagerly
from autograd_lab.engine.op import Op, Params
from autograd_lab.engine.placement import DEVICE, GPUS, device_for
from autograd_lab.engine.tensor import LEVEL, Level, Literal, Tensor, bind, next_serial
from autograd_lab.engine.traced import TracedTensor, TracedValueError, TransformLevel, is_tracked
from autograd_lab.engine.variable import READ, Variable
from autograd_lab.ops.arithmetic import STAND_IN
from autograd_lab.program.cancelling import as_sum
from autograd_lab.program.executor import interpret
from autograd_lab.program.record import Atom, Const, Node, Program, Var
from autograd_lab.program.scopes import SCOPES


class StagedTensor(TracedTensor):
    """Stands for one value of the program that is being built."""

    __slots__ = ("_var",)
    level: StageLevel

    def __init__(self, level: StageLevel, var: Var) -> None:
        super().__init__(level, var.spec)
        self._var = var

    def _concrete(self, use: str) -> Array:
        return self.level.evaluate(self._var, use) if self.level.running else self.array

    def _same_integer(self) -> int | None:
        number, terms = as_sum(self._var, self.level.nodes)
        try:
            return number + sum(n * int(self.level.evaluate(x, "")) for x, n in terms.items())
        except TypeError:  # One is known only when the program runs, or is no single number.
            return None

    def _first_value(self) -> Array:
        if not self.level.running:
            return self.array
        return self.level.evaluate(self._var, "A Variable's first value", once=True)


class StageLevel(TransformLevel):
    """Writes each op down instead of computing it."""

    staged = True

    def __init__(self, parent: Level, name: str) -> None:
        super().__init__(parent)
        self.name = name
        self.first_serial = next_serial()
        self.outer_scopes = len(SCOPES.value)  # Whoever runs the program brings their own.
        self.nodes: list[Node] = []
        self.captured: dict[Tensor, Var] = {}  # Tensors from outside become inputs.
        self.read: dict[Variable, Var] = {}  # So does each Variable, as it was on entry.
        self.assigned: dict[Variable, Atom] = {}
        self.evaluated: dict[Var, Tensor] = {}  # So a loop that looks in every round stays linear.

    def atom(self, x: Tensor) -> Atom:
        if isinstance(x, StagedTensor) and x.level is self:
            return x._var
        if isinstance(x, TracedTensor):
            if x.level not in self.chain():
                return x.array  # Raises: it has escaped from its transform.
        elif type(x) is Literal or x.serial > self.first_serial:  # No outer tape has seen it.
            return Const(x.array, x.spec)
        if x not in self.captured:
            self.captured[x] = Var(x.spec)
        return self.captured[x]

    def apply(self, op: Op, inputs: Sequence[Any], params: Params) -> Any:
        if op is READ:
            op, atoms = IDENTITY, [self.current(inputs[0])]
        else:
            atoms = [self.atom(x) for x in inputs]
        outputs = [StagedTensor(self, var) for var in self._append(op, atoms, params)]
        return outputs if op.multiple else outputs[0]

    def _append(self, op: Op, atoms: Sequence[Atom], params: Params) -> tuple[Var, ...]:
        specs = op.spec_for(*[atom.spec for atom in atoms], **params)
        outputs = tuple(map(Var, specs)) if op.multiple else (Var(specs),)
        scopes = SCOPES.value[self.outer_scopes :]
        self.nodes.append(
            Node(op, tuple(atoms), params, outputs, user_location(), PHASE.value, scopes)
        )
        return outputs

    def current(self, variable: Variable) -> Atom:
        if variable in self.assigned and not variable.spec.dtype.is_float:
            return self.assigned[variable]
        if variable not in self.read:
            self.read[variable] = Var(variable.spec)
        if variable not in self.assigned:
            return self.read[variable]
        # As in eager code, the gradient of any read goes to the Variable, not to what was assigned.
        return self._append(STAND_IN, [self.assigned[variable], self.read[variable]], {})[0]

    def assign(self, assignments: Assignments) -> None:
        self.assigned.update([(variable, self.atom(x)) for variable, x in assignments])

    def evaluate(self, wanted: Var, use: str, once: bool = False) -> Array:
        """Computes a value now, if it will be the same on every run, or is wanted only `once`."""
        if wanted in self.evaluated:
            return self.evaluated[wanted].array
        needed, nodes, known = {wanted}, [], dict[Var, Tensor]()
        for node in reversed(self.nodes):
            if not needed:
                break
            if not needed.isdisjoint(node.outputs):
                needed.difference_update(node.outputs)
                nodes.append(node)
                for x in node.inputs:
                    if isinstance(x, Var) and x in self.evaluated:
                        known[x] = self.evaluated[x]
                    elif isinstance(x, Var):
                        needed.add(x)
        with LEVEL.using(self.parent):
            for outer, var in self.captured.items():
                constant = isinstance(outer, StagedTensor) and not is_tracked(outer)
                if var in needed and (once or constant or not var.spec.dtype.is_float):
                    array = outer._first_value() if once else outer._concrete(use)
                    known[var] = Tensor(array, var.spec)
            for variable, var in self.read.items():
                if var in needed and once:
                    known[var] = Tensor(bind(READ, variable)._first_value(), var.spec)
        if not needed <= known.keys() or any(node.op.effect for node in nodes):
            raise located(
                TracedValueError,
                f"{use} needs a value, but {self.name} runs this code once on shapes alone, to "
                "record it. Use cond() or where() to choose, scan() or while_loop() to repeat, "
                "callback() to look at values, or list the argument in jit's `static_argnums`.",
            )
        outputs = [wanted] if once else [wanted, *[x for node in nodes for x in node.outputs]]
        with eagerly(), MUTED.using(True):
            values = interpret(Program(known, nodes[::-1], outputs), list(known.values()))
        if not once:
            self.evaluated.update(zip(outputs, values, strict=True))
        return values[0].array


class Staged:
    """A staged function: its program, and how that connects to the world outside.

    The program takes the arguments, the captured tensors and the Variables that were read. It gives
    the results, and then the last value of each Variable that was assigned.
    """

    def __init__(self, level: StageLevel, arguments: list[Var], returned: PyTree) -> None:
        leaves, self._structure = flatten(returned)
        self._leaves = [x.spec if isinstance(x, Tensor) else x for x in leaves]
        self.arguments = arguments
        self.results = [level.atom(x) for x in leaves if isinstance(x, Tensor)]
        self.assigned = {
            variable: level.current(variable) if variable in level.read else atom
            for variable, atom in level.assigned.items()
        }
        self.captured, self.read, self.nodes = level.captured, level.read, level.nodes
        touched = (*self.read, *self.assigned)
        self.made_variables = any(variable.serial > level.first_serial for variable in touched)

    @cached_property
    def program(self) -> Program:
        inputs = [*self.arguments, *self.captured.values(), *self.read.values()]
        return Program(inputs, self.nodes, [*self.results, *self.assigned.values()])

    @property
    def returns(self) -> PyTree:
        """What the function returned, with a Spec for each tensor."""
        return self._structure.build(self._leaves)

    def operands(self) -> list[Tensor]:
        """The program's inputs after the arguments. Tapes see ordinary reads of the Variables."""
        return [*self.captured, *read_all(self.read)]

    def rebuild(self, results: Sequence[Tensor]) -> PyTree:
        """What the function returns, given the program's results."""
        if len(self._leaves) == len(self.results):
            return self._structure.build(results)
        values = iter(results)
        return self._structure.build([next(values) if type(x) is Spec else x for x in self._leaves])

    def finish(self, outputs: Sequence[Tensor], assigned: Iterable[Variable] = ()) -> PyTree:
        """Makes the assignments, now that the program has run without an error."""
        assign_all(zip(assigned or self.assigned, outputs[len(self.results) :], strict=True))
        return self.rebuild(outputs)

    def inline(self, *arguments: PyTree) -> PyTree:
        """Does what the function did, on the current level, without running its Python again."""
        return self.finish(interpret(self.program, [*tensors_in(arguments), *self.operands()]))


def stage(fn: Function, arguments: Sequence[PyTree], name: str) -> Staged:
    """Stages `fn(*arguments)`. Their Tensors and Specs become inputs; other leaves stay as is."""
    level = StageLevel(LEVEL.value, name)
    leaves, structure = flatten(tuple(arguments))
    inputs = {i: Var(x.spec) for i, x in enumerate(leaves) if isinstance(x, Tensor | Spec)}
    device = device_for(tensors_in(leaves)) if GPUS else DEVICE.value
    for i, var in inputs.items():
        leaves[i] = StagedTensor(level, var)
    args = structure.build(leaves)
    with DEVICE.using(device):  # The program will run there, so its values should say so.
        staged = level.run(lambda: Staged(level, list(inputs.values()), fn(*args)))
    # A custom rule in the program points back at the level. That cycle must not keep arrays alive.
    level.nodes, level.captured, level.evaluated = [], {}, {}
    return staged


def tensors_in(tree: PyTree) -> list[Tensor]:
    return [x for x in flatten(tree)[0] if isinstance(x, Tensor)]


def read_all(variables: Iterable[Variable]) -> list[Tensor]:
    return [bind(READ, variable) for variable in variables]


def signature(tree: PyTree) -> tuple[Structure, tuple[Any, ...]]:
    """Equal for two trees if one program serves both."""
    leaves, structure = flatten(tree)
    specs = [x.spec if isinstance(x, Tensor) else x for x in leaves]
    return structure, tuple([(x.dtype, x.shape) if type(x) is Spec else x for x in specs])

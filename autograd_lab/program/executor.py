"""Running a program: the one loop over its nodes, and the rule that binds each op again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from autograd_lab.base.location import LOCATION
from autograd_lab.base.settings import using
from autograd_lab.engine import MUTED, PHASE, Tensor, bind
from autograd_lab.program.record import Atom, Const, Node, Program
from autograd_lab.program.scopes import SCOPES

V = TypeVar("V")


def execute(
    program: Program,
    inputs: Sequence[V],
    evaluate: Callable[[Node, list[V]], Sequence[V]],
    constant: Callable[[Const], V] = lambda x: x.value,
) -> list[V]:
    """The program's outputs, if `evaluate` turns each node's inputs into its outputs.

    A value is whatever `evaluate` works on: a Tensor, an array in other arithmetic, a place in
    memory. Each is freed after its last use, so `evaluate` is also where to keep a summary.
    """
    values: dict[Atom, V] = dict(zip(program.inputs, inputs, strict=True))

    def values_of(atoms: Sequence[Atom]) -> list[V]:
        return [constant(x) if type(x) is Const else values[x] for x in atoms]

    for node, finished in zip(program.nodes, program.last_uses, strict=True):
        values.update(zip(node.outputs, evaluate(node, values_of(node.inputs)), strict=True))
        for var in finished:
            del values[var]
    return values_of(program.outputs)


def interpret(program: Program, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Binds each op on the current level. Under a transform, this transforms the program."""
    phase, scopes = PHASE.value, SCOPES.value

    def bind_again(node: Node, operands: list[Tensor]) -> list[Tensor]:
        LOCATION.value, SCOPES.value = node.location, scopes + node.scopes
        PHASE.value = phase if node.phase == "forward" else node.phase
        output = bind(node.op, *operands, **node.params)
        return output if node.op.multiple else [output]

    with using({LOCATION: None, SCOPES: scopes, PHASE: phase}):
        program = program.muted() if MUTED.value else program
        return execute(program, inputs, bind_again, lambda x: Tensor(x.value, x.spec))

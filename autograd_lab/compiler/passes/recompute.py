"""Computes a widened value again where it is next needed, so that only its packed source waits.

A tape does the same eagerly. `engine/widened.py` has the rule for both.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from autograd_lab.dtypes.packed import is_packed
from autograd_lab.engine.tensor import CAST
from autograd_lab.engine.widened import ops_to_repeat
from autograd_lab.program.record import Atom, Node, Program, Var

_LONG_WAIT = 32
"""Ops between two uses of a value. Those within one layer's forward or backward pass are closer."""
_MOST_TIMES = 2  # A table that every round of an unrolled loop reads is better kept.


def _recomputable(nodes: Iterable[Node]) -> dict[Atom, Node]:
    """The values that follow quickly from a packed one, each with the node that makes it."""
    makers: dict[Atom, Node] = {}
    ops: dict[Atom, int] = {}
    for node in nodes:
        if not node.op.multiple:
            (out,), specs = node.outputs, [x.spec for x in node.inputs]
            counts = [ops.get(x, 0) for x in node.inputs]
            if count := ops_to_repeat(node.op, out.spec, specs, counts):
                makers[out], ops[out] = node, count
    return makers


def recompute_widened(program: Program) -> Program:
    widens = any(node.op is CAST and is_packed(node.inputs[0].spec) for node in program.walk())
    return _Recomputing(program).program if widens else program


class _Recomputing:
    def __init__(self, program: Program) -> None:
        self.makers = _recomputable(program.nodes)
        for x in program.outputs:  # They stay in memory anyway.
            self.makers.pop(x, None)
        self.nodes: list[Node] = []
        self.latest: dict[Atom, tuple[Atom, int]] = {}  # Its newest copy, and its last use.
        self.times: Counter[Atom] = Counter()
        for node in program.nodes:
            self.add(node.with_programs(recompute_widened), node.outputs)
            self.latest.update((y, (y, len(self.nodes))) for y in node.outputs if y in self.makers)
        self.program = Program(program.inputs, self.nodes, program.outputs)

    def add(self, node: Node, outputs: tuple[Var, ...]) -> None:
        inputs = tuple(map(self.at_hand, node.inputs))
        self.nodes.append(replace(node, inputs=inputs, outputs=outputs))

    def at_hand(self, x: Atom) -> Atom:
        if x not in self.makers:
            return x
        copy, used = self.latest[x]
        if len(self.nodes) - used > _LONG_WAIT and self.times[x] < _MOST_TIMES:
            self.times[x] += 1
            self.add(self.makers[x], (copy := Var(x.spec),))
        self.latest[x] = copy, len(self.nodes)
        return copy

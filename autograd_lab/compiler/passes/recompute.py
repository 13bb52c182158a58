"""Computes a widened value again where it is next needed, so that only its packed source waits.

A tape does the same eagerly. `engine/widened.py` has the rule for both.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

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
    makers = _recomputable(program.nodes)
    for x in program.outputs:  # They stay in memory anyway.
        makers.pop(x, None)
    nodes: list[Node] = []
    latest: dict[Atom, tuple[Atom, int]] = {}  # A value's newest copy, and when it was last used.
    times: Counter[Atom] = Counter()

    def at_hand(x: Atom) -> Atom:
        if x not in makers:
            return x
        copy, used = latest[x]
        if len(nodes) - used > _LONG_WAIT and times[x] < _MOST_TIMES:
            times[x] += 1
            copy, inputs = Var(x.spec), tuple(map(at_hand, makers[x].inputs))
            nodes.append(replace(makers[x], inputs=inputs, outputs=(copy,)))
        latest[x] = copy, len(nodes)
        return copy

    for node in program.nodes:
        node = node.with_programs(recompute_widened)
        nodes.append(replace(node, inputs=tuple(map(at_hand, node.inputs))))
        latest.update((y, (y, len(nodes))) for y in node.outputs if y in makers)
    return Program(program.inputs, nodes, program.outputs)

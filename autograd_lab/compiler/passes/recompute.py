"""Computes a widened value again where it is next needed, so that only its packed source waits.

A tape does the same eagerly. `engine/widened.py` has the rule for both.
"""

from collections.abc import Iterable
from dataclasses import replace

from autograd_lab.engine.widened import ops_to_repeat
from autograd_lab.program.control import Control
from autograd_lab.program.record import Atom, Node, Program, Var

_LONG_WAIT = 32
"""Ops between two uses of a value. Those within one layer's forward or backward pass are closer."""


def recomputable(nodes: Iterable[Node]) -> dict[Atom, Node]:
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
    makers = recomputable(program.nodes)
    for x in program.outputs:  # They stay in memory anyway.
        makers.pop(x, None)
    nodes: list[Node] = []
    latest: dict[Atom, tuple[Atom, int]] = {}  # A value's newest copy, and when it was last used.

    def at_hand(x: Atom) -> Atom:
        if x not in makers:
            return x
        copy, used = latest[x]
        if len(nodes) - used > _LONG_WAIT:
            copy, inputs = Var(x.spec), tuple(map(at_hand, makers[x].inputs))
            nodes.append(replace(makers[x], inputs=inputs, outputs=(copy,)))
        latest[x] = copy, len(nodes)
        return copy

    for node in program.nodes:
        if node.op.key == Control.WHILE:
            node = _with_makers_inside(node, makers)
        node = node.with_programs(recompute_widened)
        nodes.append(replace(node, inputs=tuple(map(at_hand, node.inputs))))
        latest.update((y, (y, len(nodes))) for y in node.outputs if y in makers)
    return Program(program.inputs, nodes, program.outputs)


def _with_makers_inside(loop: Node, makers: dict[Atom, Node]) -> Node:
    """A loss scale's retry has a whole backward pass as its body, which would take all at once."""
    body, consts = loop.params["body"], loop.params["consts"]
    fixed: list[tuple[Atom, Var]] = []  # Each as it is known outside and inside.
    first: list[Node] = []

    def bring(outer: Atom, inner: Var) -> Var:
        if maker := makers.get(outer):
            inputs = tuple([bring(x, Var(x.spec)) for x in maker.inputs])
            first.append(replace(maker, inputs=inputs, outputs=(inner,)))
        else:
            fixed.append((outer, inner))
        return inner

    for pair in zip(loop.inputs[:consts], body.inputs, strict=False):
        bring(*pair)
    taken = [inner for _, inner in fixed] + [*body.inputs[consts:]]
    params = {"body": Program(taken, [*first, *body.nodes], body.outputs), "consts": len(fixed)}
    inputs = (*[outer for outer, _ in fixed], *loop.inputs[consts:])
    return replace(loop, inputs=inputs, params=loop.params | params)

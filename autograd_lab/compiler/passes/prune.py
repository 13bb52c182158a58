"""Dead-code removal: keeps only what the outputs and the effects need, inside loops too."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from autograd_lab.program.control import Control
from autograd_lab.program.record import Atom, Node, Program


def prune(program: Program) -> Program:
    return _pruned(program, [True] * len(program.outputs))[0]


def _pruned(program: Program, wanted: Sequence[bool]) -> tuple[Program, list[bool]]:
    """The program with only its `wanted` outputs, and which of its inputs it then uses."""
    outputs = list(compress(program.outputs, wanted))
    live: set[Atom] = set(outputs)
    nodes = []
    for node in reversed(program.nodes):
        used = [var in live for var in node.outputs]
        if any(used) or node.has_effect:
            if node.op.key in (Control.SCAN, Control.WHILE):
                node = _pruned_loop(node, used)
            elif node.op.key in (Control.CALL, Control.COND):
                node = _pruned_branches(node, used)
            nodes.append(node)
            live.update(node.inputs)
    return Program(program.inputs, nodes[::-1], outputs), [var in live for var in program.inputs]


def _taking(program: Program, used: Sequence[bool]) -> Program:
    return Program(compress(program.inputs, used), program.nodes, program.outputs)


def _keeping(node: Node, inputs: Sequence[bool], outputs: Sequence[bool], **params: object) -> Node:
    taken, made = tuple(compress(node.inputs, inputs)), tuple(compress(node.outputs, outputs))
    return replace(node, inputs=taken, outputs=made, params=node.params | params)


def _pruned_branches(node: Node, wanted: Sequence[bool]) -> Node:
    branches = {k: _pruned(v, wanted) for k, v in node.params.items() if isinstance(v, Program)}
    used = [any(flags) for flags in zip(*[flags for _, flags in branches.values()], strict=True)]
    programs = {key: _taking(program, used) for key, (program, _) in branches.items()}
    inputs = [True, *used] if node.op.key == Control.COND else used
    return _keeping(node, inputs, wanted, **programs)


def _pruned_loop(node: Node, wanted: list[bool]) -> Node:
    consts = node.params["consts"]
    carries = node.params.get("carries", len(wanted))
    if node.op.key == Control.WHILE:
        wanted[0] = True
    while True:  # A carried value that the next round reads must be computed too.
        body, used = _pruned(node.params["body"], wanted)
        carried = [a or b for a, b in zip(wanted[:carries], used[consts:], strict=False)]
        if carried == wanted[:carries]:
            break
        wanted[:carries] = carried
    used[consts : consts + carries] = carried
    counts = {"consts": sum(used[:consts])} | (
        {"carries": sum(carried)} if node.op.key == Control.SCAN else {}
    )
    return _keeping(node, used, wanted, body=_taking(body, used), **counts)

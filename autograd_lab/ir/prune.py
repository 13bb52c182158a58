"""Dead-code removal: keeps only what the outputs and the effects need, inside loops too."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from autograd_lab.ir.control import CALL, COND, SCAN, WHILE
from autograd_lab.ir.graph import Atom, Graph, Node

Flags = Sequence[bool]


def prune(graph: Graph) -> Graph:
    return _pruned(graph, [True] * len(graph.outputs))[0]


def _pruned(graph: Graph, wanted: Flags) -> tuple[Graph, list[bool]]:
    """The graph with only its `wanted` outputs, and which of its inputs it then uses."""
    outputs = list(compress(graph.outputs, wanted))
    live: set[Atom] = set(outputs)
    nodes = []
    for node in reversed(graph.nodes):
        used = [var in live for var in node.outputs]
        if any(used) or node.has_effect:
            if node.op in (SCAN, WHILE):
                node = _pruned_loop(node, used)
            elif node.op in (CALL, COND):
                node = _pruned_branches(node, used)
            nodes.append(node)
            live.update(node.inputs)
    return Graph(graph.inputs, nodes[::-1], outputs), [var in live for var in graph.inputs]


def _taking(graph: Graph, used: Flags) -> Graph:
    return Graph(compress(graph.inputs, used), graph.nodes, graph.outputs)


def _keeping(node: Node, inputs: Flags, outputs: Flags, **params: object) -> Node:
    return node._replace(
        inputs=tuple(compress(node.inputs, inputs)),
        outputs=tuple(compress(node.outputs, outputs)),
        params=node.params | params,
    )


def _pruned_branches(node: Node, wanted: Flags) -> Node:
    branches = {k: _pruned(v, wanted) for k, v in node.params.items() if isinstance(v, Graph)}
    used = [any(flags) for flags in zip(*[flags for _, flags in branches.values()], strict=True)]
    graphs = {key: _taking(graph, used) for key, (graph, _) in branches.items()}
    return _keeping(node, [True, *used] if node.op is COND else used, wanted, **graphs)


def _pruned_loop(node: Node, wanted: list[bool]) -> Node:
    consts = node.params["consts"]
    carries = node.params.get("carries", len(wanted))
    if node.op is WHILE:
        wanted[0] = True
    while True:  # A carried value that the next round reads must be computed too.
        body, used = _pruned(node.params["body"], wanted)
        carried = [a or b for a, b in zip(wanted[:carries], used[consts:], strict=False)]
        if carried == wanted[:carries]:
            break
        wanted[:carries] = carried
    used[consts : consts + carries] = carried
    counts = {"consts": sum(used[:consts])} | ({"carries": sum(carried)} if node.op is SCAN else {})
    return _keeping(node, used, wanted, body=_taking(body, used), **counts)

"""Running a graph by binding its ops one by one. Under a transform, this transforms the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autograd_lab.core.levels import state, using
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.graph import Atom, Const, Graph


def interpret(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    if state.muted:
        graph = graph.muted()
    values: dict[Atom, Any] = dict(zip(graph.inputs, inputs, strict=True))

    def value_of(atom: Atom) -> Tensor:
        return Tensor(atom.value, atom.spec) if type(atom) is Const else values[atom]

    level, phase = state.level, state.phase
    with using(location=state.location, phase=phase):
        for node, finished in zip(graph.nodes, graph.last_uses, strict=True):
            state.location = node.location
            state.phase = phase if node.phase == "forward" else node.phase
            output = level.bind(node.op, [value_of(x) for x in node.inputs], node.params)
            values.update(zip(node.outputs, output if node.op.multiple else [output], strict=True))
            for var in finished:
                del values[var]
    return [value_of(x) for x in graph.outputs]

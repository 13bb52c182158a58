"""A graph as text, with one op on each line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from autograd_lab.ir.graph import Atom, Const, Graph


class Names(dict[Any, str]):
    """Calls values v0, v1, … in the order in which they are met."""

    def __missing__(self, var: Any) -> str:
        name = self[var] = f"v{len(self)}"
        return name


def as_text(graph: Graph) -> str:
    return "\n".join(_lines(graph, "graph", Names()))


def _lines(graph: Graph, title: str, names: Names) -> Iterator[str]:
    def declared(atoms: Iterable[Atom]) -> str:
        return ", ".join(f"{names[x]}: {x.spec}" for x in atoms)

    def used(atoms: Iterable[Atom]) -> list[str]:
        return [_constant(x) if isinstance(x, Const) else names[x] for x in atoms]

    yield f"{title}({declared(graph.inputs)}):"
    for node in graph.nodes:
        plain = [(k, v) for k, v in node.params.items() if not isinstance(v, Graph)]
        arguments = used(node.inputs) + [f"{k}={v!r}" for k, v in plain if not callable(v)]
        call = f"{node.op.key}({', '.join(arguments)})"
        yield f"  {declared(node.outputs)} = {call}" if node.outputs else f"  {call}"
        for key, inner in node.params.items():
            if isinstance(inner, Graph):
                yield from ("    " + line for line in _lines(inner, key, names))
    yield f"  return {', '.join(used(graph.outputs))}".rstrip()


def _constant(x: Const) -> str:
    return f"<constant {x.spec}>" if x.spec.ndim else str(np.asarray(x.value)[()])

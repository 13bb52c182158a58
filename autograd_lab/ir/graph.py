"""The graph: a list of ops in the order in which they run, each value named once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from autograd_lab.core.dtypes import Spec
from autograd_lab.core.location import Location
from autograd_lab.core.op import Op

_MOST_DERIVED = 64


class Var:
    """A value that is known only when the graph runs."""

    __slots__ = ("spec",)

    def __init__(self, spec: Spec) -> None:
        self.spec = spec


class Const:
    """A value that is known already, in its storage dtype. It may be a broadcast view."""

    __slots__ = ("spec", "value")

    def __init__(self, value: Any, spec: Spec) -> None:
        self.value = value
        self.spec = spec


Atom = Var | Const


class Node(NamedTuple):
    """One op. Control flow keeps its graphs among the `params`."""

    op: Op
    inputs: tuple[Atom, ...]
    params: dict[str, Any]
    outputs: tuple[Var, ...]
    location: Location | None = None
    phase: str = "forward"

    @property
    def graphs(self) -> list[Graph]:
        return [value for value in self.params.values() if isinstance(value, Graph)]

    @property
    def has_effect(self) -> bool:
        return self.op.effect or any(graph.has_effect for graph in self.graphs)

    def with_graphs(self, change: Callable[[Graph], Graph]) -> Node:
        if self.op.run is None:
            return self
        params = {k: change(v) if isinstance(v, Graph) else v for k, v in self.params.items()}
        return self._replace(params=params)


class Graph:
    """A function of `inputs`. It uses nothing from outside, and never changes once it is made."""

    def __init__(
        self, inputs: Iterable[Var], nodes: Iterable[Node], outputs: Iterable[Atom]
    ) -> None:
        self.inputs = tuple(inputs)
        self.nodes = tuple(nodes)
        self.outputs = tuple(outputs)
        self._derived: dict[Any, Any] = {}

    def derived(self, key: Any, make: Callable[[], Any]) -> Any:
        """Remembers what is worked out from this graph, such as its gradient or its code."""
        found = self._derived.get(key)
        if found is None:
            found = self._derived[key] = make()
            for oldest in list(self._derived)[:-_MOST_DERIVED]:
                self._derived.pop(oldest, None)
        return found

    @functools.cached_property
    def has_effect(self) -> bool:
        return any(node.has_effect for node in self.nodes)

    @functools.cached_property
    def last_uses(self) -> list[list[Var]]:
        """For each node, the values that nothing needs after it."""
        later: set[Atom] = set(self.outputs)
        found = []
        for node in reversed(self.nodes):
            touched = dict.fromkeys((*node.inputs, *node.outputs))
            found.append([x for x in touched if isinstance(x, Var) and x not in later])
            later.update(touched)
        return found[::-1]

    def muted(self) -> Graph:
        """This graph without its prints and assertions, for a recomputation."""
        if not self.has_effect:
            return self

        def without_callbacks() -> Graph:
            nodes = [node for node in self.nodes if node.outputs or not node.op.effect]
            return Graph(self.inputs, [n.with_graphs(Graph.muted) for n in nodes], self.outputs)

        return self.derived("muted", without_callbacks)

    def walk(self) -> Iterator[Node]:
        """Every node, those inside loops and branches too."""
        for node in self.nodes:
            yield node
            for graph in node.graphs:
                yield from graph.walk()

    def __len__(self) -> int:
        return sum(1 for _ in self.walk())

    def __repr__(self) -> str:
        from autograd_lab.ir.text import as_text

        return as_text(self)

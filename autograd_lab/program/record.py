"""The program: a list of ops in the order in which they run, each value named once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from autograd_lab.base.caching import cached_property
from autograd_lab.base.location import Location
from autograd_lab.dtypes import Array, Spec
from autograd_lab.engine import Op, Params
from autograd_lab.engine.context import Phase
from autograd_lab.program.scopes import Scope

T = TypeVar("T")
_MOST_DERIVED = 64


@dataclass(slots=True, eq=False)
class Var:
    """A value that is known only when the program runs."""

    spec: Spec


@dataclass(slots=True, eq=False)
class Const:
    """A value that is known already, in its compute dtype. It may be a broadcast view."""

    value: Array
    spec: Spec


Atom = Var | Const


@dataclass(slots=True, eq=False)
class Node:
    """One op, and where it stands in the user's code. Control flow has programs as `params`."""

    op: Op
    inputs: tuple[Atom, ...]
    params: Params
    outputs: tuple[Var, ...]
    location: Location | None = None
    phase: Phase = "forward"
    scopes: tuple[Scope, ...] = ()

    @property
    def scope(self) -> str:
        """The dotted path of the layers that it ran in, such as `encoder.block.dense`."""
        return ".".join(scope.name for scope in self.scopes if scope.kind == "layer")

    @property
    def layer(self) -> str | None:
        """The innermost layer that it ran in."""
        return next((x.name for x in reversed(self.scopes) if x.kind == "layer"), None)

    @property
    def programs(self) -> list[Program]:
        return [value for value in self.params.values() if isinstance(value, Program)]

    @property
    def has_effect(self) -> bool:
        return self.op.effect or any(program.has_effect for program in self.programs)

    def with_programs(self, change: Callable[[Program], Program]) -> Node:
        if self.op.run is None:
            return self
        params = {k: change(v) if isinstance(v, Program) else v for k, v in self.params.items()}
        return replace(self, params=params)


class Program:
    """A function of `inputs`. It uses nothing from outside, and never changes once it is made."""

    def __init__(
        self, inputs: Iterable[Var], nodes: Iterable[Node], outputs: Iterable[Atom]
    ) -> None:
        self.inputs = tuple(inputs)
        self.nodes = tuple(nodes)
        self.outputs = tuple(outputs)
        self._derived: dict[Hashable, Any] = {}

    @property
    def output_specs(self) -> list[Spec]:
        return [x.spec for x in self.outputs]

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Remembers what is worked out from this program, such as its gradient or its code."""
        found = self._derived.get(key)
        if found is None:
            found = self._derived[key] = make()
            for oldest in list(self._derived)[:-_MOST_DERIVED]:
                self._derived.pop(oldest, None)
        return found

    @cached_property
    def has_effect(self) -> bool:
        return any(node.has_effect for node in self.nodes)

    @cached_property
    def last_uses(self) -> list[tuple[Var, ...]]:
        """For each node, the values that nothing needs after it."""
        later: set[Atom] = set(self.outputs)
        found = []
        for node in reversed(self.nodes):
            touched = dict.fromkeys((*node.inputs, *node.outputs))
            found.append(tuple([x for x in touched if isinstance(x, Var) and x not in later]))
            later.update(touched)
        return found[::-1]

    def muted(self) -> Program:
        """This program without its prints and assertions, for a recomputation."""

        def without_callbacks() -> Program:
            kept = [node for node in self.nodes if node.outputs or not node.op.effect]
            nodes = [node.with_programs(Program.muted) for node in kept]
            return Program(self.inputs, nodes, self.outputs)

        return self.derived("muted", without_callbacks) if self.has_effect else self

    def walk(self) -> Iterator[Node]:
        """Every node, those inside loops and branches too."""
        for node in self.nodes:
            yield node
            for program in node.programs:
                yield from program.walk()

    def __len__(self) -> int:
        return sum(1 for _ in self.walk())

    def __repr__(self) -> str:
        return "\n".join(_lines(self, "graph", Names()))


class Names(dict[Atom, str]):
    """Calls values v0, v1, … in the order in which they are met."""

    def __missing__(self, var: Atom) -> str:
        name = self[var] = f"v{len(self)}"
        return name


def _lines(program: Program, title: str, names: Names) -> Iterator[str]:
    def declared(atoms: Iterable[Atom]) -> str:
        return ", ".join(f"{names[x]}: {x.spec}" for x in atoms)

    def used(atoms: Iterable[Atom]) -> list[str]:
        return [_constant(x) if isinstance(x, Const) else names[x] for x in atoms]

    yield f"{title}({declared(program.inputs)}):"
    for node in program.nodes:
        plain = [(k, v) for k, v in node.params.items() if not isinstance(v, Program)]
        arguments = used(node.inputs) + [f"{k}={v!r}" for k, v in plain if not callable(v)]
        call = f"{node.op.key}({', '.join(arguments)})"
        yield f"  {declared(node.outputs)} = {call}" if node.outputs else f"  {call}"
        for key, inner in node.params.items():
            if isinstance(inner, Program):
                yield from ("    " + line for line in _lines(inner, key, names))
    yield f"  return {', '.join(used(program.outputs))}".rstrip()


def _constant(x: Const) -> str:
    return f"<constant {x.spec}>" if x.spec.ndim else str(np.asarray(x.value)[()])

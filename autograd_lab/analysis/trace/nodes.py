"""The parts of a trace: nodes, and the backward passes that walk them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.analysis.trace.syntax import Expression, Reader
from autograd_lab.analysis.trace.values import Kept, dense, format_value
from autograd_lab.dtypes import Shape
from autograd_lab.engine import Op, Params, Tensor, eagerly
from autograd_lab.program.scopes import Scope
from autograd_lab.program.sites import Site


class Applied(NamedTuple):
    """One run of an op."""

    op: Op
    inputs: Sequence[Kept]
    params: Params
    outputs: Sequence[Kept]


class Node:
    """A value in a trace: the result of an op, or a leaf that ops started from.

    `op` is the function's name, or for a leaf "variable", "constant" or "number". `name` is what
    the user's code calls the value, if anything. `inputs` are Nodes. `replica` is None outside
    `strategy.run`.
    """

    def __init__(self, op: str, kept: Kept, replica: int | None, name: str | None = None) -> None:
        self.op = op
        self.name = name
        self.replica = replica
        self.inputs: tuple[Node, ...] = ()
        self._kept = kept
        self._applied: Applied | None = None
        self._site: Site | None = None
        self._expression: Expression | None = None
        self._scopes: tuple[Scope, ...] = ()
        self._made_by: BackwardPass | None = None  # Set on a backward op that is differentiated.
        self._text = op  # How a picture spells the op: `x * w` where the source says so.
        self._follows: tuple[Node, ...] = ()  # Drawn as inputs, though the op did not take them.
        self._gradient: Any = None
        self._scale = 1.0

    @property
    def shape(self) -> Shape:
        return self._kept.spec.shape

    @property
    def dtype(self) -> np.dtype:
        return self._kept.spec.dtype.storage

    @property
    def value(self) -> Any:
        """The values, as NumPy gives them, or None if they were past the limit of bytes."""
        return _as_numpy(self._kept)

    @property
    def grad(self) -> Any:
        """The gradient from the last pass that reached this node, or None.

        It is dense, and any loss scale has been divided out, in float32 or wider.
        """
        gradient = None if self._gradient is None else _as_numpy(dense(self._gradient))
        if gradient is None or self._scale == 1:
            return gradient
        wide = self._kept.spec.dtype.compute
        return gradient.astype(wide) / wide.type(self._scale)

    @property
    def source(self) -> str | None:
        """The user's sub-expression that made this value, such as `x * w` out of `x * w + b`."""
        return self._expression.text if self._expression else None

    @property
    def lineno(self) -> int | None:
        return self._expression.location.lineno if self._expression else None

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}"
        return f"Node({self.op}{name}, {self._kept.spec}, value={format_value(self._kept)})"


def _as_numpy(kept: Kept) -> Any:
    if not isinstance(kept, Tensor):
        return None
    with eagerly():  # So that no open tape takes this for a way out.
        return kept.numpy()


@dataclass(eq=False)
class Rule:
    """One op's backward rule: what it `sent` to its inputs, by position, and the ops it ran."""

    outputs: list[Node]
    sent: dict[int, Any] = field(default_factory=dict)
    ops: list[Applied] = field(default_factory=list)


@dataclass(eq=False)
class Sum:
    """A fan-out. Each part comes with the node that sent it, or None if it is a seed."""

    node: Node
    parts: list[tuple[Node | None, Any]]
    total: Any
    has_unseen_parts: bool  # From ops past the limit.


@dataclass(eq=False)
class BackwardPass:
    """One walk from `seeds` toward the leaves. Its gradients still hold the loss `scale`."""

    seeds: list[tuple[Node, Kept]]
    scale: float | None
    replica: int | None
    site: Site | None
    automatic: bool = False  # The trace ran it, because the code took no gradient.
    steps: list[Rule | Sum] = field(default_factory=list)
    gradients: dict[Node, Any] = field(default_factory=dict)
    made: dict[Node, Node] = field(default_factory=dict)  # Gradients that are nodes themselves.
    retry: BackwardPass | None = None  # The attempt at a lower scale that replaced this one.
    attempt: int = 1


@dataclass
class Record:
    """`timeline` has the ops and the passes in the order in which they ran."""

    timeline: list[Node | BackwardPass]
    reader: Reader
    notes: list[str]

    @property
    def ops(self) -> list[Node]:
        return [item for item in self.timeline if isinstance(item, Node)]

    @property
    def passes(self) -> list[BackwardPass]:
        return [item for item in self.timeline if isinstance(item, BackwardPass)]

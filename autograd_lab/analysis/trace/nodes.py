"""The parts of a trace: nodes, and the backward passes that walk them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograd_lab.analysis.trace.syntax import Expression, Reader
from autograd_lab.analysis.trace.values import format_value
from autograd_lab.dtypes import Shape
from autograd_lab.engine import Tensor, eagerly
from autograd_lab.program.recording import RecordedNode
from autograd_lab.program.scopes import Scope
from autograd_lab.program.sites import Site
from autograd_lab.program.summaries import Kept, made_dense


class TraceNode:
    """A value in a trace: the result of an op, or a leaf that ops started from.

    `op` is the function's name, or for a leaf "variable", "constant" or "number". `name` is what
    the user's code calls the value, if anything. `inputs` are Nodes. `replica` is None outside
    `strategy.run`.
    """

    def __init__(self, op: str, kept: Kept, replica: int | None, name: str | None = None) -> None:
        self.op = op
        self.name = name
        self.replica = replica
        self.inputs: tuple[TraceNode, ...] = ()
        self._kept = kept
        self._applied: RecordedNode | None = None
        self._expression: Expression | None = None
        self._made_by: BackwardPass | None = None  # Set on a backward op that is differentiated.
        self._text = op  # How a picture spells the op: `x * w` where the source says so.
        self._follows: tuple[
            TraceNode, ...
        ] = ()  # Drawn as inputs, though the op did not take them.
        self._gradient: Any = None
        self._scale = 1.0

    @property
    def _site(self) -> Site | None:
        return self._applied.site if self._applied and not self._made_by else None

    @property
    def _scopes(self) -> tuple[Scope, ...]:
        return self._applied.scopes if self._applied and not self._made_by else ()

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
        gradient = None if self._gradient is None else _as_numpy(made_dense(self._gradient))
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
class RuleStep:
    """One op's backward rule: what it `sent` to its inputs, by position, and the ops it ran."""

    outputs: list[TraceNode]
    sent: dict[int, Any] = field(default_factory=dict)
    ops: list[RecordedNode] = field(default_factory=list)


@dataclass(eq=False)
class SumStep:
    """A fan-out. Each part comes with the node that sent it, or None if it is a seed."""

    node: TraceNode
    parts: list[tuple[TraceNode | None, Any]]
    total: Any
    has_unseen_parts: bool  # From ops past the limit.


@dataclass(eq=False)
class BackwardPass:
    """One walk from `seeds` toward the leaves. Its gradients still hold the loss `scale`."""

    seeds: list[tuple[TraceNode, Kept]]
    scale: float | None
    replica: int | None
    site: Site | None
    automatic: bool = False  # The trace ran it, because the code took no gradient.
    steps: list[RuleStep | SumStep] = field(default_factory=list)
    gradients: dict[TraceNode, Any] = field(default_factory=dict)
    made: dict[TraceNode, TraceNode] = field(
        default_factory=dict
    )  # Gradients that are nodes themselves.
    retry: BackwardPass | None = None  # The attempt at a lower scale that replaced this one.
    attempt: int = 1


@dataclass
class TraceGraph:
    """`timeline` has the ops and the passes in the order in which they ran."""

    timeline: list[TraceNode | BackwardPass]
    reader: Reader
    notes: list[str]

    @property
    def ops(self) -> list[TraceNode]:
        return [item for item in self.timeline if isinstance(item, TraceNode)]

    @property
    def passes(self) -> list[BackwardPass]:
        return [item for item in self.timeline if isinstance(item, BackwardPass)]

"""The parts of a trace: nodes, and the backward passes that walk them."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from autograd_lab.analysis.layers import layer_path
from autograd_lab.analysis.trace.syntax import Expression, Reader
from autograd_lab.dtypes import Array, Shape
from autograd_lab.engine import CAST, Gradient, Tensor, eagerly
from autograd_lab.program.recording import RecordedNode, Recording
from autograd_lab.program.scopes import Scope
from autograd_lab.program.sites import Site
from autograd_lab.program.summaries import SPELLED_OUT, Kept, Summary, made_dense

OWNERS = ("layer", "loss", "optimizer")
"""The kinds of scope in which the library, not the user, chooses the ops."""

KeptGradient = Gradient | Summary
NodeKind = Literal["op", "variable", "constant", "input", "gradient", "number", "plain"]
"""An input is a constant whose gradient was asked for. A gradient is one that a pass made.

A number, such as the 2 of `x * 2`, needs no box. It is plain if the code does not spell it out.
"""
_PUBLIC_KINDS = {"input": "constant", "gradient": "constant", "plain": "number"}


@dataclass(slots=True, eq=False, repr=False, weakref_slot=True)
class TraceNode:
    """A value in a trace: the result of an op, or a leaf that ops started from.

    Users read `op name inputs shape dtype value grad source lineno replica`.
    """

    kind: NodeKind
    kept: Kept
    replica: int | None  # None outside `strategy.run`.
    name: str | None = None  # What the user's code calls the value.
    inputs: tuple[TraceNode, ...] = ()
    applied: RecordedNode | None = None
    made_by: BackwardPass | None = None  # Set on a backward op that is differentiated.
    expression: Expression | None = None
    spelling: str | None = None  # Such as `x * w`, where there is more to say than the op's name.
    alias: str | None = None  # For the unnamed result of a layer or a loss.
    remark: str = ""  # On a cut in the gradient, on its line.
    is_array: bool = False  # The code has it as a NumPy array.
    is_by_builtin: bool = False  # A comparison by Python's own `max` or the like.
    follows: tuple[TraceNode, ...] = ()  # Drawn as inputs, though the op did not take them.
    gradient: KeptGradient | None = None
    scale: float = 1.0  # The loss scale that `gradient` holds.

    @property
    def op(self) -> str:
        """The function's name, or for a leaf "variable", "constant" or "number"."""
        if self.applied:
            return self.applied.op.name
        return _PUBLIC_KINDS.get(self.kind, self.kind)

    @property
    def is_cast(self) -> bool:
        return self.applied is not None and self.applied.op is CAST

    @property
    def position(self) -> int:
        """Among the outputs of its op."""
        outputs = self.applied.outputs if self.applied else ()
        return next((place for place, y in enumerate(outputs) if y.kept is self.kept), 0)

    @property
    def is_anonymous(self) -> bool:
        """A constant that the code neither names nor spells out."""
        return self.kind == "constant" and not self.name and not self.spelling

    @property
    def site(self) -> Site | None:
        return self.applied.site if self.applied and not self.made_by else None

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return self.applied.scopes if self.applied and not self.made_by else ()

    @property
    def owner(self) -> str:
        """The innermost layer, by its dotted path, or loss or optimizer that it ran in, or ""."""
        scope = next((x for x in self.scopes[::-1] if x.kind in OWNERS), None)
        if scope is None or self.applied is None:
            return ""
        return (scope.kind == "layer" and layer_path(self.applied)) or scope.name

    @property
    def shape(self) -> Shape:
        return self.kept.spec.shape

    @property
    def dtype(self) -> np.dtype:
        return self.kept.spec.dtype.storage

    @property
    def value(self) -> Array | None:
        """The values, as NumPy gives them, or None if they were past the limit of bytes."""
        return _as_numpy(self.kept)

    @property
    def grad(self) -> Array | None:
        """The gradient from the last pass that reached this node, or None.

        It is dense, and any loss scale has been divided out, in float32 or wider.
        """
        gradient = None if self.gradient is None else _as_numpy(made_dense(self.gradient))
        if gradient is None or self.scale == 1:
            return gradient
        wide = self.kept.spec.dtype.compute
        return gradient.astype(wide) / wide.type(self.scale)

    @property
    def source(self) -> str | None:
        """The user's sub-expression that made this value, such as `x * w` out of `x * w + b`."""
        return self.expression.text if self.expression else None

    @property
    def lineno(self) -> int | None:
        return self.expression.location.lineno if self.expression else None

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}"
        value = f", value={self.value!s}" if self.kept.spec.size <= SPELLED_OUT else ""
        return f"Node({self.op}{name}, {self.kept.spec}{value})"


def _as_numpy(kept: Kept) -> Array | None:
    if not isinstance(kept, Tensor):
        return None
    with eagerly():  # So that no open tape takes this for a way out.
        return kept.numpy()


@dataclass(slots=True, eq=False)
class RuleStep:
    """One op's backward rule: what it `sent` to its inputs, by position, and the ops it ran."""

    outputs: list[TraceNode]
    sent: dict[int, KeptGradient]
    ops: Sequence[RecordedNode]
    upstream: KeptGradient | None = None  # What it was called with, if a student's engine ran it.


@dataclass(eq=False)
class SumStep:
    """A fan-out. Each part comes with the node that sent it, or None if it is a seed."""

    node: TraceNode
    parts: list[tuple[TraceNode | None, KeptGradient]]
    total: KeptGradient
    has_unseen_parts: bool  # From ops past the limit.
    is_sum: bool = True  # A student's engine may keep another total.


@dataclass(eq=False)
class BackwardPass:
    """One walk from `seeds` toward the leaves. Its gradients still hold the loss `scale`."""

    seeds: list[tuple[TraceNode, Kept]]
    scale: float | None
    replica: int | None
    site: Site | None
    automatic: bool = False  # The trace ran it, because the code took no gradient.
    steps: list[RuleStep | SumStep] = field(default_factory=list)
    gradients: dict[TraceNode, KeptGradient] = field(default_factory=dict)
    made: dict[TraceNode, TraceNode] = field(default_factory=dict)  # Gradients that are nodes.
    retry: BackwardPass | None = None  # The attempt at a lower scale that replaced this one.
    attempt: int = 1


@dataclass
class TraceGraph:
    """`timeline` has the ops and the passes in the order in which they ran."""

    timeline: list[TraceNode | BackwardPass]
    reader: Reader
    recording: Recording
    notes: list[str] = field(default_factory=list)
    plain: list[TraceNode] = field(default_factory=list)

    @property
    def dropped(self) -> Counter[str]:
        """The ops past the limit, by name."""
        return self.recording.dropped

    @functools.cached_property
    def ops(self) -> list[TraceNode]:
        return [item for item in self.timeline if isinstance(item, TraceNode)]

    @functools.cached_property
    def forward(self) -> list[TraceNode]:
        return [node for node in self.ops if node.made_by is None]

    @functools.cached_property
    def leaves(self) -> list[TraceNode]:
        inputs = (x for node in self.forward for x in node.inputs)
        return list(dict.fromkeys(x for x in inputs if x.kind not in ("op", "number", "plain")))

    @functools.cached_property
    def passes(self) -> list[BackwardPass]:
        return [item for item in self.timeline if isinstance(item, BackwardPass)]

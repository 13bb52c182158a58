"""A program that really ran: its nodes, the values that they had, and its backward passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_lab.base.location import Location
from autograd_lab.dtypes import Array
from autograd_lab.dtypes.stored import fetched
from autograd_lab.engine import Flags, Gradient, Tape, Tensor
from autograd_lab.program.control import Control
from autograd_lab.program.record import Node, Program, Var
from autograd_lab.program.scopes import BOOKKEEPING, Scope
from autograd_lab.program.sites import Site
from autograd_lab.program.summaries import Kept, Summary


class Value(Var):
    """A value of a recorded run. It is `kept` whole or, past the budget, as a Summary."""

    __slots__ = ("first_user", "is_array", "is_literal", "kept", "maker", "name", "serial")

    def __init__(self, kept: Kept, is_literal: bool = False) -> None:
        self.spec, self.serial = kept.spec, kept.serial
        self.kept, self.is_literal = kept, is_literal
        self.maker: RecordedNode | None = None  # None if it came from outside.
        self.first_user: RecordedNode | None = None
        self.name: str | None = None  # Of a value from outside: what the user's code calls it.
        self.is_array = False  # Whether that name is a NumPy array's.

    @property
    def array(self) -> Array:
        """In NumPy's own form. That may be a new copy each time."""
        return fetched(self.stored)

    @property
    def stored(self) -> Array:
        """As its Tensor holds it, which may be a StoredArray."""
        assert isinstance(self.kept, Tensor), "only a summary was kept"
        return self.kept.array


class VariableRead(NamedTuple):
    serial: int
    name: str | None
    trainable: bool


@dataclass(slots=True, eq=False)
class RecordedNode(Node):
    """The input of a Variable's read is what the Variable held: at first, or by an assignment."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    index: int = 0
    site: Site | None = None
    replica: int | None = None
    variable: VariableRead | None = None
    rule_of: RecordedNode | None = None  # Of a backward op: the op whose rule it is part of.
    inner_results: tuple[Value | None, ...] = ()  # Of a call or loop, whose insides came before.
    flushed: float | None = None  # Its `flushed_share`, if a value was kept only as a Summary.

    @property
    def owner(self) -> RecordedNode:
        """The forward op that the user wrote."""
        return self if self.rule_of is None else self.rule_of.owner

    @property
    def is_bookkeeping(self) -> bool:
        return any(scope.kind in BOOKKEEPING for scope in self.scopes)

    @property
    def name(self) -> str:
        """The function that the user called."""
        op, params = self.owner.op, self.owner.params
        return params["name"] if op.key == Control.CUSTOM else op.name


@dataclass(eq=False)
class RuleRun:
    """The backward rule of `node`: the ops that it ran, and what it `sent` to each input."""

    node: RecordedNode
    ops: list[RecordedNode] = field(default_factory=list)
    sent: dict[int, Gradient | Summary] | None = None  # None if it never finished.


class GradientSum(NamedTuple):
    """The gradient of the tensor or Variable with this `serial` is complete."""

    serial: int
    total: Gradient | Summary


@dataclass(eq=False)
class RecordedPass:
    """A backward pass. Ops that stand among its `events`, outside any rule, add gradients up."""

    seeds: list[tuple[int, Kept]]
    scale: float | None
    replica: int | None
    site: Site | None
    events: list[RuleRun | GradientSum | RecordedNode] = field(default_factory=list)


class RecordedExit(NamedTuple):
    """The user's code turned the floats with this `serial` into plain numbers or a new Variable."""

    serial: int
    site: Site
    scopes: tuple[Scope, ...]
    after: int  # Only tensors with a higher serial number can have been made from them.
    variable: int | None  # The new Variable's serial number.


@dataclass(eq=False)
class Recording:
    """`nodes` has every op of both directions. In the `timeline`, a pass stands for its ops."""

    max_ops: float
    max_bytes: float
    nodes: list[RecordedNode] = field(default_factory=list)
    timeline: list[RecordedNode | RecordedPass] = field(default_factory=list)
    values: dict[int, Value] = field(default_factory=dict)  # By their tensors' serial numbers.
    took_gradient: bool = False
    # The first for each chain of calls, and for each new Variable.
    exits: dict[tuple[Location | int | None, ...], RecordedExit] = field(default_factory=dict)
    # For each tape, which inputs it tracked at the op that made each serial number.
    tapes: dict[float, dict[int, Flags]] = field(default_factory=dict)
    # For each tape, the serial numbers of the values that it computes again instead of keeping.
    recomputed: dict[float, set[int]] = field(default_factory=dict)
    # What happened past the limits.
    summarised: bool = False
    can_replay: bool = True  # All that came from outside is kept whole, and so is each rule.
    is_full: bool = False
    dropped: Counter[str] = field(default_factory=Counter)
    used_past_limit: set[int] = field(default_factory=set)
    first_dropped_fault: tuple[str, Site | None] | None = None

    @property
    def passes(self) -> list[RecordedPass]:
        return [item for item in self.timeline if isinstance(item, RecordedPass)]

    def note_tape(self, tape: Tape, start: int = 0) -> None:
        """Copies what tells which values `tape` kept, from this entry on, and none of those."""
        entries = (x for x in tape.entries[start:] if x.outputs and x.outputs[0] in self.values)
        found = {x.outputs[0]: x.needed for x in entries if x.needed}
        self.tapes.setdefault(tape.opened_at, {}).update(found)
        self.recomputed[tape.opened_at] = tape.widened.ever

    def program(self, outputs: Sequence[Value]) -> Program:
        """The run so far, as a function from all that came from outside to these `outputs`."""
        inputs = [value for value in self.values.values() if value.maker is None]
        return Program(inputs, self.nodes, outputs)

"""The boxes and frames of a trace's picture, and how each group's children are wired."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_lab.analysis.trace.groups import Group, group, in_lanes
from autograd_lab.analysis.trace.naming import mention, title
from autograd_lab.analysis.trace.nodes import TraceGraph, TraceNode
from autograd_lab.analysis.trace.syntax import Expression
from autograd_lab.views.charts.labels import counted
from autograd_lab.views.tape.plan import Plan, Role, Wire, plan
from autograd_lab.views.tape.values import ValueTable

CHARACTER = 7.25
"""The width of one character of a 12-pixel monospaced font."""
MOST_CHARACTERS = 36
_MOST_INLETS = 12


class GradientState(NamedTuple):
    """What a box says of its gradient from one step on. `value` is None until it is complete."""

    start: int
    text: str
    value: int | None
    backward: int


class Mark(NamedTuple):
    """The worst trouble in a box from one step on, and a sentence on each that began in it."""

    start: int
    kind: str = ""
    badge: str = ""
    warnings: Sequence[tuple[int, str, str]] = ()  # Each with its step and its kind.


class SourceLine(NamedTuple):
    """A line of the user's, cut around the expression."""

    lineno: int
    before: str
    text: str
    after: str


@dataclass(slots=True, eq=False)
class Item:
    """A node or a group. Folded, a group shows the value and the gradient of its `face`."""

    index: int
    kind: str  # That of the TraceNode or of the Group.
    title: str
    about: str  # The op's name, or how many ops a group has.
    parent: int
    face: int = 0
    born: int = -1  # The step that first computes something in it. A leaf is there from the start.
    width: int = 0
    marks: Sequence[Mark] = ()
    arithmetic: str = ""  # As in a badge. A group has the sum of all that is in it.
    memory: str = ""
    # Of a node.
    name: str = ""
    owner: str = ""  # The layer, loss or optimizer that it ran in.
    value: int = 0
    inputs: Sequence[int] = ()
    source: int | None = None
    gradients: Sequence[GradientState] = ()
    no_gradient: str = ""  # Why it never gets one.
    # Of a group.
    ops: int = 0
    starts: str | None = None  # As the Group does.
    children: Sequence[int] = ()  # Each after its inputs.
    plan: int = 0
    inlets: dict[int, int] = field(default_factory=dict)  # The wire for each node from outside.
    frame_width: int = 0


@functools.lru_cache(maxsize=256)
def box_width(characters: int) -> int:
    return 22 + math.ceil(min(max(characters, 6), MOST_CHARACTERS) * CHARACTER)


class Items:
    """The groups come first, each before its children, and the root is item 0."""

    def __init__(self, graph: TraceGraph) -> None:
        self.values = ValueTable()
        self.items: list[Item] = []
        self.item_of: dict[TraceNode, Item] = {}
        self._sources: dict[Expression, int] = {}
        ops = in_lanes(graph.ops)
        root = group(ops, graph.reader, {x for found in graph.passes for x, _ in found.seeds})
        homes: dict[Group | TraceNode, int] = {root: -1}
        groups = [root, *root.descendants()]
        for index, found in enumerate(groups):
            homes.update(dict.fromkeys(found.children, index))
            count = found.stop - found.start
            about = counted(count, "op") if count else ""
            self.items.append(item := Item(index, found.kind, found.label, about, homes[found]))
            item.ops, item.starts = count, found.starts
        for node in ops:
            for x in (*node.inputs, node):
                if x not in self.item_of and x in homes:
                    self._add_node(x, homes[x])
        self.groups, self.nodes = self.items[: len(groups)], self.items[len(groups) :]
        self.sources = list(map(_source, self._sources))

        indices: dict[Group | TraceNode, int] = {x: index for index, x in enumerate(groups)}
        indices.update((node, item.index) for node, item in self.item_of.items())
        for item, found in zip(self.groups, groups, strict=True):
            item.children = sorted((indices[x] for x in found.children), key=self._has_ops)
            item.face = self.item_of[_face(found, ops)].index if ops else 0
        self.plans = self._wire()

    def _add_node(self, node: TraceNode, home: int) -> None:
        known, index, value = self.item_of, len(self.items), self.values(node.kept)
        item = known[node] = Item(index, node.kind, title(node), node.op, home, index)
        item.name, item.value = mention(node), value.index
        if node.applied and node.applied.scopes:
            item.owner = node.owner
        item.inputs = [*{known[x].index: None for x in node.inputs + node.follows if x in known}]
        if node.expression is not None:
            item.source = self._sources.setdefault(node.expression, len(self._sources))
        self.items.append(item)

    def _has_ops(self, index: int) -> bool:
        return self.items[index].kind == "op" or self.items[index].ops > 0

    def _wire(self) -> list[Plan]:
        """Follows each arrow out of its groups and into others, and gives each group a plan."""
        parents = [item.parent for item in self.items]
        depths, bits = [0] * len(parents), [0] * len(parents)
        for item in self.groups:
            for number, child in enumerate(item.children):
                depths[child], bits[child] = depths[item.index] + 1, 1 << number
        targets, leaves = [0] * len(parents), [False] * len(parents)
        for node in self.nodes:
            for source in node.inputs:
                a, b = source, node.index
                while parents[a] != parents[b]:
                    if depths[a] >= depths[b]:
                        leaves[a], a = True, parents[a]
                    else:
                        inlets = self.items[parents[b]].inlets  # For now, with its targets.
                        inlets[source], b = inlets.get(source, 0) | bits[b], parents[b]
                if bits[a] < bits[b]:
                    targets[a] |= bits[b]

        known: dict[tuple[Wire, ...], int] = {}
        for item in self.groups:
            wires: list[Wire] = [(self._role(x), targets[x], leaves[x]) for x in item.children]
            # Inputs share a wire if they have the same users or, where they are many, first user.
            is_crowded = len(set(item.inlets.values())) > _MOST_INLETS
            shared: dict[tuple[Role, int], int] = {}
            for source, users in item.inlets.items():
                role: Role = "op outside" if self._has_ops(source) else "leaf outside"
                first_user = users & -users  # The lowest bit.
                wire = shared.setdefault((role, first_user if is_crowded else users), len(wires))
                if wire == len(wires):
                    wires.append((role, 0, False))
                wires[wire], item.inlets[source] = (role, wires[wire][1] | users, False), wire
            item.plan = known.setdefault(tuple(wires), len(known))
        return list(map(plan, known))

    def _role(self, index: int) -> Role:
        is_lane = self.items[index].kind == "lane"
        return "lane" if is_lane else "op" if self._has_ops(index) else "leaf"

    def enclosing(self, index: int) -> list[Item]:
        """The groups around an item, innermost first, up to the root."""
        found = []
        while (index := self.items[index].parent) >= 0:
            found.append(self.items[index])
        return found


def _source(expression: Expression) -> SourceLine:
    text, line, lineno = expression.text, expression.location.line, expression.location.lineno
    column = expression.column if line.startswith(text, expression.column) else line.find(text)
    if column < 0:  # It runs over several lines.
        return SourceLine(lineno, "", text, "")
    return SourceLine(lineno, line[:column], text, line[column + len(text) :])


def _face(folded: Group, ops: list[TraceNode]) -> TraceNode:
    """The node that stands for a folded group: its last with a gradient, or else its last float."""
    if folded.start == folded.stop:  # It holds only leaves.
        last = folded.children[-1]
        return _face(last, ops) if isinstance(last, Group) else last
    inside = ops[folded.start : folded.stop][::-1]
    with_gradient = next((x for x in inside if x.gradient is not None), None)
    return with_gradient or next((x for x in inside if x.kept.spec.dtype.is_float), inside[0])

"""Finds what can be folded: layers, calls, loops, their rounds, and each replica's lane.

Each of these covers a run of consecutive ops. So they nest, and folding one never makes a cycle.
"""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from autograd_lab.analysis.trace.naming import mention
from autograd_lab.analysis.trace.nodes import BackwardPass, TraceNode
from autograd_lab.analysis.trace.syntax import Loop, Reader
from autograd_lab.program.scopes import Scope
from autograd_lab.program.sites import Call, Site

MOST_CHILDREN = 40
"""A group with more is cut into parts, so that unfolding never shows too much to draw."""
MOST_DEPTH = 20
MOST_OUTER_LEAVES = 8

_ORDER = {"lane": 0, "loop": 1, "round": 2, "expression": 4, "library": 4}
"""Of groups that cover the same ops, which is the outer one. Scopes count as 3."""


@dataclass(slots=True, eq=False)
class Group:
    """Covers the ops from `start` up to `stop`. Its `children` are Groups and nodes."""

    kind: str
    label: str
    start: int = 0
    stop: int = 0
    children: list[Group | TraceNode] = field(default_factory=list)
    word: str = ""  # Of a round: "round", or "step" in training.
    number: int = 0
    starts: Literal["open", "folded"] | None = None  # None leaves it to the room on the screen.

    def count_as(self, word: str, number: int) -> None:
        self.kind, self.word, self.number, self.label = "round", word, number, f"{word} {number}"

    def descendants(self) -> Iterator[Group]:
        for child in self.children:
            if isinstance(child, Group):
                yield child
                yield from child.descendants()


@dataclass(slots=True, eq=False)
class _Span:
    """What a run of ops has in common."""

    kind: str
    label: str


@dataclass(frozen=True)
class _Prefix:
    """What neighbouring layers have in common if they are called "block.up" and "block.down"."""

    within: tuple[Scope, ...]
    label: str


def _prefixes(scopes: tuple[Scope, ...]) -> Iterator[_Prefix]:
    """The longest first."""
    for place, scope in enumerate(scopes):
        name = scope.name if scope.kind == "layer" else ""
        while name := name.rpartition(".")[0]:
            yield _Prefix(scopes[:place], name)


class _Paths:
    """Gives each site the loops, rounds and calls that it lies in, outermost first."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.known: dict[Site, tuple[_Span, ...]] = {}
        self.rounds: dict[Call, list[tuple[Loop, _Span, _Span]]] = {}
        self.latest: dict[Call, tuple[Site, _Span]] = {}

    def __call__(self, site: Site | None) -> tuple[_Span, ...]:
        unknown = []
        while site is not None and site not in self.known:
            unknown.append(site)
            site = site.call.caller
        path = () if site is None else self.known[site]
        for site in reversed(unknown):
            if path:
                path[-1].kind = "expression"  # It runs the user's code, and not only ours.
            path = self.known[site] = (*path[: 4 * MOST_DEPTH], *self._within_call(site))
        return path

    def _within_call(self, site: Site) -> list[_Span]:
        expression, rounds = self.reader(site), self.rounds.setdefault(site.call, [])
        loops = expression.loops
        while rounds and (len(rounds) > len(loops) or rounds[-1][0] is not loops[len(rounds) - 1]):
            rounds.pop()
        span = _Span("library", expression.short or expression.text)
        if site.call in self.latest:
            before, same_span = self.latest[site.call]
            if rounds and site.offset <= before.offset:
                rounds[-1] = (*rounds[-1][:2], _Span("round", ""))
            elif not loops and site.offset == before.offset:  # Python's `sum` calls us many times.
                span = same_span
        for loop in loops[len(rounds) :]:
            rounds.append((loop, _Span("loop", loop.header), _Span("round", "")))
        self.latest[site.call] = site, span
        return [*(part for _, *parts in rounds for part in parts), span]


def in_lanes(ops: Sequence[TraceNode]) -> list[TraceNode]:
    """The ops in order, but with each replica's share of one `strategy.run` side by side."""
    runs = itertools.groupby(ops, _run_of)
    return [node for _, run in runs for node in sorted(run, key=lambda node: node.replica or 0)]


def _run_of(node: TraceNode) -> Site | None:
    site = node.made_by.site if node.made_by else node.site
    while site is not None and site.call.in_replica:
        site = site.call.caller
    return None if node.replica is None else site


def group(ops: Sequence[TraceNode], reader: Reader, targets: Collection[TraceNode]) -> Group:
    """The tree of groups over `ops`, which are `in_lanes`, and over their leaves."""
    root = Group("root", "", 0, len(ops))
    starting: dict[int, list[Group]] = {}
    for found in _worth_folding(_runs(ops, reader), ops):
        starting.setdefault(found.start, []).append(found)
    stack = [root]
    for position, node in enumerate(ops):
        while stack[-1].stop <= position:
            stack.pop()
        for found in starting.get(position, ()):
            if found.stop <= stack[-1].stop and len(stack) <= MOST_DEPTH:
                stack[-1].children.append(found)
                stack.append(found)
        stack[-1].children.append(node)
    places = [place for place, node in enumerate(ops) if node in targets]
    for found in [root, *root.descendants()]:
        _number_rounds(found)
        if len(places) > 1:
            _single_out_last_step(found, places)
        _cut(found)
    _place_leaves(root, ops)
    return root


def _runs(ops: Sequence[TraceNode], reader: Reader) -> list[Group]:
    paths, groups = _Paths(reader), []
    current: dict[object, Group] = {}
    for position, node in enumerate(ops):
        keys: list[_Span | Scope | _Prefix | BackwardPass | tuple[int, Site | None]]
        if node.made_by is None:
            keys = [*paths(node.site), *node.scopes]
            keys += _prefixes(node.scopes) if node.scopes else ()
        else:
            keys = [*paths(node.made_by.site), node.made_by]
        if node.replica is not None:
            keys.append((node.replica, _run_of(node)))
        previous, current = current, {}
        for key in keys:
            if (found := previous.get(key)) is None:
                groups.append((key, found := Group("", "", position)))
            current[key], found.stop = found, position + 1
    # An expression of one op is that op, and most are.
    groups = [(key, x) for key, x in groups if x.stop - x.start > 1 or type(key) is not _Span]
    framed = {(x.start, x.stop) for key, x in groups if isinstance(key, Scope)}
    for key, found in groups:
        if isinstance(key, _Prefix):
            if (found.start, found.stop) not in framed:
                found.kind, found.label = "layer", key.label
                framed.add((found.start, found.stop))
        elif isinstance(key, Scope):
            found.kind, found.label = ("round" if key.kind == "step" else key.kind), str(key.name)
        elif isinstance(key, BackwardPass):
            found.kind, found.label = "backward", "ops of the backward pass"
        elif isinstance(key, tuple):
            found.kind, found.label = "lane", f"replica {key[0]}"
        else:
            found.kind, found.label = key.kind, key.label
    return [found for _, found in groups if found.kind]


def _worth_folding(groups: list[Group], ops: Sequence[TraceNode]) -> Iterator[Group]:
    """Outermost first, and without those that would add a frame and say nothing new."""
    groups.sort(key=lambda found: (found.start, -found.stop, _ORDER.get(found.kind, 3)))
    for (start, stop), equal in itertools.groupby(groups, lambda found: (found.start, found.stop)):
        same = list(equal)
        named = [found for found in same if _ORDER.get(found.kind, 3) in (0, 3)]
        if named:
            yield from named
            continue
        whole = stop - start == len(ops)
        work = stop - start if stop - start > 3 else sum(not x.is_cast for x in ops[start:stop])
        kinds = [found.kind for found in same]
        loops, rounds = kinds.count("loop"), kinds.count("round")
        if loops > rounds and work > 1:  # Otherwise it went round only once.
            yield same[loops - 1]
        elif work > 1 and not whole:
            rest = [found for found in same if found.kind != "loop"]
            yield rest[0] if rounds > loops else rest[-1]


def _number_rounds(loop: Group) -> None:
    for number, found in enumerate(_rounds(loop.children), 1):
        found.count_as("round", number)


def _single_out_last_step(whole: Group, targets: Sequence[int]) -> None:
    """In a training loop, the last step with a gradient starts open, and the rest folded."""
    steps = [
        child
        for child in whole.children
        if isinstance(child, Group) and child.kind in ("round", "call")
        if bisect.bisect_left(targets, child.start) < bisect.bisect_left(targets, child.stop)
    ]
    if len(steps) < 2 or whole.stop - whole.start <= MOST_CHILDREN:
        return
    last = steps[-1]
    if last.kind == "call":
        if any(x.label != last.label for x in steps):
            return
        for number, step in enumerate(steps):  # From 0, as the charts of a run count.
            step.count_as("step", number)
    place = whole.children.index(last)
    for later in whole.children[place + 1 :]:  # Such as validation.
        if isinstance(later, Group) and later.kind == "call":
            later.starts = "folded"
    if place == 1:
        steps[0].starts = "folded"
    else:
        label = f"{last.word}s {steps[0].number}–{last.number - 1}" if steps[2:] else "before"
        earlier = Group("part", label, whole.start, last.start, whole.children[:place])
        earlier.starts = "folded"
        _cut(earlier)
        whole.children[:place] = [earlier]
    last.starts = "open"


def _rounds(children: list[Group | TraceNode]) -> list[Group]:
    return [child for child in children if isinstance(child, Group) and child.kind == "round"]


def _part_size(count: int) -> int:
    """A round number that cuts `count` things into at most ten parts."""
    sizes = (digit * 10**power for power in itertools.count(1) for digit in (1, 2, 5))
    return next(size for size in sizes if count <= 10 * size)


def _cut(whole: Group) -> None:
    children = whole.children
    if len(children) <= MOST_CHILDREN:
        return
    size = _part_size(len(children))
    whole.children, start = [], whole.start
    for first in range(0, len(children), size):
        members = children[first : first + size]
        stop = start + sum(x.stop - x.start if isinstance(x, Group) else 1 for x in members)
        label = f"ops {start + 1}–{stop}"
        if len(rounds := _rounds(members)) == len(members):
            label = f"{rounds[0].word}s {rounds[0].number}–{rounds[-1].number}"
        part = Group("part", label, start, stop, members)
        whole.children.append(part)
        _cut(part)
        start = stop


def _place_leaves(root: Group, ops: Sequence[TraceNode]) -> None:
    """A leaf goes in the smallest group that holds its uses, but the user's own stay in sight."""
    lineages: dict[Group | TraceNode, tuple[Group, ...]] = {root: (root,)}
    for found in [root, *root.descendants()]:
        lineage = lineages[found]
        for child in found.children:
            lineages[child] = (*lineage, child) if isinstance(child, Group) else lineage
    homes: dict[TraceNode, tuple[Group, ...]] = {}
    for node in ops:
        for leaf in node.inputs:
            if leaf.applied is not None or leaf.kind == "number":
                continue
            here = lineages[node]
            home = homes.setdefault(leaf, here)
            # A weight stays in its layer, though the optimizer reads it too.
            if here[: len(home)] != home and not any(x.kind == "optimizer" for x in here):
                homes[leaf] = tuple([a for a, b in zip(home, here, strict=False) if a is b])
    placed: dict[Group, list[TraceNode]] = {}
    wanted = _worth_seeing(list(homes))
    for leaf, lineage in homes.items():
        owners = {"root", "lane", "optimizer", "backward", *["layer"] * (leaf.kind == "variable")}
        outer = [found for found in lineage if found.kind in owners or found.starts][-1]
        has_room = len(placed.get(outer, ())) < MOST_OUTER_LEAVES
        placed.setdefault(outer if leaf in wanted and has_room else lineage[-1], []).append(leaf)
    for found, leaves in placed.items():
        _add_leaves(found, leaves, 0)


def _worth_seeing(leaves: list[TraceNode]) -> set[TraceNode]:
    """Not a counter or a metric, and not the `w` of each round of `for w in weights`."""
    has_gradients = any(leaf.gradient is not None for leaf in leaves)
    namesakes = Counter((leaf.replica, mention(leaf)) for leaf in leaves)
    return {
        leaf
        for leaf in leaves
        if not leaf.is_anonymous and namesakes[leaf.replica, mention(leaf)] == 1
        if leaf.gradient is not None or leaf.kind != "variable" or not has_gradients
    }


def _add_leaves(home: Group, leaves: list[TraceNode], first: int) -> None:
    """Too many to draw, as when one op stacks a thousand constants, go into groups of their own."""
    if len(leaves) <= MOST_CHILDREN:
        home.children += leaves
        return
    size = _part_size(len(leaves))
    for start in range(0, len(leaves), size):
        members = leaves[start : start + size]
        label = f"inputs {first + start + 1}–{first + start + len(members)}"
        home.children.append(part := Group("part", label))
        _add_leaves(part, members, first + start)

"""All that a trace's pictures show. The live view, the still and the text only paint it."""

import bisect
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeVar

from autograd_lab.analysis.trace.nodes import TraceGraph, TraceNode
from autograd_lab.views import export
from autograd_lab.views.tape.amounts import cost_colourings
from autograd_lab.views.tape.colours import colourings
from autograd_lab.views.tape.items import GradientState, Item, Items, Mark, box_width
from autograd_lab.views.tape.story import QUESTIONS, Story, StoryStep

MOST_BOXES = 600
"""Unfolding stops here."""

_WORST_FIRST = ("blamed", "made", "flushed", "carried")
_COMMON = "kind title about parent face born width marks arithmetic memory "
_SENT = {
    "groups": _COMMON + "ops children plan inlets frame_width",
    "nodes": _COMMON + "owner value inputs source gradients no_gradient",
    "values": "text bound exact shape shade dtype.name",
    "steps": " ".join(StoryStep.__slots__),
    "passes": "scale until",
}
State = TypeVar("State", GradientState, Mark)


class Stretch(NamedTuple):
    """A run of steps in one phase, as the slider's track shows it."""

    first: int
    steps: int
    kind: str  # "forward", "update", "backward" or "failed".
    name: str
    title: str


class _Span(NamedTuple):
    """Trouble that shows from one step until another, or to the end."""

    start: int
    until: int | None
    kind: str
    badge: str
    warning: str = ""


class Scene(Items):
    def __init__(self, graph: TraceGraph) -> None:
        super().__init__(graph)
        story = Story(graph, self)
        self.graph, self.notes = graph, graph.notes
        self.steps, self.passes = story.steps, story.passes
        self.box_height = 60 if self.passes else 44
        values, sizes = self.values.entries, []
        for node, item in self.item_of.items():
            value, item.gradients = values[item.value], story.gradients.get(item, ())
            if not item.gradients:
                self._explain_no_gradient(node, item)
            longest = len(value.text)
            for state in item.gradients:
                longest = max(longest, len(state.text))
                if state.value is not None:
                    sizes.append(values[state.value].size)
            item.width = longest + 4 * bool(value.bound)  # A heat map stands beside an array.
        self._mark()
        for item in self.groups[:0:-1]:  # Children first.
            births = [born for x in item.children if (born := self.items[x].born) >= 0]
            item.born = min(births, default=-1)
            item.width = box_width(max(len(item.title) + 3, self.items[item.face].width))
            item.frame_width = 22 + box_width(len(item.title) + 14 * (item.kind == "lane"))
        for item in self.nodes:  # So far, that was in characters.
            item.width = box_width(max(len(item.title), item.width))
        self.dtypes = {values[item.value].dtype for item in self.nodes}
        self.colourings = colourings(self.dtypes, sizes) | cost_colourings(graph, self)
        self.stretches = list(self._stretches())

    def _explain_no_gradient(self, node: TraceNode, item: Item) -> None:
        """A leaf that one might take for a source says so on its box too."""
        dtype = node.kept.spec.dtype
        if not dtype.is_float:
            item.no_gradient = f"{dtype} has no gradient"
        elif node.kind == "plain" or node.is_array:
            plain = "a NumPy array" if node.is_array else "a plain Python value"
            item.no_gradient = f"{plain} is a constant, and gets no gradient"
        else:
            why = "no backward pass reached it" if self.passes else "there was no backward pass"
            item.no_gradient = why
            return
        if self.passes and (node.kind in ("plain", "variable") or node.is_array):
            item.gradients = [GradientState(0, "no gradient", None, 0)]

    def _mark(self) -> None:
        """Shows trouble on its node and on the groups around it, until its pass is wiped."""
        found: dict[Item, dict[tuple[str, int | None], _Span]] = defaultdict(dict)
        for start, step in enumerate(self.steps):
            if step.alert is None or step.node is None:
                continue
            kind, badge, text, blame = step.alert
            span = _Span(start, None, kind, badge, f"Forward: {text}")
            if step.backward is not None:
                until = self.passes[step.backward].until
                span = _Span(start, until, kind, f"∇ {badge}", f"Backward: {text}")
            for item in self.items[step.node], *self.enclosing(step.node):
                found[item].setdefault((kind, step.backward), span)
                if item.kind == "lane" and blame:  # No retry wipes which replica overflowed.
                    found[item].setdefault(("blamed", None), _Span(start, None, "blamed", blame))
        for item, spans in found.items():
            item.marks = list(_marks(spans.values()))

    def _stretches(self) -> Iterator[Stretch]:
        steps = self.steps[1:]
        if len(steps) > 1 and steps[-1].kind == "end":  # The recap goes with what it follows.
            steps[-1] = steps[-2]
        first = 1
        for (phase, backward), run in itertools.groupby(steps, lambda x: (x.phase, x.backward)):
            count = len(list(run))
            if backward is None:
                kind = "update" if phase == "update" else "forward"
                yield Stretch(first, count, kind, phase, phase)
            else:
                told, original = self.passes[backward], self.passes[backward].original
                kind = "failed" if original.retry or not told.is_finite else "backward"
                name = phase if original.replica is None else f"replica {original.replica}"
                title = f"{phase}, scale {told.scale}" if told.scale else phase
                cross = "" if told.is_finite else "✕ "
                yield Stretch(first, count, kind, cross + name, cross + title)
            first += count

    @property
    def troubles(self) -> list[int]:
        """The steps where an inf or NaN begins or, if there are none, where values underflow."""
        kinds = [step.alert and step.alert.kind for step in self.steps]
        wanted = "made" if "made" in kinds else "flushed"
        return [index for index, kind in enumerate(kinds) if kind == wanted]

    @property
    def first_question(self) -> int:
        return next((i for i, step in enumerate(self.steps) if step.kind in QUESTIONS), 0)

    def step_to_predict(self, step: int) -> int:
        """At the end there is nothing left to predict, so that goes back to the first question."""
        return self.first_question if step == len(self.steps) - 1 else step

    def to_json(self, cells: int) -> str:
        """With the heat maps of the outermost arrays, up to this many cells. See tape/scene.js."""
        records = {name: getattr(self, name) for name in _SENT} | {"values": self.values.entries}
        tables = {  # By column, which spares an object for each record.
            name: {x: list(map(operator.attrgetter(x), records[name])) for x in fields.split()}
            for name, fields in _SENT.items()
        }
        names = ("plans", "sources", "notes", "stretches", "troubles", "colourings", "box_height")
        details = self.values.first_details(self._values_outermost_first(), cells)
        data = {name: getattr(self, name) for name in names}
        data |= {"questions": QUESTIONS, "first_question": self.first_question}
        data |= {"most_boxes": MOST_BOXES}
        return export.to_json(data | {"tables": tables, "details": details})

    def _values_outermost_first(self) -> Iterator[int]:
        level = list(self.items[0].children)
        for index in level:
            level += self.items[index].children
            face = self.items[self.items[index].face]
            yield face.value
            yield from (state.value for state in face.gradients if state.value is not None)
        yield from range(len(self.values.entries))


def _marks(spans: Collection[_Span]) -> Iterator[Mark]:
    for now in sorted({step for x in spans for step in (x.start, x.until) if step}):
        held = [x for x in spans if x.start <= now < (x.until or math.inf)]
        held.sort(key=lambda x: _WORST_FIRST.index(x.kind))
        warnings = [(x.start, x.kind, x.warning) for x in held if x.kind in ("made", "flushed")]
        yield Mark(now, held[0].kind, held[0].badge, warnings) if held else Mark(now)


def state_at(states: Sequence[State], step: int) -> State | None:
    """The one of an item's `gradients` or `marks` that holds at this step."""
    count = bisect.bisect_right(states, step, key=lambda state: state.start)
    return states[count - 1] if count else None

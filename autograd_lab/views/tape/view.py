"""A scene as somebody has arranged it: at which step, how far unfolded, in which colours."""

from __future__ import annotations

import dataclasses
import operator
import os
from collections.abc import Collection
from typing import TYPE_CHECKING, TypedDict

from autograd_lab.analysis.trace.nodes import TraceGraph
from autograd_lab.base.arguments import one_of, whole_number
from autograd_lab.base.location import located
from autograd_lab.program.summaries import made_dense
from autograd_lab.views import export
from autograd_lab.views.charts.labels import counted
from autograd_lab.views.drawing import Drawing
from autograd_lab.views.tape import dot
from autograd_lab.views.tape.colours import COLOURINGS
from autograd_lab.views.tape.items import Item
from autograd_lab.views.tape.scene import MOST_BOXES, Scene, state_at
from autograd_lab.views.tape.still import Still
from autograd_lab.views.tape.story import QUESTIONS
from autograd_lab.views.tape.values import format_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DIRECTIONS = ("auto", "right", "down")
NAMED_STEPS = ("start", "forward", "end", "trouble")
FORMATS = (".html", ".svg", ".png", ".dot")
SCRIPT, STYLES = "tape_graph.js", ("tape_graph.css",)

LIVE_CELLS, SAVED_CELLS = 100_000, 2_000_000
"""Of heat maps. A live widget asks its kernel for the rest, which a saved page cannot."""

BOXES_AT_FIRST = 40
LONGEST_AT_FIRST = 9  # Boxes in a row.
MOST_IN_A_STILL = 250


class Looks(TypedDict, total=False):
    """The arguments of `widgets.TapeGraph`."""

    step: int | str
    color_by: str
    predict: bool
    unfold: int | None
    direction: str


class Pictures:
    """What a `Trace` and a `TapeGraph` can write. All the views of a trace share one scene."""

    _scene: Scene

    def _view(self) -> View:
        raise NotImplementedError

    def figure(self) -> Figure:
        """A still, as a matplotlib figure."""
        return self._view().drawing().figure()

    def to_svg(self) -> str:
        """A still, as the text of an SVG file."""
        return self._view().drawing().to_svg()

    def to_dot(self) -> str:
        """The graph in Graphviz's language, folded as in the still."""
        view = self._view()
        return dot.to_dot(view.picture(), view.direction == "down")

    def to_html(self) -> str:
        """The live graph as one HTML page, which needs no kernel and no network."""
        module, css = export.script(SCRIPT), export.stylesheet(*STYLES)
        return export.offline_page("TapeGraph", module, css, self._view().traits())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a still (.svg, .png or .dot), or the live graph as one offline page (.html)."""

        def to_png() -> bytes:
            return export.figure_bytes(self.figure(), "png")

        makers = (self.to_html, self.to_svg, to_png, self.to_dot)
        export.save_as(path, dict(zip(FORMATS, makers, strict=True)))


@dataclasses.dataclass
class View:
    scene: Scene
    step: int
    unfolded: list[int]
    color_by: str
    predict: bool
    direction: str
    selected: int  # An item's index, or -1.

    @classmethod
    def of(
        cls,
        trace: Pictures,
        step: int | str = "end",
        color_by: str = "auto",
        predict: bool = False,
        unfold: int | None = None,
        direction: str = "auto",
    ) -> View:
        scene = trace._scene
        one_of("color_by", color_by, "auto", *COLOURINGS)
        one_of("direction", direction, *DIRECTIONS)
        index, selected = step_index(scene, step), -1
        if predict and step in ("end", "trouble"):
            index = scene.step_to_predict(index)
        unfolded = _unfolded_at_first(scene) if unfold is None else _unfolded_to(scene, unfold)
        if step == "trouble" and scene.steps[index].alert and (node := scene.steps[index].node):
            selected = node
            unfolded |= {group.index for group in scene.enclosing(node)}
        colouring = _colouring_at_first(scene, index) if color_by == "auto" else color_by
        unfolded.discard(0)
        return cls(scene, index, sorted(unfolded), colouring, bool(predict), direction, selected)

    def traits(self, cells: int = SAVED_CELLS) -> dict[str, object]:
        """All that the widget's script reads, with heat maps of up to this many `cells`."""
        names = ("step", "color_by", "predict", "direction")
        data = self.scene.to_json(cells)
        own = {"_data": data, "_unfolded": self.unfolded, "_selected": self.selected}
        return own | {name: getattr(self, name) for name in names}

    def picture(self, unfolded: Collection[int] | None = None) -> Still:
        is_hidden = self.predict and self.scene.steps[self.step].kind in QUESTIONS
        unfolded = self.unfolded if unfolded is None else unfolded
        return Still(self.scene, self.step, unfolded, self.color_by, is_hidden)

    def drawing(self) -> Drawing:
        shown = first = self.picture()
        while shown.frames and len(shown.cards) > MOST_IN_A_STILL:
            # The innermost frames fold first, and those around the present step last.
            frames, node = {x.item.index for x in shown.frames}, self.scene.steps[self.step].node
            around = {group.index for group in self.scene.enclosing(node or 0)}
            innermost = frames - {x.item.parent for x in shown.frames}
            shown = self.picture(frames - (innermost - around or innermost))
        if shown is not first:
            shown.caption.append("This still is folded further than the graph, to fit.")
        return shown.draw(self.direction)


def summary(graph: TraceGraph, predict: bool) -> str:
    """The key numbers, for a repr, unless they are to be predicted."""
    passes, ops = graph.passes, graph.forward
    parts = [counted(len(ops) + graph.dropped.total(), "op")]
    if len(passes) != 1:
        parts.append(counted(len(passes), "backward pass", "backward passes"))
    if predict:
        return ", ".join([*parts, "answers hidden"])
    targets = [node for node, _ in passes[-1].seeds] if passes else ops[-1:]
    targets = [x for x in targets if not x.is_by_builtin]
    parts += [f"{x.name or x.alias or 'result'} = {format_value(x.kept)}" for x in targets[:1]]
    named = [(x, x.gradient) for x in graph.leaves if x.name and x.gradient is not None]
    if len(named) > 4 or any(x.shape for x, _ in named):
        return ", ".join([*parts, counted(len(named), "gradient")])
    parts += [f"grad {x.name} = {format_value(made_dense(g), x.scale)}" for x, g in named]
    return ", ".join(parts)


def step_index(scene: Scene, step: int | str) -> int:
    """A step's number, from its name or from a number that may count from the end."""
    count = len(scene.steps)
    if not isinstance(step, str):
        if not -count <= operator.index(step) < count:
            raise located(ValueError, f"This trace has steps 0 to {count - 1}, but got: {step}")
        return operator.index(step) % count
    one_of("step", step, *NAMED_STEPS)
    if step == "trouble":
        marked = (index for index, found in enumerate(scene.steps) if found.alert)
        return next(iter(scene.troubles), None) or next(marked, count - 1)
    if step == "forward" and scene.passes:
        return scene.passes[0].start - 1
    return 0 if step == "start" else count - 1


def _next_level(scene: Scene, unfolded: set[int]) -> list[Item]:
    return [x for x in scene.groups if x.parent in unfolded and x.index not in unfolded]


def _unfolded_to(scene: Scene, depth: int) -> set[int]:
    unfolded, boxes = {0}, len(scene.groups[0].children)
    for _ in range(min(whole_number("unfold", depth), len(scene.groups))):
        level = _next_level(scene, unfolded)
        boxes += sum(len(x.children) - 1 for x in level)
        if not level or boxes > MOST_BOXES:
            break
        unfolded.update(x.index for x in level)
    return unfolded


def _unfolded_at_first(scene: Scene) -> set[int]:
    """As many levels as fit on a screen. Library calls open only if there is little else."""
    unfolded, boxes = {0}, len(scene.groups[0].children)
    while True:
        folded = _next_level(scene, unfolded)
        needed = [x for x in folded if x.kind == "lane" or x.starts == "open"]
        wanted = [x for x in folded if x.kind not in ("library", "optimizer", "loss")]
        wanted = [x for x in wanted if x.starts != "folded"]
        if any(scene.items[x].starts == "open" for x in unfolded):
            # Each weight has an arrow to the optimizer, and those would tangle.
            wanted = [x for x in wanted if not _holds_a_variable(scene, x)]
        is_bare = len(folded) == 1 and _length(scene, 0, unfolded) <= 2
        level = needed or wanted or (folded if is_bare else [])
        boxes += sum(len(x.children) - 1 for x in level)
        if not level or boxes > (MOST_BOXES if needed or is_bare else BOXES_AT_FIRST):
            return unfolded
        more = unfolded | {x.index for x in level}
        if _length(scene, 0, more) > LONGEST_AT_FIRST and not (needed or is_bare):
            return unfolded
        unfolded = more


def _holds_a_variable(scene: Scene, group: Item) -> bool:
    return any(scene.items[x].kind == "variable" for x in group.children)


def _length(scene: Scene, index: int, unfolded: set[int]) -> int:
    """How many boxes long an item is."""
    if index not in unfolded:
        return 1
    group, longest = scene.items[index], dict[int, int]()
    for child, column in zip(group.children, scene.plans[group.plan].columns, strict=False):
        longest[column] = max(longest.get(column, 0), _length(scene, child, unfolded))
    return sum(longest.values())


def _colouring_at_first(scene: Scene, step: int) -> str:
    worst = state_at(scene.items[0].marks, step)
    if worst and worst.kind in ("made", "flushed"):
        return "trouble"
    return "dtype" if any(dtype.strong.narrow for dtype in scene.dtypes) else "none"

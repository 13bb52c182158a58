"""A scene as somebody has arranged it: at which step, how far unfolded, in which colours."""

from __future__ import annotations

import dataclasses
import operator
import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from autograd_lab.base.location import located
from autograd_lab.views import export
from autograd_lab.views.tape import layout, still
from autograd_lab.views.tape.boxes import Picture, box_keys, picture
from autograd_lab.views.tape.scene import Scene, held

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from autograd_lab.tracing import Trace

COLOURINGS = ("none", "dtype", "gradient", "trouble")
DIRECTIONS = ("auto", "right", "down")
NAMED_STEPS = ("start", "forward", "end", "trouble")
FORMATS = (".html", ".svg", ".png", ".dot")
SCRIPT, STYLES = "tape_graph.js", ("tape_graph.css",)

LIVE_CELLS, SAVED_CELLS = 100_000, 2_000_000
"""Of heat maps. A live widget asks its kernel for the rest, which a saved page cannot."""

BOXES_AT_FIRST = 40
LONGEST_AT_FIRST = 9  # Boxes in a row.
MOST_BOXES = 600
"""Unfolding stops here. tape/folding.js has the same limit."""


@dataclasses.dataclass
class View:
    scene: Scene
    step: int
    unfolded: list[int]
    color_by: str
    predict: bool
    direction: str
    selected: int  # A node's index, or -1.

    @classmethod
    def of(
        cls,
        trace: Trace,
        step: int | str = "end",
        color_by: str = "auto",
        predict: bool = False,
        unfold: int | None = None,
        direction: str = "auto",
    ) -> View:
        """The arguments are those of `widgets.TapeGraph`."""
        scene = trace._scene
        check_choice("color_by", color_by, ("auto", *COLOURINGS))
        check_choice("direction", direction, DIRECTIONS)
        index, selected = step_index(scene, step), -1
        unfolded = _unfolded_at_first(scene) if unfold is None else _unfolded_to(scene, unfold)
        if step == "trouble" and "trouble" in scene.steps[index]:
            selected = scene.steps[index]["node"]
            unfolded = sorted({*unfolded, *scene.enclosing(selected)})
        colouring = _colouring_at_first(scene, index) if color_by == "auto" else color_by
        return cls(scene, index, unfolded, colouring, bool(predict), direction, selected)

    def traits(self, cells: int = SAVED_CELLS) -> dict[str, Any]:
        """All that the widget's script reads, with heat maps of up to this many `cells`."""
        names = ("step", "color_by", "predict", "direction")
        data = self.scene.to_json(cells)
        own = {"_data": data, "_unfolded": self.unfolded, "_selected": self.selected}
        return own | {name: getattr(self, name) for name in names}

    def _picture(self) -> Picture:
        return picture(self.scene, self.step, self.unfolded, self.color_by, self.predict)

    def _drawing(self) -> still.Drawing:
        shown, view = self._picture(), self
        while shown.frames and layout.effort(shown) > layout.MOST_EFFORT:
            # The innermost frames fold first, and those around the present step last.
            node = self.scene.steps[self.step].get("node")
            around = set() if node is None else set(self.scene.enclosing(node))
            innermost = shown.frames.keys() - {parent for parent, _ in shown.frames.values()}
            kept = shown.frames.keys() - (innermost - around or innermost)
            view = dataclasses.replace(view, unfolded=sorted(kept))
            shown = view._picture()
        if view is not self:
            shown.caption.append("This still is folded further than the graph, to fit.")
        return still.draw(shown, layout.arrange(shown, self.direction))

    def figure(self) -> Figure:
        return self._drawing().figure()

    def to_svg(self) -> str:
        return self._drawing().to_svg()

    def to_dot(self) -> str:
        return layout.to_dot(self._picture(), "down" if self.direction == "down" else "right")

    def to_html(self) -> str:
        module, css = export.script(SCRIPT), export.stylesheet(*STYLES)
        return export.offline_page("TapeGraph", module, css, self.traits())

    def save(self, path: str | os.PathLike[str]) -> None:
        def to_png() -> bytes:
            return export.figure_bytes(self.figure(), "png")

        makers = (self.to_html, self.to_svg, to_png, self.to_dot)
        export.save_as(path, dict(zip(FORMATS, makers, strict=True)))


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise located(ValueError, f"`{name}` must be one of {listed}, but got: {value!r}")


def step_index(scene: Scene, step: int | str) -> int:
    """A step's number, from its name or from a number that may count from the end."""
    count = len(scene.steps)
    if not isinstance(step, str):
        if not -count <= operator.index(step) < count:
            raise located(ValueError, f"This trace has steps 0 to {count - 1}, but got: {step}")
        return operator.index(step) % count
    check_choice("step", step, NAMED_STEPS)
    if step == "trouble":
        return scene.first_trouble("made") or scene.first_trouble("flushed", "carried") or count - 1
    if step == "forward" and scene.passes:
        return scene.passes[0]["start"] - 1
    return 0 if step == "start" else count - 1


def _next_level(scene: Scene, unfolded: set[int]) -> list[int]:
    return [i for i, x in enumerate(scene.groups) if x["parent"] in unfolded and i not in unfolded]


def _unfolded_to(scene: Scene, depth: int) -> list[int]:
    if operator.index(depth) < 0:
        raise located(ValueError, f"`unfold` is a number of levels, 0 or more, but got: {depth}")
    unfolded, boxes = {0}, scene.groups[0]["boxes"]
    for _ in range(min(depth, len(scene.groups))):
        level = _next_level(scene, unfolded)
        boxes += sum(scene.groups[i]["boxes"] - 1 for i in level)
        if not level or boxes > MOST_BOXES:
            break
        unfolded.update(level)
    return sorted(unfolded - {0})


def _unfolded_at_first(scene: Scene) -> list[int]:
    """As many levels as fit on a screen. Library calls open only if there is little else."""
    unfolded, boxes, longest = {0}, scene.groups[0]["boxes"], _longest_row(scene, {0})
    while True:
        kinds = {i: scene.groups[i]["kind"] for i in _next_level(scene, unfolded)}
        lanes = [i for i, kind in kinds.items() if kind == "lane"]
        wanted = [i for i, kind in kinds.items() if kind not in ("library", "optimizer", "loss")]
        is_bare = longest <= 2 and len(kinds) == 1
        level = lanes or wanted or (list(kinds) if is_bare else [])
        boxes += sum(scene.groups[i]["boxes"] - 1 for i in level)
        if not level or boxes > (MOST_BOXES if lanes or is_bare else BOXES_AT_FIRST):
            break
        longest = _longest_row(scene, unfolded.union(level))
        if longest > LONGEST_AT_FIRST and not (lanes or is_bare):
            break
        unfolded.update(level)
    return sorted(unfolded - {0})


def _longest_row(scene: Scene, unfolded: set[int]) -> int:
    """About how many boxes long the picture is. A frame starts only after what comes before it."""
    keys, latest = box_keys(scene, unfolded), 0
    places: dict[str, int] = {}
    starts = {0: 0}
    for key, node in zip(keys, scene.nodes, strict=True):
        frame = node["group"] if key[0] == "n" else scene.groups[int(key[1:])]["parent"]
        place = places.setdefault(key, starts.setdefault(frame, latest) + 1)
        for source in node["inputs"]:
            if keys[source] != key:
                latest = place = places[key] = max(place, places[keys[source]] + 1)
    return max(places.values(), default=0)


def _colouring_at_first(scene: Scene, step: int) -> str:
    marks = (mark for node in scene.nodes if node["marks"] for mark in held(node["marks"], step))
    if any(mark["kind"] != "carried" for mark in marks):
        return "trouble"
    dtypes = {scene.values.dtype_at(node["value"]).strong for node in scene.nodes}
    return "dtype" if any(dtype.narrow for dtype in dtypes) else "none"

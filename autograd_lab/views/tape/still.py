"""Paints one step of a scene, to look like the live graph."""

import itertools
import textwrap
from collections.abc import Collection

from autograd_lab.views import palette
from autograd_lab.views.drawing import Curve, Drawing, Rounded, Text, printable
from autograd_lab.views.tape.boxes import Card, blame, caption, card, colour_of
from autograd_lab.views.tape.items import CHARACTER
from autograd_lab.views.tape.layout import Layout, Place, Point
from autograd_lab.views.tape.scene import Scene

MARGIN = 16
NARROWEST = 480
ROOM, ROOM_BESIDE_PANEL = (960, 416), (610, 596)
"""For the graph, in a notebook of a usual width. The live view knows its true room."""
MOST_PASSES = 9
_BARS = {
    "forward": palette.BLUE,
    "backward": palette.ORANGE,
    "failed": palette.OVERFLOW,
    "update": palette.MUTED,
}

Shapes = list[Rounded | Curve | Text]


class Still:
    def __init__(
        self, scene: Scene, step: int, unfolded: Collection[int], colouring: str, is_hidden: bool
    ) -> None:
        self.layout = layout = Layout(scene, unfolded)
        self.cards = {x: card(scene, x.item, step, is_hidden, colouring) for x in layout.boxes}
        self.frames = {
            x: f"{x.item.title} {blame(x.item, step - is_hidden)}".strip() for x in layout.frames
        }
        node = scene.steps[step].node
        self.current = None if node is None else layout.box_of[node]
        self.carried = {  # The arrows that a gradient has gone along.
            (layout.box_of[to], layout.box_of[user])
            for past in scene.steps[: step + 1]
            if past.backward is not None and step < (scene.passes[past.backward].until or step + 1)
            for to, user, _ in past.flows
        }
        self.legend = {"value": palette.VALUE}
        if scene.passes:
            self.legend["∇ gradient"] = palette.GRADIENT
        self.legend |= {text: colour_of(x) for text, x in scene.colourings[colouring].legend}
        self.total = scene.colourings[colouring].total
        self.passes = _passes(scene, step)
        self.caption = caption(scene.steps[step], is_hidden) + scene.notes

    def _zoom(self, down: bool) -> float:
        """At which the whole graph would show in a notebook."""
        (width, height), room = self.layout.arrange(down), ROOM_BESIDE_PANEL if down else ROOM
        return min(1, room[0] / (width or 1), room[1] / (height or 1))

    def draw(self, direction: str) -> Drawing:
        layout, down = self.layout, direction == "down"
        if direction == "auto":  # As the live view chooses.
            down = self._zoom(False) < min(0.72, self._zoom(True) / 1.1)
        across, height = layout.arrange(down)
        width = max(across + 2 * MARGIN, NARROWEST)

        shapes, below_passes = _labelled_passes(self.passes, width)

        def moved(point: Point) -> Point:
            return point[0] + (width - across) / 2, point[1] + below_passes + MARGIN

        def rectangle(x: Place) -> tuple[float, float, float, float]:
            return *moved(layout.turned(x.u, x.v)), *layout.turned(x.length, x.breadth)

        shapes += [Rounded(*rectangle(x), 10, palette.PANEL, palette.LINE) for x in self.frames]
        for ends in sorted(layout.edges, key=self.carried.__contains__):
            colour = palette.ORANGE if ends in self.carried else palette.MUTED
            shapes += _arrow([moved(x) for x in layout.corners(*ends)], colour, down)
        for frame, label in self.frames.items():
            left, top, room, _ = rectangle(frame)
            behind = min(len(label) * CHARACTER * 11 / 12 + 6, room - 12)  # Hides arrows under it.
            shapes.append(Rounded(left + 6, top + 5, behind, 15, 3, palette.PANEL))
            shapes.append(Text(left + 9, top + 16, label, palette.MUTED, _fitting(room), 11))
        for box, found in self.cards.items():
            shapes += _box(box, found, box is self.current, *rectangle(box))

        left, top = float(MARGIN), below_passes + height + 2 * MARGIN
        keys = [*self.legend.items(), *([(self.total, "")] if self.total else [])]
        for text, colour in keys if self.cards else ():
            room = 32 + len(text) * CHARACTER * 11 / 12
            if left + room > width:
                left, top = MARGIN, top + 18
            shapes += [Rounded(left, top, 11, 11, 3, colour, palette.LINE)] if colour else []
            shapes.append(Text(left + 16 * bool(colour), top + 10, text, palette.MUTED, size=11))
            left += room
        top += 16
        for number, sentence in enumerate(self.caption):
            for line in textwrap.wrap(printable(sentence), _fitting(width - MARGIN), max_lines=4):
                top += 18
                shapes.append(Text(MARGIN, top, line, palette.INK, bold=not number))
        return Drawing(width, top + MARGIN, shapes)


def _passes(scene: Scene, step: int) -> list[tuple[str, str, bool]]:
    """The slider's stretches around the present one: a label, a kind, and whether it is that."""
    stretches = scene.stretches if scene.passes else []
    present = sum(x.first <= step for x in stretches) - 1
    start = max(min(present - MOST_PASSES // 2, len(stretches) - MOST_PASSES), 0)
    found = [(x.title, x.kind, i == present) for i, x in enumerate(stretches)]
    before, after = start, len(found) - start - MOST_PASSES
    return [
        *[(f"{before} earlier", "update", False)] * (before > 0),
        *found[start : start + MOST_PASSES],
        *[(f"{after} later", "update", False)] * (after > 0),
    ]


def _labelled_passes(passes: list[tuple[str, str, bool]], width: float) -> tuple[Shapes, float]:
    """A row of bars as on the slider's track, and the height that it takes."""
    shapes: Shapes = []
    left, top = float(MARGIN), 12.0
    for label, kind, is_present in passes:
        room = len(label) * CHARACTER * 11 / 12 + 4
        if left + room > width - MARGIN and left > MARGIN:
            left, top = MARGIN, top + 28
        shapes.append(Rounded(left, top, room, 5, 2.5, _BARS[kind]))
        colour = palette.INK if is_present else palette.MUTED
        shapes.append(Text(left + 2, top + 18, label, colour, size=11, bold=is_present))
        left += room + 10
    return shapes, top + 24 if passes else 0


def _fitting(width: float) -> int:
    """How many characters fit in a box of this width."""
    return int((width - 18) / CHARACTER)


def _arrow(corners: list[Point], colour: str, down: bool) -> Shapes:
    """With an S-bend wherever it moves across."""
    triples = zip(corners, corners[1:], corners[2:], strict=False)
    kept = [b for a, b, c in triples if not a[not down] == b[not down] == c[not down]]
    points = [corners[0]]
    for (x0, y0), (x, y) in itertools.pairwise([corners[0], *kept, corners[-1]]):
        mx, my = (x0 + x) / 2, (y0 + y) / 2
        points += [(x0, my), (x, my), (x, y)] if down else [(mx, y0), (mx, y), (x, y)]
    barbs = [(x - 4, y - 7), (x + 4, y - 7)] if down else [(x - 7, y - 4), (x - 7, y + 4)]
    return [Curve(points, colour), Curve([(x, y), *barbs, (x, y)], "none", fill=colour)]


def _box(
    box: Place, said: Card, is_current: bool, left: float, top: float, width: float, height: float
) -> Shapes:
    shapes: Shapes = []
    is_folded = bool(box.item.children)
    if is_folded:  # A stack of cards.
        shapes.append(Rounded(left + 4, top + 4, width, height, 6, palette.PANEL, palette.MUTED))
    stroke, thickness = (palette.INK, 2.5) if is_current else (palette.MUTED, 1)
    radius = 16 if box.item.born < 0 else 6
    shapes.append(Rounded(left, top, width, height, radius, said.fill, stroke, thickness))
    most, title = _fitting(width), "▸ " * is_folded + said.title
    shapes.append(Text(left + 10, top + 19, title, palette.INK, most, bold=True))
    if said.value:
        shapes.append(Text(left + 10, top + 35, said.value, palette.VALUE, most))
    if said.gradient:
        colour = palette.MUTED if box.item.no_gradient else palette.GRADIENT
        shapes.append(Text(left + 10, top + 51, said.gradient, colour, most))
    if said.badge:
        across = len(said.badge) * CHARACTER * 9 / 12 + 10
        start = left + width - across - 6
        shapes.append(Rounded(start, top - 7, across, 13, 6, palette.PAPER, palette.MUTED))
        shapes.append(Text(start + 5, top + 3, said.badge, palette.INK, size=9))
    return shapes

"""Draws an arranged picture, to look like the live graph."""

from __future__ import annotations

import math
import textwrap

from autograd_lab.views import palette
from autograd_lab.views.drawing import Curve, Drawing, Rounded, Text, printable
from autograd_lab.views.tape.boxes import Box, Picture
from autograd_lab.views.tape.layout import CHARACTER, Arrangement, Point, Rectangle

MARGIN = 16
NARROWEST = 420

Shapes = list[Rounded | Curve | Text]


def draw(shown: Picture, placed: Arrangement) -> Drawing:
    width = max(placed.width + 2 * MARGIN, NARROWEST)
    inset = (width - placed.width) / 2

    def moved(found: Rectangle) -> Rectangle:
        return found[0] + inset, found[1] + MARGIN, found[2], found[3]

    shapes: Shapes = []
    for index, (_, label) in shown.frames.items():
        left, top, across, down = moved(placed.frames[index])
        shapes.append(Rounded(left, top, across, down, 10, palette.PANEL, palette.LINE))
        shapes.append(Text(left + 9, top + 14, label, palette.MUTED, _fitting(across), 11))
    for arrow, (points, tip) in placed.arrows.items():
        *points, tip = [(x + inset, y + MARGIN) for x, y in (*points, tip)]
        colour = palette.ORANGE if shown.arrows[arrow] else palette.MUTED
        shapes += [Curve(points, colour), _arrow_head(points[-1], tip, colour)]
    for key, box in shown.boxes.items():
        shapes += _box(box, *moved(placed.boxes[key]))

    top = placed.height + 2 * MARGIN
    legend = {"value": palette.VALUE}
    if any(box.gradient for box in shown.boxes.values()):
        legend["∇ gradient"] = palette.GRADIENT
    left = MARGIN
    for text, colour in (legend | shown.legend).items() if shown.boxes else ():
        across = 32 + len(text) * CHARACTER * 11 / 12
        if left + across > width:
            left, top = MARGIN, top + 18
        shapes.append(Rounded(left, top, 11, 11, 3, colour, palette.LINE))
        shapes.append(Text(left + 16, top + 10, text, palette.MUTED, size=11))
        left += across
    top += 14
    for sentence in shown.caption:
        for line in textwrap.wrap(printable(sentence), _fitting(width - MARGIN), max_lines=4):
            top += 18
            shapes.append(Text(MARGIN, top, line, palette.INK))
    return Drawing(width, top + MARGIN, shapes)


def _fitting(width: float) -> int:
    """How many characters fit in a box of this width."""
    return int((width - 18) / CHARACTER)


def _arrow_head(base: Point, tip: Point, colour: str) -> Curve:
    angle = math.atan2(tip[1] - base[1], tip[0] - base[0])
    x, y = 3 * math.sin(angle), -3 * math.cos(angle)
    corners = [tip, (base[0] + x, base[1] + y), (base[0] - x, base[1] - y), tip]
    return Curve(corners, "none", fill=colour)


def _box(box: Box, left: float, top: float, width: float, height: float) -> Shapes:
    shapes: Shapes = []
    if box.kind == "folded":  # A stack of cards.
        shapes.append(Rounded(left + 4, top + 4, width, height, 6, palette.PANEL, palette.MUTED))
    stroke, thickness = (palette.INK, 2.5) if box.active else (palette.MUTED, 1)
    radius = 16 if box.kind == "leaf" else 6
    shapes.append(Rounded(left, top, width, height, radius, box.fill, stroke, thickness))
    most = _fitting(width)
    title = "▸ " * (box.kind == "folded") + box.title
    shapes.append(Text(left + 10, top + 19, title, palette.INK, most, bold=True))
    shapes.append(Text(left + 10, top + 35, box.value, palette.VALUE, most))
    if box.gradient:
        shapes.append(Text(left + 10, top + 50, box.gradient, palette.GRADIENT, most))
    if box.badge:
        across = len(box.badge) * CHARACTER * 9 / 12 + 10
        start = left + width - across - 6
        shapes.append(Rounded(start, top - 7, across, 13, 6, palette.PAPER, palette.MUTED))
        shapes.append(Text(start + 5, top + 3, box.badge, palette.INK, size=9))
    return shapes

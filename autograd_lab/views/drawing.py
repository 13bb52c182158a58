"""Rectangles, curves and monospaced text, written as SVG or drawn with matplotlib.

SVG is written directly: it is a tenth of the size of matplotlib's, and needs no slow import.
"""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from autograd_lab.base.installed import require
from autograd_lab.views import palette

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FONTS = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"
_MOST_PIXELS = 4000
"""A longer side than this is scaled down in a figure, to bound the memory of its PNG."""


class Rounded(NamedTuple):
    left: float
    top: float
    width: float
    height: float
    radius: float
    fill: str
    stroke: str = "none"
    thickness: float = 1


class Curve(NamedTuple):
    """A start, then three points for each cubic piece. With a `fill` it is a polygon."""

    points: Sequence[tuple[float, float]]
    stroke: str
    fill: str = "none"


class Text(NamedTuple):
    left: float
    baseline: float
    text: str
    colour: str
    most: int = 1000  # Characters. In SVG the rest is in a tooltip.
    size: float = 12
    bold: bool = False

    @property
    def shown(self) -> str:
        text = printable(self.text)
        return text if len(text) <= self.most else text[: self.most - 1] + "…"


def printable(text: str) -> str:
    """One line, without the control characters that XML forbids."""
    return "".join(x if x.isprintable() else "↵" if x == "\n" else "�" for x in text)


class Drawing(NamedTuple):
    width: float
    height: float
    shapes: list[Rounded | Curve | Text]

    def to_svg(self) -> str:
        width, height = round(self.width), round(self.height)
        head = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="{_FONTS}" xml:space="preserve">'
        )
        paper = Rounded(0, 0, width, height, 6, palette.PAPER)
        return "\n".join([head, *map(_svg, [paper, *self.shapes]), "</svg>", ""])

    def figure(self) -> Figure:
        require("matplotlib", "This still")
        from matplotlib.figure import Figure

        zoom = min(1, _MOST_PIXELS / max(self.width, self.height))
        size = self.width * zoom / 96, self.height * zoom / 96
        figure = Figure(figsize=size, facecolor=palette.PAPER)
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, self.width), ylim=(self.height, 0))
        axes.set_axis_off()
        for order, shape in enumerate(self.shapes):
            axes.add_artist(_artist(shape, zoom * 72 / 96)).set_zorder(order)
        return figure


def _svg(shape: Rounded | Curve | Text) -> str:
    if isinstance(shape, Rounded):
        return (
            f'<rect x="{shape.left:.0f}" y="{shape.top:.0f}" width="{shape.width:.0f}" '
            f'height="{shape.height:.0f}" rx="{shape.radius}" fill="{shape.fill}" '
            f'stroke="{shape.stroke}" stroke-width="{shape.thickness}"/>'
        )
    if isinstance(shape, Curve):
        start, *rest = (f"{x:.1f} {y:.1f}" for x, y in shape.points)
        path = f"M{start}{'C' if shape.fill == 'none' else 'L'}{' '.join(rest)}"
        return f'<path d="{path}" fill="{shape.fill}" stroke="{shape.stroke}" stroke-width="1.3"/>'
    whole, content = printable(shape.text), html.escape(shape.shown)
    if whole != shape.shown:
        content += f"<title>{html.escape(whole)}</title>"
    weight = ' font-weight="bold"' * shape.bold
    return (
        f'<text x="{shape.left:.0f}" y="{shape.baseline:.0f}" font-size="{shape.size}" '
        f'fill="{shape.colour}"{weight}>{content}</text>'
    )


def _artist(shape: Rounded | Curve | Text, points: float) -> Any:
    """`points` is the size of one of our pixels in matplotlib's unit."""
    from matplotlib import patches, path, text

    if isinstance(shape, Rounded):
        style = f"round,pad=0,rounding_size={shape.radius}"
        colours: Any = {"facecolor": shape.fill, "edgecolor": shape.stroke}
        corner = shape.left, shape.top
        return patches.FancyBboxPatch(
            corner, shape.width, shape.height, style, linewidth=shape.thickness * points, **colours
        )
    if isinstance(shape, Curve):
        code = path.Path.CURVE4 if shape.fill == "none" else path.Path.LINETO
        outline = path.Path(shape.points, [path.Path.MOVETO, *[code] * (len(shape.points) - 1)])
        return patches.PathPatch(
            outline, facecolor=shape.fill, edgecolor=shape.stroke, linewidth=1.3 * points
        )
    return text.Text(
        shape.left,
        shape.baseline,
        shape.shown,
        color=shape.colour,
        fontsize=shape.size * points,
        fontfamily=["DejaVu Sans Mono", "DejaVu Sans"],
        fontweight="bold" if shape.bold else "normal",
        parse_math=False,  # A `$` in a name must not start a formula.
        usetex=False,
    )

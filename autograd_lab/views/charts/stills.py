"""Paints charts with matplotlib, and gives other stills the same look."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.base.installed import require
from autograd_lab.views import palette
from autograd_lab.views.charts import chart
from autograd_lab.views.charts.chart import Chart, Key, Mark, Paint, Panel

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TEXT: dict[str, Any] = {"fontsize": 8.5, "color": palette.INK, "parse_math": False}
"""For every label: a `$` in a user's name must not start a formula."""

FAINT: dict[str, Any] = TEXT | {"fontsize": 8, "color": palette.MUTED}
_TITLE: dict[str, Any] = TEXT | {"fontsize": 9.5, "fontweight": "bold"}

WIDTH = 8.0
_PIXEL = 0.0105  # In inches, as are all lengths here.
_LETTER = 0.072
_MARKERS = {"grown": "^", "retried": "o", "skipped": "X", "tick": "|", "dot": "o", "arrow": "v"}


def colour(paint: Paint) -> str:
    hue, strength = paint
    return hue if hue.startswith("#") else palette.tint(getattr(palette, hue.upper()), strength)


SERIES = tuple(colour((hue, 1)) for hue in chart.SERIES)


def new_figure(height: float) -> Figure:
    require("matplotlib", "This still")
    from matplotlib.figure import Figure

    figure = Figure(figsize=(WIDTH, height), facecolor=palette.PAPER)
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.06)
    return figure


def tidy(axes: Axes, title: str = "") -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(palette.LINE)
    axes.tick_params(labelsize=9, color=palette.LINE, labelcolor=palette.MUTED, which="both")
    if title:
        axes.set_title(title, loc="left", **_TITLE)
    return axes


def gaps(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """With NaN for inf, so that a line breaks there."""
    return np.where(np.isfinite(values), values, np.nan)


def power_axis(axes: Axes, left: float, right: float) -> None:
    """A horizontal axis of exponents of two."""
    axes.set_xticks(*zip(*chart.twos_axis(left, right, 12)["ticks"], strict=True), fontsize=10)
    axes.set_xlim(left, right)


def notes_beside(axes: Axes, rows: Sequence[int], notes: Sequence[str | tuple[str, bool]]) -> None:
    for row, note in zip(rows, notes, strict=True):
        text, bold = (note, False) if isinstance(note, str) else note
        _beside(axes, 1.012, row, text, fontweight="bold" if bold else "normal")


def _beside(axes: Axes, x: float, row: int, text: str, **looks: Any) -> None:
    axes.text(x, row, text, transform=axes.get_yaxis_transform(), va="center", **TEXT | looks)


def figure_of(charts: Sequence[Chart]) -> Figure:
    """The charts, one under the other."""
    from matplotlib.transforms import Bbox, ScaledTranslation

    figure = new_figure(1)
    figure.set_layout_engine("none")
    down = 0.1
    placed: list[tuple[Axes, Bbox]] = []
    top = figure.dpi_scale_trans + ScaledTranslation(0, 1, figure.transFigure)  # type: ignore[arg-type]

    def write(x: float, text: str, looks: dict[str, Any], **more: Any) -> None:
        figure.text(x, -down, text, transform=top, va="top", **looks | more)

    for shown in charts:
        if "title" in shown:
            write(0.1, _short(shown["title"], 90), _TITLE)
            down += 0.24
        panels = shown.get("panels", [])
        names = [name for panel in panels for name in _row_names(panel.get("rows", []))]
        left = max(map(len, [*names, "0.0001"])) * _LETTER + 0.2
        widest = max([len(text) + 2 for x in panels for text, _ in x.get("notes", [])], default=0)
        for panel, after in zip(panels, [*panels[1:], Panel()], strict=False):
            start = 5.5 if panel.get("beside") else left
            end = (
                5.1 if after.get("beside") else WIDTH - 0.2 - ("notes" in panel) * widest * _LETTER
            )
            write(start if panel.get("beside") else 0.1, panel.get("title", ""), TEXT)
            write(WIDTH - 0.1, panel.get("aside", ""), FAINT, ha="right")
            down -= 0 if "title" in panel or "rows" in panel else 0.12
            floor = down + 0.2 + panel["height"] * len(panel.get("rows", "1")) * _PIXEL
            axes = tidy(figure.add_axes((0, 0, 1, 1)))
            placed.append((axes, Bbox.from_extents(start, -floor, end, -down - 0.2)))
            _paint_panel(axes, panel)
            if not after.get("beside"):
                down = floor + (0.32 if panel["x"]["ticks"] else 0.1)
        if keys := shown.get("keys"):
            _legend(figure, keys, bbox_to_anchor=(0.1, -down), bbox_transform=top)
            down += 0.26
        for hue, sentence in shown.get("verdict", ("", "")), ("", shown.get("caption", "")):
            if lines := textwrap.wrap(" ".join(sentence.split()), 115):
                if hue:
                    write(0.1, "■", TEXT, color=colour((hue, 1)))
                write(0.26 if hue else 0.1, "\n".join(lines), TEXT)
                down += 0.15 * len(lines) + 0.1
    figure.set_size_inches(WIDTH, down)
    for axes, box in placed:
        axes.set_position(box.transformed(top - figure.transFigure))
    return figure


def _short(name: str, most: int, head: int | None = None) -> str:
    """A name on one line. If it is long, what follows its first `head` letters makes room."""
    name, head = " ".join(name.split()), most // 2 - 1 if head is None else head
    return name if len(name) <= most else f"{name[:head]}…{name[head + 1 - most :]}"


def _row_names(rows: Sequence[str], most: int = 32) -> list[str]:
    """Cut as near to the middle as still tells them apart, or else numbered."""
    for head in sorted(range(most - 1), key=lambda head: abs(head - most // 2)):
        if len(set(names := [_short(name, most, head) for name in rows])) == len(rows):
            return names
    return [f"{_short(name, most)} #{row}" for row, name in enumerate(rows, 1)]


def _paint_panel(axes: Axes, panel: Panel) -> None:
    x, rows = panel["x"], panel.get("rows")
    y = panel["y"] if rows is None else chart.Axis(low=len(rows) - 0.5, high=-0.5, ticks=[])
    stride = len(x["ticks"]) // 5 + 1 if panel.get("beside") else 1
    for axis, ticks in (axes.xaxis, x["ticks"][::stride]), (axes.yaxis, y["ticks"]):
        axis.set_ticks([place for place, _ in ticks], [text for _, text in ticks])
    axes.set(xlim=(x["low"], x["high"]), ylim=(y["low"], y["high"]), autoscale_on=False)
    axes.spines["left"].set_visible(False)
    axes.spines["bottom"].set_visible(bool(x["ticks"]))
    axes.grid(axis="y", color=palette.tint(palette.LINE, 0.45))
    axes.set_axisbelow(True)
    for row, name in enumerate([] if panel.get("beside") else _row_names(rows or [])):
        _beside(axes, -0.012, row, name, ha="right")
    notes_beside(axes, range(len(panel.get("notes", []))), panel.get("notes", []))
    for mark in panel["marks"]:
        _paint_mark(axes, mark)


def _paint_mark(axes: Axes, mark: Mark) -> None:
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import to_rgba_array

    kind, x, y = (
        mark["kind"],
        np.array(mark.get("x", []), float),
        np.array(mark.get("y", []), float),
    )
    if kind == "heat":
        cells = to_rgba_array(list(map(colour, mark["paint"])))[np.array(mark["shades"])]
        axes.pcolorfast(x, np.arange(len(cells) + 1) - 0.5, (255 * cells).astype("uint8"))
        return
    hue = colour(mark["paint"])
    dashes: Any = ":" if mark.get("dotted") else "-"
    if kind == "band":
        (low, high), (start, end) = axes.get_xlim(), np.clip(x, *axes.get_xlim())
        axes.axvspan(start, end, color=hue, linewidth=0, zorder=0)
        if (end - start) / (high - low) > 0.0105 * len(mark["text"]):
            looks: dict[str, Any] = FAINT | {"ha": "center", "va": "bottom"}
            axes.text(
                (start + end) / 2, 1, mark["text"], transform=axes.get_xaxis_transform(), **looks
            )
    elif kind == "boxes":
        corners = [[(a, c), (b, c), (b, d), (a, d)] for a, b, c, d in mark["boxes"]]
        axes.add_collection(PolyCollection(corners, facecolors=hue, zorder=1))
    elif kind == "line":
        axes.plot(x, y, color=hue, linewidth=0.7 * mark["width"], linestyle=dashes)
    elif kind == "stairs":
        axes.fill_between(x, [*y, 0], [*mark["top"], 0], step="post", fc=palette.tint(hue, 0.3))
        axes.step(x, [*y, y[-1]], where="post", color=hue, linewidth=1.4)
    elif kind == "rules":
        axes.vlines(x, *axes.get_ylim(), color=hue, linewidth=0.9, linestyles=dashes)
    elif kind == "points":
        size = 3 if mark.get("small") else 10 if mark["shape"] == "tick" else 6
        axes.plot(x, y, _MARKERS[mark["shape"]], color=hue, markersize=size, clip_on=False)
    elif kind == "texts":
        for place, text in zip(zip(x, y, strict=True), mark["texts"], strict=True):
            axes.text(*place, text, ha="center", va="center", **TEXT).set_color(hue)
    else:
        shapes = []
        for row, (first, *heights) in enumerate(mark["bins"]):
            edges = first + mark.get("shift", 0) + np.arange(len(heights) + 1)
            across = np.clip(edges, *mark.get("within", (-chart.FAR, chart.FAR))).repeat(2)
            up = np.array([0, *np.repeat(heights, 2), 0])
            shapes.append(np.column_stack([across, row + 0.47 - 0.0088 * up]))
        face, edge = ("none", hue) if mark.get("outline") else (hue, "none")
        axes.add_collection(PolyCollection(shapes, closed=False, fc=face, ec=edge, linewidths=0.8))


def _legend(figure: Figure, keys: Sequence[Key], **place: Any) -> None:
    from matplotlib.legend_handler import HandlerTuple
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    def handle(paint: Any, shape: str) -> Any:
        if shape == "ramp":
            return tuple(Patch(color=colour(x)) for x in paint)
        if shape in _MARKERS:
            return Line2D([], [], color=colour(paint), marker=_MARKERS[shape], linestyle="none")
        return Patch(color=colour(paint), fill=shape == "box")

    handles = [handle(key.paint, key.shape) for key in keys]
    place |= {"loc": "upper left", "ncols": len(keys), "borderaxespad": 0, "borderpad": 0}
    place |= {"handler_map": {tuple: HandlerTuple(None, 0)}, "frameon": False, "fontsize": 8}
    legend = figure.legend(handles, [" "] * len(keys), **place)
    for text, key in zip(legend.get_texts(), keys, strict=True):
        # Set afterwards, or a leading underscore would hide it.
        text.set(text=_short(key.text, max(130 // len(keys), 12)), **FAINT)

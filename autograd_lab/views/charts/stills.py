"""What the matplotlib stills of the charts share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.views import palette

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TEXT: dict[str, Any] = {"fontsize": 8.5, "color": palette.INK, "parse_math": False}
"""For every label: a `$` in a user's name must not start a formula."""

FAINT: dict[str, Any] = TEXT | {"fontsize": 8, "color": palette.MUTED}

ABOVE: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 0.97), "ncols": 4}
"""Puts a legend beside the title, where it covers nothing."""

WIDTH = 8.0

SERIES = (palette.BLUE, palette.ORANGE, palette.PURPLE, palette.GREEN, palette.SKY, palette.RED)
"""The runs' colours. Green comes late, since it would make a run that fails look fine."""

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def new_figure(height: float) -> Figure:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(WIDTH, height), facecolor=palette.PAPER)
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.06)
    return figure


def tidy(axes: Any, title: str = "") -> Any:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(palette.LINE)
    axes.tick_params(labelsize=9, color=palette.LINE, labelcolor=palette.MUTED, which="both")
    if title:
        axes.set_title(title, loc="left", **TEXT | {"fontsize": 9.5, "fontweight": "bold"})
    return axes


def nothing_yet(figure: Any, hint: str) -> None:
    figure.text(0.5, 0.5, hint, ha="center", va="center", **FAINT)


def power_of_two(exponent: float) -> str:
    return "2" + str(round(exponent)).translate(_RAISED) if round(exponent) else "1"


def scale_label(scale: float) -> str:
    exponent = math.log2(scale)
    return power_of_two(exponent) if exponent.is_integer() else f"{scale:g}"


def short(name: str, most: int = 28) -> str:
    """A name on one line, cut if it would crowd out the picture."""
    name = " ".join(name.split())
    return name if len(name) <= most else name[: most - 1] + "…"


def power_of_ten(exponent: float, _position: Any = None) -> str:
    return "10" + str(round(exponent)).translate(_RAISED) if round(exponent) else "1"


def share(part: int, whole: int) -> str:
    """A percentage that never reads as none or all unless it is."""
    percent = 100 * part / max(whole, 1)
    return "<1%" if 0 < percent < 1 else ">99%" if 99 < percent < 100 else f"{percent:.0f}%"


def gaps(values: Any) -> np.ndarray:
    """With NaN for inf, so that a line breaks there."""
    return np.where(np.isfinite(values), values, np.nan)


def loss_axis(axes: Any, curves: list[np.ndarray]) -> None:
    """Logarithmic if the losses are positive and far apart."""
    finite, later = (
        np.concatenate([x[math.ceil(skipped * len(x)) :] for x in curves]) for skipped in (0, 0.05)
    )
    finite, later = finite[np.isfinite(finite)], later[np.isfinite(later)].max(initial=0)
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    # A steep first drop would flatten all the rest, so then it runs off the top.
    is_cut = max(map(len, curves)) > 12 and 0 < 1.3 * low < later and high / later > later / low
    high = min(high, 1.25 * later) if is_cut else high
    if 0 < 5 * low < high:
        from matplotlib.ticker import LogLocator

        axes.set_yscale("log")
        axes.minorticks_off()
        if high < 300 * low:
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    if is_cut:
        axes.set_ylim(0.95 * low, high)
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:.3g}")
    axes.margins(x=0.01)


def legend(owner: Any, handles: list[Any], names: list[str], **options: Any) -> None:
    box = owner.legend(handles, [" "] * len(names), frameon=False, fontsize=8, **options)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=name, **FAINT)  # Set afterwards, or a leading underscore would hide it.


def power_axis(axes: Any, left: float, right: float) -> None:
    """A horizontal axis of exponents of two."""
    stride = 2 ** max(math.ceil(math.log2((right - left) / 12)), 0)
    ticks = range(math.ceil(left / stride) * stride, math.floor(right) + 1, stride)
    axes.set_xticks(ticks, list(map(power_of_two, ticks)), fontsize=10)
    axes.set_xlim(left, right)


def notes_beside(axes: Any, rows: Sequence[int], notes: Sequence[str]) -> None:
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(rows, notes, **TEXT)
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)

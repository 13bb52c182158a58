"""What the matplotlib stills of the charts share."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.tracing import palette

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TEXT: dict[str, Any] = {"fontsize": 8.5, "color": palette.INK, "parse_math": False}
"""For every label: a `$` in a user's name must not start a formula."""

FAINT: dict[str, Any] = TEXT | {"fontsize": 8, "color": palette.MUTED}

WIDTH = 8.0

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def new_figure(height: float) -> Figure:
    from matplotlib.figure import Figure

    return Figure(figsize=(WIDTH, height), layout="constrained", facecolor=palette.PAPER)


def tidy(axes: Any, title: str = "") -> Any:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(palette.LINE)
    axes.tick_params(labelsize=8, color=palette.LINE, labelcolor=palette.MUTED, which="both")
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


def loss_axis(axes: Any, losses: np.ndarray) -> None:
    """Logarithmic if the losses are positive and far apart."""
    finite = losses[np.isfinite(losses)]
    if finite.size and finite.min() > 0 and finite.max() > 5 * finite.min():
        from matplotlib.ticker import LogLocator

        axes.set_yscale("log")
        axes.minorticks_off()
        if finite.max() < 300 * finite.min():
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:.3g}")
    axes.margins(x=0.01)


def legend(owner: Any, handles: list[Any], names: list[str], **options: Any) -> None:
    box = owner.legend(handles, [" "] * len(names), frameon=False, fontsize=8, **options)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=name, **FAINT)  # Set afterwards, or a leading underscore would hide it.

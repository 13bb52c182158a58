"""Small arrays drawn as grids of numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from autograd_lab.views import palette
from autograd_lab.views.charts import stills


def blank_page(figure: Any, width: float, height: float) -> Any:
    """Axes with no frame, measured in cells from the top left."""
    axes = figure.subplots()
    axes.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
    axes.set_axis_off()
    return axes


def draw_grid(
    axes: Any, left: float, top: float, values: Any, colour: str, title: str, strength: Any = 0.25
) -> None:
    """`strength` tints each cell. A masked value leaves its cell empty."""
    from matplotlib.patches import Rectangle

    values = np.ma.atleast_2d(values)
    strength = np.broadcast_to(strength, values.shape)
    for row, column in np.ndindex(values.shape):
        x, y, fill = left + column, top + row, palette.tint(colour, strength[row, column])
        axes.add_patch(Rectangle((x, y), 1, 1, facecolor=fill, edgecolor=palette.LINE))
        if values[row, column] is not np.ma.masked:
            write(axes, x + 0.5, y + 0.53, f"{values[row, column] + 0:.3g}")
    write(axes, left + values.shape[1] / 2, top - 0.15, title, va="bottom")


def draw_arrow(axes: Any, start: float, end: float, y: float, colour: str, label: str) -> None:
    axes.annotate("", (end, y), (start, y), arrowprops={"arrowstyle": "-|>", "color": colour})
    write(axes, (start + end) / 2, y - 0.15, label, va="bottom", color=colour)


def write(axes: Any, x: float, y: float, text: str, **looks: Any) -> None:
    axes.text(x, y, text, **stills.TEXT | {"fontsize": 9.5, "ha": "center", "va": "center"} | looks)

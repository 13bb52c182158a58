"""Small arrays drawn as grids of numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.dtypes import Array
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CENTRED: dict[str, Any] = stills.TEXT | {"fontsize": 9.5, "ha": "center", "va": "center"}


def blank_page(width: float, height: float, inches_per_cell: float) -> tuple[Figure, Axes]:
    """Axes with no frame, measured in cells from the top left."""
    figure = stills.new_figure(inches_per_cell * height)
    axes = figure.add_subplot(xlim=(0, width), ylim=(height, 0), aspect="equal")
    axes.set_axis_off()
    return figure, axes


def draw_grid(
    axes: Axes, left: float, top: float, values: Array, colour: str, title: str, strength: Array
) -> None:
    """`strength` tints each cell. A masked value leaves its cell empty."""
    from matplotlib.patches import Rectangle

    for row, column in np.ndindex(values.shape):
        x, y, fill = left + column, top + row, palette.tint(colour, strength[row, column])
        axes.add_patch(Rectangle((x, y), 1, 1, facecolor=fill, edgecolor=palette.LINE))
        if values[row, column] is not np.ma.masked:
            write(axes, x + 0.5, y + 0.53, f"{values[row, column] + 0:.3g}")
    write(axes, left + values.shape[1] / 2, top - 0.15, title, va="bottom")


def draw_arrow(axes: Axes, start: float, end: float, y: float, colour: str, label: str) -> None:
    axes.annotate("", (end, y), (start, y), arrowprops={"arrowstyle": "-|>", "color": colour})
    write(axes, (start + end) / 2, y - 0.15, label, va="bottom", color=colour)


def write(axes: Axes, x: float, y: float, text: str, **looks: Any) -> None:
    axes.text(x, y, text, **_CENTRED | looks)

"""The course's own pictures, in the style of the widgets' stills."""

from __future__ import annotations

import base64
import dataclasses
from typing import TYPE_CHECKING, Any

from autograd_lab.views import export
from autograd_lab.views.charts import stills

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PIXELS_PER_INCH = 96


@dataclasses.dataclass(frozen=True, repr=False)
class Picture:
    """A figure with a sentence that says what it shows.

    A screen reader speaks the sentence and nbval checks it, so it holds the key numbers, rounded.
    """

    figure: Figure
    description: str

    def __repr__(self) -> str:
        return self.description

    def _repr_mimebundle_(self, **_options: Any) -> tuple[dict[str, str], dict[str, Any]]:
        png = base64.b64encode(export.figure_bytes(self.figure, "png")).decode()
        looks = {"width": round(self.figure.get_figwidth() * _PIXELS_PER_INCH), "alt": repr(self)}
        return {"text/plain": repr(self), "image/png": png}, {"image/png": looks}


def new_plot(inches_high: float, title: str) -> tuple[Figure, Axes]:
    figure = stills.new_figure(inches_high)
    return figure, stills.tidy(figure.subplots(), title)

"""A chart as plain data. `stills.py` paints it with matplotlib, and `static/paint.js` as SVG.

A painter chooses pixels, and may drop ticks that would collide. It decides nothing else.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from autograd_lab.analysis.wording import number
from autograd_lab.views.charts.labels import power_of_ten, power_of_two

FAR = 4000
"""Beyond either end of any axis of exponents. Boxes and bands are cut off at their panel's edge."""

SERIES = ("blue", "orange", "purple", "green", "sky", "red")
"""The runs' hues. Green comes late, since it would make a run that fails look fine."""

Paint = tuple[str, float]
"""The name of a colour in `palette` and in the theme, and its strength from 0 to 1."""

Mark = dict[str, Any]
"""A `kind`, a `paint`, and these fields, in the units of the panel's axes:

band     x: (from, to), and a `text` above it
boxes    boxes: (left, right, top, bottom) for each
line     x, y (None is a gap), `width`, and maybe `dotted`
stairs   x: the edges, y, and `top`, up to which it is shaded
rules    x: lines across the whole panel, maybe `dotted`
points   x, y, `shape`, and maybe `small`
texts    x, y, `texts`: in stills only
ridges   a histogram in each row: `bins[row]` is the x where it starts, then heights out of 100.
         Maybe moved by `shift`, cut to `within`, or drawn as an `outline`.
heat     x: the edges, and `shades[row][column]`: places in the list `paint`
"""


class Axis(TypedDict):
    low: float
    high: float
    ticks: list[tuple[float, str]]


class Panel(TypedDict, total=False):
    """It has either named `rows` with `notes`, numbered from the top, or `y` and a `height`."""

    title: str
    aside: str
    beside: bool  # To the right of the panel before, and not under it.
    x: Axis
    y: Axis
    height: int  # In pixels of the live view: of each row, if there are rows.
    rows: list[str]
    notes: list[tuple[str, bool]]  # Each with whether it is bold.
    marks: list[Mark]


class Key(NamedTuple):
    """An entry of a legend. `shape` is "box", "outline", "ramp" or that of a point."""

    text: str
    paint: Paint | Sequence[Paint]
    shape: str = "box"


class Chart(TypedDict, total=False):
    title: str
    panels: list[Panel]
    keys: list[Key]
    verdict: tuple[str, str]  # A hue and a sentence.
    caption: str


def mark(kind: str, paint: Paint | Sequence[Paint], **fields: object) -> Mark:
    return {"kind": kind, "paint": paint, **fields}


def cursor(x: float) -> Mark:
    return mark("rules", ("ink", 0.75), x=[x], dotted=True)


def overlaid(frame: Chart, more: Chart) -> Chart:
    """`more` on top of `frame`, panel by panel. What a control changes is sent apart like this."""
    panels: list[Panel] = [
        under | over | {"marks": under["marks"] + over["marks"]}
        for under, over in zip(frame["panels"], more["panels"], strict=True)
    ]
    return frame | more | {"panels": panels}


def brief(values: np.ndarray, decimals: int = 3) -> list[float | None]:
    """Short in JSON, with None for inf and NaN."""
    return [x if math.isfinite(x) else None for x in np.round(values, decimals).tolist()]


def _axis(low: float, high: float, stride: float, label: Callable[[float], str]) -> Axis:
    places = range(math.ceil(low / stride), math.floor(high / stride + 1e-9) + 1)
    return {"low": low, "high": high, "ticks": [(i * stride, label(i * stride)) for i in places]}


def _round_stride(rough: float) -> float:
    unit = 10 ** math.floor(math.log10(rough))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)


def step_axis(low: float, high: float) -> Axis:
    def label(step: float) -> str:
        unit, suffix = (1e6, "M") if step >= 1e6 else (1e3, "k") if step >= 1e4 else (1, "")
        return f"{step / unit:,.10g}{suffix}"

    return _axis(low, max(high, low + 1), _round_stride(max((high - low) / 9, 1)), label)


def linear_axis(low: float, high: float) -> Axis:
    return _axis(low, high, _round_stride((high - low) / 9), number)


def twos_axis(low: float, high: float, most: int = 14) -> Axis:
    return _axis(low, high, 2 ** max(math.ceil(math.log2((high - low) / most)), 0), power_of_two)


def tens_axis(low: float, high: float) -> Axis:
    return _axis(low, high, _round_stride(max((high - low) / 6, 1)), power_of_ten)


def loss_axis(curves: Sequence[np.ndarray]) -> tuple[Axis, list[list[float | None]]]:
    """An axis from 0 to 1, logarithmic if the losses are far apart, and the curves on it."""
    finite, later = (
        np.concatenate([x[math.ceil(skipped * len(x)) :] for x in curves]) for skipped in (0, 0.05)
    )
    finite, rest = finite[np.isfinite(finite)], float(later[np.isfinite(later)].max(initial=0))
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    # A steep first drop would flatten all the rest, so then it runs off the top.
    if max(map(len, curves)) > 12 and 0 < 1.3 * low < rest and high / rest > rest / low:
        high = min(high, 1.25 * rest)
    if high - low <= 1e-6 * abs(high):
        low, high = low - (abs(low) / 2 or 1), high + (abs(high) / 2 or 1)
    warp: Callable[[Any], Any] = np.log10 if 0 < 5 * low < high else np.asarray
    if warp is np.log10:
        factors = (1, 2, 5) if high < 200 * low else (1,)
        powers = tens_axis(math.floor(warp(low)), math.ceil(warp(high)))["ticks"]
        values = [x * 10.0**k for k, _ in powers for x in factors if low <= x * 10.0**k <= high]
    else:
        values = [x for x, _ in _axis(low, high, _round_stride((high - low) / 5), str)["ticks"]]

    def heights(losses: Any) -> Any:
        return np.minimum((warp(losses) - warp(low)) / (warp(high) - warp(low)), 99 + 0 * losses)

    with np.errstate(invalid="ignore"):
        ticks = [(float(heights(x)), number(x, 8)) for x in values]
        return {"low": -0.04, "high": 1.04, "ticks": ticks}, [brief(heights(x)) for x in curves]

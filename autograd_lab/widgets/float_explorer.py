"""`FloatExplorer`: one number in one float format, bit by bit."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np
import traitlets

from autograd_lab.analysis.diagnosis.findings import number
from autograd_lab.base.location import located
from autograd_lab.dtypes import STANDARD_FORMATS, Format, as_dtype
from autograd_lab.engine import TensorLike
from autograd_lab.views import export, palette
from autograd_lab.views.charts import stills
from autograd_lab.widgets.base import LabWidget

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class FloatExplorer(LabWidget):
    """Shows how `format` stores `value`: its bits, its neighbours and its rounding error.

    `format` is a float dtype, its name or a `precision.Format`. Click a bit to flip it. `value`
    and `format` can be set, and follow what is done in the browser.
    """

    _script = "float_explorer.js"
    _styles = ("charts.css", "float_explorer.css")

    _number = traitlets.Unicode("0").tag(sync=True)  # As text, since JSON has no inf or NaN.
    _layout = traitlets.List([5, 10, False]).tag(sync=True)

    def __init__(self, value: Any = 0.1, format: Any = "float16") -> None:
        super().__init__()
        self.value, self.format = value, format
        self._show({name: layout_of(known) for name, known in STANDARD_FORMATS.items()})

    @property
    def value(self) -> float:
        """The number that was asked for."""
        return float(self._number)

    @value.setter
    def value(self, value: Any) -> None:
        if isinstance(value, TensorLike | np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if not isinstance(value, numbers.Real):
            raise located(TypeError, f"FloatExplorer shows one real number, but got: {value!r}")
        self._number = export.to_json(float(value)).strip('"')

    @property
    def format(self) -> Format:
        exponent_bits, mantissa_bits, finite = self._layout
        return Format(exponent_bits, mantissa_bits, finite=bool(finite))

    @format.setter
    def format(self, format: Any) -> None:
        self._layout = layout_of(as_format(format))

    @property
    def stored(self) -> float:
        """`value` rounded to the format."""
        with np.errstate(all="ignore"):
            return float(self.format.round(np.array(self.value)))

    @property
    def error(self) -> float:
        """`stored - value`."""
        return self.stored - self.value

    @property
    def bits(self) -> str:
        """The sign, exponent and mantissa bits, with a space between them."""
        format, size = self.format, abs(self.stored)
        top, width = 2**format.exponent_bits - 1, format.mantissa_bits
        if math.isnan(size):
            exponent, mantissa = top, 2**width - 1 if format.finite else 2 ** (width - 1)
        elif math.isinf(size):
            exponent, mantissa = top, 0
        else:
            normal = size >= format.smallest_normal
            exponent = math.frexp(size)[1] - 1 + format.bias if normal else 0
            mantissa = int(size / format.spacing(size)) % 2**width
        sign = int(math.copysign(1, self.value) < 0)
        return f"{sign} {exponent:0{format.exponent_bits}b} {mantissa:0{width}b}"

    @property
    def neighbours(self) -> tuple[float, float]:
        """The format's numbers just below and just above `stored`."""
        return -_next_up(-self.stored, self.format) + 0.0, _next_up(self.stored, self.format)

    def _summary(self) -> str:
        return f"{self.value!r} in {self.format.name} is {self.stored!r}, bits {self.bits}"

    def figure(self) -> Figure:
        figure = stills.new_figure(4.1)
        bits, line, ranges = figure.subplots(3, height_ratios=[1, 1, 1.8])
        self._draw_bits(bits)
        self._draw_neighbours(line)
        self._draw_ranges(ranges)
        return figure

    def _draw_bits(self, axes: Any) -> None:
        stills.tidy(axes, f"{self.value!r} in {self.format.name} is {self.stored!r}")
        hues, left = (palette.PURPLE, palette.ORANGE, palette.BLUE), 0.0
        fields = zip(["sign", "exponent", "mantissa"], self.bits.split(), hues, strict=True)
        for name, bits, hue in fields:
            places = left + np.arange(len(bits))
            shades = [palette.tint(hue, 0.5 if bit == "1" else 0.12) for bit in bits]
            axes.bar(places, 1, 0.9, color=shades, edgecolor=hue, linewidth=0.6)
            for place, bit in zip(places, bits, strict=True):
                axes.text(place, 0.5, bit, ha="center", va="center", **stills.TEXT)
            axes.text(places.mean(), -0.15, name, ha="center", va="top", **stills.FAINT)
            left += len(bits) + 0.5
        axes.set(xlim=(-0.8, max(left, 24)), ylim=(-0.7, 1.1))
        axes.set_axis_off()

    def _draw_neighbours(self, axes: Any) -> None:
        axes.set_axis_off()
        points = [x for x in (*self.neighbours, self.stored) if math.isfinite(x)]
        if not math.isfinite(self.stored):
            text = f"{self.format.name} ends at {self.format.max:.6g}."
            axes.text(0, 0.5, text, **stills.TEXT)
            return
        gap = float(self.format.spacing(self.stored))
        axes.axhline(0, color=palette.LINE)
        for point in points:
            colour = palette.BLUE if point == self.stored else palette.MUTED
            axes.plot((point - self.stored) / gap, 0, "o", color=colour)
            label = f"{point:.{min(17, self.format.mantissa_bits // 3 + 4)}g}"
            axes.text(
                (point - self.stored) / gap, -0.35, label, ha="center", va="top", **stills.FAINT
            )
        axes.plot(-self.error / gap, 0.3, "v", color=palette.ORANGE)
        label = f"rounding error {self.error:.2g}" if self.error else "stored exactly"
        axes.text(-self.error / gap, 0.6, label, ha="center", **stills.TEXT)
        axes.set(xlim=(-1.5, 1.5), ylim=(-1, 1.1))

    def _draw_ranges(self, axes: Any) -> None:
        formats = [known for name, known in STANDARD_FORMATS.items() if name != "float64"]
        formats += [self.format] * (self.format not in formats)
        for row, format in enumerate(formats):
            hue, strength = (palette.BLUE, 0.8) if format == self.format else (palette.MUTED, 0.35)
            low, high = format.min_exponent, math.log2(format.max)
            axes.barh(row, high - low, 0.7, left=low, color=palette.tint(hue, strength))
            axes.barh(
                row, -format.mantissa_bits, 0.7, left=low, color=palette.tint(hue, strength / 2.5)
            )
        here = math.log2(abs(self.value)) if self.value and math.isfinite(self.value) else 0
        axes.axvline(here, color=palette.ORANGE, visible=0 < abs(self.value) < math.inf)
        # Zoomed to the chosen format: beside float32's range, the others would be slivers.
        left = min(1.1 * math.log2(self.format.smallest_subnormal), -36, here - 4)
        right = max(1.1 * math.log2(self.format.max), 28, here + 4)
        stills.power_axis(stills.tidy(axes, "What each format can hold"), left, right)
        axes.set_yticks(range(len(formats)), [format.name for format in formats])
        ranges = [f"{number(x.smallest_subnormal, 1)} to {number(x.max, 2)}" for x in formats]
        stills.notes_beside(axes, range(len(formats)), ranges)
        axes.invert_yaxis()


def as_format(value: Any) -> Format:
    format = as_dtype(value).format
    if format is None:
        raise located(TypeError, f"Expected a float dtype or a Format, but got: {value!r}")
    return format


def layout_of(format: Format) -> list[Any]:
    return [format.exponent_bits, format.mantissa_bits, format.finite]


def _next_up(value: float, format: Format) -> float:
    if not math.isfinite(value):
        return -format.max if value == -math.inf else value
    # Toward zero from a power of two, the gap is already that of the smaller numbers.
    inside = value if value >= 0 else math.nextafter(value, 0)
    with np.errstate(all="ignore"):
        return float(format.round(np.array(value + float(format.spacing(inside)))))

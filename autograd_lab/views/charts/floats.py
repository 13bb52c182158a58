"""The scene of `FloatExplorer`, for its still and its repr.

A typed number in a format of any size cannot be worked out ahead, so float_explorer.js has its own
arithmetic. A browser test holds the two to the same bits and labels.
"""

import math
from typing import NamedTuple

import numpy as np

from autograd_lab.analysis.wording import number
from autograd_lab.dtypes import STANDARD_FORMATS, Format
from autograd_lab.views.charts.chart import Axis, Chart, Key, Mark, Panel, mark, twos_axis

_FIELDS = {"sign": "purple", "exponent": "orange", "mantissa": "blue"}


class Rounding(NamedTuple):
    value: float
    format: Format
    nan_bits: str = ""  # A float alone cannot tell NaNs apart.

    @property
    def stored(self) -> float:
        with np.errstate(all="ignore"):
            return float(self.format.round(np.array(self.value)))

    @property
    def bits(self) -> str:
        format, size = self.format, abs(self.stored)
        if math.isnan(size) and not format.nan:
            return " ".join("?" * n for n in (1, format.exponent_bits, format.mantissa_bits))
        if bits := self.nan_bits:
            return f"{bits[0]} {bits[1 : -format.mantissa_bits]} {bits[-format.mantissa_bits :]}"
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
        return -self._next_up(-self.stored) + 0.0, self._next_up(self.stored)

    def _next_up(self, value: float) -> float:
        if not math.isfinite(value):
            return -self.format.max if value == -math.inf else value
        # Toward zero from a power of two, the gap is already that of the smaller numbers.
        inside = value if value >= 0 else math.nextafter(value, 0)
        return Rounding(value + float(self.format.spacing(inside)), self.format).stored

    @property
    def headline(self) -> str:
        return f"{self.value!r} in {self.format.name} is {self.stored!r}"

    def charts(self) -> list[Chart]:
        shown: Chart = {"title": self.headline, "panels": [self._bits()]}
        if math.isfinite(self.stored):
            shown["panels"].append(self._number_line())
        elif math.isnan(self.value):
            shown["verdict"] = "purple", "NaN is not a number, and has no place on the number line."
        else:
            shown["verdict"] = (
                "overflow",
                f"{self.format.name} ends at {number(self.format.max, 6)}.",
            )
        return [shown, self._ranges()]

    def _bits(self) -> Panel:
        marks, left = [], 0.0
        for (name, hue), bits in zip(_FIELDS.items(), self.bits.split(), strict=True):
            x = [left + i for i in range(len(bits))]
            for digit, strength in ("0", 0.12), ("1", 0.5):
                places = [at for at, bit in zip(x, bits, strict=True) if bit == digit]
                boxes = [(at - 0.45, at + 0.45, 0.4, 1) for at in places]
                marks.append(mark("boxes", (hue, strength), boxes=boxes))
            marks += [
                _texts("ink", x, 0.7, list(bits)),
                _texts("muted", [sum(x) / len(x)], 0.2, [name]),
            ]
            left += len(bits) + 0.5
        x_axis = _bare(-0.6, max(left - 0.9, 24))
        return {"x": x_axis, "y": _bare(0, 1), "height": 52, "marks": marks}

    def _number_line(self) -> Panel:
        stored, gap = self.stored, float(self.format.spacing(self.stored))
        digits = min(17, math.ceil(self.format.mantissa_bits * 0.302) + 3)
        points = [x for x in dict.fromkeys((*self.neighbours, stored)) if math.isfinite(x)]
        ticks = [((x - stored) / gap, number(x, digits)) for x in points]
        asked, error = min(max((self.value - stored) / gap, -1.3), 1.3), stored - self.value
        text = f"Rounding error {number(error)}" if error else "Stored exactly"
        marks = [
            mark("points", ("muted", 1), shape="dot", x=[x for x, _ in ticks], y=[0] * len(ticks)),
            mark("points", ("blue", 1), shape="dot", x=[0], y=[0]),
            mark("points", ("orange", 1), shape="arrow", x=[asked], y=[0.4]),
            _texts("ink", [asked], 1, [text]),
        ]
        x_axis = Axis(low=-1.5, high=1.5, ticks=ticks)
        return {"x": x_axis, "y": _bare(0, 1), "height": 26, "marks": marks}

    def _ranges(self) -> Chart:
        formats = [known for name, known in STANDARD_FORMATS.items() if name != "float64"]
        formats += [self.format] * (self.format not in formats)
        marks = []
        for row, x in enumerate(formats):
            hue, full, fewer = ("blue", 0.8, 0.3) if x == self.format else ("muted", 0.3, 0.14)
            for strength, end in (full, math.log2(x.max)), (fewer, math.log2(x.smallest_subnormal)):
                box = x.min_exponent, end, row - 0.35, row + 0.35
                marks.append(mark("boxes", (hue, strength), boxes=[box]))
        here = [math.log2(abs(self.value))] if 0 < abs(self.value) < math.inf else []
        marks.append(mark("rules", ("orange", 1), x=here))
        # Zoomed to the chosen format: beside float32's range, the others would be slivers.
        low = min(1.1 * math.log2(self.format.smallest_subnormal), -36, *[x - 4 for x in here])
        high = max(1.1 * math.log2(self.format.max), 28, *[x + 4 for x in here])
        panel: Panel = {"x": twos_axis(low, high), "height": 20, "marks": marks}
        panel["rows"] = [x.name for x in formats]
        ends = [f"{number(x.smallest_subnormal, 1)} to {number(x.max, 2)}" for x in formats]
        panel["notes"] = [(text, False) for text in ends]
        keys = [Key("full precision", ("blue", 0.8)), Key("subnormal: fewer bits", ("blue", 0.3))]
        keys.append(Key("your number", ("orange", 1)))
        return {"title": "What each format can hold", "panels": [panel], "keys": keys}


def _texts(hue: str, x: list[float], y: float, texts: list[str]) -> Mark:
    return mark("texts", (hue, 1), x=x, y=[y] * len(x), texts=texts)


def _bare(low: float, high: float) -> Axis:
    return {"low": low, "high": high, "ticks": []}

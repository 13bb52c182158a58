"""What a picture says of a value: a few digits, its statistics and a heat map."""

import base64
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autograd_lab.analysis.trace.nodes import KeptGradient
from autograd_lab.analysis.wording import number
from autograd_lab.dtypes import Array, DType, Shape
from autograd_lab.dtypes.stored import fetched
from autograd_lab.engine import Tensor
from autograd_lab.ops.slicing import SliceGradient
from autograd_lab.program.summaries import (
    SPELLED_OUT,
    Kept,
    Summary,
    largest,
    made_dense,
    statistics,
)

SCALAR_DIGITS, ARRAY_DIGITS = 4, 3
SHADES_PER_DECADE = 3
HEAT_MAP_SIDE = 32


def format_number(value: float, digits: int = SCALAR_DIGITS) -> str:
    """0.125, 3.1e-8, inf or NaN. A short binary fraction, such as 12375.5, stays whole."""
    size = abs(value)
    if size < 1e6 and not value * 256 % 1 and float(text := f"{value:.6g}") == value:
        return text
    text = f"{value:.0f}" if 1e6 > size >= 10**digits else f"{value:.{digits}g}"
    if "e" in text:
        return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
    return "NaN" if text == "nan" else text


def written(numbers: Array, digits: int, signed: bool = False) -> tuple[str, Array]:
    """The text of a scalar or a small array, and the numbers that a reader takes from it."""
    if numbers.ndim:
        texts, read = zip(*[written(x, digits, signed) for x in numbers], strict=True)
        return f"[{', '.join(texts)}]", np.array(read)
    if type(numbers) is not np.float64 and numbers.dtype.kind != "f":
        return str(numbers), numbers
    number = float(numbers)
    text = format_number(number if signed else number + 0.0, digits)  # -0 seldom matters.
    return text, np.float64(float(text))


def format_bound(size: float) -> str:
    """`≤0.32`. It is rounded up, or it would be no bound."""
    if not 0 < size < 1e308:
        return number(size, 2)
    mantissa, exponent = (nearest := f"{size:.1e}").split("e")
    is_short = float(nearest) < size * (1 - 1e-7)
    return "≤" + number(float(f"{float(mantissa) + 0.1 * is_short:.1f}e{exponent}"), 2)


@functools.lru_cache(maxsize=4096)
def format_shape(shape: Shape) -> str:
    return f"⟨{'×'.join(map(str, shape))}⟩"


def format_value(kept: Kept, scale: float = 1) -> str:
    """`6`, `[1, 2]`, or `⟨32×64⟩` for an array that is too large to spell out."""
    spec = kept.spec
    if isinstance(kept, Summary) or spec.size > SPELLED_OUT or not spec.size:
        return format_shape(spec.shape)
    values = fetched(kept.array) if scale == 1 else fetched(kept.array).astype(float) / scale
    return written(values, ARRAY_DIGITS if spec.ndim else SCALAR_DIGITS)[0]


class HeatMap(NamedTuple):
    rows: int
    columns: int
    block: list[int]  # How many rows and columns of the array a cell covers.
    bits: int
    cells: str  # In base64.


def heat_map(tensor: Tensor) -> HeatMap:
    """The array as a small matrix. Where a cell covers several elements, it shows the largest."""
    cells = tensor.array.reshape(-1, tensor.shape[-1])
    cells = cells if cells.dtype.kind == "f" else cells.astype(np.float64)
    block = []
    for axis, most in enumerate((HEAT_MAP_SIDE, max(HEAT_MAP_SIDE * 2, 128 // len(cells)))):
        block.append(-(-cells.shape[axis] // most))
        if block[axis] > 1:
            starts = np.arange(0, cells.shape[axis], block[axis])
            low = np.minimum.reduceat(cells, starts, axis)
            high = np.maximum.reduceat(cells, starts, axis)
            cells = np.where(-low > high, low, high)
    encoded = base64.b64encode(cells.tobytes()).decode()
    return HeatMap(cells.shape[0], cells.shape[1], block, 8 * cells.itemsize, encoded)


class Details(NamedTuple):
    """Of an array that is too large to spell out. It has no heat map if only a summary was kept."""

    lines: list[str]
    heat: HeatMap | None


@dataclass(slots=True)
class Shown:
    """A value as the pictures show it."""

    index: int
    text: str
    bound: str  # On the size of the elements, where `text` is only the shape.
    exact: str  # Of a scalar: all the digits that it has.
    shape: Shape
    shade: str  # Its largest magnitude, as the colouring by size knows it.
    size: float
    dtype: DType
    original: KeptGradient  # Held, so that its id stays its own.
    # Where `text` spells it out: its numbers with floats in float64, and those that `text` says.
    numbers: Array = None
    read: Array = None

    @property
    def spelled(self) -> str:
        return "" if self.bound else self.text

    @property
    def full(self) -> str:
        return f"{self.text} {self.bound}" if self.bound else self.text


def _scalar(index: int, value: Tensor) -> Shown:
    dtype, own = value.spec.dtype, float(value.array)
    text, size = format_number(own + 0.0), abs(own)
    exact = "" if not size < math.inf else f"{own:.16g}" if dtype.itemsize == 8 else f"{own:.7g}"
    numbers = np.float64(own), np.float64(float(text))
    return Shown(index, text, "", exact, (), _shade(size), size, dtype, value, *numbers)


def _array(index: int, value: KeptGradient) -> Shown:
    # Padding each slice's gradient with its zeros would make a loop over `x[i]` quadratic.
    if isinstance(value, SliceGradient) and math.prod(value.dense_shape) > SPELLED_OUT:
        kept: Kept = value.values
        shape = value.dense_shape
    else:
        kept = made_dense(value)
        shape = kept.spec.shape
    size, dtype = largest(kept), kept.spec.dtype
    shown = Shown(index, format_shape(shape), "", "", shape, _shade(size), size, dtype, value)
    if isinstance(kept, Summary) or not 0 < math.prod(shape) <= SPELLED_OUT:
        shown.bound = format_bound(size)
    else:
        shown.numbers = np.asarray(kept.array, np.float64 if dtype.is_float else None)[()]
        shown.text, shown.read = written(shown.numbers, ARRAY_DIGITS if shape else SCALAR_DIGITS)
    return shown


def _shade(size: float) -> str:
    if 0 < size < math.inf:
        return str(round(SHADES_PER_DECADE * math.log10(size)))
    return "not finite" if size else "zero"


class ValueTable:
    """Describes each array of a scene once, however many boxes and steps show it."""

    def __init__(self) -> None:
        self.entries: list[Shown] = []
        self._by_id: dict[int, Shown] = {}

    def __call__(self, value: KeptGradient) -> Shown:
        return self._by_id.get(id(value)) or self._describe(value)

    def _describe(self, value: KeptGradient) -> Shown:
        if type(value) is Tensor and not value.spec.shape and value.spec.dtype.is_float:
            shown = _scalar(len(self.entries), value)  # A long trace is mostly these.
        else:
            shown = _array(len(self.entries), value)
        self.entries.append(self._by_id.setdefault(id(value), shown))
        return shown

    def details(self, index: int) -> Details:
        kept = made_dense(self.entries[index].original)
        low, high, mean, zeros, infs, nans = statistics(kept)
        size, lines = kept.spec.size, []
        if size > infs + nans:
            lines.append(f"{format_number(low)} to {format_number(high)}")
            lines.append(f"mean {format_number(mean)}")
        counts = {"zero": zeros, "inf": infs, "NaN": nans}
        if counted := ", ".join(f"{count:,} {what}" for what, count in counts.items() if count):
            lines.append(f"{counted} of {size:,}")
        if isinstance(kept, Summary):
            return Details([*lines, "The values were past the limit of bytes."], None)
        return Details(lines, heat_map(kept) if size else None)

    def first_details(self, indices: Iterable[int], cells: int) -> dict[int, Details]:
        """The `details` of these arrays in turn, until their heat maps have this many cells."""
        found: dict[int, Details] = {}
        for index in indices if any(x.bound for x in self.entries) else ():
            if cells <= 0:
                break
            if index not in found and self.entries[index].bound:
                heat = found.setdefault(index, self.details(index)).heat
                cells -= 50 + (heat.rows * heat.columns if heat else 0)
        return found

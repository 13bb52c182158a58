"""`FloatExplorer`: one number in one float format, bit by bit."""

import numbers
from typing import Any

import numpy as np
import traitlets

from autograd_lab.analysis.training.fates import as_format
from autograd_lab.base.location import located
from autograd_lab.dtypes import DTypeLike, Format
from autograd_lab.dtypes.formats import NAMED_FORMATS
from autograd_lab.engine import TensorLike
from autograd_lab.precision.blocks import BlockFormat, format_named
from autograd_lab.views import export
from autograd_lab.views.charts.chart import Chart
from autograd_lab.views.charts.floats import Rounding
from autograd_lab.widgets.base import LabWidget
from autograd_lab.widgets.scales import BlockExplorer


class FloatExplorer(LabWidget):
    """Shows how `format` stores `value`: its bits, its neighbours and its rounding error.

    `format` is a float dtype, its name or a `precision.Format`. Click a bit to flip it. `value`
    and `format` can be set, and follow what is done in the browser.

    With a block format, such as "mxfp4_e2m1", `value` is the vector of one block. The picture then
    has the shared scale and its grid, and a slider that turns the largest value into an outlier.
    That is a `BlockExplorer`, whose `value`, `format`, `scale` and `stored` can only be read.
    """

    _script = "float_explorer.js"
    _styles = ("charts.css", "float_explorer.css")

    _number = traitlets.Unicode("0").tag(sync=True)  # As text, since JSON has no inf or NaN.
    _nan_bits = traitlets.Unicode("").tag(sync=True)  # Which NaN, if flipping bits made one.
    _layout = traitlets.List([5, 10, False, False]).tag(sync=True)

    def __new__(cls, value: Any = 0.1, format: DTypeLike | BlockFormat = "float16") -> Any:
        known = format_named(format)
        return (
            BlockExplorer(value, known) if isinstance(known, BlockFormat) else super().__new__(cls)
        )

    def __init__(self, value: object = 0.1, format: DTypeLike = "float16") -> None:
        super().__init__()
        self.value, self.format = value, format
        self._show({name: layout_of(x) for name, x in NAMED_FORMATS.items()})

    @property
    def value(self) -> float:
        """The number that was asked for."""
        return float(self._number)

    @value.setter
    def value(self, value: object) -> None:
        if isinstance(value, TensorLike | np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if not isinstance(value, numbers.Real):
            raise located(
                TypeError,
                f"FloatExplorer shows one real number, but got: {value!r}. For a vector, make one "
                'with a block format, such as "mxfp4_e2m1".',
            )
        try:
            number = float(value)
        except OverflowError:
            number = 0.0
        if value and not number:
            raise located(
                ValueError, "This number is beyond even float64, which FloatExplorer uses."
            )
        with self.hold_sync():
            self._number, self._nan_bits = export.to_json(number).strip('"'), ""

    @property
    def format(self) -> Format:
        exponent_bits, mantissa_bits, finite, no_nan = self._layout
        return Format(exponent_bits, mantissa_bits, finite=bool(finite), nan=not no_nan)

    @format.setter
    def format(self, format: DTypeLike) -> None:
        if isinstance(format_named(format), BlockFormat):
            raise located(
                TypeError,
                "This explorer shows one number, and a block format needs a vector. Make another: "
                f"FloatExplorer(values, {format!r}).",
            )
        with self.hold_sync():
            self._layout, self._nan_bits = layout_of(as_format(format)), ""

    @property
    def _rounding(self) -> Rounding:
        return Rounding(self.value, self.format, self._nan_bits)

    @property
    def stored(self) -> float:
        """`value` rounded to the format."""
        return self._rounding.stored

    @property
    def error(self) -> float:
        """`stored - value`."""
        return self.stored - self.value

    @property
    def bits(self) -> str:
        """The sign, exponent and mantissa bits, with a space between them."""
        return self._rounding.bits

    @property
    def neighbours(self) -> tuple[float, float]:
        """The format's numbers just below and just above `stored`."""
        return self._rounding.neighbours

    def _summary(self) -> str:
        return f"{self._rounding.headline}, bits {self.bits}"

    def _charts(self) -> list[Chart]:
        return self._rounding.charts()


def layout_of(format: Format) -> list[int]:
    """What the browser's `FloatFormat` is made from."""
    return [format.exponent_bits, format.mantissa_bits, format.finite, not format.nan]

"""The scene of one block: its scale, the grid under its values, and the cost of an outlier."""

import math
from typing import NamedTuple

import numpy as np

from autograd_lab.analysis.wording import number, percent
from autograd_lab.dtypes import as_dtype
from autograd_lab.engine import as_tensor
from autograd_lab.precision import BlockFormat, quantize
from autograd_lab.precision.blocks import scaled_blocks
from autograd_lab.precision.rounding import INT8, largest
from autograd_lab.views.charts.chart import Axis, Chart, Key, Mark, Panel, linear_axis, mark


class ScaledBlock(NamedTuple):
    values: np.ndarray
    format: BlockFormat

    @property
    def stored(self) -> np.ndarray:
        return quantize(self.values, self.format).numpy()

    @property
    def scale(self) -> float:
        x = as_tensor(self.values)
        return scaled_blocks(x, abs(x).max(), self.format)[1].item()

    @property
    def elements(self) -> np.ndarray:
        """Every number of the element format."""
        dtype = as_dtype(self.format.element)
        if dtype is INT8 or not dtype.format:
            return np.arange(-128.0, 128)
        sizes = [0.0]
        while sizes[-1] < largest(dtype):
            sizes.append(sizes[-1] + float(dtype.format.spacing(sizes[-1])))
        return np.union1d(sizes, np.negative(sizes))

    @property
    def others(self) -> np.ndarray:
        """Which values are not the largest one."""
        return np.arange(len(self.values)) != np.abs(self.values).argmax()

    def with_outlier(self, factor: float) -> "ScaledBlock":
        return self._replace(values=np.where(self.others, self.values, self.values * factor))

    @property
    def is_clipped(self) -> np.ndarray:
        """Which values lie beyond the grid, by more than the rounding of a float32 scale."""
        low, high = self.elements[[0, -1]] * self.scale * (1 + 1e-6)
        return (self.values < low) | (self.values > high)

    @property
    def headline(self) -> str:
        scale = f"The largest value sets the scale to {number(self.scale)}"
        return f"{scale}{self._about_clipping}. {self._about_others}"

    @property
    def _about_clipping(self) -> str:
        (place,) = np.flatnonzero(~self.others)
        if not self.is_clipped[place]:
            return ""
        given, stored = self.values[place], self.stored[place]
        digits = next((n for n in range(3, 9) if number(given, n) != number(stored, n)), 9)
        return f", and is clipped from {number(given, digits)} to {number(stored, digits)}"

    @property
    def _about_others(self) -> str:
        given, stored = self.values[self.others].astype(float), self.stored[self.others]
        error = percent(math.hypot(*(stored - given)) / (math.hypot(*given) or 1))
        lost, clipped = np.sum((given != 0) & (stored == 0)), self.is_clipped[self.others].sum()
        if len(given) == 1:
            fate = "becomes 0" if lost else f"is {'clipped too, and ' * int(clipped)}off by {error}"
            return f"The other value {fate}."
        too = f" {clipped} of them {'are' if clipped > 1 else 'is'} clipped too," if clipped else ""
        zeros = f"{lost or 'none'} of them become{'s' * int(lost < 2)} 0"
        return f"The other {len(given)} are off by {error} in all,{too} and {zeros}."

    def chart(self) -> Chart:
        is_lost = (self.stored == 0) & (self.values != 0)
        panels = [
            self._panel("The whole block", np.full(len(self.values), True), is_lost),
            self._panel("Close up, without the largest value", self.others, is_lost),
        ]
        keys = [
            Key("a value that can be stored", ("muted", 0.5), "tick"),
            Key("given", ("ink", 1), "retried"),
            Key("stored", ("blue", 1), "tick"),
            Key("becomes 0", ("underflow", 1), "skipped"),
        ]
        hue = "underflow" if is_lost.any() else "overflow" if self.is_clipped.any() else "green"
        verdict = hue, self.headline
        caption = (
            "Each row is one value. The lines are the element format's numbers, times the scale."
        )
        return {"panels": panels, "keys": keys, "verdict": verdict, "caption": caption}

    def _panel(self, title: str, shown: np.ndarray, is_lost: np.ndarray) -> Panel:
        given, stored, count = self.values.astype(float), self.stored.astype(float), len(shown)
        reach = 1.1 * float(np.abs([given[shown], stored[shown]]).max()) or self.scale
        grid, rows = self.elements * self.scale, count - np.arange(count)

        def points(hue: str, shape: str, x: np.ndarray, chosen: np.ndarray) -> Mark:
            at = {"x": x[chosen].tolist(), "y": rows[chosen].tolist()}
            return mark("points", (hue, 1), shape=shape, small=shape != "tick", **at)

        moves = [
            (x, y) for i in np.flatnonzero(shown) for x, y in _move(given[i], stored[i], rows[i])
        ]
        marks = [
            mark("rules", ("muted", 0.5), x=grid[np.abs(grid) < reach].tolist()),
            mark(
                "line", ("orange", 1), x=[x for x, _ in moves], y=[y for _, y in moves], width=1.5
            ),
            points("blue", "tick", stored, shown & ~is_lost),
            points("underflow", "skipped", stored, shown & is_lost),
            points("ink", "retried", given, shown),
        ]
        y: Axis = {"low": 0, "high": count + 1, "ticks": []}
        return {
            "title": title,
            "x": linear_axis(-reach, reach),
            "y": y,
            "height": 130,
            "marks": marks,
        }


def _move(given: float, stored: float, row: int) -> list[tuple[float, float | None]]:
    return [(given, float(row)), (stored, float(row)), (stored, None)]

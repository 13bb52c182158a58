"""How many of a step's gradient values a format loses, at any loss scale."""

import math

import numpy as np

from autograd_lab.analysis.training.runs import Layer
from autograd_lab.base.location import located
from autograd_lab.dtypes import DTypeLike, Format, as_dtype

MUCH_FLUSHED = 0.1
"""A layer may lose this share of its values before it counts as trouble."""

PARTS = {"all": ("weights", "outputs"), "weights": ("weights",), "outputs": ("outputs",)}


def as_format(value: DTypeLike) -> Format:
    format = as_dtype(value).format
    if format is None:
        raise located(TypeError, f"Expected a float dtype or a Format, but got: {value!r}")
    return format


def walls(format: Format) -> tuple[int, int]:
    """Values under 2**low round to 0, and those from about 2**high on overflow."""
    return format.min_exponent - format.mantissa_bits - 1, format.max_exponent + 1


class Fates:
    """One of the `PARTS` of a snapshot's layers, as arrays with an entry for each layer.

    `count`, `flushed` and `overflowed` are as measured. Row i of `twin` and `actual` counts the
    values from 2**(first + i) up to twice that. Row i of `below` and `above` counts the twin's on
    each side of 2**(first + i): another scale or format only moves the walls to other rows.
    """

    def __init__(self, layers: list[Layer], part: str) -> None:
        found = [(i, layer[name]) for i, layer in enumerate(layers) for name in PARTS[part]]
        seen = [k for _, x in found for k in (*x["twin"], *x["actual"])] or [0]
        self.first = min(seen)
        totals = np.zeros((3, len(layers)), int)
        bins = np.zeros((2, max(seen) - self.first + 1, len(layers)), int)
        for i, x in found:
            totals[:, i] += x["count"], x["flushed"], x["overflowed"]
            for counts, histogram in zip(bins, (x["twin"], x["actual"]), strict=True):
                counts[[k - self.first for k in histogram], i] += np.fromiter(
                    histogram.values(), int
                )
        self.count, self.flushed, self.overflowed = totals
        self.twin, self.actual = bins
        self.below = np.pad(self.twin, [(1, 0), (0, 0)]).cumsum(axis=0)
        self.above = self.below[-1] - self.below

    def safe_shifts(self, format: Format, is_own: bool) -> tuple[float, float]:
        """The least and the most binades by which the scale could move with no trouble.

        In the step's own format, what was measured at a shift of 0 counts above any prediction.
        """
        low, high = walls(format)
        kept = int((self.below <= MUCH_FLUSHED * self.count).all(axis=1).sum())
        spoilt = int(self.above.any(axis=1).sum())
        if not spoilt:  # The twin has no finite value but 0, so the scale changes nothing.
            return (math.inf, -math.inf) if self.overflowed.any() else (-math.inf, math.inf)
        least, most = low - self.first - kept + 1, high - self.first - spoilt
        if is_own and self.overflowed.any():
            return least, min(most, -1)
        if is_own and (self.flushed > MUCH_FLUSHED * self.count).any():
            return max(least, 1), most
        return (min(least, 0), max(most, 0)) if is_own else (least, most)

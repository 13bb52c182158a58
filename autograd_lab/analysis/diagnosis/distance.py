"""How far an array is from what it should be."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from autograd_lab.dtypes import Array

LARGE = 2**17
"""From so many elements on, an array is worth some trouble to save its memory."""

ANY_FINITE = 1e300
"""The error of finite values is capped at this. So as a limit, it rules out only inf and NaN."""


def pieces(*arrays: Array) -> Iterator[tuple[np.ndarray, ...]]:
    """Their elements side by side in float64, so few at a time that they stay in the cache."""
    if np.size(arrays[0]) < LARGE:
        yield tuple([np.ravel(x).astype(np.float64, copy=False) for x in arrays])
        return
    options: dict[str, Any] = {"op_dtypes": [np.float64] * len(arrays), "casting": "unsafe"}
    iterator: Any = np.nditer(arrays, ("external_loop", "buffered"), buffersize=2**14, **options)
    yield from iterator if len(arrays) > 1 else zip(iterator)


def dot(x: np.ndarray, y: np.ndarray) -> float:
    """`x @ y` for two pieces. BLAS would start threads for it, and on a busy machine crawl."""
    return float(np.einsum("i,i", x, y))


class Reference:
    """The right values, divided by the `largest`. Then float32 can hold a large array of them."""

    def __init__(self, right: Array) -> None:
        right = np.asarray(right)
        self.largest = float(max(-right.min(initial=0.0), right.max(initial=0.0)))
        self.is_finite = math.isfinite(self.largest)
        self.is_usable = 0 < self.largest < math.inf
        self._unit = np.empty_like(right, np.float32 if right.size >= LARGE else np.float64)
        np.divide(right, np.float64(self.largest if self.is_usable else 1), out=self._unit)
        self._norm = (
            math.sqrt(sum(dot(x, x) for (x,) in pieces(self._unit))) if self.is_usable else 0
        )

    @property
    def norm(self) -> float:
        return self._norm * self.largest

    def error(self, values: Array, scale: float = 1.0) -> float:
        """|values / scale - right| / |right| over all elements, or inf if a value is not finite."""
        total = 0.0
        with np.errstate(all="ignore"):
            for got, unit in pieces(values, self._unit):
                apart = got / (scale * self.largest) - unit if self.is_usable else got * 0
                if not math.isfinite(square := dot(apart, apart)) and not np.isfinite(got).all():
                    return math.inf
                total += square
        return min(math.sqrt(total) / self._norm, ANY_FINITE) if self.is_usable else 0.0


def relative_error(values: Array, right: Array) -> float:
    return Reference(right).error(values)

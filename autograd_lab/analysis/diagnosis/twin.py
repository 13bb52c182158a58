"""Judges a recorded step, and variations of it, against its float64 twin."""

import bisect
import functools
import math
from collections.abc import Callable

import numpy as np

from autograd_lab.analysis.diagnosis.replay import Arithmetic, Swaps, Values, replay
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.dtypes import Array
from autograd_lab.program.recording import RecordedNode

SAFE_ERROR = 0.01
"""A scale is safe if it keeps every gradient this close to the twin's."""

HARMFUL_ERROR = 0.05
"""An error above this is worth a finding."""

_ALL_NOISE = 0.4  # Such as a bias before a batch norm, whose true gradient is zero.


def relative_error(value: Array, right: Array) -> float:
    """|value - right| / |right| over all elements, and inf if `value` is not finite."""
    value, right = np.asarray(value, np.float64), np.asarray(right, np.float64)
    if not np.isfinite(value).all():
        return math.inf
    size = np.abs(right).max(initial=0)
    if not 0 < size < math.inf:
        return 0.0
    with np.errstate(all="ignore"):
        error = np.linalg.norm((value - right) / size) / np.linalg.norm(right / size)
    return min(float(error), 1e300)


class Twin:
    """The step in float64, unscaled. An array of errors has the loss's, then each gradient's."""

    def __init__(self, step: RecordedStep, swapped: Swaps | None = None) -> None:
        self.step = step
        self.values = replay(step, Arithmetic.FLOAT64, scale=1.0, swapped=swapped)
        self.results = [step.loss, *step.connected.values()]
        formats = [dtype.format for dtype in step.narrow_dtypes if dtype.format]
        smallest = max([format.smallest_normal for format in formats], default=0)
        # A loss this close to 0 is only misprinted. What matters then is the gradient.
        self._negligible = min(smallest, 2.0**-14)
        self.errors = self.errors_of(step.results)

    @property
    def losses(self) -> tuple[float, float]:
        """The loss as it came out, and as it should be."""
        return self.step.loss.array.item(), self.values[self.step.loss].item()

    def errors_of(self, values: Values, scale: float | None = None) -> np.ndarray:
        scale = self.step.scale if scale is None else scale
        loss, *gradients = self.results
        errors = [relative_error(values[loss], self.values[loss])]
        if max(np.abs(x[loss]).max() for x in (values, self.values)) < self._negligible:
            errors[0] = 0.0 if math.isfinite(errors[0]) else math.inf
        for value in gradients:
            unscaled = np.asarray(values[value], np.float64) / scale
            errors.append(relative_error(unscaled, self.values[value]))
        return np.array(errors)

    def errors_with(self, arithmetic: Arithmetic, where: Callable[[RecordedNode], bool]) -> Array:
        """The errors if some of the ops used `arithmetic`."""
        return self.errors_of(replay(self.step, arithmetic, where))

    def errors_after(self, first: int, arithmetic: Arithmetic) -> np.ndarray:
        """The errors if the ops from number `first` on used `arithmetic`."""
        return self.errors_with(arithmetic, lambda node: node.index >= first)

    @functools.cached_property
    def noise(self) -> np.ndarray:
        """The errors that rounding alone would leave, if no exponent ever ran out."""
        return self.errors_after(0, Arithmetic.UNBOUNDED)

    @property
    def allowed(self) -> np.ndarray:
        """The most error that each result may have before it is worth a finding."""
        return allowance(self.noise, HARMFUL_ERROR)

    def harmed(self, errors: np.ndarray) -> bool:
        """Whether overflow or underflow has done real harm to a result."""
        return bool(errors.max() > HARMFUL_ERROR and (errors > self.allowed).any())

    def point_of_no_return(
        self, arithmetic: Arithmetic, bad: Callable[[Array], bool]
    ) -> RecordedNode:
        """The first op after which even `arithmetic` for all the rest leaves `bad` errors."""

        def is_too_late(node: RecordedNode) -> bool:
            return bad(self.errors_after(node.index + 1, arithmetic))

        nodes = self.step.nodes
        return nodes[bisect.bisect_left(nodes, True, hi=len(nodes) - 1, key=is_too_late)]

    def is_sound(self, result: int) -> bool:
        """Whether a result is more than rounding noise, and unharmed by its dtype's range."""
        if self.errors[result] <= HARMFUL_ERROR:
            return True
        return bool(self.errors[result] <= 2 * self.noise[result] < 2 * _ALL_NOISE)

    def worst(self, errors: np.ndarray) -> float:
        """The largest error, leaving out results that are nothing but rounding noise."""
        counts = np.isinf(errors) | np.isinf(self.noise) | (self.noise < _ALL_NOISE)
        return float(errors[counts].max() if counts.any() else errors.max())


def allowance(noise: np.ndarray, tolerance: float) -> np.ndarray:
    """The most error that each result may have: `tolerance`, or what its noise explains."""
    with np.errstate(over="ignore"):
        return np.where(noise < _ALL_NOISE, np.maximum(tolerance, 2 * noise), 1e300)

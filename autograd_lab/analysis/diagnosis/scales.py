"""Tries the backward pass at other loss scales."""

import bisect
import math

import numpy as np

from autograd_lab.analysis.diagnosis.replay import Arithmetic, replay
from autograd_lab.analysis.diagnosis.step import largest_scale
from autograd_lab.analysis.diagnosis.twin import SAFE_ERROR, Twin, allowance

_MOST_POINTS = 42


class ScaleSearch:
    """Finds the powers of two at which nothing overflows and little underflows."""

    def __init__(self, twin: Twin) -> None:
        self.twin = twin
        self._errors: dict[int, np.ndarray] = {}
        self._exponents = range(int(math.log2(largest_scale(twin.step.loss.spec.dtype))) + 1)
        self._first_overflow = 0
        self.safe = self._search()

    def errors_at(self, exponent: int) -> np.ndarray:
        if exponent not in self._errors:
            scale = 2.0**exponent
            values = replay(self.twin.step, scale=scale)
            self._errors[exponent] = self.twin.errors_of(values, scale)
        return self._errors[exponent]

    def _search(self) -> range:
        # No scale changes the forward pass, so its error is the floor for all of them.
        floor = self.twin.errors_after(self.twin.step.forward_count, Arithmetic.UNBOUNDED)
        if np.isinf(floor).any() or self.twin.harmed(floor):
            return range(0)
        allowed = allowance(floor, SAFE_ERROR)

        def accurate(exponent: int) -> bool:
            return bool((self.errors_at(exponent) <= allowed).all())

        def overflows(exponent: int) -> bool:
            return bool(np.isinf(self.errors_at(exponent)).any())

        end = self._first_overflow = bisect.bisect_left(self._exponents, True, key=overflows)
        # An overflow can also end in a wrong finite value, a little before anything is inf.
        end = next((e + 1 for e in range(end - 1, max(end - 9, -1), -1) if accurate(e)), 0)
        if not end and accurate(0):
            end = bisect.bisect_left(self._exponents, True, key=lambda e: not accurate(e))
        return range(bisect.bisect_left(range(end), True, key=accurate), end)

    @property
    def best(self) -> int:
        """An exponent with room on both sides, since gradients change as training goes on."""
        usual = 15
        return usual if usual in self.safe[3:-3] else self.safe[min(len(self.safe) // 2, 15)]

    def curve(self) -> dict[float, float]:
        """The worst error at each scale, from 1 to a little past the first that overflows."""
        used = round(math.log2(self.twin.step.scale))
        shown = self._exponents[: max(self._first_overflow + 2, used + 1)]
        shown = shown[:: -(-len(shown) // _MOST_POINTS)]
        return {2.0**e: self.twin.worst(self.errors_at(e)) for e in shown}

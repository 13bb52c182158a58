"""Tries the backward pass at other loss scales."""

import bisect
import functools
import math
from collections.abc import Callable

import numpy as np

from autograd_lab.analysis.diagnosis.arithmetic import Arithmetic
from autograd_lab.analysis.diagnosis.distance import ANY_FINITE
from autograd_lab.analysis.diagnosis.replay import Variation, from_op
from autograd_lab.analysis.diagnosis.step import largest_scale
from autograd_lab.analysis.diagnosis.twin import SAFE_ERROR, Twin, allowance


class ScaleSearch:
    """Finds the powers of two at which nothing overflows and little underflows."""

    def __init__(self, twin: Twin) -> None:
        self.twin, step = twin, twin.step
        self._errors: dict[float, np.ndarray] = {math.log2(step.scale): twin.errors}
        self._exponents = range(int(math.log2(largest_scale(step.loss.spec.dtype))) + 1)
        self._first_overflow = 0
        self.safe = self._search() if step.seed else range(0)

    def errors_at(self, exponent: int) -> np.ndarray:
        """Complete, unless one of them is inf."""
        if exponent not in self._errors:
            self._errors[exponent] = self.twin.errors_in(Variation(scale=2.0**exponent), ANY_FINITE)
        return self._errors[exponent]

    def _search(self) -> range:
        twin = self.twin
        # No scale changes the forward pass, so its error is the floor for all of them.
        floor = twin.errors_in(from_op(len(twin.step.forward), Arithmetic.UNBOUNDED), ANY_FINITE)
        if np.isinf(floor).any() or twin.harmed(floor):
            return range(0)
        allowed = allowance(floor, SAFE_ERROR)

        def overflows(exponent: int) -> bool:
            return bool(np.isinf(self.errors_at(exponent)).any())

        @functools.cache
        def accurate(exponent: int) -> bool:
            if exponent in self._errors:
                return bool((self._errors[exponent] <= allowed).all())
            return twin.stays_within(allowed, Variation(scale=2.0**exponent))

        room = [row.headroom for row in twin.ranges.rows() if row.phase == "backward"]
        likely = math.floor(math.log2(min([*room, 2.0**128]) * twin.step.scale or 1)) + 1
        end = self._first_overflow = first_true(overflows, len(self._exponents), likely)
        # An overflow can also end in a wrong finite value, a little before anything is inf.
        end = next((e + 1 for e in range(end - 1, max(end - 9, -1), -1) if accurate(e)), 0)
        if not end and accurate(0):
            end = bisect.bisect_left(self._exponents, True, key=lambda e: not accurate(e))
        if not end or accurate(0):
            return range(end)
        return range(bisect.bisect_left(range(end - 1), True, lo=1, key=accurate), end)

    @property
    def best(self) -> int:
        """An exponent with room on both sides, since gradients change as training goes on."""
        usual = 15
        return usual if usual in self.safe[3:-3] else self.safe[min(len(self.safe) // 2, 15)]

    def curve(self) -> dict[float, float]:
        """The worst error at each scale, from 1 to a little past the first that overflows."""
        used = round(math.log2(self.twin.step.scale))
        shown = self._exponents[: max(self._first_overflow + 2, used + 1)]
        is_large = self.twin.step.is_large  # Then a replay is dear, and the search's own must do.
        shown = shown[:: math.ceil(len(shown) / (4 if is_large else 42))]
        known = [e for e in self._errors if e in self._exponents] if is_large else []
        exponents = sorted({*shown, *map(int, known)})
        return {2.0**e: self.twin.worst(self.errors_at(e)) for e in exponents}


def first_true(holds: Callable[[int], bool], count: int, likely: int = 0) -> int:
    """The first number below `count` from which on it `holds`, or `count`. Quick near `likely`."""
    low, high, probe, stride = 0, count, min(max(likely, 0), count - 1), 1
    while low <= probe < high:
        if holds(probe):
            high, probe = probe, probe - stride
        else:
            low, probe = probe + 1, probe + stride
        stride *= 2
    return bisect.bisect_left(range(high), True, lo=low, key=holds)

"""Judges a recorded step, and variations of it, against its float64 twin."""

import bisect
import contextlib
import dataclasses
import math
from collections.abc import Callable

import numpy as np

from autograd_lab.analysis.diagnosis.arithmetic import Arithmetic
from autograd_lab.analysis.diagnosis.distance import ANY_FINITE, LARGE, Reference, relative_error
from autograd_lab.analysis.diagnosis.ranges import RangeMeter
from autograd_lab.analysis.diagnosis.replay import Swaps, Variation, from_op, replay
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.base.caching import cached_property
from autograd_lab.dtypes import Array
from autograd_lab.dtypes.stored import fetched
from autograd_lab.program.recording import RecordedNode, Value

SAFE_ERROR = 0.01
"""A scale is safe if it keeps every gradient this close to the twin's."""

HARMFUL_ERROR = 0.05
"""An error above this is worth a finding."""

LOST_DIGITS = 0.25
"""Healthy bfloat16 and float8 steps stay well below this error overall."""

TWIN = Variation(Arithmetic.FLOAT64, scale=1.0, lifts_clamps=True)

_ALL_NOISE = 0.4  # Such as a bias before a batch norm, whose true gradient is zero.
_AS_GOOD_AS_ZERO = 1e-9  # Of the largest gradient: no more than the twin's own rounding.
_ALL_ROUNDING = 100  # An error that shows that what came out is far larger than the true value.
_FEW = 8  # With fewer elements than this, a gradient may be small by chance,
_SMALL = 0.3  # which means under this share of the largest gradient's norm.


class _Decided(Exception):
    """Ends a replay whose verdict is known."""


class Twin:
    """The step in float64, unscaled. An array of errors has the loss's, then each gradient's."""

    def __init__(self, step: RecordedStep, swapped: Swaps | None = None) -> None:
        self.step = step
        self.gradients = list(step.connected.values())
        self.references: dict[Value, Reference] = {}
        self.forward_error: dict[Value, float] = {}
        self.ranges = RangeMeter(step)
        self.right_loss = math.nan
        self._masks: dict[Value, Array] = {}
        self._places: dict[Value, list[int]] = {x: [0] for x in step.outputs}
        for place, gradient in enumerate(self.gradients, start=1):
            self._places.setdefault(gradient, []).append(place)
        formats = [dtype.format for dtype in step.narrow_dtypes if dtype.format]
        smallest = max([format.smallest_normal for format in formats], default=0)
        # A loss this close to 0 is only misprinted. What matters then is the gradient.
        self._negligible = min(smallest, 2.0**-14) if step.seed else 0
        replay(step, dataclasses.replace(TWIN, swapped=swapped or {}), self._see)
        self.errors = self.errors_in(Variation(swapped=swapped or {}))

    def _see(self, value: Value, stored: Array) -> None:
        right = fetched(stored)
        if value in self._places:
            if self.step.seed is None:  # Such as the logits of tokens that are ruled out.
                self._masks[value] = np.isneginf(right)
            elif value is self.step.loss:
                self.right_loss = right.item()
            self.references[value] = Reference(self._unmasked(value, right))
        self.ranges.see(value, right)
        node = value.maker
        is_forward = node is not None and node.index < len(self.step.forward)
        if node is None or not is_forward:
            return
        # A large weight that is only cast or moved is as good as exact, and slow to compare.
        if (
            not node.op.exact
            or value.spec.size < LARGE
            or any(x in self.forward_error for x in node.inputs)
        ):
            self.forward_error[value] = _forward_error(value, right)

    def _unmasked(self, value: Value, array: Array) -> Array:
        if value in self._masks:
            return np.where(self._masks[value] & np.isneginf(array), 0, array)
        return array

    @property
    def loss(self) -> float:
        """As it came out. NaN if the function returned no scalar."""
        return self.step.loss.array.item() if self.step.seed else math.nan

    @property
    def is_finite(self) -> bool:
        return all(reference.is_finite for reference in self.references.values())

    def errors_in(self, variation: Variation, limits: Array | float = math.inf) -> np.ndarray:
        """The replay ends at the first error above its limit. The errors after it are then 0."""
        errors = np.zeros(1 + len(self.gradients))
        limits = np.broadcast_to(limits, errors.shape)

        def measure(value: Value, array: Array) -> None:
            if value in variation.rounded and np.max(array, initial=0) == math.inf:
                errors[0] = math.inf  # An edit that casts back too early has only moved the fault.
                raise _Decided
            for place in self._places.get(value, ()):
                array = fetched(array)
                right, scale = self.references[value], variation.scale or self.step.scale
                error = right.error(self._unmasked(value, array), scale if place else 1.0)
                if not place and max(np.abs(array).max(), right.largest) < self._negligible:
                    error = 0.0 if math.isfinite(error) else math.inf
                errors[place] = max(errors[place], error)
                if error > limits[place]:
                    raise _Decided

        with contextlib.suppress(_Decided):
            replay(self.step, variation, measure)
        return errors

    def errors_of(self, again: RecordedStep) -> np.ndarray:
        """Those of another run of the same step."""
        pairs = zip(self.step.outputs, again.outputs, strict=True)
        errors = [max(self.references[x].error(self._unmasked(x, y.array)) for x, y in pairs)]
        found = {source.name: gradient for source, gradient in again.connected.items()}
        for source, gradient in self.step.connected.items():
            right, got = self.references[gradient], found.get(source.name)
            errors.append(math.inf if got is None else right.error(got.array, again.scale))
        return np.array(errors)

    def overall(self, errors: np.ndarray) -> float:
        """The loss's error, or that of all the gradients as one vector if that is larger."""
        if not np.isfinite(errors).all():
            return math.inf
        norms = [self.references[gradient].norm for gradient in self.gradients]
        return max(float(errors[0]), math.hypot(*(errors[1:] * norms)) / (math.hypot(*norms) or 1))

    def stays_within(self, limits: Array, variation: Variation) -> bool:
        return bool((self.errors_in(variation, limits) <= limits).all())

    def stays_finite(self, variation: Variation) -> bool:
        return self.stays_within(ANY_FINITE, variation)

    def names_where(self, flags: np.ndarray) -> list[str]:
        """The sources whose gradients are flagged, in an array that is laid out as `errors`."""
        return [x.name for x, flag in zip(self.step.connected, flags[1:], strict=True) if flag]

    @cached_property
    def noise(self) -> np.ndarray:
        """The errors that rounding alone would leave, if no exponent ever ran out."""
        return self.errors_in(from_op(0, Arithmetic.UNBOUNDED))

    @cached_property
    def _harm_of_range(self) -> np.ndarray:
        """The errors that the dtypes' exponents alone would leave, if nothing else were rounded."""
        return self.errors_in(Variation(Arithmetic.RANGE_ONLY))

    @cached_property
    def allowed(self) -> np.ndarray:
        """The most error that each result may have before it is worth a finding."""
        return self._allowed_among(self.errors)

    def _allowed_among(self, errors: np.ndarray) -> np.ndarray:
        """HARMFUL_ERROR or what the noise explains, with the two exceptions to that rule."""
        allowed, counted = allowance(self.noise, HARMFUL_ERROR), errors[self._counts(errors)]
        # Among a large model's hundreds of gradients, one that is a little off does no harm.
        if np.mean(counted > HARMFUL_ERROR) < 0.01 and self.overall(errors) < SAFE_ERROR:
            allowed[(allowed < errors) & (errors <= 2 * HARMFUL_ERROR)] = 2 * HARMFUL_ERROR
        # The noise is one draw. In the real run, rounding may have tipped a near tie the other
        # way, as at a ReLU. Then the range alone does far less harm.
        doubtful = (allowed < errors) & (errors < LOST_DIGITS)
        if doubtful.any() and counted.max() < LOST_DIGITS:
            by_chance = doubtful & (self._harm_of_range < SAFE_ERROR)
            allowed[by_chance] = 2 * errors[by_chance]
        return allowed

    def _counts(self, errors: np.ndarray) -> np.ndarray:
        return ~self.is_zero | np.isinf(errors)

    @cached_property
    def is_zero(self) -> np.ndarray:
        """Which gradients are truly 0, so that their relative errors mean nothing."""
        sizes = np.array([self.references[x].largest for x in self.gradients])
        is_tiny = np.array([False, *(sizes <= _AS_GOOD_AS_ZERO * sizes.max(initial=0))])
        is_tiny &= np.isfinite(self.errors)
        return is_tiny & (self.errors > _ALL_ROUNDING)

    @cached_property
    def is_significant(self) -> np.ndarray:
        """The results whose error says something. A few numbers may be nearly 0 by chance."""
        norms = np.array([self.references[x].norm for x in self.gradients])
        is_many = np.array([x.spec.size >= _FEW for x in self.gradients], bool)
        is_large = norms > _SMALL * norms.max(initial=0)
        return np.array([True, *(is_many | is_large)]) & ~self.is_zero

    def harmed(self, errors: np.ndarray) -> bool:
        """Whether overflow or underflow has done real harm to a result."""
        suspects = self._counts(errors) & (errors > HARMFUL_ERROR)  # If none, no replay is needed.
        return bool(suspects.any() and (errors > self._allowed_among(errors))[suspects].any())

    def is_sound(self, gradient: Value) -> bool:
        """Whether a gradient is more than rounding noise, and unharmed by its dtype's range."""
        place = self._places[gradient][-1]
        if self.errors[place] <= HARMFUL_ERROR or self.is_zero[place]:
            return bool(self.errors[place] <= HARMFUL_ERROR)
        return bool(self.errors[place] <= self.allowed[place] and self.noise[place] < _ALL_NOISE)

    def worst(self, errors: np.ndarray) -> float:
        """The largest error, leaving out results that are nothing but rounding noise."""
        counts = np.isinf(errors) | np.isinf(self.noise) | (self.noise < _ALL_NOISE)
        return float(errors[counts].max() if counts.any() else errors.max())


def _forward_error(value: Value, right: Array) -> float:
    got = value.array
    if not value.spec.dtype.is_float:
        return float(np.mean(got != right)) if value.spec.size else 0.0
    if math.isinf(error := relative_error(got, right)):  # A mask. Only the rest can be compared.
        is_finite = np.isfinite(got) & np.isfinite(right)
        error = relative_error(np.where(is_finite, got, 0), np.where(is_finite, right, 0))
    return error


def allowance(noise: np.ndarray, tolerance: float) -> np.ndarray:
    """The most error that each result may have: `tolerance`, or what its noise explains."""
    with np.errstate(over="ignore"):
        return np.where(noise < _ALL_NOISE, np.maximum(tolerance, 2 * noise), ANY_FINITE)


def point_of_no_return(
    nodes: list[RecordedNode], arithmetic: Arithmetic, saves: Callable[[Variation], bool]
) -> RecordedNode:
    """The first op after which even `arithmetic` for all the rest no longer `saves` the step."""

    def is_too_late(node: RecordedNode) -> bool:
        return not saves(from_op(node.index + 1, arithmetic))

    rounding = [node for node in nodes if not node.op.exact or node.op.key == "cast"] or nodes
    return rounding[bisect.bisect_left(rounding, True, hi=len(rounding) - 1, key=is_too_late)]

"""Runs a step again with a change, and judges it against the twin of the first run."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.analysis.diagnosis import progress
from autograd_lab.analysis.diagnosis.findings import Trial
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.analysis.diagnosis.twin import HARMFUL_ERROR, Twin
from autograd_lab.analysis.layers import layer_path
from autograd_lab.dtypes import Array
from autograd_lab.engine import CAST
from autograd_lab.importers.options import TRIAL


class Outcome(NamedTuple):
    error: float  # Of the loss, or of all gradients as one vector. NaN if the code raised.
    is_cured: bool = False
    layer: str | None = None  # Where the first value overflowed, if one did.


class Trials:
    def __init__(self, twin: Twin, limits: Array) -> None:
        self.twin, self._limits = twin, limits
        self._before = twin.overall(twin.errors)

    def run(self, **precision: Any) -> Outcome:
        """With these fields of `Precision` changed."""
        progress.count_replay()
        try:
            with TRIAL.using(precision):
                again = self.twin.step.again()
        except (RuntimeError, TypeError, AttributeError):  # Such as a product of two dtypes.
            return Outcome(math.nan)
        try:
            errors = self.twin.errors_of(again)
            error = self.twin.overall(errors)
            is_close = error <= min(HARMFUL_ERROR, self._before / 4)
            if is_close or (errors <= self._limits).all():
                return Outcome(error, is_cured=True)
            return Outcome(error, False, _first_overflow(again))
        finally:
            again.release()

    def trial(self, what: str, outcome: Outcome) -> Trial:
        return Trial(what, self._before, outcome.error, "the error")


def _first_overflow(step: RecordedStep) -> str | None:
    for node in step.forward:
        rounds = node.op is CAST or not node.op.exact
        narrow = [y.array for y in node.outputs if rounds and y.spec.dtype.narrow]
        # A mask's -inf is no overflow.
        is_lost = any(
            np.isposinf(y).any() if node.op is CAST else np.isinf(y).any() for y in narrow
        )
        if is_lost and all(np.isfinite(x.array).all() for x in node.inputs):
            return layer_path(node)
    return None

"""How much each batch weighs when gradients are accumulated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from autograd_lab.base.settings import Setting
from autograd_lab.dtypes import FLOAT64
from autograd_lab.engine import Operand, Tensor, as_tensor
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.shapes import stack
from autograd_lab.precision.staged import call_if, warn


@dataclass
class Batch:
    """What `fit` tells the optimizer of the batch whose gradients it is about to get."""

    rows: int
    counts: tuple[Operand, ...] = ()  # How many values each term of the loss is the mean of.
    is_summed: bool = False  # Then a large batch would give the sum of the gradients.

    def take(self) -> tuple[tuple[Operand, ...], bool]:
        """The counts and `is_summed`. They were of one loss, so no later update may see them."""
        found = self.counts or (self.rows,), self.is_summed
        self.counts, self.is_summed = (), False
        return found


BATCH: Setting[Batch | None] = Setting(None)


class Blend(NamedTuple):
    """The accumulator becomes `old * accumulator + new * gradient`."""

    old: Tensor
    new: Tensor
    totals: Tensor
    is_summed: bool


def blend(calls: Tensor, totals: Tensor) -> Blend:
    """After n `calls`, the accumulator holds n times the weighted mean of their gradients.

    For batches that weigh alike that is their plain sum, and both factors are exactly 1. `totals`
    are the counts so far: those of the loss's first term, and those of all its terms. They
    are negative while no call has told its counts.
    """
    batch, calls = BATCH.value, as_tensor(calls, FLOAT64)
    if batch is None:  # Outside `fit`, a call weighs as much as the average one before it.
        counts = where(calls > 0, totals / where(calls > 0, calls, 1), -1)
        one = as_tensor(1.0, FLOAT64)
        return Blend(one, one, totals + counts, False)
    given, is_summed = batch.take()
    terms = [as_tensor(count, FLOAT64) for count in given]
    counts = stack([terms[0], sum(terms[1:], terms[0])])
    totals = where(totals[0] < 0, calls * counts, totals)  # The earlier calls' were not known.
    if len(terms) > 1:
        ours, theirs = counts[1] * totals[0], counts[0] * totals[1]
        call_if(abs(ours - theirs) > 1e-5 * abs(ours), _warn_of_unlike_terms)
    before, after = totals[0], totals[0] + counts[0]
    scale = (calls + 1) / where(after > 0, after, 1)
    old = where(after > 0, scale * before / where(calls > 0, calls, 1), 1)
    return Blend(old, where(after > 0, scale * counts[0], 1), totals + counts, is_summed)


def _warn_of_unlike_terms() -> None:
    warn(
        "With gradient_accumulation_steps, these batches are weighed as the first term of the loss "
        "needs. Its other terms count their targets in other proportions, so the step differs "
        "from that of one large batch."
    )

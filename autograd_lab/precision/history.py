"""What a loss scale has done, in bounded memory.

A compiled step cannot append to a Python list without leaving native code. So each update
writes one row of a small Variable, and Python collects the rows when it is full or when asked.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.distribute.values import shared_state
from autograd_lab.dtypes import FLOAT64
from autograd_lab.engine import Tensor, TensorLike, Variable, bind, with_dtype
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.gathering import SCATTER_SET
from autograd_lab.ops.shapes import stack
from autograd_lab.precision.staged import call_if, precompiled

OUTCOMES = ("fine", "grown", "retried", "skipped")
RECENT_UPDATES = 10_000
MOST_SPANS = 1024
NAMED_REPLICAS = 52
"""The replicas that overflowed are the bits of one float64."""
_ROWS = 256


class Update(NamedTuple):
    """One backward pass at `scale`. A retry has the same `step` as the pass that it repeats.

    `replicas` are the ones whose own gradients were not finite. `loss` is NaN where unknown.
    """

    step: int
    scale: float
    next_scale: float
    outcome: str
    replicas: tuple[int, ...]
    loss: float


class Span(NamedTuple):
    """A run of steps: its range of scales, how often each outcome came, and its mean loss."""

    first_step: int
    last_step: int
    lowest: float
    highest: float
    fine: int
    grown: int
    retried: int
    skipped: int
    replicas: tuple[int, ...]
    loss: float


class History(Sequence[Update]):
    """A loss scale's last 10,000 updates, oldest first, and an overview of all of them.

    Each update has `step`, `scale`, `next_scale`, `outcome`, `replicas` and `loss`. The outcome is
    "fine", "grown", "retried" or "skipped", and `replicas` are the ones that overflowed.
    """

    _unguarded = ("_collected", "_next_step", "_recent", "_tallies", "_steps_per_tally")

    def __init__(self) -> None:
        self.num_replicas = 1
        self._rows = shared_state(np.zeros((_ROWS, 5)), "history")
        self._written = shared_state(0, "history_length")
        self._collected = 0
        self._next_step = 0
        self._recent: collections.deque[Update] = collections.deque(maxlen=RECENT_UPDATES)
        self._tallies: list[_Tally] = []
        self._steps_per_tally = 1

    @property
    def total(self) -> int:
        """How many updates there have been, including those that are no longer kept."""
        self._catch_up()
        return self._collected

    @property
    def steps(self) -> int:
        """How many steps there have been. A step with retries counts once."""
        self._catch_up()
        return self._next_step

    @property
    def counts(self) -> dict[str, int]:
        """How often each outcome has come, over the whole run."""
        self._catch_up()
        return {name: sum(tally.counts[name] for tally in self._tallies) for name in OUTCOMES}

    def since(self, total: int) -> list[Update]:
        """The kept updates that have come since `history.total` was `total`."""
        wanted = max(self.total - total, 0)
        return list(itertools.islice(reversed(self._recent), wanted))[::-1]

    def overview(self) -> list[Span]:
        """The whole run as at most 1,024 spans of equally many steps.

        Each has `first_step`, `last_step`, its `lowest` and `highest` scale, a count under the
        name of each outcome, the `replicas` that overflowed, and the mean `loss`.
        """
        self._catch_up()
        return [tally.span() for tally in self._tallies]

    def __len__(self) -> int:
        self._catch_up()
        return len(self._recent)

    def __getitem__(self, index: Any) -> Any:
        self._catch_up()
        return list(self._recent)[index] if isinstance(index, slice) else self._recent[index]

    def __iter__(self) -> Iterator[Update]:
        self._catch_up()
        return iter(list(self._recent))

    def __repr__(self) -> str:
        counts = "".join(f", {count} {name}" for name, count in self.counts.items() if count)
        return f"History({self.total} updates{counts})"

    def _write(self, overflows: Tensor, *facts: Tensor) -> list[tuple[Variable, Tensor]]:
        """The assignments that add an update. The arguments are those of `_with_row`."""
        self.num_replicas = overflows.size
        before = self._rows.read_value(), self._written.read_value()
        rows, written, is_full = _with_row(*before, overflows, *facts)
        call_if(is_full, self._collect, rows, written)
        return [(self._rows, rows), (self._written, written)]

    def _catch_up(self) -> None:
        self._collect(self._rows, self._written)

    def _collect(self, rows: TensorLike, written: TensorLike) -> None:
        """Takes in the rows not seen yet. Replicas that share this history all bring the same."""
        new = rows.array[np.arange(self._collected, int(written.array)) % _ROWS]
        for scale, next_scale, code, mask, loss in new.tolist():
            outcome, bits = OUTCOMES[int(code)], int(mask)
            replicas = tuple(i for i in range(bits.bit_length()) if bits >> i & 1)
            self._add(Update(self._next_step, scale, next_scale, outcome, replicas, loss))

    def _add(self, update: Update) -> None:
        self._collected += 1
        self._next_step += update.outcome != "retried"
        self._recent.append(update)
        if update.step == MOST_SPANS * self._steps_per_tally:
            pairs = zip(self._tallies[::2], self._tallies[1::2], strict=True)
            self._tallies = [earlier.absorb(later) for earlier, later in pairs]
            self._steps_per_tally *= 2
        if update.step == len(self._tallies) * self._steps_per_tally:
            self._tallies.append(_Tally(update))
        else:
            self._tallies[-1].absorb(_Tally(update))


@precompiled
def _with_row(
    rows: Tensor,
    written: Tensor,
    overflows: Tensor,
    scale: Tensor,
    next_scale: Tensor,
    finite: Tensor,
    retried: Tensor,
    loss: Tensor,
) -> tuple[Tensor, ...]:
    """`rows` and `written` after one more update, and whether the rows are now full."""
    bits = [2.0**i if i < NAMED_REPLICAS else 0.0 for i in range(overflows.size)]
    mask = reductions.sum(where(overflows, np.array(bits), 0))
    outcome = where(finite, where(next_scale > scale, 1, 0), where(retried, 2, 3))
    row = stack([with_dtype(x, FLOAT64) for x in (scale, next_scale, outcome, mask, loss)])
    place = written % _ROWS
    return bind(SCATTER_SET, rows, row, place), written + 1, place == _ROWS - 1


class _Tally:
    """A `Span` that is still being counted."""

    def __init__(self, first: Update) -> None:
        self.first_step = self.last_step = first.step
        self.lowest = self.highest = first.scale
        self.counts = dict.fromkeys(OUTCOMES, 0) | {first.outcome: 1}
        self.replicas = set(first.replicas)
        has_loss = math.isfinite(first.loss) and first.outcome != "retried"
        self.loss_sum, self.loss_count = (first.loss, 1) if has_loss else (0.0, 0)

    def absorb(self, later: _Tally) -> _Tally:
        self.last_step = later.last_step
        self.lowest, self.highest = min(self.lowest, later.lowest), max(self.highest, later.highest)
        self.counts = {name: count + later.counts[name] for name, count in self.counts.items()}
        self.replicas |= later.replicas
        self.loss_sum += later.loss_sum
        self.loss_count += later.loss_count
        return self

    def span(self) -> Span:
        return Span(
            self.first_step,
            self.last_step,
            self.lowest,
            self.highest,
            **self.counts,
            replicas=tuple(sorted(self.replicas)),
            loss=self.loss_sum / self.loss_count if self.loss_count else math.nan,
        )

"""The steps that overflowed lately, kept so that their tapes can be shown."""

from __future__ import annotations

import math
from typing import NamedTuple

from autograd_lab.core.convert import as_tensor
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.tree import flatten
from autograd_lab.diagnosis.saved_step import MOST_BYTES, SavedStep, on_replica
from autograd_lab.precision.history import Update
from autograd_lab.precision.loss_scale import FixedLossScale
from autograd_lab.precision.tape import ScaledTape
from autograd_lab.tracing import Trace, trace

MOST_OVERFLOWS = 16


class Overflow(NamedTuple):
    """A saved step, and its first backward pass, which overflowed."""

    saved: SavedStep
    update: Update

    def replay(self) -> tuple[Trace, bool]:
        """The step's trace at the scale that it tried, and whether it overflows this time too."""
        replica_id = min(self.update.replicas, default=0)
        tape = ScaledTape(FixedLossScale(self.update.scale))
        with self.saved.revisited(), on_replica(self.saved.args, replica_id) as args:
            with trace() as traced:
                with tape:
                    watched = [x for x in flatten(tuple(args))[0] if isinstance(x, Tensor)]
                    tape.watch(watched)
                    loss = as_tensor(self.saved.f(*args))
                gradients = tape.gradient(loss, list(tape.watched_variables()) or watched)
            peaks = [abs(g).max().item() for g in flatten(gradients)[0] if g.size]
        return traced, not all(map(math.isfinite, peaks))


class RecentOverflows(dict[int, Overflow]):
    """By step. The oldest go first, and the newest stays however large it is."""

    def keep(self, saved: SavedStep, updates: list[Update]) -> None:
        """Keeps `saved` if one of the `updates` that its step caused was an overflow."""
        bad = next((u for u in updates if u.outcome in ("retried", "skipped")), None)
        if bad is None:
            return
        self[bad.step] = Overflow(saved, bad)
        room = min(max(MOST_BYTES // max(saved.nbytes, 1), 1), MOST_OVERFLOWS)
        for step in list(self)[:-room]:
            del self[step]

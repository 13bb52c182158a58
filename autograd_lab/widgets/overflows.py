"""The steps that overflowed lately, kept so that their tapes can be shown."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from autograd_lab.analysis.diagnosis.subject import ModelLoss
from autograd_lab.analysis.training.saved_step import MOST_BYTES, SavedStep, on_each_replica
from autograd_lab.base.installed import HAS_THREADS
from autograd_lab.base.tree import flatten
from autograd_lab.engine import Tensor, as_tensor
from autograd_lab.precision.gradients import all_finite
from autograd_lab.precision.history import Update
from autograd_lab.precision.loss_scale import FixedLossScale
from autograd_lab.precision.tape import ScaledTape
from autograd_lab.tracing import Trace, trace

MOST_OVERFLOWS = 16


class Overflow(NamedTuple):
    """A saved step, and its first backward pass, which overflowed."""

    saved: SavedStep
    update: Update

    def replay(self, replicas: int) -> tuple[Trace, bool]:
        """The step's trace at the scale that it tried, and whether it overflows this time too."""
        if not HAS_THREADS:
            return self.saved.revisit(lambda: self._traced(replicas))
        # On a thread of its own, or the trace would charge ops to the line that asked for it.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self.saved.revisit, lambda: self._traced(replicas)).result()

    def _traced(self, replicas: int) -> tuple[Trace, bool]:
        f, args = self.saved.f, self.saved.args
        if isinstance(f, ModelLoss) and replicas > 1:
            args, f = f.shares(replicas), f.on_share

        def step(*args: Any) -> Any:
            tensors = [x for x in flatten(args)[0] if isinstance(x, Tensor)]
            with ScaledTape(FixedLossScale(self.update.scale)) as tape:
                tape.watch(tensors)
                loss = as_tensor(f(*args))
            return tape.gradient(loss, list(tape.watched_variables()) or tensors)

        with trace() as traced:
            gradients = on_each_replica(step, args)
        return traced, not all_finite(gradients)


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

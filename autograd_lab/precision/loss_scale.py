"""Loss scales: the factor that lifts small gradients into a narrow float's range."""

import math
from collections.abc import Iterable
from typing import Self

import numpy as np

from autograd_lab.base.arguments import number_that, whole_number
from autograd_lab.base.config import Config, Configurable
from autograd_lab.base.tree import PyTree
from autograd_lab.distribute.replica import current_replica
from autograd_lab.distribute.values import shared_state
from autograd_lab.dtypes import FLOAT32
from autograd_lab.engine import LEVEL, Tensor, TensorLike, Variable, as_tensor, assign_all, bind
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import isfinite, maximum, minimum, stop_gradient, where
from autograd_lab.ops.shapes import with_shape
from autograd_lab.precision.examples import over_examples
from autograd_lab.precision.gradients import Narrow, all_finite, ceiling, listed, scale_in_use
from autograd_lab.precision.history import History
from autograd_lab.precision.staged import bookkeeping, call_if, precompiled, warn
from autograd_lab.program.stage import StageLevel

PATIENCE = 30
"""How many steps in a row are skipped, with no lower scale left to try, before a warning."""

_LARGEST_SCALE = float(np.finfo(np.float32).max)
_Changes = list[tuple[Variable, Tensor]]


class Attempt(list[PyTree]):
    """The gradients of one backward pass, with what else a tape or an optimizer knows of it."""

    def __init__(
        self,
        gradients: Iterable[PyTree],
        narrow: Narrow = (),
        loss: TensorLike | None = None,
        before_sum: list[PyTree] | None = None,
        will_retry: bool = False,
    ) -> None:
        super().__init__(gradients)
        self.narrow = narrow
        self.loss = loss
        self.before_sum = before_sum  # This replica's own, if the gradients are all replicas' sum.
        self.will_retry = will_retry


class LossScale(Configurable):
    """The base class of loss scales. Calling one gives its value as a float32 Tensor.

    For a rule of your own, keep the value in a Variable, and define `__call__` and `adjust`.
    """

    _family = "loss_scales"
    _updated_by_tape = False  # Lets an optimizer refuse to count the same step again.
    _history: History
    _dead_ends: Variable  # Passes in a row that overflowed with no lower scale left to try.

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        self = super().__new__(cls)  # Here, so that a subclass need not call __init__.
        self._history = History()
        self._dead_ends = shared_state(0, "dead_ends")
        return self

    def __call__(self) -> Tensor:
        raise NotImplementedError("Use FixedLossScale or DynamicLossScale, or define __call__.")

    @property
    def history(self) -> History:
        """Each update's scale and outcome."""
        return self._history

    def update(self, grads: PyTree) -> Tensor:
        """Adjusts the scale after a backward pass, and returns whether `grads` were all finite.

        On replicas every one gets the same answer: an overflow on one is an overflow on all.
        """
        attempt = grads if isinstance(grads, Attempt) else Attempt([listed(grads)])
        with bookkeeping():
            overflows, loss = _ask_all_replicas(attempt)
            finite = ~reductions.any(overflows)
            if attempt.before_sum is not None and overflows.size > 1:
                finite &= all_finite(attempt)  # Finite gradients can still have an infinite sum.
            if self._is_throwaway():
                return finite
            tried = scale_in_use(self(), attempt.narrow)
            following, changes = self._adjusted(finite, ceiling(attempt.narrow))
            following = scale_in_use(following, attempt.narrow)
            retried, dead_ends, hopeless = _judged(
                finite, tried, following, self._dead_ends.read_value(), retries=attempt.will_retry
            )
            changes += self._history._write(overflows, tried, following, finite, retried, loss)
            assign_all([*changes, (self._dead_ends, dead_ends)])
            if attempt.will_retry:
                call_if(hopeless, _warn_of_retries)
            else:
                call_if(hopeless, _warn_of_skips, tried, *[loss] * (attempt.loss is not None))
        return finite

    def adjust(self, finite: Tensor) -> None:
        """A subclass assigns its next value here. To work under `jit`, use `where`, not `if`."""

    def _adjusted(self, finite: Tensor, limit: float) -> tuple[Tensor, _Changes]:
        """The next scale, and any assignments that are still needed to bring it about."""
        self.adjust(finite)
        return self(), []

    def _is_throwaway(self) -> bool:
        return False

    def _state(self) -> dict[str, Variable]:
        """The Variables that a saved model must hold, by name."""
        found = {name.lstrip("_"): v for name, v in vars(self).items() if isinstance(v, Variable)}
        return dict(sorted(found.items()))


LossScaleLike = LossScale | float | str


class FixedLossScale(LossScale):
    """A scale that never changes. It must be finite and at least 1."""

    def __init__(self, value: float) -> None:
        self._value = checked_scale("value", value)

    def __call__(self) -> Tensor:
        return Tensor(np.float32(self._value), FLOAT32.spec(()))

    def _is_throwaway(self) -> bool:
        """Made inside a jitted function. A new history on every call would mean a new trace."""
        stages = [level for level in LEVEL.value.chain() if isinstance(level, StageLevel)]
        return any(level.first_serial < self._dead_ends.serial for level in stages)

    def get_config(self) -> Config:
        return {"value": self._value}


class DynamicLossScale(LossScale):
    """A scale that stays as high as the gradients allow.

    An overflow divides it by `multiplier`, down to 1. After `increment_period` finite steps in a
    row it is multiplied again.
    """

    def __init__(
        self,
        initial_loss_scale: float = 2**15,
        increment_period: int = 2000,
        multiplier: float = 2.0,
    ) -> None:
        self._initial = checked_scale("initial_loss_scale", initial_loss_scale)
        self._period = whole_number("increment_period", increment_period, least=1)
        self._multiplier = number_that(
            "multiplier", multiplier, lambda x: 1 < x <= _LARGEST_SCALE, "a finite number above 1"
        )
        self._scale = shared_state(self._initial, "loss_scale")
        self._good_steps = shared_state(0, "good_steps")

    @property
    def initial_loss_scale(self) -> float:
        return self._initial

    @property
    def increment_period(self) -> int:
        return self._period

    @property
    def multiplier(self) -> float:
        return self._multiplier

    def __call__(self) -> Tensor:
        return self._scale.read_value()

    def adjust(self, finite: Tensor) -> None:
        """Grows or shrinks the scale by the rule above."""
        assign_all(self._by_rule(finite, math.inf)[1])

    def _adjusted(self, finite: Tensor, limit: float) -> tuple[Tensor, _Changes]:
        is_overridden = type(self).adjust is not DynamicLossScale.adjust
        return super()._adjusted(finite, limit) if is_overridden else self._by_rule(finite, limit)

    def _by_rule(self, finite: Tensor, limit: float) -> tuple[Tensor, _Changes]:
        before = self._scale.read_value(), self._good_steps.read_value()
        scale, good_steps = _dynamic_rule(
            finite, *before, period=self._period, multiplier=self._multiplier, limit=limit
        )
        return scale, [(self._scale, scale), (self._good_steps, good_steps)]

    def get_config(self) -> Config:
        return {
            "initial_loss_scale": self._initial,
            "increment_period": self._period,
            "multiplier": self._multiplier,
        }

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, current={float(self._scale.array)})"


@precompiled
def _dynamic_rule(
    finite: Tensor, scale: Tensor, good_steps: Tensor, period: int, multiplier: float, limit: float
) -> tuple[Tensor, ...]:
    """The next scale and count. It has no `if`, so that it can be part of a compiled step."""
    due = good_steps + 1 >= period
    grown, shrunk = scale * multiplier, maximum(minimum(scale, limit) / multiplier, 1)
    if_finite = where(due & isfinite(grown) & (grown <= limit), grown, scale)
    return where(finite, if_finite, shrunk), where(finite & ~due, good_steps + 1, 0)


@precompiled
def _judged(
    finite: Tensor, tried: Tensor, following: Tensor, dead_ends: Tensor, retries: bool
) -> tuple[Tensor, ...]:
    """Whether the pass is repeated, the new count of dead ends, and whether to warn now."""
    lowered = following < tried
    dead_ends = where(finite | lowered, 0, dead_ends + 1)
    hopeless = (dead_ends == 1) & (tried == 1) if retries else dead_ends == PATIENCE
    return lowered & retries, dead_ends, hopeless


_MEAN_OF_EXAMPLES = over_examples("mean_of_examples", reductions.mean)
"""One number for all the examples of every enclosing `vmap`: the history has room for one loss."""


def _ask_all_replicas(attempt: Attempt) -> tuple[Tensor, Tensor]:
    """Which replicas overflowed, and the sum of their losses."""
    replica = current_replica()
    overflowed = ~all_finite(attempt if attempt.before_sum is None else attempt.before_sum)
    loss = as_tensor(math.nan)
    if attempt.loss is not None:
        total = reductions.sum(as_tensor(stop_gradient(attempt.loss), "float32"))
        loss = bind(_MEAN_OF_EXAMPLES, total)
    if replica.num_replicas_in_sync == 1:
        return with_shape(overflowed, (1,)), loss
    is_mine = np.arange(replica.num_replicas_in_sync) == replica.replica_id_in_sync_group
    overflows, loss = replica.all_reduce("sum", (where(overflowed & is_mine, 1.0, 0.0), loss))
    return overflows > 0, loss


_FIND_THE_CAUSE = "al.diagnose(loss_fn) names the op and the line where it first goes wrong."


def _warn_of_retries() -> None:
    warn(
        "The gradients hold inf or NaN even at a loss scale of 1, so no scale can help. They are "
        f"returned as they are: do not apply them. {_FIND_THE_CAUSE}"
    )


def _warn_of_skips(scale: Tensor, loss: Tensor | None = None) -> None:
    if scale == 1:
        cause = "even at a loss scale of 1, so scaling cannot help"
    elif loss is not None and not isfinite(loss):
        cause = "and so does the loss itself, so scaling cannot help"
    else:
        power = math.log2(scale.item())
        shown = f"2**{power:g}" if power % 1 == 0 and power > 10 else f"{scale:g}"
        cause = f'at the fixed loss scale {shown}. Lower it, or use loss_scale="dynamic"'
    warn(
        f"{PATIENCE} steps in a row were skipped, because their gradients hold inf or NaN {cause}. "
        f"Those steps changed no weight. {_FIND_THE_CAUSE}"
    )


def checked_scale(name: str, value: object) -> float:
    wanted = "a number of at least 1 that is finite in float32"
    return number_that(name, value, lambda x: 1 <= x <= _LARGEST_SCALE, wanted)


def as_loss_scale(value: object) -> LossScale:
    """The scale for a number, for "dynamic", or a LossScale itself."""
    if isinstance(value, LossScale):
        return value
    if isinstance(value, str) and value == "dynamic":
        return DynamicLossScale()
    number_that("loss_scale", value, lambda _: True, 'a number, "dynamic" or a LossScale')
    return FixedLossScale(checked_scale("loss_scale", value))

"""Learning rates that change with the step. Give one to an optimizer as its `learning_rate`."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from autograd_lab.base.arguments import flag, non_negative, number, positive, whole_number
from autograd_lab.base.config import Config, Configurable, defined_in
from autograd_lab.base.location import located
from autograd_lab.dtypes import FLOAT64
from autograd_lab.engine import Operand, Tensor, as_tensor
from autograd_lab.ops.arithmetic import ceil, floor, maximum, minimum, where
from autograd_lab.ops.elementary import cos, log


class LearningRateSchedule(Configurable):
    """The base class. Define `__call__(step)` with Tensor ops, so that it can be compiled.

    `step` is the number of updates applied so far. Ours also take an array of steps, for a plot.
    By default the config is the public attributes, so name them as the constructor's arguments.
    """

    _family = "schedules"

    def __call__(self, step: Operand) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, step).")

    def get_config(self) -> Config:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


class _Decay(LearningRateSchedule):
    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
    ) -> None:
        self.initial_learning_rate = non_negative("initial_learning_rate", initial_learning_rate)
        self.decay_steps = positive("decay_steps", decay_steps)
        self.decay_rate = non_negative("decay_rate", decay_rate)
        self.staircase = flag("staircase", staircase)

    def _periods(self, step: Operand) -> Tensor:
        periods = as_tensor(step, FLOAT64) / self.decay_steps
        return floor(periods) if self.staircase else periods


class ExponentialDecay(_Decay):
    """Multiplies the rate by `decay_rate` every `decay_steps`: smoothly, or as a `staircase`."""

    def __call__(self, step: Operand) -> Tensor:
        return self.initial_learning_rate * self.decay_rate ** self._periods(step)


class InverseTimeDecay(_Decay):
    """`initial_learning_rate / (1 + decay_rate * step / decay_steps)`."""

    def __call__(self, step: Operand) -> Tensor:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(step))


class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[0]` up to and including step `boundaries[0]`, then `values[1]`, and so on."""

    def __init__(self, boundaries: Sequence[float], values: Sequence[float]) -> None:
        self.boundaries = [non_negative("boundaries", boundary) for boundary in boundaries]
        self.values = [non_negative("values", value) for value in values]
        if len(self.values) != len(self.boundaries) + 1:
            raise located(
                ValueError,
                f"{len(self.boundaries)} boundaries need {len(self.boundaries) + 1} values, one "
                f"for each stretch, but got {len(self.values)}.",
            )
        if any(a >= b for a, b in itertools.pairwise(self.boundaries)):
            raise located(ValueError, f"`boundaries` must increase, but got: {boundaries!r:.200}")

    def __call__(self, step: Operand) -> Tensor:
        step = as_tensor(step, FLOAT64)
        rate = as_tensor(np.full(step.shape, self.values[0]))
        for boundary, value in zip(self.boundaries, self.values[1:], strict=True):
            rate = where(step > boundary, value, rate)
        return rate


class PolynomialDecay(LearningRateSchedule):
    """Falls to `end_learning_rate` over `decay_steps`: in a straight line if `power` is 1.

    With `cycle` it then jumps back up, and falls toward the next multiple of `decay_steps`.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
    ) -> None:
        self.initial_learning_rate = non_negative("initial_learning_rate", initial_learning_rate)
        self.decay_steps = positive("decay_steps", decay_steps)
        self.end_learning_rate = non_negative("end_learning_rate", end_learning_rate)
        self.power = positive("power", power)
        self.cycle = flag("cycle", cycle)

    def __call__(self, step: Operand) -> Tensor:
        periods = as_tensor(step, FLOAT64) / self.decay_steps
        done = periods / maximum(ceil(periods), 1) if self.cycle else minimum(periods, 1)
        fall = self.initial_learning_rate - self.end_learning_rate
        return self.end_learning_rate + fall * (1 - done) ** self.power


class CosineDecay(LearningRateSchedule):
    """Falls along half a cosine over `decay_steps`, to `alpha` times where it began.

    With a `warmup_target`, the rate first rises to that in a straight line over `warmup_steps`.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        alpha: float = 0.0,
        *,
        warmup_target: float | None = None,
        warmup_steps: int = 0,
    ) -> None:
        self.initial_learning_rate = non_negative("initial_learning_rate", initial_learning_rate)
        self.decay_steps = positive("decay_steps", decay_steps)
        self.alpha = non_negative("alpha", alpha)
        self.warmup_target = warmup_target and non_negative("warmup_target", warmup_target)
        self.warmup_steps = whole_number("warmup_steps", warmup_steps)
        if self.warmup_steps and warmup_target is None:
            raise located(ValueError, "`warmup_steps` needs a `warmup_target` to rise to.")

    def __call__(self, step: Operand) -> Tensor:
        step, start = as_tensor(step, FLOAT64), self.initial_learning_rate
        peak = start if self.warmup_target is None else self.warmup_target
        done = minimum((step - self.warmup_steps) / self.decay_steps, 1)
        rising = start + (peak - start) * step / max(self.warmup_steps, 1)
        return where(step < self.warmup_steps, rising, peak * _fade(_half_cosine(done), self.alpha))


class CosineDecayRestarts(LearningRateSchedule):
    """A cosine decay that starts again, each time `t_mul` times as long and `m_mul` as high."""

    def __init__(
        self,
        initial_learning_rate: float,
        first_decay_steps: float,
        t_mul: float = 2.0,
        m_mul: float = 1.0,
        alpha: float = 0.0,
    ) -> None:
        self.initial_learning_rate = non_negative("initial_learning_rate", initial_learning_rate)
        self.first_decay_steps = positive("first_decay_steps", first_decay_steps)
        self.t_mul = number("t_mul", t_mul, low=1)
        self.m_mul = non_negative("m_mul", m_mul)
        self.alpha = non_negative("alpha", alpha)

    def __call__(self, step: Operand) -> Tensor:
        periods, growth = as_tensor(step, FLOAT64) / self.first_decay_steps, self.t_mul
        if growth == 1:
            restarts = floor(periods)
            done = periods - restarts
        else:  # The lengths are a geometric series. The nudge keeps a restart on its own step.
            restarts = floor(log(1 + periods * (growth - 1)) / math.log(growth) + 1e-12)
            length = growth**restarts
            done = (periods - (length - 1) / (growth - 1)) / length
        height = self.m_mul**restarts * _half_cosine(done)
        return self.initial_learning_rate * _fade(height, self.alpha)


def _half_cosine(done: Tensor) -> Tensor:
    return 0.5 * (1 + cos(math.pi * done))


def _fade(height: Tensor, alpha: float) -> Tensor:
    return alpha + (1 - alpha) * height


__all__ = defined_in(globals())

"""Tapes that start the backward pass from the loss scale instead of from 1."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from autograd_lab.base.tree import flatten, map_leaves
from autograd_lab.dtypes import BOOL
from autograd_lab.engine.backward import Gradient, backpropagate
from autograd_lab.engine.context import MUTED, PHASE
from autograd_lab.engine.convert import as_tensor, beside, widen
from autograd_lab.engine.tensor import LEVEL, Tensor, TensorLike, bind, with_dtype
from autograd_lab.engine.variable import Variable
from autograd_lab.ops.arithmetic import STAND_IN, stop_gradient
from autograd_lab.precision.gradients import Narrow, narrow_dtypes, scale_in_use, unscaled
from autograd_lab.precision.loss_scale import Attempt, FixedLossScale, LossScale
from autograd_lab.precision.staged import bookkeeping
from autograd_lab.precision.usage import SCALE_USAGE
from autograd_lab.transforms.gradient_tape import GradientTape
from autograd_lab.transforms.staging import while_loop

_Targets = Sequence[TensorLike]
_Pass = Callable[..., list[Gradient | None]]
"""One backward pass at a given scale."""


def current_scale(loss_scale: LossScale, narrow: Narrow) -> Tensor:
    with bookkeeping():
        return scale_in_use(loss_scale(), narrow)


class ScaledTape(GradientTape):
    """Makes one scaled backward pass, for an optimizer that checks the gradients itself."""

    def __init__(
        self, loss_scale: LossScale, persistent: bool = False, watch_accessed_variables: bool = True
    ) -> None:
        if not isinstance(loss_scale, LossScale):
            raise ValueError(
                f"`loss_scale` must be an instance of LossScale, but got: {loss_scale!r}"
            )
        super().__init__(persistent, watch_accessed_variables)
        self._loss_scale = loss_scale

    def _backpropagate(
        self,
        targets: _Targets,
        seeds: Sequence[Tensor],
        sources: Sequence[TensorLike],
        keep: bool,
    ) -> list[Gradient | None]:
        def pass_at(scale: Tensor, *, wide: bool, may_repeat: bool) -> list[Gradient | None]:
            """Every rule is linear in its gradient, so scaling the seeds scales the whole pass."""
            with PHASE.using("backward"):
                scaled = [with_dtype(widen(seed) * scale, seed.spec.dtype) for seed in seeds]
                gradients = backpropagate(
                    self._tape, targets, scaled, sources, keep=keep or may_repeat, scale=scale
                )
                return [unscaled(gradient, scale, wide) for gradient in gradients]

        if SCALE_USAGE.value is not None:
            SCALE_USAGE.value.scaled.update(x for x in sources if isinstance(x, Variable))
        return list(map(beside, sources, self._gradients_from(pass_at, targets)))

    def _gradients_from(self, one_pass: _Pass, targets: _Targets) -> list[Gradient | None]:
        scale = current_scale(self._loss_scale, narrow_dtypes(targets))
        return one_pass(scale, wide=True, may_repeat=False)


class LossScaleGradientTape(ScaledTape):
    """A `GradientTape` whose backward pass is scaled, so that small gradients do not underflow.

    It returns unscaled gradients and updates `loss_scale`. While they hold inf or NaN and the
    scale can still go down, it repeats the backward pass, but not the forward one. Give the
    gradients to a plain optimizer, not to a `LossScaleOptimizer` with the same scale.
    """

    def _gradients_from(self, one_pass: _Pass, targets: _Targets) -> list[Gradient | None]:
        loss_scale, narrow = self._loss_scale, narrow_dtypes(targets)
        loss = targets[0] if len(targets) == 1 else None
        may_retry = type(loss_scale) is not FixedLossScale
        loss_scale._updated_by_tape = True
        pass_at = functools.partial(one_pass, wide=False, may_repeat=may_retry)

        def attempt() -> _Try:
            scale = current_scale(loss_scale, narrow)
            gradients = pass_at(scale)
            finite = loss_scale.update(Attempt(gradients, narrow, loss, will_retry=True))
            with bookkeeping():
                again = ~as_tensor(finite, BOOL) & (scale_in_use(loss_scale(), narrow) < scale)
            return _Try(gradients, scale, again)

        if LEVEL.value.staged and may_retry:
            return _retry_in_graph(attempt, pass_at)
        latest = attempt()
        while may_retry and latest.again:
            latest = attempt()
        return latest.gradients


class _Try(NamedTuple):
    gradients: list[Gradient | None]
    scale: Tensor
    again: Tensor  # The same on all replicas, or some would wait in vain for the others.


def _retry_in_graph(attempt: Callable[[], _Try], pass_at: _Pass) -> list[Gradient | None]:
    """The same loop as a `while_loop`. It has no backward rule, and failed passes hold NaN.

    So the gradients take their values from the loop, and their own derivatives from one more
    pass at the final scale. `jit` removes that pass unless something differentiates it.
    """

    def constant_attempt(_previous: object = None) -> _Try:
        return map_leaves(stop_gradient, attempt())

    last = while_loop(lambda latest: latest.again, constant_attempt, constant_attempt())
    last = map_leaves(stop_gradient, last)
    with MUTED.using(True):
        differentiable = flatten(pass_at(last.scale))[0]
    values, structure = flatten(last.gradients)
    return structure.build(
        bind(STAND_IN, *pair) for pair in zip(values, differentiable, strict=True)
    )

"""Tapes that start the backward pass from the loss scale instead of from 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from autograd_lab.base.tree import flatten, map_leaves
from autograd_lab.dtypes import BOOL
from autograd_lab.engine.backward import Gradient, backpropagate
from autograd_lab.engine.context import MUTED, PHASE
from autograd_lab.engine.convert import as_tensor, widen
from autograd_lab.engine.tensor import LEVEL, Tensor, TensorLike, bind, with_dtype
from autograd_lab.ops.arithmetic import STAND_IN, stop_gradient
from autograd_lab.precision.gradients import Narrow, narrow_dtypes, scale_in_use, unscaled
from autograd_lab.precision.loss_scale import Attempt, FixedLossScale, LossScale
from autograd_lab.precision.staged import bookkeeping
from autograd_lab.transforms.gradient_tape import GradientTape
from autograd_lab.transforms.staging import while_loop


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
        targets: Sequence[TensorLike],
        seeds: Sequence[Tensor],
        sources: Sequence[TensorLike],
        keep: bool,
    ) -> list[Gradient | None]:
        scale = current_scale(self._loss_scale, narrow_dtypes(targets))
        return self._pass_at(scale, targets, seeds, sources, keep, wide=True)

    def _pass_at(
        self,
        scale: Tensor,
        targets: Sequence[TensorLike],
        seeds: Sequence[Tensor],
        sources: Sequence[TensorLike],
        keep: bool,
        wide: bool = False,
    ) -> list[Gradient | None]:
        """Every rule is linear in its gradient, so scaling the seeds scales the whole pass."""
        with PHASE.using("backward"):
            seeds = [with_dtype(widen(seed) * scale, seed.spec.dtype) for seed in seeds]
            gradients = backpropagate(self._tape, targets, seeds, sources, keep=keep, scale=scale)
            return [unscaled(gradient, scale, wide) for gradient in gradients]


class LossScaleGradientTape(ScaledTape):
    """A `GradientTape` whose backward pass is scaled, so that small gradients do not underflow.

    It returns unscaled gradients and updates `loss_scale`. While they hold inf or NaN and the
    scale can still go down, it repeats the backward pass, but not the forward one. Give the
    gradients to a plain optimizer, not to a `LossScaleOptimizer` with the same scale.
    """

    def _backpropagate(
        self,
        targets: Sequence[TensorLike],
        seeds: Sequence[Tensor],
        sources: Sequence[TensorLike],
        keep: bool,
    ) -> list[Gradient | None]:
        loss_scale, narrow = self._loss_scale, narrow_dtypes(targets)
        loss = targets[0] if len(targets) == 1 else None
        may_retry = type(loss_scale) is not FixedLossScale
        loss_scale._updated_by_tape = True

        def pass_at(scale: Tensor) -> list[Gradient | None]:
            return self._pass_at(scale, targets, seeds, sources, keep or may_retry)

        def attempt() -> _Outcome:
            scale = current_scale(loss_scale, narrow)
            gradients = pass_at(scale)
            finite = loss_scale.update(Attempt(gradients, narrow, loss, will_retry=True))
            with bookkeeping():
                again = ~as_tensor(finite, BOOL) & (scale_in_use(loss_scale(), narrow) < scale)
            return _Outcome(gradients, scale, again)

        if LEVEL.value.staged and may_retry:
            return _retry_in_graph(attempt, pass_at)
        outcome = attempt()
        while may_retry and outcome.again:
            outcome = attempt()
        return outcome.gradients


class _Outcome(NamedTuple):
    gradients: list[Gradient | None]
    scale: Tensor
    again: Tensor  # The same on all replicas, or some would wait in vain for the others.


def _retry_in_graph(
    attempt: Callable[[], _Outcome], pass_at: Callable[[Tensor], list[Gradient | None]]
) -> list[Gradient | None]:
    """The same loop as a `while_loop`. It has no backward rule, and failed passes hold NaN.

    So the gradients take their values from the loop, and their own derivatives from one more
    pass at the final scale. `jit` removes that pass unless something differentiates it.
    """

    def constant_attempt(_previous: object = None) -> _Outcome:
        return map_leaves(stop_gradient, attempt())

    last = while_loop(lambda outcome: outcome.again, constant_attempt, constant_attempt())
    last = map_leaves(stop_gradient, last)
    with MUTED.using(True):
        differentiable = flatten(pass_at(last.scale))[0]
    values, structure = flatten(last.gradients)
    return structure.build(
        bind(STAND_IN, *pair) for pair in zip(values, differentiable, strict=True)
    )

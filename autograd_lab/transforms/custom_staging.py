"""Makes a custom backward rule outlive the transform under which its closure was made.

The closure holds traced tensors, which mean nothing once their transform has ended. So it is
staged at once, and what it captured, its *residuals*, travel with the op as ordinary inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab.base.location import located
from autograd_lab.base.settings import Setting, setting, using
from autograd_lab.engine import AUTOCAST, MUTED, PHASE, Tensor
from autograd_lab.program.executor import interpret
from autograd_lab.program.stage import read_all, stage, tensors_in
from autograd_lab.transforms.custom_run import CustomCall

Pullback = Callable[[Sequence[Any], list[Tensor], list[Tensor]], list[Any]]
"""From the results' gradients, the inputs and the residuals, to the inputs' gradients."""

_STAGING: Setting[tuple[object, ...]] = setting(())
"""The code of each rule that is being staged."""


def portable(run: CustomCall) -> tuple[list[Tensor], Pullback]:
    """The residuals, and a pullback that works on any level."""
    code, outer = getattr(run.backward, "__code__", run.function), _STAGING.value
    if code in outer:  # The rule calls its own function. Staging that rule too would never end.
        return [], _by_running_again(run)
    specs = [x.spec if x.spec.dtype.is_float else None for x in run.values]
    try:
        with using({MUTED: False, PHASE: "backward", AUTOCAST: None, _STAGING: (*outer, code)}):
            staged = stage(run.pullback, [specs], f"the transform around {run.name}")
    except Exception as error:  # No gradient may ever be asked for, so the error waits.
        return [], _raising(error)

    def pullback(g: Sequence[Any], inputs: list[Tensor], residuals: list[Tensor]) -> list[Any]:
        operands = [*tensors_in(list(g)), *residuals, *read_all(staged.read)]
        return staged.finish(interpret(staged.program, operands))

    return list(staged.captured), pullback


def _by_running_again(run: CustomCall) -> Pullback:
    if run.assigns:
        problem = f"{run.name} assigns to a Variable or draws random numbers, and calls itself."
        return _raising(located(TypeError, f"{problem} Do that outside, and pass the result in."))

    def pullback(g: Sequence[Any], inputs: list[Tensor], residuals: list[Tensor]) -> list[Any]:
        with MUTED.using(True):
            again = run.again(inputs[: len(run.inputs)])
        return again.pullback(g)

    return pullback


def _raising(error: Exception) -> Pullback:
    def pullback(*_: Any) -> list[Any]:
        raise error

    return pullback

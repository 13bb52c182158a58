"""Where an op asks `precision.autocast` whether it must run in float32."""

from __future__ import annotations

from autograd_lab.engine import AUTOCAST, Operand, Tensor, as_float, widen

UNSTABLE = "softmax, norms and losses"


def for_op(name: str, x: Tensor) -> Tensor:
    """The input of the op `name`: in float32 if the rules of autocast list it."""
    rules = AUTOCAST.value
    return widen(x) if rules is not None and name in rules.in_float32 else x


def full_precision(x: Operand) -> Tensor:
    """The input of a softmax, a norm or a loss, which any autocast keeps in float32."""
    return for_op(UNSTABLE, as_float(x))

"""A step first computes all its new values, and then assigns them together or not at all."""

from __future__ import annotations

from collections.abc import Callable

from autograd_lab.engine import LEVEL, READ, Tensor, Variable, bind
from autograd_lab.ops.arithmetic import where

Changes = dict[Variable, Tensor]


def stored(variable: Variable) -> Tensor:
    """The value in the Variable's own dtype, even where it would read as a narrower one."""
    return bind(READ, variable)


def only_if(flag: Tensor, compute: Callable[[], Changes], otherwise: Changes) -> Changes:
    """`compute()` if `flag` holds. Compiled code computes it anyway, and selects with no branch."""
    if not LEVEL.value.staged:
        return compute() if flag else otherwise
    changes = compute()
    return {
        v: where(flag, *[side[v] if v in side else stored(v) for side in (changes, otherwise)])
        for v in changes | otherwise
    }

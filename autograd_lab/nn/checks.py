"""Checks on values, which still run in compiled code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.dtypes import FLOAT64, INT64
from autograd_lab.engine import LEVEL, Tensor, is_eager, with_dtype
from autograd_lab.engine.unrounded import unrounded
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import stop_gradient
from autograd_lab.ops.effects import callback
from autograd_lab.precision.staged import call_if
from autograd_lab.precision.whole_numbers import whole_up_to


def refuse_values(x: Tensor | np.ndarray, is_bad: Callable[[Any], Any], message: str) -> None:
    """Raises if `is_bad(x)` holds anywhere. `{}` in the message stands for the first such value."""

    def check(values: Any) -> None:
        values = np.asarray(values.array if isinstance(values, Tensor) else values)
        with np.errstate(all="ignore"):
            bad = is_bad(values)
        if bad.any():
            raise located(ValueError, message.replace("{}", f"{values[bad].flat[0]:.7g}"))

    if isinstance(x, np.ndarray) or is_eager():
        check(x)
    elif LEVEL.value.staged:  # Compiled code comes back to Python only if something is wrong.
        x = stop_gradient(x)
        call_if(reductions.any(is_bad(x)), check, x)
    else:
        callback(check, x)


def as_integers(x: Tensor, message: str) -> Tensor:
    """`x` in int64. `message` refuses a float that is not whole."""
    x = unrounded(x)
    if x.spec.dtype.is_float:
        refuse_values(x, lambda x: x % 1 != 0, message)
        if x.spec.dtype is not FLOAT64:
            limit = whole_up_to(x.spec.dtype)
            refuse_values(
                x,
                lambda x: abs(x) >= limit,
                f"The integer {{}} is held in {x.spec.dtype}, which rounds those above {limit}, so "
                "it may stand for another. Keep it in an integer dtype all the way, such as int32.",
            )
    return with_dtype(x, INT64)

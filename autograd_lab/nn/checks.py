"""Checks on values, which still run in compiled code, and on what is installed."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.engine import LEVEL, Tensor, is_eager
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import stop_gradient
from autograd_lab.ops.effects import callback
from autograd_lab.precision.staged import call_if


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


def require(library: str, feature: str) -> None:
    if importlib.util.find_spec(library) is None:
        raise located(ImportError, f"{feature} needs {library}. Run `pip install {library}`.")

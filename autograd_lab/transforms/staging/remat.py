"""`remat`: trading time for memory."""

from __future__ import annotations

from typing import Any

from autograd_lab.base.functions import Function, function_name, wrapper_for
from autograd_lab.engine import OBSERVERS, CannotStage
from autograd_lab.program.scopes import scope
from autograd_lab.program.stage import stage
from autograd_lab.transforms.staging.call import call


def remat(f: Function) -> Function:
    """Makes tapes keep only the inputs of `f`, and compute its insides again when going backward.

    The recomputation draws the same random numbers, and repeats no assignment and no callback.
    As under `jit`, Python cannot branch on the values computed inside `f`.
    """
    name = f"remat({function_name(f)})"

    @wrapper_for(f)
    def rematerialised(*args: Any, **kwargs: Any) -> Any:
        if any(observer.inlines_calls for observer in OBSERVERS.value):
            return f(*args, **kwargs)
        try:
            staged = stage(lambda: f(*args, **kwargs), (), "remat")
        except CannotStage:
            return f(*args, **kwargs)
        with scope("call", name):
            return call(staged, (), name, backend=None)

    return rematerialised

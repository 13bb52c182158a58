"""Makes `sqrt(2)` and `ones(3)` give the chosen dtype, where the lab would fall back on float32."""

import ast
import contextlib
import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.base.tree import flatten
from autograd_lab.dtypes import as_dtype
from autograd_lab.engine import LEVEL, TensorLike, as_operand, with_dtype
from autograd_lab.engine.tensor import Level
from playground.inputs import Inputs, as_numbers, makes_tensors
from playground.names import unseen

_PURE = "autograd_lab.numpy", "autograd_lab.ops"  # So that a trial call changes nothing.


def mark(tree: ast.Module, inputs: Inputs) -> None:
    """Every call, since only the running code can tell which function a name stands for."""
    if inputs.dtype == "float32" or makes_tensors(tree):
        return

    def in_dtype(function: Any) -> Any:
        is_ours = inspect.isfunction(function) and (function.__module__ or "").startswith(_PURE)
        return partial(_call_in_dtype, inputs, function) if is_ours else function

    inputs.scope["__in_dtype__"] = in_dtype
    for call in [x for x in ast.walk(tree) if isinstance(x, ast.Call)]:
        marked = ast.Call(ast.Name("__in_dtype__", ast.Load()), [call.func], [])
        call.func = ast.fix_missing_locations(ast.copy_location(marked, call.func))


@unseen
def _call_in_dtype(inputs: Inputs, function: Function, /, *args: Any, **options: Any) -> Any:
    """Trials tell whether a whole number is a value, as in `sqrt(3)`, or a size: `ones(3)`."""
    typed, dtype = partial(function, *args, **options), inputs.dtype
    if any(map(_decides_the_dtype, flatten((args, options))[0])) or "float32" not in _tried(typed):
        return typed()
    # As a rule one operand in the dtype is enough, since the plain numbers beside it take that.
    every = range(len(args))
    for cast in [], *([i] for i in every), every:
        call = partial(_cast, typed, cast, dtype) if cast else partial(typed, dtype=dtype)
        if dtype in (dtypes := _tried(call)) and "float32" not in dtypes:
            for place, x in (*enumerate(args), *options.items()):
                numbers = as_numbers(np.asarray(x.array) if isinstance(x, TensorLike) else x)
                if numbers is not None and (place in cast or numbers.dtype.kind == "f"):
                    inputs.note_rounding(f"{function.__name__}(…)", numbers, dtype)
            return call()
    return typed()


@unseen
def _cast(call: partial[Any], positions: Sequence[int], dtype: str) -> Any:
    """Makes the call with these of its arguments in `dtype`."""
    args = list(call.args)
    for i in positions:
        args[i] = with_dtype(as_operand(args[i]), as_dtype(dtype))
    return call.func(*args, **call.keywords)


def _decides_the_dtype(x: object) -> bool:
    """Floats that have one do, and a dtype. So may a function, which must not run twice."""
    if isinstance(x, TensorLike):
        return x.spec.dtype.is_float
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind == "f"
    if isinstance(x, str):
        return x in ("float32", "f4", "f", "single")
    return not isinstance(x, int | float | range | None)


def _tried(call: Function) -> set[str]:
    """The dtypes of the results, with no tape listening. There are none if the call fails."""
    with contextlib.suppress(Exception), LEVEL.using(Level()):
        return {x.spec.dtype.name for x in flatten(call())[0] if isinstance(x, TensorLike)}
    return set()

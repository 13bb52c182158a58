"""Makes `np.sin(tensor)` call our `sin`, and makes every function that we lack raise."""

import functools
import inspect
import sys
from collections.abc import Collection
from types import ModuleType
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.tree import map_leaves
from autograd_lab.engine import Operand, Tensor, TensorLike, as_operand, is_tracked
from autograd_lab.numpy import _reducing
from autograd_lab.numpy._shared import WAYS_AROUND
from autograd_lab.ops.activations import logsumexp

_OURS: dict[Function, Function] = {np.iscomplexobj: lambda x: False, np.isrealobj: lambda x: True}

_ARRAY_LIBRARIES = {"matplotlib", "mpl_toolkits", "numpy", "pandas", "scipy", "seaborn", "sklearn"}
"""These go on to change in place what NumPy returns to them, so they must get real arrays."""

_OUTPUT_FUNCTIONS = {
    np.array2string, np.array_repr, np.array_str, np.copyto, np.save, np.savetxt, np.savez,
    np.savez_compressed,
}  # fmt: skip
"""These compute nothing. They take a tensor as `np.asarray` does: only if it is not tracked."""

_UFUNC_METHODS: dict[tuple[np.ufunc, str], Function] = {
    (np.add, "reduce"): _reducing.sum,
    (np.multiply, "reduce"): _reducing.prod,
    (np.maximum, "reduce"): _reducing.max,
    (np.minimum, "reduce"): _reducing.min,
    (np.logical_and, "reduce"): _reducing.all,
    (np.logical_or, "reduce"): _reducing.any,
    (np.logaddexp, "reduce"): logsumexp,
    (np.add, "accumulate"): _reducing.cumsum,
    (np.multiply, "accumulate"): _reducing.cumprod,
}


def _called_by_array_library() -> bool:
    caller = sys._getframe(2).f_globals.get("__name__") or ""
    return caller.partition(".")[0] in _ARRAY_LIBRARIES


def _on_arrays(function: Function, args: Any, kwargs: Any) -> Any:
    args, kwargs = map_leaves(
        lambda leaf: np.asarray(leaf) if isinstance(leaf, TensorLike) else leaf, (args, kwargs)
    )
    return function(*args, **kwargs)


def _lacking(name: str) -> TypeError:
    return located(
        TypeError, f"{name} is not supported on tensors, so it has no gradient. {WAYS_AROUND}"
    )


def _call(name: str, ours: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    out = kwargs.pop("out", None)
    try:
        result = ours(*args, **kwargs)
    except TypeError:
        signature = inspect.signature(ours)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join(signature.parameters)
            problem = f"{name} on tensors: {error}. The supported arguments are: {names}."
            raise located(TypeError, problem) from None
        raise
    return result if out is None else _write(name, result, out)


def _write(name: str, result: object, out: object) -> np.ndarray:
    """Serves `array += tensor`, as long as no gradient is lost in the array."""
    target = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if not (isinstance(target, np.ndarray) and isinstance(result, Tensor)) or is_tracked(result):
        raise located(
            TypeError,
            f"{name} cannot write this result in place, as `out=` or `array += tensor` asks: "
            "tensors do not change, and an array cannot carry a gradient. Write `a = a + tensor`.",
        )
    np.copyto(target, np.asarray(result))
    return target


def _outer(ours: Function, first: Operand, second: Operand) -> Any:
    x, y = as_operand(first), as_operand(second)
    return ours(x[(..., *[None] * y.ndim)] if x.ndim else x, y)


def _array_ufunc(
    self: TensorLike, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any
) -> Any:
    if _called_by_array_library():
        return _on_arrays(getattr(ufunc, method), inputs, kwargs)
    ours = _OURS.get(ufunc)
    if method == "__call__" and ours is not None and not kwargs:
        return ours(*inputs)
    name = f"np.{ufunc.__name__}" if hasattr(np, ufunc.__name__) else ufunc.__name__
    if method == "outer":
        name, ours = f"{name}.outer", ours and functools.partial(_outer, ours)
    elif method != "__call__":
        name, ours = f"{name}.{method}", _UFUNC_METHODS.get((ufunc, method))
        kwargs.setdefault("axis", 0)
    if ours is None:
        raise _lacking(name)
    return _call(name, ours, inputs, kwargs)


def _array_function(
    self: TensorLike, function: Function, types: Collection[type], args: Any, kwargs: Any
) -> Any:
    if function in _OUTPUT_FUNCTIONS or _called_by_array_library():
        return _on_arrays(function, args, kwargs)
    name = f"{function.__module__.replace('numpy', 'np', 1)}.{function.__name__}"
    if function not in _OURS:
        raise _lacking(name)
    return _call(name, _OURS[function], args, dict(kwargs))


def serve(module: ModuleType, functions: dict[str, Function]) -> None:
    """Has our `functions` answer for those of the same names in a `module` of NumPy's."""
    _OURS.update({getattr(module, k): f for k, f in functions.items() if hasattr(module, k)})


for _name, _hook in ("__array_ufunc__", _array_ufunc), ("__array_function__", _array_function):
    setattr(TensorLike, _name, _hook)

"""Gives Tensors and Variables the methods of NumPy's arrays."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.engine import Tensor, TensorLike, cast
from autograd_lab.numpy import _creation, _elementwise, _reshaping, _selecting

_SAME_AS_FUNCTION = [
    "all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip", "conj",
    "conjugate", "copy", "cumprod", "cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero",
    "prod", "ravel", "repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes",
    "take", "trace", "var",
]  # fmt: skip


def _reshape(self: TensorLike, *shape: Any, order: str = "C") -> Tensor:
    """The same elements in a new shape, given as one tuple or as separate sizes."""
    return _reshaping.reshape(self, shape[0] if len(shape) == 1 else shape, order)


def _transpose(self: TensorLike, *axes: Any) -> Tensor:
    """Reorders the axes, given as one tuple or one by one. By default it reverses them."""
    return _reshaping.transpose(self, axes[0] if len(axes) == 1 else axes or None)


def _round(self: TensorLike, ndigits: int | None = None) -> Tensor:
    rounded = _elementwise.round(self, ndigits or 0)
    return cast(rounded, int) if ndigits is None else rounded


def _to_numpy(self: TensorLike) -> np.ndarray:
    """`np.asarray`, under the name that matplotlib looks for."""
    return np.asarray(self)


def _in_place(name: str, instead: str) -> Function:
    def refuse(self: TensorLike, *args: object, **kwargs: object) -> NoReturn:
        raise located(
            TypeError, f".{name}() would change the tensor in place. Write `x = {instead}`."
        )

    return refuse


def attach_methods(functions: dict[str, Function]) -> None:
    members = {name: functions[name] for name in _SAME_AS_FUNCTION} | {
        "astype": _creation.astype,
        "compress": lambda self, condition, axis=None: _selecting.compress(condition, self, axis),
        "flatten": _reshaping.ravel,
        "reshape": _reshape,
        "transpose": _transpose,
        "to_numpy": _to_numpy,
        "real": property(_elementwise.real),
        "imag": property(_elementwise.imag),
        "itemsize": property(lambda self: self.spec.dtype.itemsize),
        "__round__": _round,
        "fill": _in_place("fill", "full_like(x, value)"),
        "partition": _in_place("partition", "partition(x, kth)"),
        "put": _in_place("put", "x.at[indices].set(values)"),
        "resize": _in_place("resize", "resize(x, shape)"),
        "sort": _in_place("sort", "sort(x)"),
    }
    for name, member in members.items():
        setattr(TensorLike, name, member)

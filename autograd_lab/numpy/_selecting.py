"""Selecting elements"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lab.base.arguments import one_of
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.engine import Operand, Tensor, as_tensor, bind, filled, promote
from autograd_lab.numpy._reshaping import broadcast_arrays
from autograd_lab.numpy._shared import flat, flat_or_along, known_now, positions, with_axes
from autograd_lab.ops import arithmetic
from autograd_lab.ops.axes import ShapeLike, as_axes, as_axis, as_shape
from autograd_lab.ops.gathering import WRAP_INDEX, as_indices
from autograd_lab.ops.shapes import moveaxis, stack, with_shape
from autograd_lab.ops.slicing import UNSLICE
from autograd_lab.ops.taking import take_along

__all__ = [
    "apply_along_axis", "argwhere", "choose", "compress", "diag", "diagflat", "diagonal",
    "extract", "flatnonzero", "ix_", "nonzero", "select", "take", "take_along_axis", "tril",
    "triu", "unravel_index", "where",
]  # fmt: skip

_COUNTING = "A result whose size depends on the values (try where(mask, x, 0))"


def where(condition: Operand, x: Operand = None, y: Operand = None) -> Any:
    """`x` where `condition` holds and `y` elsewhere, or `nonzero(condition)` without them."""
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise located(ValueError, "where needs both `x` and `y`, or neither.")
    return arithmetic.where(condition, x, y)


def select(
    condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0
) -> Tensor:
    """The choice that goes with the first true condition, element by element."""
    if not len(condlist) == len(choicelist) > 0:
        raise located(ValueError, "select needs one choice for each of at least one condition.")
    out, *choices = promote(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        out = where(condition, choice, out)
    return out


def choose(a: Operand, choices: Operand) -> Tensor:
    """`choices[a[i]][i]` for each place i. A negative index counts from the end."""
    which, *options = broadcast_arrays(as_indices(a), *promote(*choices))
    return take_along_axis(stack(options), which[None], 0)[0]


def take(a: Operand, indices: Operand, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    """The slices at `indices` along `axis`, or the elements of the flattened tensor."""
    one_of("mode", mode, "raise", "wrap", "clip")
    (x, axis), indices = flat_or_along(a, axis), as_indices(indices)
    if mode == "wrap":
        indices = indices % x.shape[axis]
    elif mode == "clip":
        indices = arithmetic.minimum(arithmetic.maximum(indices, 0), x.shape[axis] - 1)
    return take_along(x, indices, axis)


def take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Tensor:
    """Takes from each line along `axis` by that line's own indices, as `argsort` gives them."""
    (x, axis), indices = flat_or_along(arr, axis), as_indices(indices)
    if indices.ndim != x.ndim:
        raise located(
            ValueError,
            f"take_along_axis needs indices with as many axes as the tensor, but got shapes "
            f"{indices.shape} and {x.shape}. Add an axis, as in indices[:, None].",
        )
    index: list[Any] = list(np.indices((*x.shape[:axis], 1, *x.shape[axis + 1 :]), sparse=True))
    index[axis] = indices
    return x[tuple(index)]


def nonzero(a: Operand) -> tuple[Tensor, ...]:
    """The indices of the true elements, axis by axis. Not under `jit` or `vmap`."""
    mask = known_now(as_tensor(with_axes("nonzero", a, 1), bool), _COUNTING)
    return tuple(positions(found, a) for found in np.nonzero(mask))


def flatnonzero(a: Operand) -> Tensor:
    """The indices of the true elements in the flattened tensor. Not under `jit` or `vmap`."""
    return nonzero(flat(a))[0]


def argwhere(a: Operand) -> Tensor:
    """The index of each true element, as a row. Not under `jit` or `vmap`."""
    return positions(np.argwhere(known_now(as_tensor(a, bool), _COUNTING)), a)


def compress(condition: Operand, a: Operand, axis: int | None = None) -> Tensor:
    """The slices along `axis` where `condition` holds. It must be known before `jit` runs."""
    with_axes("The condition of compress", condition, 1, 1)
    return take(a, np.flatnonzero(known_now(condition, _COUNTING)), axis)


def extract(condition: Operand, arr: Operand) -> Tensor:
    """The elements where `condition` holds. It must be known before `jit` runs."""
    return take(arr, np.flatnonzero(known_now(condition, _COUNTING)))


def ix_(*args: Operand) -> tuple[Tensor, ...]:
    """An index that takes every combination of the given rows, columns and so on."""
    lines = [with_axes("ix_", line, 1, 1) for line in args]
    lines = [nonzero(x)[0] if x.spec.dtype.is_bool else as_indices(x) for x in lines]
    ones = (1,) * len(lines)
    return tuple(with_shape(x, (*ones[:i], x.size, *ones[i + 1 :])) for i, x in enumerate(lines))


def unravel_index(indices: Operand, shape: ShapeLike) -> tuple[Tensor, ...]:
    """Indices into a flattened tensor, as indices into one of `shape`."""
    sizes = as_shape(shape)
    places = bind(WRAP_INDEX, as_indices(indices), size=math.prod(sizes))
    return tuple(places // math.prod(sizes[i + 1 :]) % size for i, size in enumerate(sizes))


def _diagonal_places(rows: int, columns: int, offset: int) -> range:
    """Where a diagonal lies in a flattened matrix."""
    row, column = max(-offset, 0), max(offset, 0)
    start, length = row * columns + column, min(rows - row, columns - column)
    return range(start, start + length * (columns + 1), columns + 1) if length > 0 else range(0)


def diagonal(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal across two axes, as a new last axis."""
    x = with_axes("diagonal", a, 2)
    axes = as_axes((axis1, axis2), x.ndim)
    if axes != (x.ndim - 2, x.ndim - 1):
        x = moveaxis(x, axes, (-2, -1))
    *stacks, rows, columns = x.shape
    places = _diagonal_places(rows, columns, offset)
    return with_shape(x, (*stacks, rows * columns))[..., places.start : places.stop : places.step]


def diag(v: Operand, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix, or the matrix that has a vector as its diagonal `k`."""
    x = with_axes("diag", v, 1, 2)
    if x.ndim == 2:
        return diagonal(x, k)
    n = x.size + abs(k)
    elements = bind(UNSLICE, x, windows=((_diagonal_places(n, n, k),),), shape=(n * n,))
    return with_shape(elements, (n, n))


def diagflat(v: Operand, k: int = 0) -> Tensor:
    """The matrix that has all the elements of `v` as its diagonal `k`."""
    return diag(flat(v), k)


def _triangle(name: str, m: Operand, k: int, lower: bool) -> Tensor:
    x = with_axes(name, m, 1)
    mask = np.tri(x.shape[-2 if x.ndim > 1 else 0], x.shape[-1], k, dtype=bool)
    return where(mask if lower else ~mask, x, filled(x.spec.dtype.spec(()), 0))


def tril(m: Operand, k: int = 0) -> Tensor:
    """A copy with zeros above diagonal `k`."""
    return _triangle("tril", m, k, lower=True)


def triu(m: Operand, k: int = 0) -> Tensor:
    """A copy with zeros below diagonal `k`."""
    return _triangle("triu", m, k - 1, lower=False)


def apply_along_axis(
    func1d: Function, axis: int, arr: Operand, *args: Any, **kwargs: Any
) -> Tensor:
    """Calls `func1d` on each line along `axis`, in a Python loop. `vmap` is much faster."""
    x = as_tensor(arr)
    axis = as_axis(axis, x.ndim)
    lines = moveaxis(x, axis, -1)
    outer = lines.shape[:-1]
    results = stack([func1d(lines[index], *args, **kwargs) for index in np.ndindex(outer)])
    own_axes = range(1 - results.ndim, 0)
    results = with_shape(results, (*outer, *results.shape[1:]))
    return moveaxis(results, list(own_axes), [axis + i for i in range(len(own_axes))])

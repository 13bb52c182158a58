"""Sorting and searching"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lab.base.arguments import one_of
from autograd_lab.base.location import located
from autograd_lab.dtypes import BOOL
from autograd_lab.engine import Operand, Tensor, as_tensor, bind, filled, promote
from autograd_lab.engine.convert import placed
from autograd_lab.numpy._selecting import take, take_along_axis
from autograd_lab.numpy._shared import flat, flat_or_along, known_now, positions, with_axes
from autograd_lab.ops.arithmetic import for_comparison
from autograd_lab.ops.axes import as_axis
from autograd_lab.ops.elementwise import elementwise_operands
from autograd_lab.ops.gathering import check_bounds
from autograd_lab.ops.sorting import ARGSORT, SEARCHSORTED

__all__ = [
    "argpartition",
    "argsort",
    "isin",
    "partition",
    "searchsorted",
    "sort",
    "top_k",
    "unique",
]

_KINDS = (None, "stable", "quicksort", "mergesort", "heapsort")


def argsort(
    a: Operand, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Tensor:
    """The indices that would sort along `axis`. It is stable, which suits every `kind`."""
    one_of("kind", kind, *_KINDS)
    x = as_tensor(a)
    x, axis = flat_or_along(x if x.ndim else flat(x), axis)
    return bind(ARGSORT, x, axis=axis)


def sort(
    a: Operand, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Tensor:
    """Sorts along `axis`, NaNs last. Each element's gradient goes back to where it came from."""
    x, axis = flat_or_along(a, axis)
    return take_along_axis(x, argsort(x, axis, kind, stable=stable), axis)


def argpartition(a: Operand, kth: int | Sequence[int], axis: int | None = -1) -> Tensor:
    """The indices that would `partition` along `axis`."""
    x, axis = flat_or_along(a, axis)
    check_bounds(np.asarray(kth), x.shape[axis])
    return argsort(x, axis)


def partition(a: Operand, kth: int | Sequence[int], axis: int | None = -1) -> Tensor:
    """Puts element `kth` in its sorted place, with the smaller ones before it. It sorts fully."""
    x, axis = flat_or_along(a, axis)
    return take_along_axis(x, argpartition(x, kth, axis), axis)


def top_k(x: Operand, k: int, sorted: bool = True, *, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` largest elements along `axis`, largest first, and their indices.

    Of equal ones the earlier comes first, and NaN counts as the largest. It sorts fully, which
    suits `sorted=False` too.
    """
    x, k = with_axes("top_k", x, 1), operator.index(k)
    axis = as_axis(axis, x.ndim)
    length, before = x.shape[axis], (slice(None),) * axis
    if not 0 <= k <= length:
        raise located(ValueError, f"top_k: k must be from 0 to the axis's {length}, not {k}.")
    # Negating would overflow an integer. Reversing both before and after keeps ties in order.
    backward = (*before, slice(None, None, -1))
    indices = length - 1 - argsort(x[backward], axis)[backward][(*before, slice(k))]
    return take_along_axis(x, indices, axis), indices


def searchsorted(a: Operand, v: Operand, side: str = "left", sorter: Operand = None) -> Tensor:
    """Where to insert the values `v` into the sorted vector `a` to keep it sorted."""
    one_of("side", side, "left", "right")
    table, values = elementwise_operands(for_comparison(a, v))
    with_axes("searchsorted", table, 1, 1)
    return bind(SEARCHSORTED, table if sorter is None else table[sorter], values, side=side)


def isin(element: Operand, test_elements: Operand, *, invert: bool = False) -> Tensor:
    """Whether each element is among `test_elements`."""
    x, candidates = promote(*for_comparison(element, test_elements))
    if not candidates.size:
        return placed(filled(BOOL.spec(x.shape), invert), like=x)
    table = sort(flat(candidates))
    nearest = take(table, searchsorted(table, x), mode="clip")
    return nearest != x if invert else nearest == x


def unique(
    ar: Operand,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """The sorted distinct elements, each from its first occurrence. Not under `jit` or `vmap`."""
    x = as_tensor(ar)
    values = known_now(x, "Counting the distinct elements")
    _, *extras = np.unique(values, True, True, True, axis)
    wanted = zip(extras, (return_index, return_inverse, return_counts), strict=True)
    results = take(x, extras[0], axis), *[positions(extra, x) for extra, asked in wanted if asked]
    return results if len(results) > 1 else results[0]

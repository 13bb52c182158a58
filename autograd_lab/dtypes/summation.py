"""Adding up many float32 numbers without losing the later ones.

Added one by one, each term is rounded to the last bit of the total so far: from 2**24 on, adding
1 changes nothing. So a long sum is kept in float64, or added in short pieces.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from autograd_lab.base.installed import IN_PYODIDE
from autograd_lab.dtypes.formats import Array

SHORT = 256
"""So many terms can be added one by one. Even if all round one way, the error is under 1e-5."""

LONG_PRODUCT = 4 * SHORT
"""Up to here a matrix product's sums are not worth cutting into pieces."""

_sum: Callable[..., Array] = np.add.reduce  # `np.sum`, with less overhead.


def total_dtype(dtype: np.dtype, terms: int) -> np.dtype:
    """What to keep a running total of so many `terms` in."""
    return np.dtype(np.float64) if terms > SHORT and dtype == np.float32 else dtype


def add_up(x: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
    """`x.sum(axes)`, accurate along any axes. They are sorted, and counted from the left."""
    # An op's expansion passes a Tensor, for which NumPy's call becomes the op `sum`.
    if isinstance(x, np.ndarray) and x.size > SHORT and axes:
        # Along axes that lie together in memory NumPy adds in pairs, which is accurate and quick.
        in_pairs = axes[0] == x.ndim - len(axes) and x.flags.c_contiguous
        wide = total_dtype(x.dtype, math.prod([x.shape[axis] for axis in axes]))
        if wide != x.dtype and not in_pairs:
            return _sum(x, axes, wide, keepdims=keepdims).astype(x.dtype)
    return _sum(x, axes, keepdims=keepdims)


def product_in_pieces(x: Array, y: Array) -> Array:
    """`x @ y` for matrices, or stacks of them, whose inner axis is long."""
    if IN_PYODIDE:  # Its NumPy has no BLAS: it adds one by one, and float64 is no slower.
        return (x.astype(np.float64) @ y).astype(x.dtype)
    # BLAS cuts a product into short pieces itself, but only if both sides are wide.
    length = SHORT if min(x.shape[-2], y.shape[-1]) < 32 else 32 * SHORT
    count = x.shape[-1] // length
    if count < 4:
        return x @ y
    end = count * length
    lefts = x[..., :end].reshape(*x.shape[:-1], count, length).swapaxes(-2, -3)
    pieces = lefts @ y[..., :end, :].reshape(*y.shape[:-2], count, length, y.shape[-1])
    return add_up(pieces, (pieces.ndim - 3,)) + x[..., end:] @ y[..., end:, :]

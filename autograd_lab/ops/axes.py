"""Reading a `shape` or an `axis` argument in any of the forms that NumPy allows."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.dtypes import Shape

ShapeLike = int | Sequence[int]
AxisLike = int | Sequence[int] | None
"""One axis, several, or None for all of them."""


def as_shape(shape: Any) -> Shape:
    """From a `ShapeLike`, or an array or a Tensor of sizes."""
    several = isinstance(shape, tuple | list | range) or getattr(shape, "ndim", 0) > 0
    return tuple([operator.index(size) for size in (shape if several else (shape,))])


def as_axis(axis: SupportsIndex, ndim: int) -> int:
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise located(
            np.exceptions.AxisError, f"axis {axis} is out of bounds for a tensor with {ndim} axes."
        )
    return axis % ndim


def as_axes(axes: AxisLike, ndim: int) -> tuple[int, ...]:
    """Counted from the left."""
    if axes is None:
        return tuple(range(ndim))
    found = tuple([as_axis(axis, ndim) for axis in as_shape(axes)])
    if len(set(found)) != len(found):
        raise located(ValueError, f"An axis is repeated in {axes}.")
    return found


def sorted_axes(axes: AxisLike, ndim: int) -> tuple[int, ...]:
    return tuple(sorted(as_axes(axes, ndim)))

"""The order of an array's elements in memory, and how to give a copy the same.

NumPy adds in another order, and calls another BLAS routine, if an array is transposed, broadcast
or has gaps. A copy in another dtype gives the same results only if it is laid out alike.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Layout(NamedTuple):
    """Strides, like the start and the length, count elements."""

    axes: list[int]  # Those along which the elements differ, from the longest stride down.
    strides: list[int]
    start: int
    length: int  # Of the memory that it needs.


def layout_like(shape: Sequence[int], strides: Sequence[int]) -> Layout:
    """The same order, directions and repeats. Each gap stays, but shrinks to one element."""
    axes = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    axes.sort(key=lambda axis: -abs(strides[axis]))
    alike, start, length, old_length = list(strides), 0, 1, 1
    for axis in reversed(axes):
        size, stride = shape[axis], strides[axis]
        step = length + (abs(stride) != old_length)
        alike[axis] = step if stride > 0 else -step
        start += 0 if stride > 0 else step * (size - 1)
        length, old_length = step * size, abs(stride) * size
    return Layout(axes, alike, start, length)

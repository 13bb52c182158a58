"""Buffers, and views of them. Reshaping, transposing, slicing and broadcasting move no data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from autograd_lab.dtypes import Shape
from autograd_lab.ops.slicing import Window

Storage = Literal["input", "constant", "output", "temporary", "number"]


@dataclass(eq=False, slots=True)
class Buffer:
    """A run of elements. A "number" needs no memory: it is written into the code.

    Elements are computed with as `dtype`, and lie in memory as `stored`, which may be narrower.
    Only values that fit exactly are stored there, so storing never rounds.
    """

    kind: Storage
    dtype: np.dtype
    size: int
    depth: int = 0  # How many scans and while loops it lives inside.
    value: Any = None
    place: int = -1  # A temporary's byte in the workspace, or an array's turn in the call.
    stored: Any = None

    def __post_init__(self) -> None:
        self.stored = self.dtype if self.stored is None else self.stored

    @property
    def is_narrow(self) -> bool:
        return self.stored != self.dtype

    @property
    def nbytes(self) -> int:
        return self.size * self.stored.itemsize


class View(NamedTuple):
    """Element (i, j) is at `offset + i * strides[0] + j * strides[1]` in the buffer.

    An axis of size 1 always has stride 0, so views of the same elements are equal.
    """

    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0
    moves: tuple[tuple[Buffer, int], ...] = ()  # For each scan around: its counter, and a stride.

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def strided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        strides = [0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + shift, self.moves)

    def transposed(self, axes: Sequence[int]) -> View:
        return self.strided([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def swapped(self) -> View:
        """With the last two axes exchanged."""
        ndim = len(self.shape)
        return self.transposed([*range(ndim - 2), ndim - 1, ndim - 2])

    def broadcast(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        return self.strided(shape, (0,) * (len(shape) - len(self.shape)) + self.strides)

    def with_axis(self, axis: int) -> View:
        """With a new axis of size 1."""
        shape, strides = list(self.shape), list(self.strides)
        shape.insert(axis, 1)
        strides.insert(axis, 0)
        return self.strided(shape, strides)

    def sliced(self, window: Window) -> View:
        shape, strides, shift = [], [], 0
        for entry, stride in zip(window, self.strides, strict=False):
            if isinstance(entry, range):
                shape.append(len(entry))
                strides.append(stride * entry.step)
                shift += stride * entry.start
            else:
                shift += stride * entry
        rest = slice(len(window), None)
        return self.strided([*shape, *self.shape[rest]], [*strides, *self.strides[rest]], shift)

    def along(self, axis: int, entry: int | range) -> View:
        return self.sliced((*map(range, self.shape[:axis]), entry))

    def row(self, counter: Buffer, reverse: bool) -> View:
        """The row that a scan is at."""
        first, stride = self.along(0, self.shape[0] - 1 if reverse else 0), self.strides[0]
        move = (counter, -stride if reverse else stride)
        return first._replace(moves=(*self.moves, move)) if stride else first

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in the same order, or None if no strides can describe that."""
        if shape == self.shape:
            return self
        if self.size <= 1:
            return self.strided(shape, [0] * len(shape))
        (flat,) = merge_axes([self])
        runs = list(zip(flat.shape, flat.strides, strict=True))
        strides, left, stride = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.strided(shape, strides[::-1])


def whole(buffer: Buffer, shape: Shape) -> View:
    """All of a buffer, row after row."""
    strides = [0 if size == 1 else math.prod(shape[i + 1 :]) for i, size in enumerate(shape)]
    return View(buffer, shape, tuple(strides))


def number(value: Any, dtype: np.dtype) -> View:
    return View(Buffer("number", dtype, 1, value=dtype.type(value)), (), ())


def merge_axes(views: Sequence[View]) -> list[View]:
    """Views of one shape, on as few axes as will do for them all: fewer and longer loops."""
    shape: list[int] = []
    columns: list[list[int]] = []
    for axis, size in enumerate(views[0].shape):
        if size == 1:
            continue
        column = [view.strides[axis] for view in views]
        if columns and columns[-1] == [stride * size for stride in column]:
            size *= shape.pop()
            columns.pop()
        shape.append(size)
        columns.append(column)
    return [view.strided(shape, [c[i] for c in columns]) for i, view in enumerate(views)]

"""`Dataset`: a sequence of examples that can be shuffled, batched and gone through again."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from autograd_lab import random
from autograd_lab.base.arguments import whole_number
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.matching import leaves_along
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.data.arrays import Columns, Table, as_arrays, column_names
from autograd_lab.engine import as_tensor
from autograd_lab.ops.shapes import stack

Stream = Callable[[], Iterator[PyTree]]


class Dataset:
    """A sequence of Tensors, or of tuples or dicts of them, in the manner of `tf.data`.

    Make one with `from_tensor_slices`. Each method returns a new Dataset and leaves this one as
    it is, and each `for` loop starts again from the beginning.
    """

    def __init__(
        self, stream: Stream, length: float, table: Table | None = None, batched: bool = False
    ) -> None:
        if not callable(stream):
            raise located(TypeError, "Make a Dataset with Dataset.from_tensor_slices(arrays).")
        # Until `map` needs the values, the stream carries only row numbers into `table`.
        self._stream = stream
        self._length = length  # math.inf if it never ends.
        self._table = table
        self._batched = batched
        self._columns: Columns = {}  # Of the tables that it was made from, for `fit` to check.

    @classmethod
    def from_tensor_slices(cls, tensors: PyTree) -> Dataset:
        """The rows of an array, or of a tuple or dict of arrays of one length. They are copied."""
        table = Table(map_leaves(np.array, as_arrays(tensors, "tensors")))
        dataset = cls(lambda: iter(range(len(table))), len(table), table)
        parts = tensors if type(tensors) is tuple else (tensors,)
        for part, role in zip(parts, ("x", "y"), strict=False):
            dataset._columns |= column_names(part, role)
        return dataset

    def batch(self, batch_size: int, drop_remainder: bool = False) -> Dataset:
        """Stacks each `batch_size` elements. The last batch may be smaller, or be dropped."""
        size = whole_number("batch_size", batch_size, least=1)
        join = _stack_elements if self._table is None else _stack_rows

        def stream() -> Iterator[PyTree]:
            items = self._stream()
            while group := list(itertools.islice(items, size)):
                if len(group) == size or not drop_remainder:
                    yield join(group)

        length = self._length
        if length != math.inf:
            length = length // size if drop_remainder else -(-length // size)
        return self._with(stream, length, batched=True)

    def shuffle(
        self, buffer_size: int, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> Dataset:
        """Draws each element from the next `buffer_size`. For a full shuffle, give the length.

        Without a `seed`, the order follows `autograd_lab.random.seed`.
        """
        size = whole_number("buffer_size", buffer_size, least=1)
        source = random._default if seed is None else random.Generator(seed)
        only_seed = None if reshuffle_each_iteration else source._draw_seed()

        def stream() -> Iterator[PyTree]:
            rng = np.random.default_rng(source._draw_seed() if only_seed is None else only_seed)
            items = self._stream()
            waiting = list(itertools.islice(items, size))
            for item in items:
                place = rng.integers(size)
                yield waiting[place]
                waiting[place] = item
            yield from (waiting[place] for place in rng.permutation(len(waiting)))

        return self._with(stream, self._length)

    def map(self, map_func: Function) -> Dataset:
        """Applies `map_func` to each element. A tuple is passed as separate arguments."""

        def stream() -> Iterator[PyTree]:
            for element in self:
                result = map_func(*element) if type(element) is tuple else map_func(element)
                if isinstance(result, list):  # As in tf.data, `return [x, y]` is a pair.
                    result = tuple(result)
                yield map_leaves(as_tensor, result)

        return self._with(stream, self._length, mapped=True)

    def repeat(self, count: int | None = None) -> Dataset:
        """Goes through the elements `count` times, or for ever."""
        times = math.inf if count is None or count == -1 else whole_number("count", count)

        def stream() -> Iterator[PyTree]:
            done = 0
            while done < times and self._length:
                yield from self._stream()
                done += 1

        return self._with(stream, self._length * times if self._length and times else 0)

    def take(self, count: int) -> Dataset:
        """At most the first `count` elements, or all of them for -1."""
        if count == -1:
            return self
        count = whole_number("count", count)
        return self._with(lambda: itertools.islice(self._stream(), count), min(self._length, count))

    def skip(self, count: int) -> Dataset:
        """All but the first `count` elements."""
        count = whole_number("count", count)
        length = max(self._length - count, 0)
        return self._with(lambda: itertools.islice(self._stream(), count, None), length)

    def as_numpy_iterator(self) -> Iterator[PyTree]:
        """The elements, with NumPy arrays in place of Tensors."""
        return (map_leaves(lambda x: x.numpy(), element) for element in self)

    def _with(
        self, stream: Stream, length: float, batched: bool = False, mapped: bool = False
    ) -> Dataset:
        dataset = Dataset(stream, length, None if mapped else self._table, batched or self._batched)
        dataset._columns = self._columns
        return dataset

    def __iter__(self) -> Iterator[PyTree]:
        return self._stream() if self._table is None else map(self._table.rows, self._stream())

    def __len__(self) -> int:
        if self._length == math.inf:
            raise located(TypeError, "This Dataset repeats for ever. Use .take(n) to end it.")
        return int(self._length)

    def __repr__(self) -> str:
        count = "endless" if self._length == math.inf else self._length
        return f"<Dataset of {count} {'batches' if self._batched else 'elements'}>"


def _stack_rows(group: list[PyTree]) -> np.ndarray:
    if len({np.shape(rows) for rows in group}) > 1:
        raise located(
            ValueError, "Batches of different sizes cannot be batched again. Use drop_remainder."
        )
    return np.array(group)


def _stack_elements(group: list[PyTree]) -> PyTree:
    structure = flatten(group[0])[1]
    parts = [leaves_along(structure, element, "Each element of a batch") for element in group]
    return structure.build([stack(column) for column in zip(*parts, strict=True)])

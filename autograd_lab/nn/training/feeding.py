"""Turns what the user gives `fit` into checked batches of Tensors, one epoch at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from autograd_lab import random
from autograd_lab.base.arguments import number, whole_number
from autograd_lab.base.config import is_ours
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.data.arrays import Table, as_array, as_arrays, is_pandas
from autograd_lab.data.dataset import Dataset
from autograd_lab.engine import Tensor, as_tensor
from autograd_lab.engine.journal import undoing
from autograd_lab.nn.graph import Symbol
from autograd_lab.nn.network import Network

_ROLES = "x", "y", "sample_weight"


def unpack_x_y_sample_weight(data: PyTree) -> tuple[PyTree, PyTree, PyTree]:
    """A batch as `(x, y, sample_weight)`, with None for what it lacks."""
    if type(data) is not tuple:
        return data, None, None
    if not 1 <= len(data) <= 3:
        raise located(
            ValueError,
            f"A batch is x, (x, y) or (x, y, sample_weight), but this one has {len(data)} parts. "
            "Group several inputs in a tuple of their own: ((x1, x2), y).",
        )
    x, y, sample_weight, *_ = *data, None, None
    return x, y, sample_weight


def pack(x: PyTree, y: PyTree, sample_weight: PyTree) -> PyTree:
    if sample_weight is not None:
        return x, y, sample_weight
    return (x, y) if y is not None else (x,) if type(x) is tuple else x


def count_rows(data: PyTree) -> int:
    return len(flatten(data)[0][0])


class Feed:
    """A source of batches. `steps` is how many make an epoch, if that is known."""

    steps: int | None
    shuffle = False
    class_weight: Mapping[int, float] | None = None
    batch_size: int | None = None

    def __init__(self, steps: int | None, check_finite: bool) -> None:
        self.limit = None if steps is None else whole_number("steps", steps, least=1)
        self.check_finite = check_finite
        self._unfinished: Iterator[PyTree] = iter(())

    @staticmethod
    def of(
        model: Network,
        x: PyTree,
        y: PyTree,
        sample_weight: PyTree,
        batch_size: int | None,
        steps: int | None = None,
        check_finite: bool = True,
    ) -> Feed:
        if x is None:
            raise located(TypeError, "There are no data. Pass `x`, and for training `y`.")
        is_array = isinstance(x, list | tuple | dict | str | range) or hasattr(x, "shape")
        if is_array or not isinstance(x, Iterable):
            _check_columns(model, x)
            parts = (
                _as_rows(model, _nested(x, "x", model.inputs, is_chain=model._is_chain)),
                _nested(y, "y", model.outputs, is_chain=model._is_chain),
                _nested(sample_weight, "sample_weight", model.outputs, is_chain=False),
            )
            return _ArrayFeed(pack(*parts), batch_size, steps, check_finite)
        for name, value in ("y", y), ("sample_weight", sample_weight), ("batch_size", batch_size):
            if value is not None:
                raise located(
                    ValueError, f"A Dataset brings its own batches and targets. Leave out `{name}`."
                )
        return _StreamFeed(model, x, steps, check_finite)

    def epoch(self) -> Iterator[PyTree]:
        """All the batches. With a `limit`, that many, going on from where the last epoch ended."""
        batches = self._one_pass() if self.limit is None else self._next(self.limit)
        return batches if self.class_weight is None else map(self._weighted, batches)

    def sample(self) -> PyTree:
        """One batch, without using it up."""
        raise NotImplementedError

    def quiet_period(self, *hooks: object) -> object:
        """A new token if no code of the user's runs between the batches of an epoch, or None."""
        return object() if isinstance(self, _ArrayFeed) and all(map(is_ours, hooks)) else None

    def validation(
        self, model: Network, data: PyTree, split: float, batch_size: int | None, steps: int | None
    ) -> Feed | None:
        """The feed to validate on. A `split` takes its rows out of this one."""
        if number("validation_split", split, 0, 1) and data is not None:
            raise located(ValueError, "Give `validation_data` or `validation_split`, not both.")
        if split:
            data = self._split_off(split)
        if data is None:
            return None
        x, y, weights = unpack_x_y_sample_weight(tuple(data) if isinstance(data, list) else data)
        if not isinstance(x, Dataset | Iterator):
            batch_size = batch_size or self.batch_size
        try:
            return Feed.of(model, x, y, weights, batch_size, steps, self.check_finite)
        except ValueError as error:
            raise ValueError(f"In the validation data: {error}") from None

    def _one_pass(self) -> Iterator[PyTree]:
        raise NotImplementedError

    def _split_off(self, part: float) -> PyTree:
        raise located(ValueError, "`validation_split` needs arrays. Pass `validation_data`.")

    def _next(self, count: int) -> Iterator[PyTree]:
        while count:
            for batch in itertools.islice(self._unfinished, count):
                count -= 1
                yield batch
            if count:
                self._unfinished = self._one_pass()

    def _weighted(self, batch: PyTree) -> PyTree:
        x, y, weights = unpack_x_y_sample_weight(batch)
        if not isinstance(y, Tensor) or y.ndim > 2 or weights is not None:
            raise located(
                ValueError,
                "`class_weight` needs one label for each example, and no `sample_weight`.",
            )
        labels = y.numpy().argmax(-1) if y.size > len(y) else y.numpy().ravel()
        weights = np.ones(len(y), np.float32)
        for label, weight in dict(self.class_weight or {}).items():
            is_of_class = labels == number("A key of class_weight", label)
            weights[is_of_class] = number("class_weight", weight)
        return x, y, as_tensor(weights)


class _ArrayFeed(Feed):
    def __init__(
        self, data: PyTree, batch_size: int | None, steps: int | None, check_finite: bool
    ) -> None:
        super().__init__(steps, check_finite)
        batch_size = 32 if batch_size is None else batch_size
        self.batch_size: int = whole_number("batch_size", batch_size, least=1)
        _check(data, check_finite)
        self.table = Table(data)

    @property
    def steps(self) -> int:  # type: ignore[override]
        return self.limit or math.ceil(len(self.table) / self.batch_size)

    def sample(self) -> PyTree:
        return self.table.rows(np.arange(min(len(self.table), self.batch_size)))

    def _one_pass(self) -> Iterator[PyTree]:
        order = np.arange(len(self.table))
        if self.shuffle and len(order) > self.batch_size:
            np.random.default_rng(random._default._draw_seed()).shuffle(order)
        for start in range(0, len(order), self.batch_size):
            yield self.table.rows(order[start : start + self.batch_size])

    def _split_off(self, part: float) -> PyTree:
        rows = len(self.table)
        kept = math.floor(rows * (1 - part) + 1e-9)
        if not 0 < kept < rows:
            raise located(
                ValueError,
                f"`validation_split={part}` of {rows} examples leaves none on one of the sides.",
            )
        held_out = self.table.part(slice(kept, None))
        self.table = Table(self.table.part(slice(kept)))
        return unpack_x_y_sample_weight(held_out)


class _StreamFeed(Feed):
    """A Dataset, a generator or any other iterable of batches."""

    def __init__(
        self, model: Network, source: Iterable[PyTree], steps: int | None, check_finite: bool
    ) -> None:
        super().__init__(steps, check_finite)
        self.model = model
        self.source, self.steps, self.has_run = source, self.limit, False
        if isinstance(source, Dataset):
            if not source._batched:
                raise located(ValueError, "This Dataset is not in batches. Add .batch(32) to it.")
            if steps is None and source._length == math.inf:
                raise located(
                    ValueError,
                    "This Dataset repeats for ever. Pass `steps_per_epoch` (or `steps`, or "
                    "`validation_steps`) to say when to stop.",
                )
            self.steps = self.limit or len(source)

    def sample(self) -> PyTree:
        if not isinstance(self.source, Iterator):
            with undoing():  # A shuffle must not move its random state on.
                return next(self._one_pass())
        first = next(self._one_pass())
        self.source = itertools.chain([first], self.source)
        return first

    def _one_pass(self) -> Iterator[PyTree]:
        is_empty = True
        for batch in self.source:
            batch = tuple(batch) if isinstance(batch, list) else batch
            parts = zip(unpack_x_y_sample_weight(batch), _ROLES, strict=True)
            x, y, weights = (_nested(part, role, None, is_chain=False) for part, role in parts)
            data = pack(_as_rows(self.model, x), y, weights)
            _check(data, self.check_finite, " of a batch")
            is_empty, self.has_run = False, True
            yield map_leaves(as_tensor, data)
        if is_empty and self.has_run:
            raise located(
                ValueError,
                "The data ran out: a generator can be read only once. Pass a Dataset, or make the "
                "generator endless and give `steps_per_epoch`.",
            )
        if is_empty:
            raise located(ValueError, "The data set is empty: it gave no batches.")


def _nested(value: PyTree, what: str, expected: list[Symbol] | None, is_chain: bool) -> PyTree:
    """Arrays in dicts, tuples and lists. A list may also be the rows of one array."""
    if not isinstance(value, list):
        return None if value is None else as_arrays(value, what)
    holds_arrays = bool(value) and all(getattr(item, "ndim", 0) for item in value)
    if expected is not None and len(expected) > 1:
        is_several = len(value) == len(expected) and not np.isscalar(value[0])
    elif expected is not None:
        is_several = holds_arrays and len(value) == 1 and value[0].ndim >= expected[0].ndim
    else:
        is_several = holds_arrays and (not is_chain or any(map(is_pandas, value)))
    if not is_several:
        return as_array(value, what)
    arrays = [as_array(item, f"{what}[{i}]") for i, item in enumerate(value)]
    return arrays[0] if len(arrays) == 1 else arrays


def _as_rows(model: Network, x: PyTree) -> PyTree:
    """A Dense layer would take a batch of single numbers for the features of one example."""
    is_vector = isinstance(x, np.ndarray) and x.ndim == 1
    return x[:, None] if is_vector and model._needs_features else x


def column_names(x: PyTree) -> list[str] | None:
    return [str(name) for name in x.columns] if is_pandas(x) and x.ndim == 2 else None


def _check_columns(model: Network, x: PyTree) -> None:
    """The weights go with the columns by position."""
    names, known = column_names(x), model._columns
    if names and known and names != known and sorted(names) == sorted(known):
        raise located(
            ValueError,
            f"The columns of x are in another order than in training. Pass x[{known!r:.300}].",
        )


def _check(data: PyTree, check_finite: bool, where: str = "") -> None:
    named = [
        (role, array)
        for role, part in zip(_ROLES, unpack_x_y_sample_weight(data), strict=True)
        for array in flatten(part)[0]
    ]
    if len({len(array) for _, array in named}) > 1:
        lengths = ", ".join(f"{role} has {len(array)}" for role, array in named)
        raise located(
            ValueError,
            f"The data must have one row for each example, but their lengths differ: {lengths}.",
        )
    if not named or not len(named[0][1]):
        raise located(ValueError, f"The data set is empty: x{where} has no rows.")
    for role, array in named:
        if check_finite and array.dtype.kind not in "biu" and array.size:
            _refuse_non_finite(array, role + where)


def _refuse_non_finite(array: np.ndarray, what: str) -> None:
    rows_at_once = max(2**20 // array[0].size, 1)  # A file mapped into memory may be huge.
    for start in range(0, len(array), rows_at_once):
        finite = np.isfinite(array[start : start + rows_at_once])
        if not finite.all():
            row, *rest = np.unravel_index(np.argmin(finite), finite.shape)
            place = [start + int(row), *map(int, rest)]
            kind = "NaN" if np.isnan(array[tuple(place)]) else "inf"
            raise located(
                ValueError,
                f"{what} holds {kind}, first at {place}. Drop those rows or fill the gaps. If "
                "your model or loss expects such values, pass check_finite=False.",
            )

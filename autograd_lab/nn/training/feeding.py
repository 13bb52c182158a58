"""Turns what the user gives `fit` into checked batches of Tensors, one epoch at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from autograd_lab import random
from autograd_lab.base.arguments import number, whole_number
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.data.arrays import Columns, Table, column_names, is_number
from autograd_lab.data.dataset import Dataset
from autograd_lab.engine import as_tensor
from autograd_lab.engine.journal import undoing
from autograd_lab.nn.columns import check_rows
from autograd_lab.nn.network import Network
from autograd_lab.nn.training.batches import (
    check_batch,
    read_arrays,
    read_batch,
    unpack_x_y_sample_weight,
)
from autograd_lab.nn.training.class_weights import ClassWeights
from autograd_lab.nn.training.streams import (
    as_source,
    is_list_of_batches,
    may_run_out,
    refuse_single_example,
)


class Feed:
    """A source of batches. `steps` is how many make an epoch, if that is known."""

    shuffle = False
    class_weights: ClassWeights | None = None
    batch_size: int | None = None

    def __init__(
        self, model: Network, steps: int | None, check_finite: bool, training: bool
    ) -> None:
        self.model, self.check_finite, self.training = model, check_finite, training
        self.limit = None if steps is None else whole_number("steps", steps, least=1)
        self._columns: Columns = {}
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
        *,
        training: bool = False,
        default_size: int = 32,
    ) -> Feed:
        if x is None:
            raise located(TypeError, "There are no data. Pass `x`, and for training `y`.")
        source, is_stream = as_source(model, x, y is not None)
        options = steps, check_finite, training
        if not is_stream:
            size = default_size if batch_size is None else batch_size
            feed = _ArrayFeed(model, read_arrays(model, source, y, sample_weight), size, *options)
            check_rows(source, model._known_columns())
            feed._see_columns(column_names(source, "x") | column_names(y, "y"))
            return feed
        for name, value in ("y", y), ("sample_weight", sample_weight), ("batch_size", batch_size):
            if value is not None:
                raise located(
                    ValueError,
                    "A Dataset, generator or loader brings its own batches and targets. Leave out "
                    f"`{name}`, or pass arrays.",
                )
        return _StreamFeed(model, source, getattr(x, "on_epoch_end", None), *options)

    @property
    def steps(self) -> int | None:
        length = self._length()
        if self.limit is None or length is None:
            return self.limit or length
        return self.limit if self.training else min(self.limit, length)

    def epoch(self) -> Iterator[PyTree]:
        """All the batches, or as many as the `limit`.

        Training then goes on from where the last epoch ended, and starts over when the data run
        out. Anything else starts at the beginning, and reads no example twice.
        """
        self._see_columns(self._columns)  # Those of training may be known only now.
        if self.training and self.limit is not None:
            batches = self._next(self.limit)
        else:
            batches = itertools.islice(self._one_pass(), self.limit)
        return batches if self.class_weights is None else self.class_weights.applied_to(batches)

    def sample(self) -> PyTree:
        """One batch, without using it up."""
        raise NotImplementedError

    def quiet_period(self, *hooks: object) -> object:
        """A new token if no code of the user's runs between the batches of an epoch, or None."""
        homes = [str(getattr(hook, "__module__", "")).partition(".")[0] for hook in hooks]
        is_quiet = not self._runs_users_code() and set(homes) <= {"autograd_lab"}
        return object() if is_quiet else None

    def validation(
        self, data: PyTree, split: float, batch_size: int | None, steps: int | None
    ) -> Feed | None:
        """The feed to validate on. A `split` takes its rows out of this one."""
        if number("validation_split", split, 0, 1) and data is not None:
            raise located(ValueError, "Give `validation_data` or `validation_split`, not both.")
        if split:
            data = self._split_off(split)
        if data is None:
            return None
        if isinstance(data, list):
            has_one_input = self.model._is_chain or len(self.model.inputs or ()) == 1
            lengths = {np.shape(array)[:1] for array in flatten(data)[0]}
            may_be_batches = has_one_input or len(data) > 3 or len(lengths) > 1
            is_batches = may_be_batches and is_list_of_batches(self.model, data)
            data = (data,) if is_batches else tuple(data)
        try:
            x, y, weights = unpack_x_y_sample_weight(data)
            options = batch_size, steps, self.check_finite
            return Feed.of(self.model, x, y, weights, *options, default_size=self.batch_size or 32)
        except ValueError as error:
            raise ValueError(f"In the validation data: {error}") from None

    def _length(self) -> int | None:
        raise NotImplementedError

    def _runs_users_code(self) -> bool:
        return False

    def _see_columns(self, columns: Columns) -> None:
        self._columns = columns
        if columns:
            self.model._see_columns(columns, self.training)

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


class _ArrayFeed(Feed):
    def __init__(self, model: Network, data: PyTree, batch_size: int, *options: Any) -> None:
        super().__init__(model, *options)
        self.batch_size: int = whole_number("batch_size", batch_size, least=1)
        check_batch(data, self.check_finite)
        self.table = Table(data)

    def _length(self) -> int:
        return math.ceil(len(self.table) / self.batch_size)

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
        self, model: Network, source: Iterable[PyTree], after_epoch: Function | None, *options: Any
    ) -> None:
        super().__init__(model, *options)
        self.source, self.after_epoch, self.has_run = source, after_epoch, False
        self._sampled: Iterator[PyTree] | None = None  # A pass that the first epoch must finish.
        if isinstance(source, Dataset):
            if not source._batched:
                raise located(ValueError, "This Dataset is not in batches. Add .batch(32) to it.")
            if self.limit is None and source._length == math.inf:
                raise located(
                    ValueError,
                    "This Dataset repeats for ever. Pass `steps_per_epoch` (or `steps`, or "
                    "`validation_steps`) to say when to stop.",
                )
            self._see_columns(source._columns)

    def epoch(self) -> Iterator[PyTree]:
        is_used, count = self.has_run and isinstance(self.source, Iterator), 0
        for batch in super().epoch():
            count += 1
            yield batch
        if is_used and count < (self.limit or 0):  # This validation would differ from the last.
            raise _ran_out()
        if self.after_epoch is not None and self.training:  # A Keras Sequence shuffles here.
            self.after_epoch()

    def sample(self) -> PyTree:
        if not may_run_out(self.source):
            with undoing():  # A shuffle must not move its random state on.
                return next(self._one_pass())
        batches = self._one_pass()
        first = next(batches)
        self._sampled = itertools.chain([first], batches)
        return first

    def _runs_users_code(self) -> bool:
        return type(self.source) is not Dataset or self.source._table is None

    def _length(self) -> int | None:
        try:
            return len(self.source)  # type: ignore[arg-type]
        except (TypeError, NotImplementedError):
            return None

    def _one_pass(self) -> Iterator[PyTree]:
        sampled, self._sampled = self._sampled, None
        return self._new_pass() if sampled is None else sampled

    def _new_pass(self) -> Iterator[PyTree]:
        is_empty = True
        for batch in self.source:
            is_row = isinstance(batch, list) and len(batch) > 3 and is_number(batch[0])
            batch = tuple(batch) if isinstance(batch, list) and not is_row else batch
            if not isinstance(self.source, Dataset):
                x, y, _ = unpack_x_y_sample_weight(batch)
                if not self.has_run:
                    refuse_single_example(self.model, x, y)
                if (columns := column_names(x, "x") | column_names(y, "y")) != self._columns:
                    self._see_columns(columns)
            data = read_batch(self.model, batch)
            check_batch(data, self.check_finite, " of a batch")
            is_empty, self.has_run = False, True
            yield map_leaves(as_tensor, data)
        if is_empty and self.has_run:
            raise _ran_out()
        if is_empty:
            raise located(ValueError, "The data set is empty: it gave no batches.")


def _ran_out() -> ValueError:
    return located(
        ValueError,
        "The data ran out: a generator can be read only once. Pass a Dataset, or make the "
        "generator endless and give `steps_per_epoch` or `validation_steps`.",
    )

"""Tells data that come in batches from arrays, and batches from single examples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.data.arrays import as_array, is_number
from autograd_lab.nn.graph import Symbol
from autograd_lab.nn.network import Network
from autograd_lab.precision.staged import warn

_USE_BATCHES = (
    "Each item of a generator, zip or loader must be a batch, whose first axis counts examples. "
    "Pass whole arrays instead, as in fit(x, y), or group the examples into batches."
)


class _Indexed:
    """Goes through an object that has only `__len__` and `__getitem__`, as a Keras Sequence has.

    Python's own loop would wait for an IndexError, which slices past the end never raise.
    """

    def __init__(self, source: Any) -> None:
        self.source = source

    def __len__(self) -> int:
        return len(self.source)

    def __iter__(self) -> Iterator[PyTree]:
        return (self.source[i] for i in range(len(self)))


def as_source(model: Network, x: Any, has_targets: bool) -> tuple[Any, bool]:
    """`x` in a form that can be read, and whether that is a stream of batches."""
    if isinstance(x, list):
        return x, not has_targets and is_list_of_batches(model, x)
    if isinstance(x, tuple | dict | str | range) or hasattr(x, "shape"):
        return x, False
    is_indexed = hasattr(x, "__len__") and hasattr(x, "__getitem__")
    # Keras's image iterators are a Sequence of batches, and as iterators they never end.
    if isinstance(x, Iterable) and not (is_indexed and isinstance(x, Iterator)):
        return x, True
    if hasattr(x, "__array__") or not is_indexed:
        return x, False
    items = _Indexed(x)
    first: Any = next(iter(items), None)
    if isinstance(first, tuple | dict) or (isinstance(first, list) and _holds_arrays(first)):
        return items, True
    wanted = _one_input(model)
    row_axes = 1 if wanted is None else wanted.ndim - 1
    holds_rows = has_targets or np.ndim(first) <= row_axes
    return (as_array(list(items), "x"), False) if holds_rows else (items, True)


def may_run_out(source: object, depth: int = 2) -> bool:
    """Whether it is an iterator or wraps one, as `tqdm(generator)` does."""
    if isinstance(source, Iterator):
        return True
    parts = vars(source).values() if depth and hasattr(source, "__dict__") else ()
    return any(may_run_out(part, depth - 1) for part in parts if isinstance(part, Iterable))


def is_list_of_batches(model: Network, items: list[Any]) -> bool:
    """Whether it is like `list(loader)`: pairs that are no group of inputs and form no array."""
    if not items or not all(isinstance(x, tuple | list) and _holds_arrays(x) for x in items):
        return False
    if len(model.inputs or ()) > 1:
        return isinstance(items[0][0], tuple | list | dict)
    wanted, first = _one_input(model), flatten(items[0])[0]
    if wanted is not None and np.ndim(first[0]) == wanted.ndim:
        return True
    return len({np.shape(part) for part in first}) > 1


def _holds_arrays(item: PyTree) -> bool:
    return len(item) in (1, 2, 3) and any(getattr(x, "ndim", 0) for x in flatten(item)[0])


def _one_input(model: Network) -> Symbol | None:
    """The symbol for the input that the model was made for or first called on, if it has one."""
    return model._input_symbols if isinstance(model._input_symbols, Symbol) else None


def refuse_single_example(model: Network, x: PyTree, y: PyTree) -> None:
    """Looks at the first item of a stream that may never have been put into batches."""
    for role, part in ("x", x), ("y", y):
        if any(map(is_number, part.values() if isinstance(part, dict) else [part])):
            raise located(ValueError, f"{role} of a batch is one number. {_USE_BATCHES}")
    wanted, shape = _one_input(model), getattr(x, "shape", None)
    if shape is not None and getattr(y, "shape", shape)[0] != shape[0]:
        raise located(
            ValueError,
            f"In a batch the lengths differ: x has {len(x)}, y has {len(y)}. {_USE_BATCHES}",
        )
    if isinstance(x, list) and all(map(is_number, x)):
        shape = (len(x),)
    if shape is None:
        return
    if wanted is None:
        if len(shape) == 1 and model._needs_features:
            warn(
                f"x of a batch has shape {tuple(shape)}, and is read as {shape[0]} examples of one "
                f"feature. If that is meant, start the model with nn.Input((1,)). {_USE_BATCHES}"
            )
    elif len(shape) == wanted.ndim - 1 and wanted.shape[-1] != 1:
        sizes = zip(wanted.shape[1:], shape, strict=True)
        if all(size in (None, actual) for size, actual in sizes) and (
            model.inputs or len(shape) == 1
        ):
            raise located(
                ValueError,
                f"x of a batch has the shape of one example, {tuple(shape)}. {_USE_BATCHES}",
            )

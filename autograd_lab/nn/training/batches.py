"""What a batch is, and how the user's arrays, lists and tuples are read as one and checked."""

from __future__ import annotations

import contextlib

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.data.arrays import as_array, as_arrays, is_pandas
from autograd_lab.engine import as_tensor
from autograd_lab.nn.graph import Symbol
from autograd_lab.nn.network import Network
from autograd_lab.nn.targets import widen_integers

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


def with_wide_targets(data: PyTree) -> PyTree:
    """For a `compute_loss` or a step of the user's: integer targets and weights in int64."""
    if type(data) is not tuple:
        return data
    return data[0], *map_leaves(lambda y: widen_integers(as_tensor(y)), data[1:])


def count_rows(data: PyTree) -> int:
    return len(flatten(data)[0][0])


def read_arrays(model: Network, x: PyTree, y: PyTree, sample_weight: PyTree) -> PyTree:
    """All the data, as one batch of NumPy arrays."""
    if type(x) is tuple and len(x) > 1 and _holds_rows(model, x):
        y = list(y) if type(y) is tuple and len(y) == len(x) else y
        x = list(x)
    x, y, sample_weight = _of_one_length(
        _nested(x, "x", model.inputs, is_chain=model._is_chain),
        _nested(y, "y", model.outputs, is_chain=model._is_chain),
        _nested(sample_weight, "sample_weight", model.outputs, is_chain=False),
    )
    return pack(_as_rows(model, x), y, sample_weight)


def _holds_rows(model: Network, x: tuple[PyTree, ...]) -> bool:
    """A tuple holds several inputs, or as `zip(*pairs)` gives it, the rows of one."""
    if len(model.inputs or ()) != 1 and not (model._needs_features and np.ndim(x[0]) == 1):
        return False
    return not isinstance(x[0], dict) and len({np.shape(row) for row in x}) == 1


def read_batch(model: Network, batch: PyTree) -> PyTree:
    """One item of a stream, as NumPy arrays."""
    parts = zip(unpack_x_y_sample_weight(batch), _ROLES, strict=True)
    x, y, weights = _of_one_length(*[_nested(x, role, None, is_chain=False) for x, role in parts])
    return pack(_as_rows(model, x), y, weights)


def _of_one_length(*parts: PyTree) -> tuple[PyTree, ...]:
    """Lists and tuples of arrays are taken for rows after all, if only then the lengths agree."""

    def agree(parts: tuple[PyTree, ...]) -> bool:
        return len({len(array) for array in flatten(parts)[0]}) < 2

    if not agree(parts):
        with contextlib.suppress(ValueError):
            stacked = tuple(np.stack(x) if type(x) in (list, tuple) else x for x in parts)
            if agree(stacked) and len(flatten(stacked)[0]) > 1:
                return stacked
    return parts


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


def check_batch(data: PyTree, check_finite: bool, where: str = "") -> None:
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

"""Users' data (arrays, lists, Tensors, pandas tables) as NumPy arrays with one row an example."""

from typing import Any

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.dtypes import as_dtype
from autograd_lab.engine import Tensor, TensorLike, as_tensor

Columns = dict[str, list[str]]
"""The column names of each table, by its place in the data, such as "x", "x[1]" or "y"."""

_MOST_PARTS = 256  # A longer list holds rows, not inputs.


def is_pandas(value: object) -> bool:
    """Told without importing pandas, which is not a dependency."""
    return hasattr(value, "iloc") and hasattr(value, "to_numpy")


def as_array(value: Any, what: str) -> np.ndarray:
    """`value` as an array of numbers with at least one axis. A NumPy array is not copied."""
    if is_pandas(value):
        array = _table(value, what) if value.ndim == 2 else _column(value, what)
    elif hasattr(value, "toarray"):
        raise located(TypeError, f"{what} is a sparse matrix. Make it dense with .toarray().")
    elif type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biuf":
        array = value
    else:
        try:
            if hasattr(value, "detach"):  # PyTorch's tensors warn when NumPy asks for a copy.
                value = np.asarray(value.detach())
            array = np.asarray(as_tensor(value))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{what}: {error}") from None
    if not array.ndim:
        raise located(ValueError, f"{what} needs one row for each example, but is one number.")
    return array


def _column(column: Any, what: str) -> np.ndarray:
    if hasattr(column, "sparse"):  # As from get_dummies(sparse=True).
        column = column.sparse.to_dense()
    kind = column.dtype.kind
    if isinstance(column.dtype, np.dtype) and kind in "biuf":
        return column.to_numpy()
    if kind in "biu" and not column.isna().any():  # pandas's own dtypes, which can have gaps.
        return column.to_numpy(dtype=column.dtype.numpy_dtype)
    present = column.dropna()
    strangers = [item for item in present if not isinstance(item, int | float | np.number)][:1]
    if kind in "biuf" or not strangers:
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    raise located(
        TypeError,
        f"{what} holds values such as {strangers[0]!r}, which are not numbers. Drop it, or encode "
        "it with pandas.get_dummies() or .astype('category').cat.codes.",
    )


def _table(table: Any, what: str) -> np.ndarray:
    if not table.shape[1]:
        raise located(ValueError, f"{what} has no columns.")
    columns = [_column(column, f"Column {name!r} of {what}") for name, column in table.items()]
    return np.stack(columns, axis=1)


def as_arrays(tree: PyTree, what: str) -> PyTree:
    """Converts each part of nested tuples and dicts. A list is one array."""
    if isinstance(tree, dict):
        return {key: as_arrays(part, f"{what}[{key!r}]") for key, part in tree.items()}
    if isinstance(tree, tuple) and not all(map(is_number, tree)):
        parts = [as_arrays(part, f"{what}[{i}]") for i, part in enumerate(tree)]
        return type(tree)(*parts) if hasattr(tree, "_fields") else tuple(parts)
    return as_array(tree, what)


def is_number(value: object) -> bool:
    return isinstance(value, int | float) or getattr(value, "ndim", None) == 0


def column_names(tree: PyTree, place: str) -> Columns:
    """The names in each table of nested data. Named columns side by side count as one table."""
    if hasattr(tree, "columns") and hasattr(tree, "to_numpy"):
        return {place: [str(name) for name in tree.columns]}
    if isinstance(tree, dict):
        parts = {f"{place}[{key!r}]": part for key, part in tree.items()}
    elif not isinstance(tree, list | tuple) or not 0 < len(tree) <= _MOST_PARTS:
        return {}
    elif len(tree) > 1 and all(is_pandas(x) and x.ndim == 1 and type(x.name) is str for x in tree):
        return {place: [column.name for column in tree]}
    else:
        parts = {f"{place}[{i}]": part for i, part in enumerate(tree)}
    found: Columns = {}
    for inner, part in parts.items():
        found |= column_names(part, place if len(parts) == 1 else inner)
    return found


class Table:
    """Nested arrays of one length, read a few rows at a time."""

    def __init__(self, tree: PyTree) -> None:
        self.arrays, self.structure = flatten(tree)
        self._dtypes = [as_dtype(array.dtype) for array in self.arrays]
        lengths = [len(array) for array in self.arrays]
        if not lengths:
            raise located(ValueError, "The data hold no arrays.")
        if len(set(lengths)) > 1:
            raise located(
                ValueError,
                "The arrays must all have one row for each example, but their lengths differ: "
                f"{', '.join(map(str, lengths))}. A tuple holds several arrays: make one of rows "
                "with np.array(rows).",
            )

    def __len__(self) -> int:
        return len(self.arrays[0])

    def rows(self, index: int | np.ndarray) -> PyTree:
        """The same nesting, with a Tensor of each array's rows at `index`."""
        tensors = []
        for array, dtype in zip(self.arrays, self._dtypes, strict=True):
            rows = np.asarray(array[np.asarray(index)], dtype.compute, order="C")  # Our own copy.
            tensors.append(Tensor(rows[()], dtype.spec(rows.shape)))  # One number is a scalar.
        return self.structure.build(tensors)

    def part(self, rows: slice) -> PyTree:
        """The same nesting, with a view of each array."""
        return self.structure.build(array[rows] for array in self.arrays)


def as_inputs(tree: PyTree) -> PyTree:
    """A layer's first argument, with a Tensor for each array, table and list of numbers in it."""
    if isinstance(tree, TensorLike):
        return tree
    if is_pandas(tree):
        return as_tensor(as_array(tree, "The input"))
    if isinstance(tree, dict):
        return {key: as_inputs(part) for key, part in tree.items()}
    if isinstance(tree, np.ndarray) or _only_numbers(tree):
        return as_tensor(tree)
    if not isinstance(tree, tuple | list):
        return tree
    parts = [part if isinstance(part, int | float) else as_inputs(part) for part in tree]
    return getattr(type(tree), "_make", type(tree))(parts)


def _only_numbers(tree: object) -> bool:
    if isinstance(tree, list):
        return bool(tree) and all(map(_only_numbers, tree))
    return isinstance(tree, int | float | np.number | np.bool_)

"""Weights go with a table's columns by position, so a model remembers their names."""

from __future__ import annotations

from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree
from autograd_lab.data.arrays import Columns, is_pandas
from autograd_lab.precision.staged import warn


def check_columns(given: Columns, known: Columns) -> None:
    """Refuses the `known` columns in another order, and warns of other names in their place."""
    for place, names in given.items():
        # Inputs may come in a list at one time, and by name at another.
        same_role = [each for where, each in known.items() if where[0] == place[0]]
        candidates = [known[place]] if place in known else same_role
        if names in candidates:
            continue
        for wanted in candidates:
            if sorted(wanted) == sorted(names):
                raise located(
                    ValueError,
                    f"The columns of {place} are in another order than in training. Pass "
                    f"{place}[{wanted!r:.300}].",
                )
        for wanted in candidates:
            if len(wanted) == len(names) and _are_named(wanted) and _are_named(names):
                new, old = next(
                    pair for pair in zip(names, wanted, strict=True) if pair[0] != pair[1]
                )
                warn(
                    f"The columns of {place} are not those of training: {new!r} stands where "
                    f"{old!r} did, and gets its weights. Pass the columns {wanted!r:.300}, or if "
                    "this is meant, an array."
                )
                break


def check_rows(x: PyTree, known: Columns) -> None:
    """A row of a table, as `iloc[0]` and `iterrows` give it, has the column names as its index."""
    if (wanted := known.get("x")) is None or not _are_named(wanted):
        return
    for row in x if isinstance(x, list | tuple) else [x]:
        if is_pandas(row) and row.shape == (len(wanted),):
            names = [str(name) for name in row.index]
            if sorted(names) == sorted(wanted):  # Otherwise it may be a column.
                check_columns({"x": names}, known)


def _are_named(names: list[str]) -> bool:
    """A table made from an array only numbers its columns."""
    return names != [str(number) for number in range(len(names))]

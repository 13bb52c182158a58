"""Making assignments, and taking them back. On one device, both only swap arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from autograd_lab.base.settings import Setting, setting
from autograd_lab.dtypes import Array
from autograd_lab.engine.context import Assignments
from autograd_lab.engine.placement import GPUS, device_of, moved

if TYPE_CHECKING:
    from autograd_lab.engine.variable import Variable

JOURNALS: Setting[tuple[dict[Variable, Array], ...]] = setting(())
"""For each open `undoing` block, what the Variables held before their first assignment in it."""


def write(assignments: Assignments) -> None:
    remember(variable for variable, _ in assignments)
    arrays = {variable: tensor.array for variable, tensor in assignments}
    if GPUS:  # A Variable keeps its device.
        arrays = {v: moved(array, v.spec, device_of(v.array)) for v, array in arrays.items()}
    swap_in(arrays)


def remember(variables: Iterable[Variable]) -> None:
    """Call this before the `variables` change."""
    for variable in variables if JOURNALS.value else ():
        for journal in JOURNALS.value:
            journal.setdefault(variable, variable.array)


def swap_in(arrays: Mapping[Variable, Array]) -> None:
    try:
        for variable, array in arrays.items():
            variable.array = array
    except KeyboardInterrupt:  # Ctrl-C must not leave it half done.
        swap_in(arrays)
        raise


@contextlib.contextmanager
def undoing(*, on_error_only: bool = False) -> Iterator[None]:
    """A block after which every Variable is as it was: always, or only if the block fails."""
    journal: dict[Variable, Array] = {}
    try:
        with JOURNALS.using((*JOURNALS.value, journal)):
            yield
        if on_error_only:
            journal = {}
    finally:
        swap_in(journal)

"""Lets `fit` prepare the next step while a GPU is still at work on the last."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from autograd_lab.base.settings import using
from autograd_lab.dtypes import Array
from autograd_lab.engine import Variable
from autograd_lab.engine.journal import JOURNALS, swap_in
from autograd_lab.engine.placement import GPUS, PENDING_CHECKS

Step = TypeVar("Step", bound=Callable[..., object])


class _Unchecked(NamedTuple):
    checks: list[Callable[[], None]]
    before: dict[Variable, Array]


@contextlib.contextmanager
def running_ahead(step: Step, allowed: bool) -> Iterator[Step]:
    """`step`, but its errors, such as a stray label, are raised one step late.

    The Variables are then put back to where they were before the step that failed.
    """
    unchecked: list[_Unchecked] = []

    def check_all_but(newest: int) -> None:
        try:
            while len(unchecked) > newest:
                while unchecked[0].checks:
                    unchecked[0].checks.pop(0)()
                del unchecked[0]
        except BaseException:
            while unchecked:
                swap_in(unchecked.pop().before)
            raise

    def run(*arguments: object) -> object:
        unchecked.append(new := _Unchecked([], {}))
        with using({PENDING_CHECKS: new.checks, JOURNALS: (*JOURNALS.value, new.before)}):
            result = step(*arguments)
        check_all_but(1)
        return result

    try:
        yield run if allowed and GPUS else step  # type: ignore[misc]
    finally:
        check_all_but(0)

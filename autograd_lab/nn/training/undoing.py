"""Taking assignments back. An assignment swaps a buffer, so the old one is all that it takes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import ParamSpec, TypeVar

from autograd_lab.base.settings import using
from autograd_lab.dtypes import Array
from autograd_lab.engine import LEVEL, Variable
from autograd_lab.engine.journal import remember, swap_in, undoing
from autograd_lab.nn.context import context

P = ParamSpec("P")
R = TypeVar("R")


@contextlib.contextmanager
def undone(starting_from: Mapping[Variable, Array]) -> Iterator[None]:
    """A block in which these Variables hold other arrays, and after which all are as they were."""
    with undoing():
        remember(starting_from)
        swap_in(starting_from)
        yield


def interruptible(loop: Callable[P, R]) -> Callable[P, R]:
    """Ctrl-C can land inside the exit of a `with` block, and leave float16 reads on for good."""

    @functools.wraps(loop)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        before = [(fields, dict(fields)) for fields in map(vars, (LEVEL, LEVEL.value, context))]
        try:
            with using({}):  # It exits for any inner block that could not.
                return loop(*args, **kwargs)
        except KeyboardInterrupt:
            for fields, values in before:
                fields.update(values)
            raise

    return guarded

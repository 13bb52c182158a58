"""Taking assignments back. An assignment swaps a buffer, so the old one is all that it takes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

from autograd_lab.core.levels import state, using
from autograd_lab.core.variable import Variable
from autograd_lab.nn.context import context

P = ParamSpec("P")
R = TypeVar("R")


def put_back(buffers: Mapping[Variable, Any]) -> None:
    try:
        for variable, buffer in buffers.items():
            variable._value = buffer
    except KeyboardInterrupt:  # A second Ctrl-C must not leave it half done.
        put_back(buffers)
        raise


@contextlib.contextmanager
def undone(starting_from: Mapping[Variable, Any] | None = None) -> Iterator[None]:
    """A block after which every Variable is as it was. It can start from other buffers."""
    journal = {variable: variable._value for variable in starting_from or ()}
    try:
        put_back(starting_from or {})
        with using(journal=journal):
            yield
    finally:
        put_back(journal)


def interruptible(loop: Callable[P, R]) -> Callable[P, R]:
    """Ctrl-C can land inside the exit of a `with` block, and leave float16 reads on for good."""

    @functools.wraps(loop)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        before = [(fields, dict(fields)) for fields in map(vars, (state, state.level, context))]
        try:
            return loop(*args, **kwargs)
        except KeyboardInterrupt:
            for fields, values in before:
                fields.update(values)
            raise

    return guarded

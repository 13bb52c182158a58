"""Taking assignments back. An assignment swaps a buffer, so the old one is all that it takes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from autograd_lab.core.levels import using
from autograd_lab.core.variable import Variable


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

"""Keeping Python's garbage collector out of the way while a large graph is built."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def uncollected(build: Callable[[], T]) -> T:
    """Calls `build` with the search for cycles paused.

    A graph is many small objects that all stay alive. The collector would search them again and
    again as they pile up, find nothing, and take half of the time.
    """
    was_on = gc.isenabled()
    try:
        gc.disable()
        return build()
    finally:
        if was_on:
            gc.enable()

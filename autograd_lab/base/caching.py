"""`functools.cached_property`, as it is from Python 3.12 on."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):
    """Python 3.11 holds one lock for all instances, so a child forked meanwhile would hang."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        super().__init__(compute)
        self.lock = contextlib.nullcontext()

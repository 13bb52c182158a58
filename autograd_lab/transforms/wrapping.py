"""What all transforms share: they take a function, and return one that bears its name."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from autograd_lab.core.location import located

Function = Callable[..., Any]


def function_name(f: Any) -> str:
    return getattr(f, "__name__", type(f).__name__)


def wrapper_for(f: Any) -> Callable[[Function], Function]:
    """Gives a transformed function the name and docstring of `f`, which must be a function."""
    if not callable(f):
        raise located(
            TypeError,
            f"A transform takes a function, but got a {type(f).__name__}. It returns a new "
            "function: write grad(f)(x), not grad(f(x)).",
        )
    return functools.wraps(f, updated=())

"""Context managers that users may keep in a variable, and enter again and again."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Block(threading.local, contextlib.ContextDecorator, Generic[T]):
    """Enters a new `make()` each time, so it can be reused, nested and shared between threads."""

    def __init__(self, make: Callable[[], contextlib.AbstractContextManager[T]]) -> None:
        self._make, self._open = make, list[contextlib.AbstractContextManager[T]]()

    def __enter__(self) -> T:
        value = (manager := self._make()).__enter__()
        self._open.append(manager)
        return value

    def __exit__(self, *exception: Any) -> None:
        self._open.pop().__exit__(*exception)


def block(generator: Callable[P, Iterator[T]]) -> Callable[P, Block[T]]:
    """Like `contextlib.contextmanager`, whose result works only once."""
    once = contextlib.contextmanager(generator)

    @functools.wraps(generator)
    def make(*args: P.args, **kwargs: P.kwargs) -> Block[T]:
        once(*args, **kwargs)  # Wrong arguments fail here, where they were written.
        return Block(lambda: once(*args, **kwargs))

    return make

"""Settings: values that a `with` block changes for the code inside it, on its thread only."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

T = TypeVar("T")

SETTINGS: list[Setting[Any]] = []
_CHANGING_OPS: list[Setting[Any]] = []


class Setting(threading.local, Generic[T]):
    """Read its `value`, and change that with `using`. Declare one with `setting`."""

    def __init__(self, default: T) -> None:  # Python calls this again in each new thread.
        self.value = self.default = default

    def using(self, value: T) -> using:
        return using({self: value})


def setting(default: T, *, changes_ops: bool = False) -> Setting[T]:
    """If it `changes_ops` that a function runs, `jit` keeps a program for each of its values."""
    SETTINGS.append(new := Setting(default))
    _CHANGING_OPS.extend([new] if changes_ops else [])
    return new


def settings_key() -> tuple[object, ...]:
    """Equal at two moments if the settings make a function run the same ops at both."""
    return tuple([(each, each.value) for each in _CHANGING_OPS if each.value != each.default])


class _OpenBlocks(threading.local):
    def __init__(self) -> None:
        self.previous: dict[using, list[tuple[Setting[Any], object]]] = {}


_open = _OpenBlocks()


class using:
    """Changes settings for a `with` block, and restores them whatever happens."""

    def __init__(self, changes: Mapping[Setting[Any], object]) -> None:
        self._changes = changes

    def __enter__(self) -> None:
        _open.previous.setdefault(self, [(each, each.value) for each in self._changes])
        for each, value in self._changes.items():
            each.value = value

    def __exit__(self, kind: object, *details: object) -> None:
        # Ctrl-C can strike an inner block just as it exits, so this one then exits for it.
        while self in _open.previous:
            block = next(reversed(_open.previous)) if kind is KeyboardInterrupt else self
            for each, value in _open.previous[block]:
                each.value = value
            del _open.previous[block]

"""Leaves modules as they were: their attributes, and the lists, dicts and sets among those."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn import Module

Container = dict[Any, Any] | list[Any] | set[Any]


def _contents(container: Container) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


class Snapshot:
    """A module keeps its parameters, its buffers and its hooks in such dicts too."""

    def __init__(self) -> None:
        self._before: dict[int, tuple[Container, list[Any]]] = {}
        self._buffers: dict[Module, dict[str, Any]] = {}

    def take(self, modules: Iterable[Module]) -> None:
        for module in modules:
            self._buffers.setdefault(module, dict(module._buffers.items()))
            for x in vars(module), *vars(module).values():
                if isinstance(x, dict | list | set) and id(x) not in self._before:
                    self._before[id(x)] = x, _contents(x)

    def forget_the_unchanged(self) -> None:
        """`functional_call` swaps weights in before a module runs, and takes them out itself."""
        self._before = {key: x for key, x in self._before.items() if _has_changed(*x)}

    def put_back(self) -> None:
        for container, before in self._before.values():
            if _has_changed(container, before):
                container.clear()
                if isinstance(container, dict):
                    half = len(before) // 2
                    container.update(zip(before[:half], before[half:], strict=True))
                else:
                    (container.update if isinstance(container, set) else container.extend)(before)

    def rebound_buffers(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Each buffer that the code replaced, as in `self.total = self.total + x`, and by what."""
        found = []
        for module, buffers in self._buffers.items():
            for name, old in buffers.items():
                new = getattr(module, name, None)
                if old is None or new is None or new is old or old.dtype != new.dtype:
                    continue
                if old.shape == new.shape:
                    found.append((old, new))
                else:
                    warnings.warn(
                        f"{type(module).__name__} gives its buffer {name!r} a new shape. Each call "
                        "of from_torch starts from the old one again. If it is no mere cache, pass "
                        "it in and return it.",
                        stacklevel=6,
                    )
        return found


def _has_changed(container: Container, before: list[Any]) -> bool:
    now = _contents(container)
    return len(now) != len(before) or not all(map(operator.is_, now, before))

"""Says what `diagnose` is doing, where a step is so large that it takes a while."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from autograd_lab.base.settings import Setting

_WIDTH = 64


@dataclass
class _Line:
    is_shown: bool
    task: str = ""
    replays: int = 0


_LINE: Setting[_Line | None] = Setting(None)


@contextlib.contextmanager
def shown_if(is_slow: bool) -> Iterator[None]:
    with _LINE.using(_Line(is_slow)):
        try:
            yield
        finally:
            _write("")


def now(task: str) -> None:
    if _LINE.value is not None:
        _LINE.value.task = task


def count_replay() -> None:
    if (line := _LINE.value) is not None:
        line.replays += 1
        _write(f"Diagnosing: {line.task} (replay {line.replays})")


def _write(text: str) -> None:
    if _LINE.value is not None and _LINE.value.is_shown:
        print(text.ljust(_WIDTH), end="\r", file=sys.stderr, flush=True)

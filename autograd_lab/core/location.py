"""Finds the user's line, so that errors and traces point at their code and not at ours."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import sys
from types import CodeType, FrameType
from typing import NamedTuple, TypeVar

E = TypeVar("E", bound=BaseException)

PACKAGE_DIR = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class Location(NamedTuple):
    """One instruction of the user's code. The text is looked up only when it is shown."""

    code: CodeType
    offset: int
    lineno: int

    @property
    def line(self) -> str:
        return linecache.getline(self.code.co_filename, self.lineno).strip()

    @property
    def expression(self) -> str:
        """The sub-expression that was running, such as `x * w` out of `x * w + b`."""
        positions = itertools.islice(self.code.co_positions(), self.offset // 2, None)
        first, last, start, end = next(positions, (None,) * 4)
        if first is None or last is None or start is None or end is None:
            return self.line
        name = self.code.co_filename
        # Columns count UTF-8 bytes, not characters.
        lines = [linecache.getline(name, number).encode() for number in range(first, last + 1)]
        lines[-1] = lines[-1][:end]
        lines[0] = lines[0][start:]
        return " ".join(line.decode(errors="replace").strip() for line in lines) or self.line

    def __str__(self) -> str:
        folder, name = os.path.split(self.code.co_filename)
        # A notebook cell's file name holds a process id and means nothing to its author.
        in_cell = name.startswith("<") or "ipykernel" in folder
        place = f"line {self.lineno}" if in_cell else f"{name}, line {self.lineno}"
        return f"{place}: {self.line}" if self.line else place


@functools.lru_cache(maxsize=4096)
def is_user_file(filename: str) -> bool:
    """False for this package, the standard library and installed packages."""
    if filename.startswith((PACKAGE_DIR, _STANDARD_LIBRARY, "<frozen", "<autograd_lab")):
        return False
    return "site-packages" not in filename and "dist-packages" not in filename


def user_location() -> Location | None:
    """The innermost frame that belongs to the user, if there is one."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_user_file(frame.f_code.co_filename):
            return Location(frame.f_code, frame.f_lasti, frame.f_lineno)
        frame = frame.f_back
    return None


def located(kind: type[E], message: str) -> E:
    """An exception of `kind` whose message ends with the user's line."""
    location = user_location()
    return kind(message if location is None else f"{message}\n  at {location}")

"""Finds the user's line, so that errors and traces point at their code and not at ours."""

import functools
import linecache
import os
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import NamedTuple, TypeVar

import numpy as np

from autograd_lab.base.settings import Setting, setting

E = TypeVar("E", bound=BaseException)

PACKAGE_DIR = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_NO_MODELS = PACKAGE_DIR, os.path.dirname(np.__file__) + os.sep
_PYTORCH = f"-packages{os.sep}torch{os.sep}"
_MOST_FUNCTIONS = 256


class Span(NamedTuple):
    """The first and last line of an expression, and its columns there, in UTF-8 bytes."""

    first: int
    last: int
    start: int
    end: int


class Location(NamedTuple):
    """An expression in the user's code. It is plain data: the text is looked up when shown."""

    filename: str
    lineno: int
    span: Span | None = None
    function: str = ""

    @property
    def line(self) -> str:
        return linecache.getline(self.filename, self.lineno).strip()

    @property
    def expression(self) -> str:
        """The sub-expression that was running, such as `x * w` out of `x * w + b`."""
        if self.span is None:
            return self.line
        first, last, start, end = self.span
        lines = [linecache.getline(self.filename, n).encode() for n in range(first, last + 1)]
        lines[-1] = lines[-1][:end]
        lines[0] = lines[0][start:]
        return " ".join(line.decode(errors="replace").strip() for line in lines) or self.line

    def __str__(self) -> str:
        name = shown_name(self.filename)
        place = f"{name}, line {self.lineno}" if name else f"line {self.lineno}"
        return f"{place}: {self.line}" if self.line else place


def shown_name(filename: str) -> str:
    """Empty for a notebook cell, whose file name holds a process id and means nothing."""
    folder, name = os.path.split(filename)
    if name.startswith("<") or "ipykernel" in folder:
        return ""
    _, is_installed, inside = filename.rpartition(f"-packages{os.sep}")
    return inside if is_installed else name


LOCATION: Setting[Location | None] = setting(None)
"""Stands for the user's line while a recorded op runs again, long after its frame has ended."""


@functools.lru_cache(maxsize=4096)
def is_user_file(filename: str) -> bool:
    """False for this package, the standard library and installed packages."""
    if filename.startswith((PACKAGE_DIR, _STANDARD_LIBRARY, "<frozen", "<autograd_lab")):
        return False
    return "site-packages" not in filename and "dist-packages" not in filename


@functools.lru_cache(maxsize=4096)
def is_model_file(filename: str) -> bool:
    """True for an installed package too, where a model may live, but not for a framework."""
    is_installed = "site-packages" in filename or "dist-packages" in filename
    is_framework = filename.startswith(_NO_MODELS) or _PYTORCH in filename
    return is_user_file(filename) or (is_installed and not is_framework)


class _Locations(dict[int, Location]):
    """Those of one function, by the offset of the instruction."""

    def __init__(self, code: CodeType) -> None:
        self.code, self.positions = code, list(code.co_positions())

    def __missing__(self, offset: int) -> Location:
        code, known = self.code, [x for x in self.positions[offset // 2] if x is not None]
        span = Span(*known) if len(known) == 4 else None
        lineno = known[0] if known else code.co_firstlineno
        found = self[offset] = Location(code.co_filename, lineno, span, code.co_name)
        return found


_known: dict[int, _Locations] = {}  # By id, since hashing a code object reads all of it.


def location_of(frame: FrameType) -> Location:
    """The expression that `frame` is running."""
    locations = _known.get(id(frame.f_code))
    if locations is None:
        if len(_known) >= _MOST_FUNCTIONS:
            _known.clear()
        locations = _known[id(frame.f_code)] = _Locations(frame.f_code)
    return locations[frame.f_lasti]


def user_location(is_users: Callable[[str], bool] = is_user_file) -> Location | None:
    """The innermost expression that belongs to the user, if there is one."""
    if LOCATION.value is not None:
        return LOCATION.value
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else location_of(frame)


def model_location() -> Location | None:
    """The same, or the innermost expression of an installed package that calls this one."""
    return user_location(is_model_file)


def located(kind: type[E], message: str) -> E:
    """An exception of `kind` whose message ends with the user's line."""
    location = user_location()
    return kind(message if location is None else f"{message}\n  at {location}")


def without_location(error: BaseException) -> str:
    """Its message, less the line that `located` added."""
    return str(error).partition("\n  at ")[0]

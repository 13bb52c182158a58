"""Shows a warning or an error as plain output: no file name, no traceback, and Run All goes on."""

import contextlib
import textwrap
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def show_warnings() -> Iterator[None]:
    """Prints each warning that the block gives."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_, **__: _print("Warning", message)
        yield


@contextlib.contextmanager
def show_error(kind: type[Exception]) -> Iterator[None]:
    """Prints the error that the block raises. It is itself an error if the block raises none."""
    try:
        yield
    except kind as error:
        _print(type(error).__name__, error)
    else:
        raise AssertionError(f"Expected a {kind.__name__}, but nothing was raised.")


def _print(heading: str, message: object) -> None:
    for line in f"{heading}: {message}".splitlines():
        print(textwrap.fill(line, 88, subsequent_indent="  ", break_on_hyphens=False))

"""Writing a file so that Ctrl-C or a full disk leaves the old one whole."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to. If the block ends well, that file takes the place of `target`."""
    unfinished = target.with_name(f".{os.urandom(8).hex()}.part")
    try:
        yield unfinished
        os.replace(unfinished, target)
    finally:
        with contextlib.suppress(OSError):
            unfinished.unlink()

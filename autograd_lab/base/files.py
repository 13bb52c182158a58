"""Writing a file so that Ctrl-C or a full disk leaves the old one whole."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

_UNFINISHED = re.compile(r"\.[0-9a-f]{16}\.part|\.saving-\w+\.tmp")  # The second is from 0.1.
_ABANDONED_AFTER = 3600  # Seconds without a write. A younger one may be another process's.


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to. If the block ends well, that file takes the place of `target`."""
    _remove_abandoned(target.parent)
    unfinished = target.with_name(f".{os.urandom(8).hex()}.part")
    try:
        yield unfinished
        os.replace(unfinished, target)
    finally:
        with contextlib.suppress(OSError):
            unfinished.unlink()


def _remove_abandoned(folder: Path) -> None:
    """A process that is killed while it writes cannot clear up after itself."""
    for path in folder.glob(".*"):
        with contextlib.suppress(OSError):
            is_ours = _UNFINISHED.fullmatch(path.name)
            if is_ours and time.time() - path.lstat().st_mtime > _ABANDONED_AFTER:
                path.unlink()

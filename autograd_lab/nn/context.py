"""What the layers of one forward pass share, in each thread."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from autograd_lab.core.tensor import Tensor


class Context(threading.local):
    def __init__(self) -> None:
        self.in_layer = False
        self.losses: weakref.WeakKeyDictionary[Any, list[Tensor]] = weakref.WeakKeyDictionary()
        self.outcome: Any = None  # What the optimizer did in this step, for callbacks.
        self.share_was_read = False
        self.outputs: dict[Any, Any] | None = None  # By layer, for `summary`.
        self.loading = False

    @contextlib.contextmanager
    def having(self, **changes: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in changes}
        try:
            vars(self).update(changes)
            yield
        finally:
            vars(self).update(before)

    def apart(self, **changes: Any) -> contextlib.AbstractContextManager[None]:
        """For a pass whose penalties must not turn up in `layer.losses` afterwards."""
        return self.having(losses=weakref.WeakKeyDictionary(), **changes)


context = Context()

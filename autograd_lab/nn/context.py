"""What the layers of one forward pass share, in each thread."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from autograd_lab.base.settings import setting
from autograd_lab.engine import Tensor

TRAINING = setting(False, changes_ops=True)
"""What a layer that is not told inherits."""
SHARE = setting(1.0, changes_ops=True)
"""This replica's part of the batch."""


class Context(threading.local):
    def __init__(self) -> None:
        self.in_layer = False
        self.losses: weakref.WeakKeyDictionary[Any, list[Tensor]] = weakref.WeakKeyDictionary()
        self.outcome: Any = None  # What the optimizer did in this step, for callbacks.
        self.share_was_read = False
        self.outputs: dict[Any, Any] | None = None  # By layer, for `summary`.
        self.loading = False

    def having(self, **changes: Any) -> _Changed:
        return _Changed(vars(self), changes)

    def apart(self, **changes: Any) -> _Changed:
        """For a pass whose penalties must not turn up in `layer.losses` afterwards."""
        return self.having(losses=weakref.WeakKeyDictionary(), **changes)


class _Changed:
    def __init__(self, fields: dict[str, Any], changes: dict[str, Any]) -> None:
        self.fields, self.changes = fields, changes

    def __enter__(self) -> None:
        self.before = {name: self.fields[name] for name in self.changes}
        self.fields.update(self.changes)

    def __exit__(self, *exception: object) -> None:
        self.fields.update(self.before)


context = Context()

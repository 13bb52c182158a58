"""Which layer, call or loop an op ran in."""

from __future__ import annotations

import contextlib
import weakref
from dataclasses import dataclass
from typing import Any, Literal

from autograd_lab.base.settings import Setting, setting
from autograd_lab.engine import LEVEL, OBSERVERS

Kind = Literal["layer", "loss", "optimizer", "call", "loop", "step", "bookkeeping", "loss_scale"]


@dataclass(frozen=True, eq=False)
class Scope:
    """One run of a layer, call or loop. Pictures fold the ops inside it into one box."""

    kind: Kind
    name: str
    owner: weakref.ref[Any] | None = None  # Such as the layer, which a program must not keep alive.


SCOPES: Setting[tuple[Scope, ...]] = setting(())
"""Outermost first."""

BOOKKEEPING = ("bookkeeping", "loss_scale")
"""The kinds of scope whose ops are the library's own accounts, and not the user's program."""

NO_SCOPE = contextlib.nullcontext()


def scope(kind: Kind, name: str, owner: object = None) -> contextlib.AbstractContextManager[None]:
    """A block whose ops belong together. It does nothing unless they are being recorded."""
    if OBSERVERS.value or LEVEL.value.staged:
        held = None if owner is None else weakref.ref(owner)
        return SCOPES.using((*SCOPES.value, Scope(kind, name, held)))
    return NO_SCOPE

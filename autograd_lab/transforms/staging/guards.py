"""Noticing that a trace may be out of date, because Python state that it could read has changed."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Collection, Iterable

import numpy as np

from autograd_lab.base.guarded import Reads
from autograd_lab.engine import TracedTensor
from autograd_lab.transforms.staging.reachable import MISSING, PLAIN, Place, Slot, reachable_state


class Guards:
    """The slots that `roots` reach, and the attributes whose `reads` the library reported."""

    def __init__(self, roots: Iterable[object], reads: Reads | None = None) -> None:
        self.slots = reachable_state(roots)
        for place, (owner, name, seen) in (reads or {}).items():
            self.slots[place] = Slot(owner, functools.partial(getattr, owner, name), seen, True)
        self._held_in: object = None
        self.forget(())

    def forget(self, places: Collection[Place]) -> None:
        self.slots = {place: slot for place, slot in self.slots.items() if place not in places}
        slots = self.slots.values()
        self._looks, self._seen = [slot.look for slot in slots], [slot.seen for slot in slots]

    def hold(self, period: object = None) -> bool:
        """A `period` stands for a time in which no code of the user's runs: one look is enough."""
        if period is None or period is not self._held_in:
            if self.changed():
                return False
            self._held_in = period
        return True

    def changed(self) -> dict[Place, Slot]:
        try:
            now = list(map(operator.call, self._looks))
        except IndexError:  # A list has become shorter.
            now = [_or_missing(slot) for slot in self.slots.values()]
        if all(map(operator.is_, now, self._seen)):
            return {}
        rows = zip(self.slots.items(), now, strict=True)
        suspects = itertools.compress(rows, map(operator.is_not, now, self._seen))
        return {
            place: slot for (place, slot), value in suspects if not same_value(value, slot.seen)
        }

    def has_leaked_since(self, before: Guards) -> bool:
        """Whether a traced value was stored, as by `self.w = self.w - step`, not appended."""
        for place, (_, _, seen, _) in self.slots.items():
            values = seen if isinstance(seen, tuple | list) else [seen]
            old = before.slots.get(place)
            is_stored = isinstance(place[1], str) if old is None else old.seen is not seen
            if is_stored and any(
                isinstance(x, TracedTensor) and not x.level.running for x in values
            ):
                return True
        return False


class Exemptions:
    """The slots that one jitted function has learnt not to guard."""

    _MOST = 256  # Forgetting one only costs a trace.

    def __init__(self) -> None:
        self.slots: dict[Place, Slot] = {}
        self._written: dict[Place, Slot] = {}  # By the function itself, while it was traced.

    def add(self, slots: dict[Place, Slot]) -> None:
        self.slots = self.slots | slots if len(self.slots) < self._MOST else slots

    def written_again(self, written: dict[Place, Slot]) -> dict[Place, Slot]:
        """What the code writes once is a lazy start. What it writes again is its own counter."""
        again = {place: slot for place, slot in written.items() if place in self._written}
        self._written = self._written | written if len(self._written) < self._MOST else written
        return again


def _or_missing(slot: Slot) -> object:
    try:
        return slot.look()
    except IndexError:
        return MISSING


def same_value(now: object, seen: object) -> bool:
    if now is seen or type(now) is not type(seen):
        return now is seen
    if isinstance(seen, float | np.generic):
        return repr(now) == repr(seen)  # NaN equals itself here, and -0.0 is not 0.0.
    if type(now) is tuple and type(seen) is tuple:
        return len(now) == len(seen) and all(map(same_value, now, seen))
    return isinstance(seen, PLAIN) and now == seen

"""Follows the user's call stack, so that each op knows which expression it belongs to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import NamedTuple

import numpy as np

from autograd_lab.base.location import Location, location_of
from autograd_lab.engine import TensorLike


@dataclass(slots=True, eq=False)
class Call:
    """One run of one of the user's functions, or of a cell."""

    caller: Site | None
    in_replica: bool
    site: Site | None = None  # The latest.
    callee: FrameType | None = None  # The frame that this site called.


@dataclass(slots=True, eq=False)
class Site:
    """One evaluation of one expression. `anp.var(x)` is one site with several ops."""

    call: Call
    location: Location
    offset: int = 0  # Of its instruction, which tells when a loop has gone round.

    def outward(self) -> Iterator[Site]:
        """This site, the one that called its function, and so on."""
        site: Site | None = self
        while site is not None:
            yield site
            site = site.call.caller


class CallStack:
    """The user's frames in one thread. A replica's has an `outside`: the site that runs it."""

    def __init__(
        self, is_users: Callable[[str], bool], outside: Callable[[], Site | None] | None = None
    ) -> None:
        self.is_users, self.outside = is_users, outside
        self.calls: dict[FrameType, Call] = {}  # Outermost first.
        self.frame: FrameType | None = None  # The user's frame at the latest site.
        self.last_replayed: Site | None = None

    def site(self, frame: FrameType | None) -> Site | None:
        """The innermost user's expression that is running, looking outward from `frame`."""
        frame, callee = self._user_frame(frame, None)
        if frame is None:
            return self.outside() if self.outside else None
        call = self.calls.get(frame) or self._enter(frame)
        self.frame = frame
        return _advance(call, frame, callee)

    def replayed(self, caller: Site | None, location: Location) -> Site:
        """The site of an op that a program replays, as under `remat`, after its frame has ended."""
        site = self.last_replayed
        if site is None or site.location != location or site.call.caller is not caller:
            call = Call(caller, self.outside is not None)
            site = self.last_replayed = Site(call, location)
        return site

    def _enter(self, innermost: FrameType) -> Call:
        """Adds the frames that have begun since the last op, and drops those that have ended."""
        frame: FrameType | None = innermost
        callee: FrameType | None = None
        begun = []
        while frame is not None and frame not in self.calls:
            begun.append((frame, callee))
            frame, callee = self._user_frame(frame.f_back, frame)
        self._drop_calls_inside(frame)
        site = self.site(None) if frame is None else _advance(self.calls[frame], frame, callee)
        for frame, callee in reversed(begun):
            call = self.calls[frame] = Call(site, self.outside is not None)
            site = _advance(call, frame, callee)
        return call

    def clear(self) -> None:
        """Lets go of the frames, and with them of the user's local variables."""
        self._drop_calls_inside(None)
        self.frame = None

    def _drop_calls_inside(self, frame: FrameType | None) -> None:
        while self.calls and next(reversed(self.calls)) is not frame:
            _, call = self.calls.popitem()
            call.callee = call.site = None

    def _user_frame(
        self, frame: FrameType | None, callee: FrameType | None
    ) -> tuple[FrameType | None, FrameType | None]:
        while frame is not None and not self.is_users(frame.f_code.co_filename):
            frame, callee = frame.f_back, frame
        return frame, callee


def _advance(call: Call, frame: FrameType, callee: FrameType | None) -> Site | None:
    # The offset cannot tell two rounds of a loop apart, but each round calls with a new frame.
    if call.site is None or callee is not call.callee:
        call.callee = callee
        call.site = Site(call, location_of(frame), frame.f_lasti)
    return call.site


class UserName(NamedTuple):
    name: str | None = None
    is_array: bool = False  # Whether the user's code holds the value as a NumPy array.


def name_in(frame: FrameType, leaf: TensorLike) -> UserName:
    """The name by which the user's code knows `leaf`."""
    code, local_values = frame.f_code, frame.f_locals
    equal_arrays = set()
    for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars, *code.co_names):
        value = local_values.get(name, frame.f_globals.get(name))
        if value is leaf:
            return UserName(name)
        if type(value) is not np.ndarray or (value.shape, value.dtype) != (leaf.shape, leaf.dtype):
            continue
        if np.array_equal(value, leaf.array):
            equal_arrays.add(name)
    # Between several arrays the source must decide.
    return UserName(min(equal_arrays) if len(equal_arrays) == 1 else None, bool(equal_arrays))

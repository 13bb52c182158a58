"""Why a gradient is missing: follows a source along a tape, and finds where its path is cut."""

import enum
from typing import NamedTuple

from autograd_lab.engine import READ, Tape
from autograd_lab.engine.exits import Exit
from autograd_lab.engine.tape import Entry
from autograd_lab.ops.arithmetic import STOP_GRADIENT


class Reason(enum.IntEnum):
    """Of several paths to the target, the one with the lowest reason lets the most through."""

    CONNECTED = enum.auto()
    HIDDEN = enum.auto()  # The path leads through an op whose insides the tape does not see.
    STAIRCASE = enum.auto()  # The gradient arrives, but it is 0.
    STOP_GRADIENT = enum.auto()
    NO_DERIVATIVE = enum.auto()
    ASSIGNMENT = enum.auto()
    PAUSED = enum.auto()
    UNWATCHED = enum.auto()
    # No path leads to the target at all.
    LEFT_THE_TAPE = enum.auto()
    OUTSIDE = enum.auto()
    UNUSED = enum.auto()


class Cut(NamedTuple):
    """The `entry` or the `exit` is where it happened. An unused path ends at its `entry`."""

    reason: Reason
    entry: Entry | None = None
    exit: Exit | None = None


def find_cut(tape: Tape, target: int, source: int) -> Cut:
    """What stands between two tensors, given by their serial numbers."""
    cuts = _follow(tape, source)
    if target in cuts:
        return cuts[target]
    is_made_here = any(target in entry.outputs for entry in tape.entries)
    if not is_made_here and not tape.opened_at < target < tape.closed_at:
        return Cut(Reason.OUTSIDE)
    latest = _latest_plain_value(tape, target) if is_made_here else len(tape.entries)
    for exit in reversed(tape.exits):  # An earlier one was more likely only looked at.
        could_lead_there = exit.position <= latest and exit.after < target
        if exit.variable is None and exit.serial in cuts and could_lead_there:
            return Cut(Reason.LEFT_THE_TAPE, exit=exit)
    uncut = {serial for serial, cut in cuts.items() if cut.reason <= Reason.HIDDEN}
    reached = [entry for entry in tape.entries if not uncut.isdisjoint(entry.outputs)]
    return Cut(Reason.UNUSED, reached[-1] if reached else None)


def _follow(tape: Tape, source: int) -> dict[int, Cut]:
    """For each tensor that depends on the source, its best path."""
    cuts = {source: Cut(Reason.CONNECTED)}
    assignments = [exit for exit in reversed(tape.exits) if exit.variable is not None]
    for index, entry in enumerate([*tape.entries, None]):
        while assignments and assignments[-1].position <= index:
            exit = assignments.pop()
            if exit.serial in cuts and exit.variable is not None:
                cuts.setdefault(
                    exit.variable, _then(cuts[exit.serial], Cut(Reason.ASSIGNMENT, exit=exit))
                )
        for serial in entry.outputs if entry else ():
            assert entry is not None
            paths = [
                _then(cuts[x], Cut(_through(entry, position, serial in tape.tracked), entry))
                for position, x in enumerate(entry.inputs)
                if x in cuts
            ]
            if entry.op.rule_between and source in entry.outputs and serial != source:
                paths.append(Cut(Reason.HIDDEN, entry))
            if paths and serial != source:
                cuts[serial] = min(paths, key=lambda cut: cut.reason)
    return cuts


def _then(before: Cut, after: Cut) -> Cut:
    """Along one path the first full cut counts, or else whatever lets less through."""
    return before if before.reason > Reason.STAIRCASE or before.reason >= after.reason else after


def _through(entry: Entry, position: int, output_is_tracked: bool) -> Reason:
    if entry.needed is None:
        return Reason.PAUSED
    if entry.op is STOP_GRADIENT:
        return Reason.STOP_GRADIENT
    if not entry.needed[position]:
        return Reason.UNWATCHED
    if not output_is_tracked or not entry.op.carries_gradient(position):
        return Reason.NO_DERIVATIVE
    if entry.op.staircase:
        return Reason.STAIRCASE
    return Reason.HIDDEN if entry.op.run else Reason.CONNECTED


def _latest_plain_value(tape: Tape, target: int) -> int:
    """The last place at which a constant entered the target's history, or -1."""
    made = {serial for entry in tape.entries for serial in entry.outputs}
    ancestors = {target}
    for index, entry in reversed(list(enumerate(tape.entries))):
        if entry.op is not READ and not ancestors.isdisjoint(entry.outputs):
            if not made.issuperset(set(entry.inputs) - tape.watched):
                return index
            ancestors.update(entry.inputs)
    return -1

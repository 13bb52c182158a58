"""Finds where the path from a Variable or an argument to the loss was cut."""

from __future__ import annotations

import numpy as np

from autograd_lab.analysis.diagnosis.findings import Finding, listed, where_in_code
from autograd_lab.analysis.diagnosis.recording import Recording, Source
from autograd_lab.base.location import Location, user_location
from autograd_lab.engine import READ, Op, Variable
from autograd_lab.transforms.custom import CUSTOM

_Cut = tuple[str, Location | None]  # The op's name, and where it ran.


def disconnected(recording: Recording) -> list[Finding]:
    """One finding for each cut, however many sources lie behind it."""
    behind: dict[tuple[_Cut, str, str], list[str]] = {}
    feeds_loss = _ancestors(recording)
    # Beside Variables the arguments are data, and nobody wants the gradient of a label.
    weights = [source for source in recording.sources if isinstance(source.value, Variable)]
    for source in weights or recording.sources:
        is_idle = source.gradient is None or not np.any(recording.values[source.gradient])
        if is_idle and (found := _cut(recording, source, feeds_loss)):
            behind.setdefault(found, []).append(source.name)
    findings = []
    for ((op, location), cause, fix), names in behind.items():
        message = f"{listed(names)} {'gets' if len(names) == 1 else 'get'} no gradient: {cause}."
        place = where_in_code(location)
        findings.append(Finding("disconnected", "forward", op, *place, None, message, fix))
    return findings


def _is_staircase(op: Op) -> bool:
    return op.staircase


def _ancestors(recording: Recording) -> set[int]:
    found = {recording.loss}
    for entry in reversed(recording.forward):
        if not found.isdisjoint(entry.outputs):
            found.update(entry.inputs)
    return found


def _cut(
    recording: Recording, source: Source, feeds_loss: set[int]
) -> tuple[_Cut, str, str] | None:
    alive, last, blocker, custom = {source.serial}, None, None, None
    for entry in recording.forward:
        taken = [i for i, serial in enumerate(entry.inputs) if serial in alive]
        reads_back = entry.op is READ and entry.inputs[0] != source.serial  # After an assignment.
        if not taken or not entry.outputs or reads_back:
            continue
        is_float = recording.dtypes[entry.outputs[0]].is_float
        if is_float and not _is_staircase(entry.op) and any(map(entry.op.carries_gradient, taken)):
            alive.update(entry.outputs)
            last = entry
            custom = custom or (entry if entry.op is CUSTOM else None)
        elif blocker is None and not feeds_loss.isdisjoint(entry.outputs):
            blocker = entry

    on_stairs = blocker is not None and _is_staircase(blocker.op) and recording.loss not in alive
    if source.gradient is not None and not on_stairs:
        return None  # Its gradient just happens to be zero.
    if recording.loss in alive and custom is not None:
        cause = f"the backward rule of `{custom.name}` returns None for it"
        return (custom.name, custom.location), cause, "Return a gradient for that argument."
    if blocker is not None:
        dtype = recording.dtypes[blocker.outputs[0]]
        if not isinstance(source.value, Variable) and recording.connected and not dtype.is_float:
            return None  # Labels and masks are often given as floats.
        name = blocker.op.name
        if name == "stop_gradient":
            fix = "Remove the `stop_gradient`. If the cut is meant, pass `trainable=False`."
            return (name, blocker.location), "`stop_gradient` cuts the only path to the loss", fix
        if _is_staircase(blocker.op):
            cause = f"the only path to the loss is through `{name}`, whose slope is 0 everywhere"
            fix = f"Pass the gradient straight through: `x + stop_gradient({name}(x) - x)`."
            return (name, blocker.location), cause, fix
        cause = (
            f"the only path to the loss is through `{name}`, and its {dtype} result has no slope"
        )
        fix = "Stay in floats: use a smooth stand-in, such as `softmax` or `sigmoid`."
        return (name, blocker.location), cause, fix

    for serial, way, location in recording.exits:
        if serial not in alive:
            continue
        if "assign" in way:
            fix = (
                "Compute the loss from the value itself, not from the Variable that it was put in."
            )
            return ("assign", location), "the path to the loss ends in an assignment", fix
        fix = "Keep it a Tensor, and use the functions of `autograd_lab.numpy` on it."
        return (way.strip(".()"), location), f"`{way}` takes the value off the tape", fix

    fix = "Use it in the loss. A result that is never used often means a misspelt name."
    if last is None:
        return ("unused", user_location()), "the function never reads it", fix
    return (last.op.name, last.location), "the loss never uses what this line computes", fix

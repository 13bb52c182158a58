"""Findings for the Variables and arguments whose path to the loss is cut."""

import numpy as np

from autograd_lab.analysis.diagnosis.findings import Finding, where_in_code
from autograd_lab.analysis.diagnosis.step import RecordedStep, Source
from autograd_lab.analysis.diagnosis.wording import listed
from autograd_lab.base.location import Location, user_location
from autograd_lab.engine import Variable
from autograd_lab.transforms.cuts import Reason, find_cut

_USE_IT = "Use it in the loss. A result that is never used often means a misspelt name."
_CAUSE_AND_FIX = {
    Reason.HIDDEN: (
        "the backward rule of `{op}` returns None for it",
        "Return a gradient for that argument.",
    ),
    Reason.STAIRCASE: (
        "the only path to the loss is through `{op}`, whose slope is 0 everywhere",
        "Pass the gradient straight through: `x + stop_gradient({call} - x)`.",
    ),
    Reason.STOP_GRADIENT: (
        "`stop_gradient` cuts the only path to the loss",
        "Remove the `stop_gradient`. If the cut is meant, pass `trainable=False`.",
    ),
    Reason.NO_DERIVATIVE: (
        "the only path to the loss is through `{op}`, and its {dtype} result has no slope",
        "Stay in floats: use a smooth stand-in, such as `softmax` or `sigmoid`.",
    ),
    Reason.ASSIGNMENT: (
        "the path to the loss ends in an assignment",
        "Compute the loss from the value itself, not from the Variable that it was put in.",
    ),
    Reason.LEFT_THE_TAPE: (
        "`{way}` takes the value off the tape",
        "Keep it a Tensor, and use the functions of `autograd_lab.numpy` on it.",
    ),
    Reason.UNUSED: ("the loss never uses what this line computes", _USE_IT),
}


def disconnected(step: RecordedStep) -> list[Finding]:
    """One finding for each cut, however many sources lie behind it."""
    behind: dict[tuple[str, Location | None, str, str], list[str]] = {}
    # Beside Variables the arguments are data, and nobody wants the gradient of a label.
    for source in step.weights or step.sources:
        is_idle = source.gradient is None or not np.any(source.gradient.array)
        if is_idle and (found := _explained(step, source)):
            behind.setdefault(found, []).append(source.name)
    findings = []
    for (op, location, cause, fix), names in behind.items():
        message = f"{listed(names)} {'gets' if len(names) == 1 else 'get'} no gradient: {cause}."
        place = where_in_code(location)
        findings.append(Finding("disconnected", "forward", op, *place, None, message, fix))
    return findings


def _explained(step: RecordedStep, source: Source) -> tuple[str, Location | None, str, str] | None:
    """The op, where it ran, the cause and the fix."""
    reason, entry, exit = find_cut(step.tape, step.loss.serial, source.tensor.serial)
    if source.gradient is not None and reason is not Reason.STAIRCASE:
        return None  # Its gradient just happens to be zero.
    cause, fix = _CAUSE_AND_FIX.get(reason, _CAUSE_AND_FIX[Reason.UNUSED])
    if exit is not None:
        return exit.way.name.lower(), exit.location, cause.format(way=exit.way), fix
    node = step.recording.values[entry.outputs[0]].maker if entry else None
    if node is None:
        return "unused", user_location(), "the function never reads it", _USE_IT
    dtype = node.outputs[0].spec.dtype
    if not isinstance(source.tensor, Variable) and step.connected and not dtype.is_float:
        return None  # Labels and masks are often given as floats.
    if reason is Reason.NO_DERIVATIVE and dtype.is_float:
        cause, fix = "`{op}` has no backward rule for that input", "Give it one, or use another op."
    call = f"{node.name}({', '.join('xy'[: len(node.inputs)])})"
    return node.name, node.location, cause.format(op=node.name, dtype=dtype), fix.format(call=call)

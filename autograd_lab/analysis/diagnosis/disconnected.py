"""Findings for the Variables and arguments whose path to the loss is cut."""

from typing import NamedTuple

from autograd_lab.analysis.diagnosis.findings import Finding, Remedy, finding_at_line
from autograd_lab.analysis.diagnosis.fixes.reconnecting import reconnected
from autograd_lab.analysis.diagnosis.step import RecordedStep, Source
from autograd_lab.analysis.diagnosis.twin import Twin
from autograd_lab.analysis.layers import torch_function_of
from autograd_lab.analysis.wording import footnote, listed
from autograd_lab.base.location import Location, is_user_file
from autograd_lab.engine import Variable
from autograd_lab.program.recording import RecordedNode
from autograd_lab.transforms.cuts import Reason, find_cut

_USE_IT = "Use it in the loss. A result that is never used often means a misspelt name."
_DIVIDE_INSTEAD = (
    "Divide with `/`. To keep the whole number and still get a gradient, write "
    "`x / y + stop_gradient(x // y - x / y)`."
)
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


class _Cut(NamedTuple):
    op: str
    location: Location | None
    cause: str
    fix: str


def disconnected(twin: Twin) -> list[Finding]:
    """One finding for each cut, however many sources lie behind it."""
    step = twin.step
    behind: dict[_Cut, list[Source]] = {}
    nodes: dict[_Cut, RecordedNode | None] = {}
    # Beside Variables the arguments are data, and nobody wants the gradient of a label.
    for source in step.weights or step.sources:
        is_idle = source.gradient is None or not twin.references[source.gradient].largest
        if is_idle and (found := _explained(step, source)):
            behind.setdefault(found[0], []).append(source)
            nodes.setdefault(*found)
    findings = []
    for cut, sources in behind.items():
        names, node = [source.name for source in sources], nodes[cut]
        message = f"{listed(names)} get{'s' * (len(names) == 1)} no gradient: {cut.cause}."
        remedy = reconnected(step, node, sources, cut.fix) if node else Remedy(cut.fix)
        finding = finding_at_line(
            "disconnected", "forward", cut.op, message, remedy, cut.location, node, footnote(names)
        )
        findings.append(finding)
    return findings


def _explained(step: RecordedStep, source: Source) -> tuple[_Cut, RecordedNode | None] | None:
    reason, entry, exit = find_cut(step.tape, step.loss.serial, source.tensor.serial)
    if source.gradient is not None and reason is not Reason.STAIRCASE:
        return None  # Its gradient just happens to be zero.
    cause, fix = _CAUSE_AND_FIX.get(reason, _CAUSE_AND_FIX[Reason.UNUSED])
    if exit is not None:
        return _Cut(exit.way.name.lower(), exit.location, cause.format(way=exit.way), fix), None
    node = step.witness.recording.values[entry.outputs[0]].maker if entry else None
    if node is None:
        return _Cut("unused", step.caller, "the function never reads it", _USE_IT), None
    is_installed = node.location is not None and not is_user_file(node.location.filename)
    if reason is Reason.UNUSED and is_installed and torch_function_of(node) and step.connected:
        return None  # Such a model computes all its heads, whichever of them you use.
    dtype = node.outputs[0].spec.dtype
    if not isinstance(source.tensor, Variable) and step.connected and not dtype.is_float:
        return None  # Labels and masks are often given as floats.
    if reason is Reason.NO_DERIVATIVE and dtype.is_float:
        cause, fix = "`{op}` has no backward rule for that input", "Give it one, or use another op."
    if node.op.key == "floor_divide":
        fix = _DIVIDE_INSTEAD
    call = f"{node.name}({', '.join('xy'[: len(node.inputs)])})"
    cause = cause.format(op=node.name, dtype=dtype)
    return _Cut(node.name, node.location, cause, fix.format(call=call)), node

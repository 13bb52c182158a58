"""Follows an inf or NaN in the results back to the op that made it.

Only values that lead to a bad result are followed, so a mask of -inf is not blamed for another
op's NaN.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from autograd_lab.analysis.diagnosis import remedies
from autograd_lab.analysis.diagnosis.findings import (
    Finding,
    Kind,
    Trial,
    actor,
    finding_at,
    named,
    number,
)
from autograd_lab.analysis.diagnosis.out_of_range import consequences, exact_result, overflow
from autograd_lab.analysis.diagnosis.recording import Entry, Recording
from autograd_lab.analysis.diagnosis.replay import replay
from autograd_lab.analysis.diagnosis.scales import ScaleSearch
from autograd_lab.analysis.diagnosis.twin import Twin
from autograd_lab.ops.arithmetic import WHERE
from autograd_lab.transforms.custom import CUSTOM

_POLES = {"divide", "power", "log", "log2", "log10", "log1p", "arctanh", "slogdet", "logsumexp"}
"""Ops that can be truly infinite on finite input. Any other op's new inf is an overflow."""

_SIGNS = {"divide": "/", "multiply": "*", "add": "+", "subtract": "-", "power": "**"}

_LOG_ADVICE = (
    "Keep the argument above 0. For a probability, work from the logits with `nn.log_softmax` or "
    "`nn.log_sigmoid`; otherwise use `log(maximum(x, tiny))`."
)
_ARC_ADVICE = "Keep the argument strictly inside the domain, with `clip(x, -1 + 1e-6, 1 - 1e-6)`."
_MASK_ADVICE = "Leave one entry of each row unmasked, or mask with a large finite number."
_ADVICE = {
    "sqrt": "Keep the argument above 0, with `sqrt(maximum(x, 0) + eps)`: the slope at 0 is "
    "infinite. For a length use `linalg.norm` or `hypot`, whose gradient at 0 is 0.",
    "power": "Keep the base above 0: a fractional power has no value below 0, and no slope at 0.",
    "mean": "The mean of no elements is NaN. Check the shapes, and any mask that selects them.",
    "svd": "Where singular values are equal, the vectors have no derivative. Use only the values.",
    "divide": "Keep the divisor away from 0, for example by adding a small number to it.",
    "multiply": "0 * inf is NaN, so multiplying by 0 masks nothing. Select with `where` instead.",
    **dict.fromkeys(["log", "log2", "log10", "log1p"], _LOG_ADVICE),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], _ARC_ADVICE),
    **dict.fromkeys(["softmax", "log_softmax"], _MASK_ADVICE),
}


class Origin(NamedTuple):
    """A tensor whose `bad` elements were not inherited, and the ops from it to a result."""

    serial: int
    bad: np.ndarray
    path: list[Entry]


def not_finite(twin: Twin, scales: ScaleSearch) -> Finding:
    recording = twin.recording
    origin = _origin(recording, twin.results[int(np.argmax(np.isinf(twin.errors)))])
    entry = recording.made_by.get(origin.serial)
    if entry is None:
        return _bad_input(twin, origin)
    exact = exact_result(recording, entry)[1] if entry.outputs[0] == origin.serial else None
    if exact is not None:
        exact = exact[origin.bad]
        if np.isfinite(exact).all() or (entry.op.name not in _POLES and np.isinf(exact).all()):
            trap = _where_trap(twin, entry.owner)
            return overflow(twin, scales, entry, hint=trap.fix if trap else "")
    return _undefined(twin, origin, entry)


def _origin(recording: Recording, result: int) -> Origin:
    values = recording.values
    onward: dict[int, tuple[Entry, int] | None] = {result: None}
    pending = [(result, ~np.isfinite(values[result]))]
    found = []
    while pending:
        serial, bad = pending.pop()
        entry = recording.made_by.get(serial)
        carriers = _carriers(recording, entry, serial, bad) if entry else []
        if not carriers:
            found.append((serial, bad))
        for carrier, mask in carriers:
            if entry and carrier not in onward:
                onward[carrier] = entry, serial
                pending.append((carrier, mask))

    def suspicion(candidate: tuple[int, np.ndarray]) -> tuple[bool, int]:
        serial, bad = candidate
        could_be_a_mask = bool(np.isneginf(np.asarray(values[serial])[bad]).all())
        entry = recording.made_by.get(serial)
        return could_be_a_mask, entry.index if entry else -1

    serial, bad = min(found, key=suspicion)
    path, link = [], onward[serial]
    while link is not None:
        path.append(link[0])
        link = onward[link[1]]
    return Origin(serial, np.asarray(bad), path)


def _carriers(
    recording: Recording, entry: Entry, output: int, bad: np.ndarray
) -> list[tuple[int, np.ndarray]]:
    """The inputs from which the `bad` elements of an op's output may have come."""
    carriers = []
    for position, serial in enumerate(entry.inputs):
        value = np.asarray(recording.values[serial])
        mask = ~np.isfinite(value)
        if entry.op.family == "elementwise" and mask.any():
            reached = mask & bad
            if entry.op is WHERE:
                reached &= recording.values[entry.inputs[0]] == (position == 1)
            places = np.broadcast_to(np.arange(value.size).reshape(value.shape), reached.shape)
            mask = np.isin(np.arange(value.size), places[reached]).reshape(value.shape)
        if mask.any():
            carriers.append((serial, mask))
    return carriers


def _bad_input(twin: Twin, origin: Origin) -> Finding:
    """The inf or NaN was there before any op ran."""
    recording = twin.recording
    value, dtype = np.asarray(recording.values[origin.serial]), recording.dtypes[origin.serial]
    name = next((s.name for s in recording.sources if s.serial == origin.serial), None)
    first = value[origin.bad].flat[0]
    at = f" at {np.argwhere(origin.bad)[0].tolist()}" if value.ndim else ""
    message = f"{name or 'An input'} holds {number(first)}{at} before any op has touched it."
    entry = next((e for e in origin.path if e.op.name != "read_value"), None)
    if entry is not None and entry.phase == "backward" and name is None:
        message = f"{actor(entry)} brings in {number(first)} of its own. {consequences(twin)}"
        return finding_at("nan", entry, message, "Check that rule with `testing.check_grads`.")
    fix = "Clean the data. If it is a weight, diagnose an earlier step, before it went bad."
    kind: Kind = "nan"
    if np.isinf(first):
        turning = (e for e in origin.path if np.isnan(recording.values[e.outputs[0]]).any())
        if dtype.narrow and dtype.format and first > 0:
            kind = "overflow"
            message += f" {dtype} ends at {number(dtype.format.max, 5)}."
            fix = f"Rescale the values before they become {dtype}, or keep them in float32."
        elif turned := next(turning, None):
            entry = turned
            message += f" {actor(entry)} turns it into NaN{_example(recording, entry, ' by ')}."
            fix = _ADVICE.get(entry.op.name, fix)
            if dtype.narrow and dtype.format:
                message += f" In {dtype}, anything below -{number(dtype.format.max, 5)} is -inf."
    message += f" {consequences(twin)}"
    entry = entry or next(iter(origin.path), None)
    if entry is None:
        return Finding(kind, "forward", "constant", None, "", "", None, message, fix)
    return finding_at(kind, entry, message, fix)


def _undefined(twin: Twin, origin: Origin, entry: Entry) -> Finding:
    """An op was asked for something that has no finite answer, such as 0 / 0 or sqrt(-1)."""
    recording = twin.recording
    value = number(np.asarray(recording.values[origin.serial])[origin.bad].flat[0])
    example = _example(recording, entry, bad=origin.bad)
    message = f"{actor(entry)} computes {example}, which is {value}."
    if not example:
        message = f"{actor(entry)} gives {value} for finite inputs."
    if entry.phase == "backward" and entry.owner.op is not CUSTOM:
        is_elementwise = np.shape(recording.values[entry.owner.outputs[0]]) == origin.bad.shape
        at = _example(recording, entry.owner, " at ", origin.bad) if is_elementwise else ""
        rule = f" Its backward rule computes {example}." if entry.op.name in _SIGNS else ""
        message = f"`{entry.name}` has no finite slope{at or ' for these values'}.{rule}"
    loss_is_fine = bool(np.isfinite(twin.errors[0]))
    phase = "backward" if loss_is_fine else entry.phase
    if loss_is_fine and (trap := _where_trap(twin, entry.owner)):
        message += (
            " `where` keeps that out of the loss, but it computes both branches, and so does the "
            f"backward pass. The branch that lost is sent a gradient of 0, and the rule of "
            f"`{entry.owner.op.name}` multiplies that 0 by a slope that is infinite or NaN there, "
            "which gives NaN."
        )
        return finding_at("nan", entry, f"{message} {consequences(twin)}", *trap, phase=phase)
    advice = _ADVICE.get(entry.op.name, "Keep the inputs of this op inside its domain.")
    fix = _ADVICE.get(entry.name, advice)
    remedy = None if np.isinf(twin.errors_of(twin.values, 1.0)).any() else remedies.by_dtype(twin)
    if remedy is None:
        message += " A wider dtype would give the same."
        return finding_at("nan", entry, f"{message} {consequences(twin)}", fix, phase=phase)
    message += _rounded_operand(twin, entry, origin.bad)
    fix = f"{fix} Or: {remedy.fix[0].lower()}{remedy.fix[1:]}"
    return finding_at("nan", entry, f"{message} {consequences(twin)}", fix, remedy.trial, phase)


def _element(value: np.ndarray, bad: np.ndarray) -> float:
    return np.broadcast_to(value, bad.shape)[bad].flat[0]


def _example(
    recording: Recording, entry: Entry, lead: str = "", bad: np.ndarray | None = None
) -> str:
    """One bad element of an elementwise op, such as "`0 / 0`" or "`log(-1)`"."""
    if entry.op.family != "elementwise":
        return ""
    if bad is None:
        bad = np.asarray(np.isnan(recording.values[entry.outputs[0]]))
    operands = [number(_element(recording.values[serial], bad)) for serial in entry.inputs]
    operands += [number(entry.params["exponent"])] if "exponent" in entry.params else []
    if sign := _SIGNS.get(entry.op.name):
        operands = [f"({x})" if x.startswith("-") else x for x in operands]
        return f"{lead}`{f' {sign} '.join(operands)}`"
    return f"{lead}`{entry.op.name}({', '.join(operands)})`"


def _rounded_operand(twin: Twin, entry: Entry, bad: np.ndarray) -> str:
    """Says so if only rounding brought an operand to where the op is undefined."""
    recording = twin.recording
    owner = entry.owner
    fits = owner.op.family == "elementwise" and np.shape(twin.values[owner.outputs[0]]) == bad.shape
    for serial in owner.inputs[::-1] if fits else ():
        got, right = _element(recording.values[serial], bad), _element(twin.values[serial], bad)
        if (maker := recording.made_by.get(serial)) and (np.sign(got) != np.sign(right)):
            return (
                f" The {number(got)} comes from {named(maker)}, and from rounding to "
                f"{recording.dtypes[serial]}: in float64 it is {number(right, 2)}."
            )
    return " Rounding caused it: in float64 the step is fine."


def _where_trap(twin: Twin, culprit: Entry) -> remedies.Remedy | None:
    """Tests whether `where` only hid the culprit's value, by giving it a harmless input there."""
    recording = twin.recording
    if culprit.op.family != "elementwise":
        return None
    branch = {culprit.outputs[0]}
    for entry in recording.downstream(culprit.outputs[0]):
        if entry.op is WHERE and not branch.isdisjoint(entry.inputs[1:]):
            break
        branch.update(entry.outputs)
    else:
        return None
    in_first_branch = entry.inputs[1] in branch
    chosen = np.asarray(recording.values[entry.inputs[0]]) == in_first_branch
    shape = np.shape(recording.values[culprit.outputs[0]])
    for harmless, serial in itertools.product([1.0, 0.5], culprit.inputs[::-1]):
        value = np.asarray(recording.values[serial])
        if value.dtype.kind != "f" or value.shape != shape or not _broadcasts(chosen.shape, shape):
            continue
        safe = np.where(chosen, value, value.dtype.type(harmless))
        swapped = {(culprit, serial): safe}
        values = replay(recording, swapped=swapped)
        if all(np.isfinite(values[result]).all() for result in twin.results):
            after = Twin(recording, swapped).errors_of(values).max()
            choices = f"x, {harmless}" if in_first_branch else f"{harmless}, x"
            name = culprit.op.name
            fix = (
                f"Guard the input as well as the output: compute `safe = where(condition, "
                f"{choices})`, and give `{name}` that in place of `x`."
            )
            return remedies.Remedy(fix, Trial(f"a second `where` before `{name}`", np.inf, after))
    return None


def _broadcasts(small: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(small[::-1], shape[::-1], strict=False)
    return len(small) <= len(shape) and all(a in (1, b) for a, b in pairs)

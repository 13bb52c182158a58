"""Findings for an inf or NaN in the results: what made it, and what to do."""

import numpy as np

from autograd_lab.analysis.diagnosis.consequences import with_consequences
from autograd_lab.analysis.diagnosis.findings import (
    Fault,
    Finding,
    Remedy,
    actor,
    finding_at_line,
    finding_at_op,
    named,
)
from autograd_lab.analysis.diagnosis.fixes.guarding import by_second_where
from autograd_lab.analysis.diagnosis.fixes.search import by_dtype
from autograd_lab.analysis.diagnosis.fixes.stable_forms import stable_form
from autograd_lab.analysis.diagnosis.origin import Origin, origin_of
from autograd_lab.analysis.diagnosis.out_of_range import exact_result, overflow
from autograd_lab.analysis.diagnosis.replay import values_in
from autograd_lab.analysis.diagnosis.scales import ScaleSearch
from autograd_lab.analysis.diagnosis.twin import TWIN, Twin
from autograd_lab.analysis.wording import number
from autograd_lab.engine import READ
from autograd_lab.ops.formulas import SIGNS
from autograd_lab.program.control import Control
from autograd_lab.program.recording import RecordedNode

_POWERS, _LOGS = ["power", "fixed_power"], ["log", "log2", "log10", "log1p"]
_POLES = {"divide", "arctanh", "slogdet", "logsumexp", *_POWERS, *_LOGS}
"""Ops that can be truly infinite on finite input. Any other op's new inf is an overflow."""

_SIGNS = SIGNS | {"fixed_power": "**"}

_LOG_ADVICE = (
    "Keep the argument above 0. For a probability, work from the logits with `nn.log_softmax` or "
    "`nn.log_sigmoid`; otherwise use `log(maximum(x, tiny))`."
)
_ARC_ADVICE = "Keep the argument strictly inside the domain, with `clip(x, -1 + 1e-6, 1 - 1e-6)`."
_MASK_ADVICE = "Leave one entry of each row unmasked, or mask with a large finite number."
_POWER_ADVICE = "Keep the base above 0: a fractional power has no value below 0, and no slope at 0."
_ADVICE = {
    "sqrt": "Keep the argument above 0, with `sqrt(maximum(x, 0) + eps)`: the slope at 0 is "
    "infinite. For a length use `linalg.norm` or `hypot`, whose gradient at 0 is 0.",
    "mean": "The mean of no elements is NaN. Check the shapes, and any mask that selects them.",
    "svd": "Where singular values are equal, the vectors have no derivative. Use only the values.",
    "divide": "Keep the divisor away from 0, for example by adding a small number to it.",
    "multiply": "0 * inf is NaN, so multiplying by 0 masks nothing. Select with `where` instead.",
    **dict.fromkeys(_POWERS, _POWER_ADVICE),
    **dict.fromkeys(_LOGS, _LOG_ADVICE),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], _ARC_ADVICE),
    **dict.fromkeys(["softmax", "log_softmax"], _MASK_ADVICE),
}


def not_finite(scales: ScaleSearch) -> Finding:
    twin = scales.twin
    first = int(np.argmax(np.isinf(twin.errors)))
    bad = [twin.gradients[first - 1]] if first else twin.step.outputs
    origin = origin_of(next(x for x in bad if not np.isfinite(x.array).all()))
    node = origin.value.maker
    if node is None:
        return with_consequences(_bad_input(twin, origin), twin)
    if node.outputs[0] is origin.value:
        exact = exact_result(node)[1][origin.bad]
        if np.isfinite(exact).all() or (node.op.key not in _POLES and np.isinf(exact).all()):
            trap = by_second_where(twin, node.owner)
            return overflow(scales, node, hint=trap.fix if trap else "")
    return with_consequences(_undefined(twin, origin, node), twin)


def _bad_input(twin: Twin, origin: Origin) -> Finding:
    """The inf or NaN was there before any op ran."""
    value, dtype = np.asarray(origin.value.array), origin.value.spec.dtype
    name = next((s.name for s in twin.step.sources if s.value == origin.value), None)
    first = value[origin.bad].flat[0]
    at = f" at {np.argwhere(origin.bad)[0].tolist()}" if value.ndim else ""
    message = f"{name or 'An input'} holds {number(first)}{at} before any op has touched it."
    node = next((node for node in origin.path if node.op is not READ), None)
    if node is not None and node.phase == "backward" and name is None:
        message = f"{actor(node)} brings in {number(first)} of its own."
        remedy = Remedy("Check that rule with `testing.check_grads`.")
        return finding_at_op("nan", node, message, remedy)
    fix = "Clean the data. If it is a weight, diagnose an earlier step, before it went bad."
    kind: Fault = "nan"
    if np.isinf(first):
        turning = (node for node in origin.path if np.isnan(node.outputs[0].array).any())
        if dtype.narrow and dtype.format and first > 0:
            kind = "overflow"
            message += f" {dtype} ends at {number(dtype.format.max, 5)}."
            fix = f"Rescale the values before they become {dtype}, or keep them in float32."
        elif turned := next(turning, None):
            node = turned
            message += f" {actor(node)} turns it into NaN{_example(node, ' by ')}."
            fix = _ADVICE.get(node.op.key, fix)
            if dtype.narrow and dtype.format:
                message += f" In {dtype}, anything below -{number(dtype.format.max, 5)} is -inf."
    node = node or next(iter(origin.path), None)
    if node is None:
        return finding_at_line(kind, "forward", "constant", message, Remedy(fix), None)
    return finding_at_op(kind, node, message, Remedy(fix))


def _undefined(twin: Twin, origin: Origin, node: RecordedNode) -> Finding:
    """An op was asked for something that has no finite answer, such as 0 / 0 or sqrt(-1)."""
    value = number(np.asarray(origin.value.array)[origin.bad].flat[0])
    example = _example(node, bad=origin.bad)
    message = f"{actor(node)} computes {example}, which is {value}."
    if not example:
        message = f"{actor(node)} gives {value} for finite inputs."
    if node.phase == "backward" and node.owner.op.key != Control.CUSTOM:
        is_elementwise = np.shape(node.owner.outputs[0].array) == origin.bad.shape
        at = _example(node.owner, " at ", origin.bad) if is_elementwise else ""
        rule = f" Its backward rule computes {example}." if node.op.key in _SIGNS else ""
        message = f"`{node.name}` has no finite slope{at or ' for these values'}.{rule}"
    loss_is_fine = bool(np.isfinite(twin.errors[0]))
    phase = "backward" if loss_is_fine else node.phase
    advice = _ADVICE.get(node.op.key, "Keep the inputs of this op inside its domain.")
    fix = _ADVICE.get(node.owner.op.key, advice)
    if loss_is_fine and (remedy := by_second_where(twin, node.owner)):
        message += (
            " `where` keeps that out of the loss, but it computes both branches, and so does the "
            "backward pass. The branch that lost is sent a gradient of 0, and the rule of "
            f"`{node.owner.op.name}` multiplies that 0 by a slope that is infinite or NaN there, "
            "which gives NaN."
        )
    elif twin.is_finite and (wider := by_dtype(twin, node)):
        message += _rounded_operand(twin, node.owner, origin.bad)
        remedy = wider._replace(fix=f"{wider.fix} {_stable_form_near(twin, node.owner) or fix}")
    else:
        message += " A wider dtype would give the same."
        remedy = Remedy(fix)
    return finding_at_op("nan", node, message, remedy, phase)


def _stable_form_near(twin: Twin, node: RecordedNode) -> str:
    makers = [node, *[x.maker for x in node.inputs if x.maker]]
    return next(filter(None, (stable_form(twin.step, maker) for maker in makers)), "")


def _element(value: np.ndarray, bad: np.ndarray) -> float:
    return np.broadcast_to(value, bad.shape)[bad].flat[0]


def _example(node: RecordedNode, lead: str = "", bad: np.ndarray | None = None) -> str:
    """One bad element of an elementwise op, such as "`0 / 0`" or "`log(-1)`"."""
    if node.op.family != "elementwise":
        return ""
    if bad is None:
        bad = np.asarray(np.isnan(node.outputs[0].array))
    operands = [number(_element(x.array, bad)) for x in node.inputs]
    operands += [number(node.params["exponent"])] if "exponent" in node.params else []
    if sign := _SIGNS.get(node.op.key):
        operands = [f"({x})" if x.startswith("-") else x for x in operands]
        return f"{lead}`{f' {sign} '.join(operands)}`"
    return f"{lead}`{node.op.name}({', '.join(operands)})`"


def _rounded_operand(twin: Twin, owner: RecordedNode, bad: np.ndarray) -> str:
    """Says so if only rounding brought an operand to where the op is undefined."""
    if owner.op.family == "elementwise" and owner.outputs[0].spec.shape == bad.shape:
        wide = values_in(twin.step, TWIN, owner.inputs)
        for x in owner.inputs[::-1]:
            got, right = _element(x.array, bad), _element(wide[x], bad)
            if x.maker and np.sign(got) != np.sign(right):
                return (
                    f" The {number(got)} comes from {named(x.maker, owner)}, and from rounding to "
                    f"{x.spec.dtype}: in float64 it is {number(right, 2)}."
                )
    return " Rounding caused it: in float64 the step is fine."

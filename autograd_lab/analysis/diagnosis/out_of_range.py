"""Overflow and underflow: findings for steps that more exponent bits would cure."""

import math

import numpy as np

from autograd_lab.analysis.diagnosis import remedies
from autograd_lab.analysis.diagnosis.findings import (
    Fault,
    Finding,
    Remedy,
    actor,
    finding_at,
    named,
)
from autograd_lab.analysis.diagnosis.replay import Arithmetic, compute
from autograd_lab.analysis.diagnosis.scales import ScaleSearch
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.analysis.diagnosis.twin import Twin
from autograd_lab.analysis.diagnosis.wording import listed, number, percent, scale_text
from autograd_lab.program.recording import RecordedNode

_NO_CURE = "A wider dtype does not cure this: rescale the values, or work with their logarithms."
_STABLE_FORMS = {
    "exp": "`nn.softmax`, `nn.logsumexp`, `nn.softplus` and `nn.sigmoid` never form a large `exp`.",
    "cast": "Or rescale the values before the cast.",
    "softmax": "If its logarithm is what you need, use `nn.log_softmax`.",
    "sigmoid": "If its logarithm is what you need, use `nn.log_sigmoid`.",
    "prod": "A sum of logarithms stays in range where a long product does not.",
}


def out_of_range(scales: ScaleSearch) -> Finding:
    """Blames the op after which unlimited exponents could no longer save the step."""
    node = scales.twin.point_of_no_return(Arithmetic.UNBOUNDED, scales.twin.harmed)
    if all(np.isfinite(value.array).all() for value in node.outputs):
        return underflow(scales, node)
    return overflow(scales, node)


def exact_result(node: RecordedNode) -> tuple[np.ndarray, np.ndarray]:
    """What an op gave, and what it would have given in float64 on the very same inputs."""
    with np.errstate(all="ignore"):
        inputs = [value.array for value in node.inputs]
        exact = compute(node, inputs, Arithmetic.FLOAT64)[0]
    return np.asarray(node.outputs[0].array), np.asarray(exact)


def overflow(scales: ScaleSearch, node: RecordedNode, hint: str = "") -> Finding:
    step, dtype = scales.twin.step, node.outputs[0].spec.dtype
    assert dtype.format is not None
    got, exact = exact_result(node)
    lost = ~np.isfinite(got)
    largest = np.fmax.reduce(np.abs(exact[lost]), initial=0)
    size = f"reaches {number(largest)}" if 0 < largest < math.inf else "grows too large"
    if node.phase == "backward" and step.scale != 1:
        size += f" at a loss scale of {scale_text(step.scale)}"
    link = ", but" if 0 < largest < math.inf else ":"
    message = (
        f"{actor(node)} {size}{link} {dtype} ends at {number(dtype.format.max, 5)}, so "
        f"{_share(lost)} {'NaN' if dtype.format.finite else 'inf'}."
    )
    if 0 < largest < dtype.format.max:
        message = (
            f"{actor(node)} should give {number(largest)}, but something inside its kernel "
            f"overflows {dtype.compute}, so {_share(lost)} inf or NaN."
        )
    if node.phase == "forward" and (sink := _where_it_vanishes(step, node)):
        message += f" The inf then vanishes in {named(sink)}, which gives a finite value."
    return _finding("overflow", scales, node, message, hint)


def underflow(scales: ScaleSearch, node: RecordedNode) -> Finding:
    dtype = node.outputs[0].spec.dtype
    assert dtype.format is not None
    got, exact = exact_result(node)
    tiny = (exact != 0) & (np.abs(exact) < dtype.format.smallest_normal)
    flushed = tiny & (got == 0)
    typical = np.median(np.abs(exact[tiny])) if tiny.any() else 0
    message = (
        f"{actor(node)} gives {'values around ' if got.size > 1 else ''}{number(typical, 1)}, "
        f"but the smallest {dtype} above zero is {number(dtype.format.smallest_subnormal, 1)}"
    )
    bits = int(typical / dtype.format.smallest_subnormal).bit_length()
    if flushed.sum() > tiny.sum() / 20 or (flushed.any() and bits < 2):
        message += f", so {_share(flushed)} 0."
    else:
        left = f"{max(bits, 1)} of {dtype.format.mantissa_bits + 1} bits"
        message += f". So near to that, a number keeps only about {left}."
    return _finding("underflow", scales, node, message)


def _finding(
    kind: Fault, scales: ScaleSearch, node: RecordedNode, message: str, hint: str = ""
) -> Finding:
    twin, is_backward = scales.twin, node.phase == "backward"
    remedy = remedies.by_scale(scales) if is_backward else None
    words = [hint, "No loss scale is safe for all the gradients." * (is_backward and not remedy)]
    fix, trial = remedy or remedies.by_dtype(twin) or Remedy(_NO_CURE)
    words += [fix, "" if is_backward else _STABLE_FORMS.get(node.op.key, "")]
    remedy = Remedy(" ".join(filter(None, words)), trial)
    return finding_at(kind, node, f"{message} {consequences(twin)}", remedy)


def _share(mask: np.ndarray) -> str:
    count = int(mask.sum())
    if mask.size == 1:
        return "it becomes"
    if count == mask.size:
        return "all of them become"
    if mask.size < 100 or count < 10:
        return f"{count} of its {mask.size:,} values become{'s' * (count == 1)}"
    return f"{percent(count / mask.size)} of its values become"


def _where_it_vanishes(step: RecordedStep, born: RecordedNode) -> RecordedNode | None:
    if not np.isfinite(step.loss.array).all():
        return None
    for node in step.downstream(born.outputs[0]):
        takes_inf = any(np.isinf(value.array).any() for value in node.inputs)
        floats = [y.array for y in node.outputs if y.spec.dtype.is_float]
        if takes_inf and floats and all(np.isfinite(x).all() for x in floats):
            return node
    return None


def consequences(twin: Twin) -> str:
    """What became of the loss and the gradients, in a sentence or two."""
    wrong = twin.errors > twin.allowed
    loss, right = twin.losses
    if wrong[0]:
        instead = f" where it should be {number(right)}" if np.isfinite(right) else ""
        return f"The loss is {number(loss)}{instead}."
    fates: dict[str, list[str]] = {}
    for i, source in enumerate(twin.step.connected, start=1):
        gradient = twin.results[i].array
        if not wrong[i]:
            continue
        if np.isinf(twin.errors[i]):
            fate = "NaN" if np.isnan(gradient).any() else "inf"
        else:
            fate = "partly lost" if np.any(gradient) else "exactly 0"
        fates.setdefault(fate, []).append(source.name)
    clauses = [f"{fate} for {listed(names)}" for fate, names in fates.items()]
    quiet = "Nothing is NaN" if np.isfinite(twin.errors).all() else "The loss is fine"
    return f"{quiet}, but the gradient is {', and '.join(clauses)}."

"""Overflow and underflow: findings for steps that more exponent bits would cure."""

import functools
import math

import numpy as np

from autograd_lab.analysis.diagnosis import progress
from autograd_lab.analysis.diagnosis.arithmetic import Arithmetic, compute
from autograd_lab.analysis.diagnosis.consequences import with_consequences
from autograd_lab.analysis.diagnosis.findings import (
    Fault,
    Finding,
    Remedy,
    Trial,
    actor,
    finding_at_op,
    named,
)
from autograd_lab.analysis.diagnosis.fixes.scaling import by_scale
from autograd_lab.analysis.diagnosis.fixes.search import by_dtype
from autograd_lab.analysis.diagnosis.fixes.stable_forms import stable_form
from autograd_lab.analysis.diagnosis.quantizers import excess
from autograd_lab.analysis.diagnosis.replay import Variation, lifted
from autograd_lab.analysis.diagnosis.scales import ScaleSearch
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.analysis.diagnosis.twin import LOST_DIGITS, Twin, point_of_no_return
from autograd_lab.analysis.layers import layer_path
from autograd_lab.analysis.wording import number, percent, scale_text
from autograd_lab.precision.blocks import BLOCK_FORMATS
from autograd_lab.program.recording import RecordedNode

_NO_CURE = "Wider dtypes were tried, and did not cure it. Rescale, or work with logarithms."
_UNDER_A_SHARED_SCALE = (
    " That is after dividing by a shared scale, which a far larger value has set, unless the"
    " scale's own format goes no lower."
)


def out_of_range(scales: ScaleSearch) -> Finding:
    """Blames the op after which unlimited exponents could no longer save the step."""
    progress.now("looking for the op that leaves the range")
    twin = scales.twin
    is_saved = functools.partial(twin.stays_within, twin.allowed)
    node = point_of_no_return(twin.step.nodes, Arithmetic.UNBOUNDED, is_saved)
    if all(np.isfinite(value.array).all() for value in node.outputs) and not _saturated(node).any():
        return underflow(scales, node)
    return overflow(scales, node)


def exact_result(node: RecordedNode) -> tuple[np.ndarray, np.ndarray]:
    """What an op gave, and what it would have given in float64 on the very same inputs."""
    with np.errstate(all="ignore"):
        inputs = [value.array for value in node.inputs]
        exact = compute(node, inputs, Arithmetic.FLOAT64)[0]
    return np.asarray(node.outputs[0].array), np.asarray(exact)


def _saturated(node: RecordedNode) -> np.ndarray:
    """Where a format with neither inf nor NaN gave its largest number for a larger one."""
    format = node.outputs[0].spec.dtype.format
    if format is None or format.nan:
        return np.zeros((), bool)
    return np.abs(exact_result(node)[1]) >= format.max + format.spacing(format.max) / 2


def overflow(scales: ScaleSearch, node: RecordedNode, hint: str = "") -> Finding:
    return _finding("overflow", scales, node, _about_overflow(scales.twin.step, node), hint)


def _about_overflow(step: RecordedStep, node: RecordedNode) -> str:
    """A function of its own, so that its arrays are freed before the search for a fix."""
    dtype = node.outputs[0].spec.dtype
    assert dtype.format is not None
    got, exact = exact_result(node)
    lost = ~np.isfinite(got) | _saturated(node)
    beyond = "NaN" if dtype.format.finite else "inf"
    if not dtype.format.nan:
        beyond = f"±{number(dtype.format.max, 5)}: the format saturates"
    largest = np.fmax.reduce(np.abs(exact[lost]), initial=0)
    size = f"reaches {number(largest)}" if 0 < largest < math.inf else "grows too large"
    if node.phase == "backward" and step.scale != 1:
        size += f" at a loss scale of {scale_text(step.scale)}"
    link = ", but" if 0 < largest < math.inf else ":"
    message = (
        f"{actor(node)} {size}{link} {dtype} ends at {number(dtype.format.max, 5)}, so "
        f"{_share(lost)} {beyond}."
    )
    if 0 < largest < dtype.format.max:
        message = (
            f"{actor(node)} should give {number(largest)}, but something inside its kernel "
            f"overflows {dtype.compute}, so {_share(lost)} inf or NaN."
        )
    if node.phase == "forward" and (sink := _where_it_vanishes(step, node)):
        message += f" The inf then vanishes in {named(sink, node)}, which gives a finite value."
    return message


def underflow(scales: ScaleSearch, node: RecordedNode) -> Finding:
    return _finding("underflow", scales, node, _about_underflow(scales.twin.step, node))


def _about_underflow(step: RecordedStep, node: RecordedNode) -> str:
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
    if _has_shared_scale(step, node):
        message += _UNDER_A_SHARED_SCALE
    return message


def saturation(twin: Twin) -> Finding | None:
    """A quantizer that clips so much that it spoils the results, though it makes no inf."""
    before = twin.overall(twin.errors)
    every = twin.step.quantizers if before > LOST_DIGITS else []
    if not (clipping := {x.clip: x for x in every if x.clip}):
        return None
    # All are lifted, or the next one would clip what this one lets through.
    inside = {node for x in every for node in x.inside}
    bounds = lifted((clip.owner, end) for x in every for clip in x.clips for end in clip.inputs[1:])
    unclipped = Variation(Arithmetic.UNBOUNDED, inside.__contains__, swapped=bounds)
    after = twin.overall(twin.errors_in(unclipped))
    if after > before / 2:
        return None
    worst = max(clipping, key=excess)
    message = (
        f"Quantizing saturates: it clips a value that is {number(excess(worst), 2)} times the "
        "largest that it can hold."
    )
    fix = "Scale the values down first, or use a block format, which does that for you."
    if clipping[worst].is_scaled:
        fix = (
            "The scale does not fit these values. A delayed scale follows them after one training "
            'step, and that of "mixed_float8" at once. A block\'s scale may need a wider format.'
        )
    remedy = Remedy(
        fix, Trial("quantizing with unlimited range", before, after, "the overall error")
    )
    return finding_at_op("overflow", worst, message, remedy)


def int8_underflow(twin: Twin) -> Finding | None:
    """Zeros that spoil the results. int8 has no exponent to widen, so the values are put back."""
    before = twin.overall(twin.errors)
    for each in twin.step.quantizers if before > LOST_DIGITS else ():
        if not (each.int8_rounding and each.flushed):
            continue
        rounded, given = each.result.inputs
        kept = np.where(rounded.array == 0, given.array, rounded.array)
        unflushed = Variation(swapped={(each.result.owner, rounded): kept})
        after = twin.overall(twin.errors_in(unflushed))
        if after > before / 2:
            continue
        message = f"Quantizing to int8 turns {percent(each.flushed)} of the nonzero values into 0."
        fix = "Scale the values up first, or use a block format, which does that for you."
        if each.is_scaled:
            message += _UNDER_A_SHARED_SCALE
            fix = "Use smaller blocks, or quantize the outliers apart from the other values."
        trial = Trial("keeping the values that became 0", before, after, "the overall error")
        return finding_at_op("underflow", each.int8_rounding, message, Remedy(fix, trial))
    return None


def _finding(
    kind: Fault, scales: ScaleSearch, node: RecordedNode, message: str, hint: str = ""
) -> Finding:
    twin, is_backward = scales.twin, node.phase == "backward"
    remedy = by_scale(scales) if is_backward else None
    words = [hint, "No loss scale is safe for all the gradients." * (is_backward and not remedy)]
    forms = [] if remedy else [stable_form(twin.step, node), _block_format(twin.step, node)]
    remedy = remedy or by_dtype(twin, node) or Remedy(_NO_CURE)
    remedy = remedy._replace(fix=" ".join(filter(None, [*words, remedy.fix, *forms])))
    return with_consequences(finding_at_op(kind, node, message, remedy), twin)


def _has_shared_scale(step: RecordedStep, node: RecordedNode) -> bool:
    return any(x.is_scaled and node in x.inside for x in step.quantizers)


def _block_format(step: RecordedStep, node: RecordedNode) -> str:
    """FP4 and FP6 have so little range that they are not meant to be used without a scale."""
    dtype = node.outputs[0].spec.dtype
    names = [name for name, known in BLOCK_FORMATS.items() if known.element == dtype.name]
    if not (names and dtype.format and dtype.format.bits < 8) or _has_shared_scale(step, node):
        return ""
    how = f'`precision.quantize(x, "{names[0]}")`'
    if "nvfp4" in names and layer_path(node):
        how += ', or for a layer the policy "mixed_nvfp4"'
    return (
        f"To stay at {dtype.format.bits} bits, use a block format, which scales the values into "
        f"range: {how}. That was not tried."
    )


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
    if not all(np.isfinite(x.array).all() for x in step.outputs):
        return None
    for node in step.downstream(born.outputs[0]):
        takes_inf = any(np.isinf(value.array).any() for value in node.inputs)
        floats = [y.array for y in node.outputs if y.spec.dtype.is_float]
        if takes_inf and floats and all(np.isfinite(x).all() for x in floats):
            return node
    return None

"""Remarks for a report: things that are worth knowing, but are not faults."""

from collections.abc import Iterator

from autograd_lab.analysis.diagnosis.distance import relative_error
from autograd_lab.analysis.diagnosis.findings import Finding, line_name, location_of
from autograd_lab.analysis.diagnosis.quantizers import Quantizer
from autograd_lab.analysis.diagnosis.twin import HARMFUL_ERROR, LOST_DIGITS, Twin
from autograd_lab.analysis.layers import layer_path
from autograd_lab.analysis.wording import footnote, listed, number, percent, scale_text


def notes(twin: Twin, findings: list[Finding]) -> Iterator[str]:
    step = twin.step
    weights = [source for source in step.weights if source in step.connected]
    kinds = {finding.kind for finding in findings}
    if step.seed and step.asked_scale > step.scale * 1.1:
        yield (
            f"A {step.loss.spec.dtype} loss holds a scale of at most "
            f"{scale_text(step.scale)}, so that was used, as it would be in training."
        )
    assigned = {x.variable for x in step.witness.assignments}  # Those updates were checked.
    narrow = [x.name for x in weights if x.tensor.spec.dtype.narrow and x.tensor not in assigned]
    if step.optimizer is None and narrow and not step.is_pytorch:
        yield f"Pass `optimizer=` to check that updates of {listed(narrow)} are not lost."
        yield from footnote(narrow)
    if kinds & {"underflow", "overflow", "nan"}:
        harmed = twin.errors > twin.allowed
        pairs = zip(step.connected, harmed[1:], strict=True)
        names = [source.name for source, bad in pairs if bad and source not in weights]
        if weights and names and len(names) == harmed.sum():
            yield (
                f"The Variables' gradients are fine. If you need none for {listed(names)}, this "
                "does no harm: pass `lambda: f(...)` to leave the arguments out."
            )
            yield from footnote(names)
    for finding in findings:
        yield from finding._message_footnotes + finding._fix_footnotes
    yield from _about_shared_scales(step.quantizers)
    if findings:
        return
    error = twin.overall(twin.errors)
    if error > LOST_DIGITS and any(x.flushed or x.clip for x in step.quantizers):
        yield f"Quantizing and rounding put the results off by {percent(error)}."
    elif error > LOST_DIGITS:
        yield (
            f"No value leaves its dtype's range, and no op loses much by itself, but rounding puts "
            f"the results off by {percent(error)}. That is natural near a minimum or a tie."
        )
    loss, right = twin.loss, twin.right_loss
    if step.seed and not twin.errors[0] and relative_error(loss, right) > HARMFUL_ERROR:
        yield f"The loss reads {number(loss)} for {number(right)}, but its gradients are right."
    if idle := [s.name for s in weights if not twin.references[step.connected[s]].largest]:
        yield (
            f"The gradient is exactly 0 for {listed(idle)}, in float64 too. Unless this is a "
            "minimum, look for dead ReLUs, a clip, or weights that all start at 0."
        )
        yield from footnote(idle)


def _about_shared_scales(rounders: list[Quantizer]) -> Iterator[str]:
    """The worst underflow under a shared scale, even where it does little harm."""
    if flushing := [x for x in rounders if x.is_scaled and x.flushed > 0.5]:
        worst = max(flushing, key=lambda x: x.flushed)
        node = worst.result
        where = layer_path(node) or line_name(location_of(node)) or "the loss"
        yield (
            f"Quantizing in the {node.phase} pass of {where} turns {percent(worst.flushed)} of the "
            "nonzero values into 0, since the scale that they share is far too large for them."
        )

"""Remarks for a report: things that are worth knowing, but are not faults."""

from collections.abc import Iterator

import numpy as np

from autograd_lab.analysis.diagnosis.findings import Finding
from autograd_lab.analysis.diagnosis.step import largest_scale
from autograd_lab.analysis.diagnosis.subject import Subject
from autograd_lab.analysis.diagnosis.twin import HARMFUL_ERROR, Twin, relative_error
from autograd_lab.analysis.diagnosis.wording import listed, number, scale_text


def notes(subject: Subject, twin: Twin, findings: list[Finding]) -> Iterator[str]:
    step = twin.step
    weights = [source for source in step.weights if source in step.connected]
    kinds = {finding.kind for finding in findings}
    if subject.scale > largest_scale(step.loss.spec.dtype):
        yield (
            f"A {step.loss.spec.dtype} loss holds a scale of at most "
            f"{scale_text(step.scale)}, so that was used, as it would be in training."
        )
    narrow = [source.name for source in weights if source.tensor.spec.dtype.narrow]
    if subject.optimizer is None and narrow:
        yield f"Pass `optimizer=` to check that updates of {listed(narrow)} are not lost."
    if kinds & {"underflow", "overflow", "nan"}:
        harmed = twin.errors > twin.allowed
        pairs = zip(step.connected, harmed[1:], strict=True)
        names = [source.name for source, bad in pairs if bad and source not in weights]
        if weights and names and len(names) == harmed.sum():
            yield (
                f"The Variables' gradients are fine. If you need none for {listed(names)}, this "
                "does no harm: pass `lambda: f(...)` to leave the arguments out."
            )
    if findings:
        return
    loss, right = twin.losses
    if not twin.errors[0] and relative_error(loss, right) > HARMFUL_ERROR:
        yield f"The loss reads {number(loss)} for {number(right)}, but its gradients are right."
    if idle := [s.name for s in weights if not np.any(twin.values[step.connected[s]])]:
        yield (
            f"The gradient is exactly 0 for {listed(idle)}, in float64 too. Unless this is a "
            "minimum, look for dead ReLUs, a clip, or weights that all start at 0."
        )

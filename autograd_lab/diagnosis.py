"""`diagnose`: records a step, looks for symptoms, and only then for their causes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from autograd_lab.analysis.diagnosis import progress
from autograd_lab.analysis.diagnosis.arithmetic import Arithmetic
from autograd_lab.analysis.diagnosis.disconnected import disconnected
from autograd_lab.analysis.diagnosis.findings import Finding, Trial
from autograd_lab.analysis.diagnosis.lost_precision import lost_precision
from autograd_lab.analysis.diagnosis.not_finite import not_finite
from autograd_lab.analysis.diagnosis.notes import notes
from autograd_lab.analysis.diagnosis.out_of_range import int8_underflow, out_of_range, saturation
from autograd_lab.analysis.diagnosis.record import record
from autograd_lab.analysis.diagnosis.replay import Variation
from autograd_lab.analysis.diagnosis.scales import ScaleSearch
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.analysis.diagnosis.subject import OWN_SCALE, subject_of
from autograd_lab.analysis.diagnosis.twin import Twin
from autograd_lab.analysis.diagnosis.updates import (
    lost_assignments,
    lost_by_the_optimizer,
    lost_update,
)
from autograd_lab.analysis.wording import scale_text
from autograd_lab.base.functions import Function
from autograd_lab.precision.loss_scale import DynamicLossScale
from autograd_lab.views.report import Report

__all__ = ["Finding", "Report", "Trial", "diagnose"]


def diagnose(
    f: Function,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    loss_scale: Any = OWN_SCALE,
    optimizer: Any = None,
) -> Report:
    """Says what is numerically wrong with the step that computes `f(*args, **kwargs)`.

    `f` returns the loss, or `(loss, aux)`. It runs once, and is differentiated for its float
    arguments and the trainable Variables that it reads. If it returns no scalar, only the forward
    pass is judged. The step is then replayed beside a float64 twin, at other loss scales and with
    the fixes. No Variable, random state or file changes. `f` may also be a whole training step, or
    a compiled model. The loss, scale and optimizer of each update are then the step's own.

    `loss_scale` is a number or a `LossScale`. With an `optimizer`, the report also checks that
    its updates survive rounding; a `LossScaleOptimizer` supplies its scale unless you give another.
    """
    steps = record(subject_of(f, args, loss_scale, optimizer, kwargs))
    with progress.shown_if(steps[0].is_large):
        try:
            reports = list(map(_examine, steps))
        finally:
            steps[0].release()
    report = next((x for x in reports if x.findings), reports[0])
    updates = [x for x, step in zip(reports, steps, strict=True) if step.seed]
    if len(updates) > 1 and report in updates:
        report.notes.append(
            f"This `train_step` makes {len(updates)} updates. All were examined on the weights as "
            f"they are now, and this report is of number {reports.index(report) + 1}."
        )
    if updates and report not in updates:
        report.notes.append("The gradients are fine. The result here is what a weight is assigned.")
    return report


def _examine(step: RecordedStep) -> Report:
    lost = lost_by_the_optimizer(step)  # Before the twin, since each takes much memory.
    progress.now("computing the float64 twin")
    twin = Twin(step)
    progress.now("trying loss scales")
    scales = ScaleSearch(twin)
    is_finite = np.isfinite(twin.errors).all()
    first: Finding | None
    if not is_finite and not _only_narrow_range_fails(twin):
        first = not_finite(scales)
    elif twin.harmed(twin.errors):
        first = out_of_range(scales)
    else:
        first = saturation(twin) or int8_underflow(twin) or lost_precision(twin)
    findings = [first, *disconnected(twin)]
    if is_finite:
        findings += [lost_update(twin, lost), lost_assignments(step)]

    found = [finding for finding in findings if finding is not None]
    if skips := _overflows_to_come(scales, found):
        fix = (
            f"None is needed. The scale comes down by itself after {skips} "
            f"overflow{'s' * (skips > 1)}, and no weight changes until then. To avoid that, start "
            f"it at {scale_text(2.0**scales.best)}."
        )
        found[0] = dataclasses.replace(found[0], fix=fix, _fix_footnotes=())
    about_scale = bool(found) and found[0].phase == "backward" and found[0].kind != "nan"
    progress.now("trying loss scales")
    return Report(
        findings=found,
        safe_scales=(2.0 ** scales.safe[0], 2.0 ** scales.safe[-1]) if scales.safe else None,
        loss=twin.loss,
        loss_scale=step.scale,
        errors={s.name: float(e) for s, e in zip(step.connected, twin.errors[1:], strict=True)},
        errors_by_scale=scales.curve() if about_scale else {},
        notes=list(dict.fromkeys(notes(twin, found))),
        ranges=twin.ranges.rows(),
        _has_loss=step.seed is not None,
        _scale_matters=about_scale or bool(step.narrow_dtypes) or step.scale != 1,
        _mends_itself=bool(skips),
        _names=[source.name for source in step.sources] + step.layers,
    )


def _overflows_to_come(scales: ScaleSearch, found: list[Finding]) -> int:
    """How often a dynamic scale must come down to be safe, if that is what is wrong."""
    scale = scales.twin.step.loss_scale
    if not (isinstance(scale, DynamicLossScale) and scales.safe and found):
        return 0
    if found[0].kind != "overflow" or np.isfinite(scales.twin.errors).all():
        return 0  # A scale notices only inf and NaN.
    excess = math.log2(scales.twin.step.scale) - scales.safe[-1]
    return max(math.ceil(excess / math.log2(scale.multiplier)), 0)


def _only_narrow_range_fails(twin: Twin) -> bool:
    """Whether only the range of a narrow dtype made the inf or NaN, so float32 does not have it."""
    if not twin.step.narrow_dtypes or np.isinf(twin.noise).any():
        return False
    return twin.stays_finite(Variation(Arithmetic.FLOAT32))

"""`diagnose`: records a step, looks for symptoms, and only then for their causes."""

import dataclasses
import math
from typing import Any

import numpy as np

from autograd_lab.analysis.diagnosis.disconnected import disconnected
from autograd_lab.analysis.diagnosis.findings import Finding, Trial
from autograd_lab.analysis.diagnosis.not_finite import not_finite
from autograd_lab.analysis.diagnosis.notes import notes
from autograd_lab.analysis.diagnosis.out_of_range import out_of_range
from autograd_lab.analysis.diagnosis.remedies import by_dtype
from autograd_lab.analysis.diagnosis.replay import Arithmetic
from autograd_lab.analysis.diagnosis.scales import ScaleSearch
from autograd_lab.analysis.diagnosis.step import record
from autograd_lab.analysis.diagnosis.subject import OWN_SCALE, Subject, subject_of
from autograd_lab.analysis.diagnosis.twin import Twin, relative_error
from autograd_lab.analysis.diagnosis.updates import lost_update, stalled_sum
from autograd_lab.analysis.diagnosis.wording import CUT_SHORT, percent, scale_text
from autograd_lab.base.functions import Function
from autograd_lab.precision.loss_scale import DynamicLossScale
from autograd_lab.views.report import Report

__all__ = ["Finding", "Report", "Trial", "diagnose"]

_LOST_DIGITS = 0.25  # Healthy bfloat16 and float8 steps stay well below this error.


def diagnose(f: Function, *args: Any, loss_scale: Any = OWN_SCALE, optimizer: Any = None) -> Report:
    """Says what is numerically wrong with the step that computes the scalar loss `f(*args)`.

    `f` runs once, and is differentiated for its float arguments and the trainable Variables that
    it reads. The step is then replayed beside a float64 twin and at other loss scales. No
    Variable and no random state changes.

    `loss_scale` is a number or a `LossScale`. With an `optimizer`, the report also checks that
    its updates survive rounding; a `LossScaleOptimizer` supplies its scale unless you give another.
    """
    cut_short: dict[tuple[str, ...], str] = {}
    with CUT_SHORT.using(cut_short):
        report = _examine(subject_of(f, args, loss_scale, optimizer))
    prose = " ".join([*report.notes, *[f"{x.message} {x.fix} {x.trial}" for x in report.findings]])
    report.notes.extend(
        f"The {len(rest)} more in “{text}” are {', '.join(rest)}."
        for rest, text in cut_short.items()
        if text in prose
    )
    return report


def _examine(subject: Subject) -> Report:
    twin = Twin(record(subject.f, subject.args, subject.scale))
    step = twin.step
    scales = ScaleSearch(twin)
    findings: list[Finding | None] = []
    remarks = []
    is_finite = np.isfinite(twin.errors).all()
    if not is_finite and not _only_narrow_range_fails(twin):
        findings.append(not_finite(scales))
    elif twin.harmed(twin.errors):
        findings.append(out_of_range(scales))
    elif (error := _overall_error(twin)) > _LOST_DIGITS and (
        remedy := by_dtype(twin, allowed=np.maximum(twin.errors / 10, 0.01))
    ):
        findings.append(stalled_sum(twin, remedy))
        if findings[-1] is None:
            remarks.append(
                f"No value leaves its dtype's range, but rounding puts the results off by "
                f"{percent(error)}. That is natural at a minimum; elsewhere, look for a "
                f"difference of nearly equal numbers. {remedy.fix}"
            )
    findings += disconnected(step)
    if subject.optimizer is not None and is_finite:
        findings.append(lost_update(twin, subject.optimizer))

    found = [finding for finding in findings if finding is not None]
    if skips := _overflows_to_come(subject, scales, found):
        fix = (
            f"None is needed. The scale comes down by itself after {skips} "
            f"overflow{'s' * (skips > 1)}, which change no weight. To avoid them, start it at "
            f"{scale_text(2.0**scales.best)}."
        )
        found[0] = dataclasses.replace(found[0], fix=fix)
    about_scale = bool(found) and found[0].phase == "backward" and found[0].kind != "nan"
    return Report(
        findings=found,
        safe_scales=(2.0 ** scales.safe[0], 2.0 ** scales.safe[-1]) if scales.safe else None,
        loss=twin.losses[0],
        loss_scale=step.scale,
        errors={s.name: float(e) for s, e in zip(step.connected, twin.errors[1:], strict=True)},
        errors_by_scale=scales.curve() if about_scale else {},
        notes=[*remarks, *notes(subject, twin, found)],
        _scale_matters=about_scale or bool(step.narrow_dtypes) or step.scale != 1,
        _mends_itself=bool(skips),
        _names=[source.name for source in step.sources] + step.layers,
    )


def _overflows_to_come(subject: Subject, scales: ScaleSearch, found: list[Finding]) -> int:
    """How often a dynamic scale must come down to be safe, if that is what is wrong."""
    scale = subject.loss_scale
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
    return bool(np.isfinite(twin.errors_after(0, Arithmetic.FLOAT32)).all())


def _overall_error(twin: Twin) -> float:
    """The loss's error, or that of all the gradients as one vector if that is larger."""
    if twin.errors.max() <= _LOST_DIGITS or not twin.results[1:]:
        return float(twin.errors[0])
    got, right = (
        np.concatenate([np.ravel(values[value]) for value in twin.results[1:]], dtype=np.float64)
        for values in (twin.step.results, twin.values)
    )
    return max(float(twin.errors[0]), relative_error(got / twin.step.scale, right))

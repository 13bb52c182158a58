"""Fixes that can be tried in a replay: another loss scale, or a wider dtype for a few lines."""

from __future__ import annotations

import bisect
import itertools
from typing import NamedTuple

import numpy as np

from autograd_lab.analysis.diagnosis.findings import Trial, listed, scale_text
from autograd_lab.analysis.diagnosis.replay import Arithmetic, Values, replay
from autograd_lab.analysis.diagnosis.scales import ScaleSearch
from autograd_lab.analysis.diagnosis.step import RecordedStep, innermost_layer
from autograd_lab.analysis.diagnosis.twin import HARMFUL_ERROR, Twin, allowance
from autograd_lab.dtypes import DType
from autograd_lab.engine import CAST
from autograd_lab.program.recording import RecordedNode


class Remedy(NamedTuple):
    fix: str
    trial: Trial | None = None


def by_scale(twin: Twin, scales: ScaleSearch) -> Remedy | None:
    """Another loss scale, if any is safe."""
    if not scales.safe:
        return None
    step = twin.step
    best = scale_text(2.0**scales.best)
    fix = (
        f"Use a loss scale of {best}. A dynamic one finds a safe value by itself: wrap the "
        "optimizer in `optimizers.LossScaleOptimizer`, or use `precision.LossScaleGradientTape`."
    )
    if scales.best == 0:
        fix = "Do not scale this loss."
    if narrow := _too_narrow_for_their_gradients(twin):
        fix += (
            f" Also keep {listed(narrow)} in float32, and cast for the computation: a gradient "
            "has its source's dtype, so it would be flushed again once it is unscaled."
        )
    after = twin.worst(scales.errors_at(scales.best))
    what = f"a loss scale of {best} in place of {scale_text(step.scale)}"
    return Remedy(fix, Trial(what, twin.worst(twin.errors), after))


def _too_narrow_for_their_gradients(twin: Twin) -> list[str]:
    names = []
    for source, value in zip(twin.step.connected, twin.results[1:], strict=True):
        dtype, largest = source.tensor.spec.dtype, np.abs(twin.values[value]).max(initial=0)
        if dtype.narrow and dtype.format and 0 < largest < 8 * dtype.format.smallest_subnormal:
            names.append(source.name)
    return names


def by_dtype(twin: Twin, allowed: np.ndarray | None = None) -> Remedy | None:
    """The shortest stretch of the code that cures the step by computing in a wider dtype."""
    step = twin.step
    stretches = [list(nodes) for _, nodes in itertools.groupby(step.forward, _place)]
    limit = allowance(twin.noise, HARMFUL_ERROR) if allowed is None else allowed
    if not stretches:
        return None
    for wide in Arithmetic.FLOAT32, Arithmetic.FLOAT64:

        def errors(first: int, last: int, wide: Arithmetic = wide) -> np.ndarray:
            start, end = stretches[first][0].index, stretches[last][-1].index
            return twin.errors_of(_replay_widened(step, wide, range(start, end + 1)))

        def cures(first: int, last: int) -> bool:
            return bool((errors(first, last) <= limit).all())

        count = len(stretches)
        if not cures(0, count - 1):
            continue
        last = bisect.bisect_left(range(count - 1), True, key=lambda last: cures(0, last))
        first = bisect.bisect_left(range(last), True, key=lambda i: not cures(i + 1, last))
        part = _described([stretch[0] for stretch in stretches[first : last + 1]], count)
        if part.startswith("layer"):
            fix = f'Compute {part} in {wide.value}: pass `dtype="{wide.value}"` there.'
        elif narrow := _cast_down(step, stretches[first : last + 1]):
            fix = f"Compute {part} in {wide.value}: do without the cast to {narrow} there."
        else:
            fix = (
                f'Compute {part} in {wide.value}: cast what goes in with `.astype("{wide.value}")`'
            )
            fix += "." if last == count - 1 else ", and the result back."
        worst = twin.worst if allowed is None else max  # Lost digits are themselves noise.
        before, after = float(worst(twin.errors)), float(worst(errors(first, last)))
        return Remedy(fix, Trial(f"{wide.value} for {part}", before, after))
    return None


def _cast_down(step: RecordedStep, stretches: list[list[RecordedNode]]) -> DType | None:
    """The narrow dtype that these ops themselves cast to, if any. Casting up would not last."""
    casts = (node for stretch in stretches for node in stretch if node.op is CAST)
    return next((x for node in casts if (x := node.outputs[0].spec.dtype).narrow), None)


def _replay_widened(step: RecordedStep, wide: Arithmetic, indices: range) -> Values:
    """Widens these forward ops and their backward rules."""
    return replay(step, lambda e: wide if e.owner.index in indices else Arithmetic.AS_WRITTEN)


def _place(node: RecordedNode) -> tuple[object, ...]:
    location = node.location
    return (
        (location.filename, location.function, location.lineno, innermost_layer(node))
        if location
        else (innermost_layer(node),)
    )


def _described(firsts: list[RecordedNode], count: int) -> str:
    if all(innermost_layer(node) for node in firsts):
        layers = list(dict.fromkeys(str(innermost_layer(node)) for node in firsts))
        return f"layer{'s' * (len(layers) > 1)} {listed(layers)}"
    lines = sorted({node.location.lineno for node in firsts if node.location})
    if not lines or len(firsts) == count > 4:
        return "the whole step"
    return f"line{'s' * (len(lines) > 1)} {listed([str(line) for line in lines], most=4)}"

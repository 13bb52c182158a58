"""Fixes that can be tried in a replay: another loss scale, a wider dtype, a second `where`."""

import bisect
import itertools

import numpy as np

from autograd_lab.analysis.diagnosis.findings import Remedy, Trial
from autograd_lab.analysis.diagnosis.replay import Arithmetic, replay
from autograd_lab.analysis.diagnosis.scales import ScaleSearch
from autograd_lab.analysis.diagnosis.twin import Twin
from autograd_lab.analysis.diagnosis.wording import listed, scale_text
from autograd_lab.engine import CAST
from autograd_lab.ops.arithmetic import WHERE
from autograd_lab.program.recording import RecordedNode


def by_scale(scales: ScaleSearch) -> Remedy | None:
    """Another loss scale, if any is safe."""
    if not scales.safe:
        return None
    twin, best = scales.twin, scale_text(2.0**scales.best)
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
    what = f"a loss scale of {best} in place of {scale_text(twin.step.scale)}"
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
    stretches = [list(nodes) for _, nodes in itertools.groupby(twin.step.forward, _line_and_layer)]
    limit, count = twin.allowed if allowed is None else allowed, len(stretches)

    def errors(first: int, last: int) -> np.ndarray:
        """With these stretches, and their backward rules, in the `wide` arithmetic."""
        indices = range(stretches[first][0].index, stretches[last][-1].index + 1)
        return twin.errors_with(wide, lambda node: node.owner.index in indices)

    def cures(first: int, last: int) -> bool:
        return bool((errors(first, last) <= limit).all())

    for wide in Arithmetic.FLOAT32, Arithmetic.FLOAT64:
        if stretches and cures(0, count - 1):
            last = bisect.bisect_left(range(count - 1), True, key=lambda last: cures(0, last))
            first = bisect.bisect_left(range(last), True, key=lambda i: not cures(i + 1, last))
            part, how = _in_words(stretches, first, last, wide.value)
            worst = twin.worst if allowed is None else max  # Lost digits are themselves noise.
            before, after = float(worst(twin.errors)), float(worst(errors(first, last)))
            trial = Trial(f"{wide.value} for {part}", before, after)
            return Remedy(f"Compute {part} in {wide.value}: {how}.", trial)
    return None


def _line_and_layer(node: RecordedNode) -> tuple[object, ...]:
    at = node.location
    return at and (at.filename, at.function, at.lineno), node.layer


def _in_words(
    stretches: list[list[RecordedNode]], first: int, last: int, wide: str
) -> tuple[str, str]:
    """Which part of the code is to compute in `wide`, and how to make it do so."""
    nodes = list(itertools.chain(*stretches[first : last + 1]))
    if all(node.layer for node in nodes):
        layers = list(dict.fromkeys(str(node.layer) for node in nodes))
        return f"layer{'s' * (len(layers) > 1)} {listed(layers)}", f'pass `dtype="{wide}"` there'
    lines = sorted({node.location.lineno for node in nodes if node.location})
    part = f"line{'s' * (len(lines) > 1)} {listed([str(line) for line in lines], most=4)}"
    if not lines or last + 1 - first == len(stretches) > 4:
        part = "the whole step"
    for node in nodes:  # Casting up would not last if these ops themselves cast down.
        if node.op is CAST and (dtype := node.outputs[0].spec.dtype).narrow:
            return part, f"do without the cast to {dtype} there"
    back = "" if last == len(stretches) - 1 else ", and the result back"
    return part, f'cast what goes in with `.astype("{wide}")`{back}'


def by_second_where(twin: Twin, culprit: RecordedNode) -> Remedy | None:
    """Tests whether `where` only hid the culprit's value, by giving it a harmless input there."""
    step = twin.step
    if culprit.op.family != "elementwise":
        return None
    branch = {culprit.outputs[0]}
    for node in step.downstream(culprit.outputs[0]):
        if node.op is WHERE and not branch.isdisjoint(node.inputs[1:]):
            break
        branch.update(node.outputs)
    else:
        return None
    in_first_branch = node.inputs[1] in branch
    chosen = np.asarray(node.inputs[0].array) == in_first_branch
    shape = np.shape(culprit.outputs[0].array)
    for harmless, operand in itertools.product([1.0, 0.5], culprit.inputs[::-1]):
        value = np.asarray(operand.array)
        if value.dtype.kind != "f" or value.shape != shape or not _broadcasts(chosen.shape, shape):
            continue
        safe = np.where(chosen, value, value.dtype.type(harmless))
        swapped = {(culprit, operand): safe}
        values = replay(step, swapped=swapped)
        if all(np.isfinite(values[result]).all() for result in twin.results):
            after = Twin(step, swapped).errors_of(values).max()
            choices = f"x, {harmless}" if in_first_branch else f"{harmless}, x"
            name = culprit.op.name
            fix = (
                f"Guard the input as well as the output: compute `safe = where(condition, "
                f"{choices})`, and give `{name}` that in place of `x`."
            )
            return Remedy(fix, Trial(f"a second `where` before `{name}`", np.inf, after))
    return None


def _broadcasts(small: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(small[::-1], shape[::-1], strict=False)
    return len(small) <= len(shape) and all(a in (1, b) for a, b in pairs)

"""Another loss scale. That is a setting of the training, so it comes with no edit."""

from autograd_lab.analysis.diagnosis.findings import Remedy, Trial
from autograd_lab.analysis.diagnosis.fixes.pytorch.search import grad_scaler
from autograd_lab.analysis.diagnosis.scales import ScaleSearch
from autograd_lab.analysis.diagnosis.twin import Twin
from autograd_lab.analysis.wording import footnote, listed, scale_text
from autograd_lab.optimizers import LossScaleOptimizer
from autograd_lab.precision.loss_scale import DynamicLossScale, LossScale


def by_scale(scales: ScaleSearch) -> Remedy | None:
    """None if no scale is safe."""
    if not scales.safe:
        return None
    twin, best = scales.twin, scale_text(2.0**scales.best)
    safe = " to ".join(scale_text(2.0**exponent) for exponent in (scales.safe[0], scales.safe[-1]))
    is_theirs = twin.step.is_pytorch and twin.step.optimizer is None
    how = grad_scaler(twin, best, safe) if is_theirs else _how(twin, best)
    fix = f"Use a loss scale of {best}. {how}"
    if scales.best == 0:
        fix = "Do not scale this loss."
    if narrow := _too_narrow_for_their_gradients(twin):
        fix += (
            f" Also keep {listed(narrow)} in float32, and cast for the computation: a gradient "
            "has its source's dtype, so it would be flushed again once it is unscaled."
        )
    after = twin.worst(scales.errors_at(scales.best))
    what = f"a loss scale of {best} in place of {scale_text(twin.step.scale)}"
    return Remedy(fix, Trial(what, twin.worst(twin.errors), after), footnotes=footnote(narrow))


def _how(twin: Twin, best: str) -> str:
    scale, is_wrapped = twin.step.loss_scale, isinstance(twin.step.optimizer, LossScaleOptimizer)
    if isinstance(scale, DynamicLossScale):
        return (
            f"This dynamic scale grows only once in {scale.increment_period} steps, so start it "
            f"there: `precision.DynamicLossScale({best})`."
        )
    if isinstance(scale, LossScale):
        return (
            'Put that in place of the present `loss_scale`, or use "dynamic", which finds a safe '
            "value by itself."
        )
    if is_wrapped and scale == 1:
        return (
            "The optimizer has a scale, but this step does not use it. Call its `minimize`, or its "
            "`get_scaled_loss` and `get_unscaled_gradients`."
        )
    if is_wrapped or scale != 1:
        return "A dynamic one finds a safe value by itself."
    return (
        "A dynamic one finds a safe value by itself: wrap the optimizer in "
        "`optimizers.LossScaleOptimizer`, or use `precision.LossScaleGradientTape`."
    )


def _too_narrow_for_their_gradients(twin: Twin) -> list[str]:
    names = []
    for source, gradient in twin.step.connected.items():
        dtype, largest = source.tensor.spec.dtype, twin.references[gradient].largest
        if dtype.narrow and dtype.format and 0 < largest < 8 * dtype.format.smallest_subnormal:
            names.append(source.name)
    return names

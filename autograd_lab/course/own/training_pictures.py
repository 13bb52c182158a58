"""Pictures of a student's training. The lab counts and draws, and their code makes each number."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from autograd_lab.analysis.training.runs import Run, RunHistory
from autograd_lab.analysis.training.snapshot import LayerTally
from autograd_lab.course.own.parts import Namespace, replaced
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.dtypes import Array, as_dtype
from autograd_lab.precision.history import Update
from autograd_lab.views import palette
from autograd_lab.views.charts import stills
from autograd_lab.widgets.gradient_flow import GradientFlow
from autograd_lab.widgets.loss_scale_timeline import LossScaleTimeline

_LINES = [(palette.BLUE, "-", 3.5), (palette.ORANGE, "--", 1.8), (palette.GREEN, "-", 1.8)]


def show_losses(losses: Mapping[str, Sequence[float]], every: int = 1) -> Picture:
    """Up to three curves, with a point for `every` so many steps."""
    figure, axes = new_plot(2.6, "Loss")
    for (name, values), (colour, style, width) in zip(losses.items(), _LINES, strict=False):
        steps = every * np.arange(len(values))
        axes.plot(steps, values, style, color=colour, linewidth=width, label=name)
    axes.set_xlabel("step", **stills.TEXT)
    axes.legend(frameon=False, labelcolor=palette.INK)
    said = [f"{name} from {x[0]:.2f} to {x[-1]:.2f}" for name, x in losses.items()]
    return Picture(figure, f"Loss: {'; '.join(said)}.")


def show_templates(matrix: Array) -> Picture:
    """Each column of a 64 × 10 matrix, as the 8 × 8 image that it responds to."""
    figure, size = stills.new_figure(1.2), float(np.abs(matrix).max())
    for digit, axes in enumerate(figure.subplots(1, 10)):
        axes.imshow(matrix[:, digit].reshape(8, 8), cmap="RdBu", vmin=-size, vmax=size)
        axes.set_title(str(digit), **stills.TEXT)
        axes.set(xticks=[], yticks=[])
    figure.supxlabel(
        "Ink on a blue pixel counts for the digit, and on a red one against it.", **stills.TEXT
    )
    return Picture(figure, "The ten columns of the weights, each as an 8 × 8 image.")


def record_gradients(
    flow: GradientFlow,
    model: Any,
    loss_of: Callable[..., Any],
    optimizer: Any,
    *batch: Any,
    run: str = "run",
) -> None:
    """As `GradientFlow.record`, for the student's `Sequential`. It changes nothing.

    The float32 twin is their own code too, run again with every `cast` giving float32. The updates
    are those that a copy of their optimizer makes to float64 copies of the weights.
    """
    steps = flow._runs.setdefault(run, Run())
    if steps.is_due():
        steps.keep(
            steps.count, _snapshot(loss_of.__globals__, model, lambda: loss_of(*batch), optimizer)
        )
        flow._changed()
    steps.count += 1


def _snapshot(
    namespace: Namespace, model: Any, loss_of: Callable[[], Any], optimizer: Any
) -> dict[str, Any]:
    layers = [layer for layer in model.layers if getattr(layer, "weights", None)]
    loss, dtype, found = _gradients(namespace, layers, loss_of)
    twins = found
    if dtype == np.float16:
        with _in_float32(namespace, model.weights):
            _, twin_dtype, twins = _gradients(namespace, layers, loss_of)
        if twin_dtype == np.float16:
            raise RuntimeError("To draw the float32 twin, all float16 must come from `cast`.")
    gradients = {
        w: g
        for layer, own in zip(layers, found, strict=True)
        for w, g in zip(layer.weights, own, strict=False)
    }
    updates, rows = _updates(optimizer, gradients), []
    for number, (layer, own, twin) in enumerate(zip(layers, found, twins, strict=True), 1):
        tally = LayerTally(f"layer {number}")
        tally.outputs.add(own[-1], twin[-1])
        for w, gradient, right in zip(layer.weights, own, twin, strict=False):
            tally.weights.add(gradient, right)
            if w in updates:
                tally.add_update(as_dtype(w.value.dtype), w.value.astype(np.float64), updates[w])
        rows.append(tally.as_data(1.0))
    return {"loss": loss, "scale": 1.0, "format": dtype.name, "stochastic": False, "layers": rows}


def _updates(optimizer: Any, gradients: Mapping[Any, Array]) -> dict[Any, Array]:
    if not all(np.isfinite(g).all() for g in gradients.values()):
        return {}
    trial = copy.deepcopy(optimizer)
    for w in trial.weights:
        w.value = w.value.astype(np.float64)
    trial.step([gradients[w].copy() for w in optimizer.weights])
    return {w: new.value - w.value for w, new in zip(optimizer.weights, trial.weights, strict=True)}


def _gradients(
    namespace: Namespace, layers: Sequence[Any], loss_of: Callable[[], Any]
) -> tuple[float, np.dtype, list[list[Array]]]:
    """The loss, the narrowest dtype, and each layer's gradients: of its weights and its product."""
    with namespace["Tape"]() as tape:
        loss = loss_of()
    gradients = namespace["backward"](tape, loss)
    found = []
    for layer in layers:
        product = layer.weights[0]
        for entry in tape.entries:
            if product in entry.inputs:
                product = entry.output
                if entry.op != "cast":
                    break
        tensors = [*layer.weights, product]
        found.append([np.float64(gradients.get(x, np.zeros_like(x.value))) for x in tensors])
    dtype = min((np.asarray(g).dtype for g in gradients.values()), key=lambda x: x.itemsize)
    return float(loss.value), dtype, found


@contextlib.contextmanager
def _in_float32(namespace: Namespace, weights: Sequence[Any]) -> Iterator[None]:
    """It acts on `record`, since a `partial` or an alias would go on calling the old `cast`."""
    record, values = namespace["record"], [w.value for w in weights]

    def record_unrounded(*arguments: Any, **keywords: Any) -> Any:
        output = record(*arguments, **keywords)
        for entry in namespace["Tape"].current.entries[-1:]:
            given, value = entry.inputs[0].value, output.value
            if value.dtype == np.float16 and np.array_equal(value, given.astype(np.float16), True):
                output.value = given.astype(np.float32)
        return output

    try:
        for w in weights:
            w.value = w.value.astype(np.float32)
        with replaced(namespace, {"record": record_unrounded}):
            yield
    finally:
        for w, value in zip(weights, values, strict=True):
            w.value = value


class OwnTimeline(LossScaleTimeline):
    def _payload(self, hurried: bool) -> object:
        shown: Any = super()._payload(hurried)
        return shown | {"hint": ""}  # It tells how to open the tape of a step of the lab's.

    def _summary(self) -> str:
        """A bound, since which steps overflow depends on the processor's last bits."""
        skipped, steps = self.counts["skipped"], self._history.steps
        share = "none" if not skipped else "under 10%" if skipped < steps / 10 else "10% or more"
        return f"{steps} steps, {share} skipped"


class ScaleLog:
    """Watches a student's loss scale and weights. A step that moved no weight was skipped."""

    def __init__(self, loss_scale: Any, weights: Sequence[Any]) -> None:
        self._loss_scale, self._weights, self._history = loss_scale, weights, RunHistory()
        self._before = self._state()

    def _state(self) -> tuple[float, list[bytes]]:
        scale = float(self._loss_scale.scale)
        if not 0 < scale < math.inf:
            raise ValueError(f"Your loss scale has become {scale}, which no step can use.")
        if not all(np.isfinite(w.value).all() for w in self._weights):
            raise ValueError("A weight has become inf or NaN. Skip each step that overflows.")
        return scale, [w.value.tobytes() for w in self._weights]

    def add(self, loss: float) -> None:
        """Call it after each step, with the loss that the step returned."""
        (scale, old), (following, new) = self._before, self._state()
        outcome = "skipped" if new == old else "grown" if following > scale else "fine"
        self._history._add(Update(self._history.steps, scale, following, outcome, (), float(loss)))
        self._before = following, new

    def timeline(self) -> LossScaleTimeline:
        return OwnTimeline(self._history)

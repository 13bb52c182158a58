"""`TrainingMonitor`: the loss, the gradient flow and the loss scale of a run, live."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import traitlets
from IPython.core.getipython import get_ipython

from autograd_lab.analysis.diagnosis.subject import OWN_SCALE, ModelLoss, subject_of
from autograd_lab.analysis.training import runs
from autograd_lab.analysis.training.saved_step import MOST_BYTES, SavedStep, product_settings
from autograd_lab.analysis.training.snapshot import snapshot
from autograd_lab.analysis.wording import number
from autograd_lab.engine import Tensor, Variable
from autograd_lab.nn.callbacks import Callback
from autograd_lab.precision.loss_scale import LossScale
from autograd_lab.views.charts.chart import Chart
from autograd_lab.views.charts.labels import counted
from autograd_lab.widgets.gradient_flow import GradientFlow
from autograd_lab.widgets.live import LiveWidget
from autograd_lab.widgets.loss_scale_timeline import LossScaleTimeline

if TYPE_CHECKING:
    from autograd_lab.nn.callback import Step


class TrainingMonitor(LiveWidget, Callback):
    """A `fit` callback that shows the loss, the gradient flow and the loss scale as they change.

    In a notebook it appears when training starts, unless `show` is false. `flow` and `timeline`
    are its two parts, with all their numbers. Another `fit` of the same model continues the run.
    Another model starts a new one, called `name` if that is set and otherwise after its policy.
    """

    _script = "training_monitor.js"
    _styles = LossScaleTimeline._styles

    def __init__(self, name: str | None = None, show: bool = True) -> None:
        super().__init__()
        self.name = name
        self.flow = GradientFlow()
        self.timeline = LossScaleTimeline(runs.RunHistory())
        self._timelines: dict[str, LossScaleTimeline] = {}
        self._loss_scale: LossScale | None = None
        self._appears = show
        self._shown_in: dict[str, str] = {}
        self._run = runs.Run()
        self._run_of: tuple[Any, ...] = ()
        self._last_step: tuple[int, Step] | None = None
        self._adopt("_flow_", self.flow)
        self._flush()

    @property
    def _parts(self) -> list[LiveWidget]:
        return [self.flow, *self._timelines.values()]

    @property
    def _timelines_by_prefix(self) -> dict[str, LossScaleTimeline]:
        return {f"_timeline{i}_": x for i, x in enumerate(self._timelines.values(), start=1)}

    def _adopt(self, prefix: str, part: LiveWidget) -> None:
        """Mirrors a part's traits, so that one script and one offline page can hold all parts."""
        values = part._plain_state()
        mirrors = {name: traitlets.Any(value).tag(sync=True) for name, value in values.items()}
        self.add_traits(**{prefix + name: trait for name, trait in mirrors.items()})
        for name in mirrors:
            traitlets.link((part, name), (self, prefix + name))

    def record(
        self,
        f: Any,
        *args: Any,
        loss_scale: Any = OWN_SCALE,
        optimizer: Any = None,
        run: str | None = None,
    ) -> None:
        """For a loop of your own: call it before every step, as `GradientFlow.record`."""
        self._appear()
        name = self.flow._name_for(self.name if run is None else run)
        self.flow.record(f, *args, loss_scale=loss_scale, optimizer=optimizer, run=name)
        self._run, self._run_of = self.flow._runs[name], ()
        scale = subject_of(f, args, loss_scale, optimizer).loss_scale
        self._follow(scale if isinstance(scale, LossScale) else None, name)
        if self._loss_scale is not None:
            self.timeline.record(f, *args)
        self._changed()

    def _follow(self, loss_scale: LossScale | None, name: str = "") -> None:
        """From now on the updates of `loss_scale` go to the timeline of the run `name` alone."""
        if loss_scale is self._loss_scale and name == self.timeline._name:
            return
        self.timeline._follow(None)
        self._loss_scale = loss_scale
        if loss_scale is not None:
            if name not in self._timelines:
                part = LossScaleTimeline(runs.RunHistory()) if self._timelines else self.timeline
                part._name, self._timelines[name] = name, part
                self._adopt(list(self._timelines_by_prefix)[-1], part)
            self.timeline = self._timelines[name]
            self.timeline._follow(loss_scale)

    def _appear(self) -> None:
        """The first time, and when a cell that showed it runs again, which clears its output."""
        if self._appears and (now := _cell_and_request()):
            cell, request = now
            if not self._shown_in or self._shown_in.get(cell, request) != request:
                self._ipython_display_()

    def _watched(self) -> None:
        if now := _cell_and_request():
            self._shown_in[now[0]] = now[1]
        super()._watched()

    # What `fit` calls.

    def on_train_begin(self, logs: Any = None) -> None:
        model = self.model
        if model.distribute_strategy.is_chief:
            self._appear()
        expected = (self.params["steps"] or 0) * self.params["epochs"]
        loss_scale = getattr(model.optimizer, "loss_scale", None)
        run_of = (model, self.name, loss_scale is None, *model.trainable_variables)
        if list(map(id, run_of)) != list(map(id, self._run_of)):
            self._run_of, self._run = run_of, runs.Run(expected)
            self._run.summaries = runs.Summaries(model.trainable_variables)
            self._run_name = self.flow._add_run(self.name or _policy_of(model), self._run)
        # A copy, because a step may be replayed after the model has been compiled again.
        self._model, self._weights = copy.copy(model), model.trainable_variables
        self._next_look = 0.0
        self._run.epochs, self._run.logs = (0, self.params["epochs"]), {}
        self._follow(loss_scale, self._run_name)

    @staticmethod
    def summarize_gradients(pairs: Sequence[tuple[Any, Variable]]) -> Tensor:
        return runs.sums_of_squares([gradient for gradient, _ in pairs])

    def on_train_step(self, step: Step) -> None:
        run = self._run
        assert run.summaries is not None
        run.summaries.add(step.loss, step.summary)
        if step.summary is not None:  # A `train_step` of the user's own shows only its loss.
            self._last_step = run.count, step
            if run.is_due():
                run.keep(run.count, self._snapshot_of(step))
        run.count += 1
        if step.skipped and self._loss_scale is not None:
            self.timeline._note_skip(self._saved(step))
        if (now := time.monotonic()) >= self._next_look:  # Steps can be microseconds apart.
            self._next_look = now + 0.05
            self.timeline._history._catch_up()  # The scale keeps only its last updates.
            self._changed()

    def _saved(self, step: Step) -> SavedStep:
        loss = ModelLoss(self._model, step.data, self._weights)
        return SavedStep(loss, (), step.buffers(), product_settings())

    def _snapshot_of(self, step: Step) -> Callable[[], runs.Snapshot]:
        """A snapshot costs as much as many compiled steps, so it waits until somebody looks."""
        saved, scale, optimizer = self._saved(step), step.scale, self._model.optimizer

        if not self._run.count:
            room = MOST_BYTES // max(saved.nbytes, 1)
            self._run.most = min(max(room, 2), runs.MOST_SNAPSHOTS)
        return lambda: saved.revisit(lambda: snapshot(saved.f, (), scale, optimizer))

    def _close(self) -> None:
        self._follow(None)
        self._keep_newest()
        self._changed()

    def _keep_newest(self) -> None:
        if self._last_step is not None:
            (count, step), self._last_step = self._last_step, None
            self._run.newest = count, self._snapshot_of(step)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs = {name: value for name, value in (logs or {}).items() if isinstance(value, float)}
        self._run.epochs, self._run.logs = (epoch + 1, self.params["epochs"]), logs
        if "val_loss" in logs:
            self._run.add_validation(logs["val_loss"])

    # What is shown.

    def _payload(self, hurried: bool) -> object:
        self._keep_newest()
        for part in self._parts:
            if not hurried or part in (self.flow, self.timeline):
                part._stale = True
                part._flush(hurried)
        headlines = [(name, self._headline(name)) for name in self.flow._runs]
        return {"headlines": headlines, "timelines": list(self._timelines_by_prefix)}

    def _headline(self, name: str) -> list[tuple[str, str]]:
        run, named = self.flow._runs[name], [("run", name)] * (len(self.flow._runs) > 1)
        epochs = [("epochs", "{} of {}".format(*run.epochs))] if run.epochs else []
        logs = [(key, number(value)) for key, value in run.logs.items()]
        return [*named, ("steps", f"{run.count:,}"), *epochs, *logs]

    def _changed(self) -> None:
        for part in self.flow, self.timeline:  # One of them may be on show by itself.
            part._changed()
        super()._changed()

    def _plain_state(self) -> dict[str, Any]:
        self._stale = True
        timelines = self._timelines_by_prefix.items()
        tapes = {f"{prefix}_tapes": part._plain_state()["_tapes"] for prefix, part in timelines}
        return super()._plain_state() | tapes

    def close(self) -> None:
        """Removes the widget from the browser with its parts."""
        if hasattr(self, "_timelines"):  # ipywidgets also closes one that failed to be made.
            for part in self.timeline, *self._parts:
                part.close()
        super().close()

    def _is_empty(self) -> bool:
        return not self._run.count

    def _summary(self) -> str:
        if self._is_empty():
            return "empty"
        names = ", ".join(map(repr, self.flow._runs))
        return f"{names}: {counted(self._run.count, 'step')}"

    def _charts(self) -> list[Chart]:
        figures = self._headline(self.flow._run_shown) if self.flow._runs else []
        headline: Chart = {"caption": ", ".join(f"{name}: {text}" for name, text in figures)}
        return [headline, *[chart for part in self._parts for chart in part._charts()]]


def _cell_and_request() -> tuple[str, str] | None:
    """Which cell is running, and which run of it this is. None outside a notebook."""
    kernel = getattr(get_ipython(), "kernel", None)
    if kernel is None:
        return None
    request = kernel.get_parent()
    cell = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code", "")
    return cell, request.get("header", {}).get("msg_id", "")


def _policy_of(model: Any) -> str:
    """The name of the policy that most of the model's layers have."""
    names = [layer.dtype_policy.name for layer in model.layers] or [model.dtype_policy.name]
    return max(names, key=names.count)

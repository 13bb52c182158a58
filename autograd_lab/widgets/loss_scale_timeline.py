"""`LossScaleTimeline`: what a loss scale did at each step, and the tape of an overflow."""

import operator
from collections.abc import Iterable
from typing import Any

import traitlets

from autograd_lab.analysis.diagnosis.subject import ModelLoss, subject_of
from autograd_lab.analysis.training.runs import RunHistory
from autograd_lab.analysis.training.saved_step import (
    SavedStep,
    copied,
    product_settings,
    variables_read,
)
from autograd_lab.base.location import located
from autograd_lab.engine import Variable
from autograd_lab.importers.torch_function import refuse_pytorch
from autograd_lab.nn import Layer
from autograd_lab.precision.history import Span
from autograd_lab.precision.loss_scale import LossScale
from autograd_lab.tracing import Trace
from autograd_lab.views import export
from autograd_lab.views.charts import timeline
from autograd_lab.views.charts.chart import Chart
from autograd_lab.views.tape import view
from autograd_lab.widgets.live import LiveWidget, after_this_cell, explaining_uncompiled
from autograd_lab.widgets.overflows import RecentOverflows
from autograd_lab.widgets.scales import DelayedScaleTimeline

_SAVED_TAPES = 3


class LossScaleTimeline(LiveWidget):
    """Shows the scale and the loss by step, with growth, retries and skips marked.

    `source` is a `LossScale`, a `LossScaleOptimizer` or a compiled model. Its history is read, so
    the timeline can be made before or after training. With replicas, each has a lane that shows
    when it overflowed. `window` is "all", "first" or "last": the latter two show 60 steps.

    For a model under "mixed_float8_delayed" with no loss scale, it shows how each tensor's delayed
    scale has trailed its largest magnitude so far, and where that was clipped. That is a
    `DelayedScaleTimeline`, which must be made after training and does not follow later steps. It
    shows the last 1,024, takes no `window`, and has none of the attributes of this class.
    """

    _script = "loss_scale_timeline.js"
    _styles = ("charts.css", *view.STYLES)

    window = traitlets.Enum(["all", "first", "last"], "all").tag(sync=True)
    _opened = traitlets.Int(None, allow_none=True).tag(sync=True)
    _tapes = traitlets.Unicode("{}").tag(sync=True)

    _total_shown = 0

    def __new__(cls, source: object, window: str = "all") -> Any:
        is_scaled = hasattr(getattr(source, "optimizer", None), "loss_scale")
        if is_scaled or not (isinstance(source, Layer) and _has_delayed_scales(source)):
            return super().__new__(cls)
        if window != "all":
            raise located(
                ValueError, f"Delayed scales are always shown whole. Leave out window={window!r}."
            )
        return DelayedScaleTimeline(source)

    def __init__(self, source: object, window: str = "all") -> None:
        super().__init__(window=window)
        self._name = ""  # That of a monitor's run, once it has one.
        self._history = source if isinstance(source, RunHistory) else _loss_scale_of(source).history
        self._overflows = RecentOverflows()
        self._running: tuple[SavedStep, int] | None = None
        self._variables: tuple[object, list[Variable]] = None, []
        self._flush()
        if self._history is not source:
            self._catch_up()

    def _catch_up(self) -> None:
        """Looks at the history after every cell, since it grows whether or not we are told."""
        if self.comm is not None:
            if self._history.total != self._total_shown:
                self._stale, self._old_stills = True, self._stills
                self._flush_at_last()
            after_this_cell(self._catch_up)

    def record(self, f: Any, *args: Any) -> None:
        """Remembers the step that is about to compute the loss `f(*args)`, in case it overflows.

        Call it before every step. Pass the batch as arguments: `f` is called again later, when a
        name that it takes from outside may stand for another batch.
        """
        self._finish_step()
        f, given = subject_of(f, args)[:2]
        kind = f.model if isinstance(f, ModelLoss) else getattr(f, "__code__", f)
        if self._variables[0] is not kind:
            with explaining_uncompiled(f):
                self._variables = kind, variables_read(f, given)
        saved = SavedStep(
            f, copied(given), {v: v.array for v in self._variables[1]}, product_settings()
        )
        self._running = saved, self._history.total
        self._changed()

    def _follow(self, loss_scale: LossScale | None) -> None:
        """For a monitor's timeline: from now on it shows the updates of this scale, or of none."""
        assert isinstance(self._history, RunHistory)
        self._history.follow(None if loss_scale is None else loss_scale.history)

    def _note_skip(self, saved: SavedStep) -> None:
        """The latest update was that of this step, and skipped it."""
        self._overflows.keep(saved, [self._history[-1]])

    def _finish_step(self) -> None:
        if self._running is not None:
            saved, total = self._running
            if updates := self._history.since(total):
                self._overflows.keep(saved, [u for u in updates if u.step == updates[0].step])
                self._running = None

    @property
    def counts(self) -> dict[str, int]:
        """How many backward passes were "fine", "grown", "retried" and "skipped"."""
        return self._history.counts

    @property
    def spans(self) -> list[Span]:
        """What is drawn: one span for each step, or for many once the run is long."""
        windows = timeline.windows(self._history)
        return windows.get(self.window, windows["all"])

    @property
    def overflows(self) -> list[int]:
        """The steps whose tape can be opened: the last 16 recorded ones that overflowed."""
        self._finish_step()
        return list(self._overflows)

    def trace(self, step: int) -> Trace:
        """Runs one of `overflows` again, from its own batch and weights, and returns its trace."""
        self._check_kept(step)
        return self._overflows[step].replay(self._history.num_replicas)[0]

    def show_tape(self, step: int | None) -> None:
        """Shows the tape of one of `overflows`, as a click on it does. None closes it."""
        if step is not None:
            self._check_kept(step)
        self._opened = None if step is None else operator.index(step)

    def _check_kept(self, step: int) -> None:
        if step not in self.overflows:
            advice = "Call record(loss_fn, *batch) before each step, or use a TrainingMonitor."
            advice = f"These are: {self.overflows}." if self.overflows else advice
            raise located(ValueError, f"Step {step} is not an overflow that was kept. {advice}")

    @traitlets.observe("_opened")
    def _send_tape(self, change: Any) -> None:
        self._tapes = self._tapes_of([change.new])

    def _tapes_of(self, steps: Iterable[int | None]) -> str:
        kept = [step for step in steps if step is not None and step in self._overflows]
        return export.to_json({step: self._tape(step) for step in dict.fromkeys(kept)})

    def _tape(self, step: int) -> dict[str, Any]:
        try:
            traced, overflows_again = self._overflows[step].replay(self._history.num_replicas)
        except Exception as error:  # It came from a click, so a traceback would go unseen.
            return {"note": f"The step could not be run again. {type(error).__name__}: {error}"}
        traits = view.View.of(traced, step="trouble").traits()
        note = (
            "Run again, this step does not overflow. It may depend on something other than its "
            "arguments and Variables, or overflow only in the sum over the replicas."
        )
        return {"traits": traits, "note": "" if overflows_again else note}

    def _plain_state(self) -> dict[str, Any]:
        self._stale = True
        tapes = self._tapes_of([*self.overflows[-_SAVED_TAPES:], self._opened])
        return super()._plain_state() | {"_tapes": tapes}

    def _watched(self) -> None:
        self._stale = True  # The history grows whether or not `record` is called.
        super()._watched()

    def _is_empty(self) -> bool:
        return not self._history

    def _payload(self, hurried: bool) -> object:
        self._total_shown = self._history.total
        kept = {step: self._overflows[step].update for step in self.overflows}
        return timeline.live(self._history, self._name, kept)

    def _summary(self) -> str:
        return timeline.summary(self._history)

    def _charts(self) -> list[Chart]:
        return [timeline.timeline(self._history, self.spans, self._name)]


def _has_delayed_scales(model: Layer) -> bool:
    return any(x.dtype_policy.name == "mixed_float8_delayed" for x in model._all_layers())


def _loss_scale_of(source: object) -> LossScale:
    refuse_pytorch(source)
    owner = getattr(source, "optimizer", source) if hasattr(source, "fit") else source
    if owner is None and source is not None:
        raise located(
            TypeError,
            "This model has no loss scale yet. Call model.compile(optimizer, loss) first.",
        )
    found = getattr(owner, "loss_scale", owner)
    if not isinstance(found, LossScale) and owner is not source:
        raise located(
            TypeError,
            f"LossScaleTimeline needs a LossScale, and {source!r} trains without one. Compile it "
            "with optimizers.LossScaleOptimizer(optimizer). GradientFlow shows if that would help.",
        )
    if not isinstance(found, LossScale):
        raise located(
            TypeError,
            "LossScaleTimeline needs a LossScale, a LossScaleOptimizer, or a model that was "
            f'compiled with one or under "mixed_float16", but got: {source!r}',
        )
    return found

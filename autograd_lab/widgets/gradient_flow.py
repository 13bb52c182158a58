"""`GradientFlow`: how large the gradients are, by layer and by step, and whether they fit."""

import itertools
import math
import operator
from typing import Any

import traitlets

from autograd_lab.analysis.diagnosis.subject import OWN_SCALE, subject_of
from autograd_lab.analysis.training.fates import PARTS
from autograd_lab.analysis.training.runs import Curves, Run, Snapshot
from autograd_lab.analysis.training.saved_step import first_shard
from autograd_lab.analysis.training.snapshot import snapshot
from autograd_lab.base.location import located
from autograd_lab.views.charts.chart import Chart
from autograd_lab.views.charts.flow import FORMATS, TOP_SCALE, Choice, FlowScene, StepCache
from autograd_lab.widgets.controls import FormatAndDepth
from autograd_lab.widgets.live import LiveWidget, explaining_uncompiled


class GradientFlow(LiveWidget, FormatAndDepth):
    """Shows gradient sizes by layer and step, their exponents, and the updates that they cause.

    `GradientFlow(f, *args)` shows one step, with the arguments of `diagnose`. An empty
    `GradientFlow()` is filled by calling `record` in a training loop.

    These choose what is shown, in stills too. They follow the controls, and can be keywords:
    `view` ("sizes", "exponents" or "updates"), `run`, `step` (None for the last), and for the
    exponents `scale` and `format` (None for the step's own) and `part` ("all", "weights" or
    "outputs"). `depth` folds nested layers by that many parts of their dotted names, and None
    folds only a long list.
    """

    _script = "gradient_flow.js"
    _styles = ("charts.css",)

    view = traitlets.Enum(["sizes", "exponents", "updates"], "sizes").tag(sync=True)
    run = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    step = traitlets.CInt(None, allow_none=True).tag(sync=True)
    scale = traitlets.CFloat(None, allow_none=True).tag(sync=True)
    part = traitlets.Enum(list(PARTS), "all").tag(sync=True)

    def __init__(
        self,
        f: Any = None,
        *args: Any,
        loss_scale: Any = OWN_SCALE,
        optimizer: Any = None,
        **shown: Any,
    ) -> None:
        if unknown := shown.keys() - {"view", "run", "step", "scale", "format", "part", "depth"}:
            raise located(TypeError, f"GradientFlow has no argument {min(unknown)!r}.")
        super().__init__()
        self._runs: dict[str, Run] = {}
        self._sent: StepCache = {}
        if f is not None:
            self.record(f, *args, loss_scale=loss_scale, optimizer=optimizer, run=shown.get("run"))
        for name, value in shown.items():
            setattr(self, name, value)
        self._flush()

    @traitlets.validate("scale")
    def _check_scale(self, proposal: Any) -> float | None:
        if proposal.value is None:
            return None
        if not 1 <= proposal.value < math.inf:
            raise located(ValueError, f"`scale` must be 1 or more, but got: {proposal.value}")
        return 2.0 ** round(math.log2(proposal.value))  # The histograms' bins are powers of two.

    @traitlets.validate("run")
    def _check_run(self, proposal: Any) -> str | None:
        if proposal.value is not None and self._runs and proposal.value not in self._runs:
            known = ", ".join(map(repr, self._runs))
            raise located(ValueError, f"There is no run {proposal.value!r}, only {known}.")
        return proposal.value

    @traitlets.observe("format", "scale")
    def _widen_controls(self, _change: object) -> None:
        if self.format not in (None, *FORMATS) or (self.scale or 1) > TOP_SCALE:
            self._stale = True
            self._flush()

    def record(
        self,
        f: Any,
        *args: Any,
        loss_scale: Any = OWN_SCALE,
        optimizer: Any = None,
        run: str | None = None,
        step: int | None = None,
    ) -> None:
        """Looks at the step that is about to compute the loss `f(*args)`. It changes nothing.

        Call it before every step: it keeps at most 32, evenly spread, and does no work for the
        others. Steps are numbered by the calls unless you give `step`. Each `run` gets a tab.
        """
        subject = subject_of(f, args, loss_scale, optimizer)
        name = self._name_for(run)
        found = self._runs.get(name) or Run()
        if found.is_due():
            step = found.count if step is None else operator.index(step)
            shard = first_shard(subject.args)
            with explaining_uncompiled(f):
                found.keep(step, snapshot(subject.f, shard, subject.scale, subject.optimizer))
            self._runs[name] = found
            self._changed()
        found.count += 1

    def _add_run(self, name: str, run: Run) -> str:
        numbered = (f"{name} ({count})" for count in itertools.count(2))
        name = next(x for x in itertools.chain([str(name)], numbered) if x not in self._runs)
        self._runs[name] = run
        return name

    def _name_for(self, run: str | None) -> str:
        return str(run) if run is not None else next(reversed(self._runs), "run")

    @property
    def runs(self) -> dict[str, Curves]:
        """For each run, its `layers` and the arrays `steps`, `loss` and `sizes[point, layer]`.

        A size is the root mean square of the layer's unscaled weight gradients.
        """
        return {name: run.curves() for name, run in self._runs.items()}

    @property
    def snapshots(self) -> list[Snapshot]:
        """The kept steps of the run shown, each with `step`, `loss`, `scale`, `format`, `layers`.

        A layer has `name`, `size`, `twin_size` and `error`. Its `weights` and `outputs` compare
        those gradients with float32's, and `updates` compares its update with the last bit.
        """
        return self._runs[self._run_shown].snapshots() if self._runs else []

    @property
    def _run_shown(self) -> str:
        return self.run if self.run in self._runs else self._name_for(None)

    def _choice(self) -> Choice | None:
        if not (snapshots := self.snapshots):
            return None
        step = snapshots[-1]["step"] if self.step is None else self.step
        nearest = min(snapshots, key=lambda snapshot: abs(snapshot["step"] - step))
        return Choice(nearest, self.part, self.format, self.scale)

    def counts(self, scale: float | None = None) -> dict[str, int]:
        """How many gradient values of the step shown are `flushed` or `overflowed`, of `count`.

        They are measured at the step's own scale and format, and predicted from the float32 twin
        at any other. `scale` stands in for the slider's.
        """
        if (choice := self._choice()) is None:
            raise located(RuntimeError, "No step has been recorded yet. Call record() first.")
        return choice._replace(scale=scale or self.scale).counts()

    def _is_empty(self) -> bool:
        return not self._runs

    def _payload(self, hurried: bool) -> object:
        return FlowScene(self._runs, hurried).live(self.format, self.scale, self._sent)

    def _summary(self) -> str:
        if (choice := self._choice()) is None:
            return "only the loss" if FlowScene(self._runs).losses else "empty"
        run = [repr(self._run_shown)] * (len(self._runs) > 1)
        return ", ".join(run + choice.summary(len(self.snapshots) == 1))

    def _charts(self) -> list[Chart]:
        return FlowScene(self._runs).charts(self._run_shown, self.view, self._choice(), self.depth)

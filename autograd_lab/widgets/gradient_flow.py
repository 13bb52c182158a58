"""`GradientFlow`: how large the gradients are, by layer and by step, and whether they fit."""

from __future__ import annotations

import itertools
import math
import operator
from typing import TYPE_CHECKING, Any

import traitlets

from autograd_lab.analysis.diagnosis.findings import number, percent, scale_text
from autograd_lab.analysis.diagnosis.subject import OWN_SCALE, subject_of
from autograd_lab.analysis.training.runs import Run, Snapshot
from autograd_lab.analysis.training.saved_step import first_shard
from autograd_lab.analysis.training.snapshot import fates, snapshot, walls
from autograd_lab.base.location import located
from autograd_lab.dtypes import Format
from autograd_lab.views.charts import stills
from autograd_lab.widgets import flow_stills
from autograd_lab.widgets.float_explorer import as_format
from autograd_lab.widgets.live import LiveWidget

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PARTS = {"all": ("weights", "outputs"), "weights": ("weights",), "outputs": ("outputs",)}
_COMPARED_FORMATS = ("float16", "bfloat16", "float8_e5m2", "float8_e4m3fn")


class GradientFlow(LiveWidget):
    """Shows gradient sizes by layer and step, their exponents, and the updates that they cause.

    `GradientFlow(f, *args)` shows one step, with the arguments of `diagnose`. An empty
    `GradientFlow()` is filled by calling `record` in a training loop.

    These choose what is shown, in stills too. They follow the controls, and can be keywords:
    `view` ("sizes", "exponents" or "updates"), `run`, `step` (None for the last), and for the
    exponents `scale` and `format` (None for the step's own) and `part` ("all", "weights" or
    "outputs").
    """

    _script = "gradient_flow.js"
    _styles = ("charts.css",)

    view = traitlets.Enum(["sizes", "exponents", "updates"], "sizes").tag(sync=True)
    run = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    step = traitlets.CInt(None, allow_none=True).tag(sync=True)
    scale = traitlets.CFloat(None, allow_none=True).tag(sync=True)
    format = traitlets.Any(None).tag(sync=True)
    part = traitlets.Enum(list(_PARTS), "all").tag(sync=True)

    def __init__(
        self,
        f: Any = None,
        *args: Any,
        loss_scale: Any = OWN_SCALE,
        optimizer: Any = None,
        **shown: Any,
    ) -> None:
        if unknown := shown.keys() - {"view", "run", "step", "scale", "format", "part"}:
            raise located(TypeError, f"GradientFlow has no argument {min(unknown)!r}.")
        super().__init__()
        self._runs: dict[str, Run] = {}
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

    @traitlets.validate("format")
    def _check_format(self, proposal: Any) -> str | None:
        return None if proposal.value is None else as_format(proposal.value).name

    @traitlets.validate("run")
    def _check_run(self, proposal: Any) -> str | None:
        if proposal.value is not None and self._runs and proposal.value not in self._runs:
            known = ", ".join(map(repr, self._runs))
            raise located(ValueError, f"There is no run {proposal.value!r}, only {known}.")
        return proposal.value

    @traitlets.observe("format")
    def _send_walls(self, change: Any) -> None:
        if change.new not in (None, *_COMPARED_FORMATS):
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
    def runs(self) -> dict[str, dict[str, Any]]:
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

    @property
    def _snapshot(self) -> Snapshot:
        snapshots = self.snapshots
        if not snapshots:
            raise located(RuntimeError, "No step has been recorded yet. Call record() first.")
        if self.step is None:
            return snapshots[-1]
        return min(snapshots, key=lambda snapshot: abs(snapshot["step"] - self.step))

    def counts(self, scale: float | None = None) -> dict[str, int]:
        """How many gradient values of the step shown are `flushed` or `overflowed`, of `count`.

        They are measured at the step's own scale and format, and predicted from the float32 twin
        at any other. `scale` stands in for the slider's.
        """
        snapshot = self._snapshot
        format, shift = self._what_if(snapshot, scale)
        layers = [fates(x, _PARTS[self.part], format, shift) for x in snapshot["layers"]]
        return {key: sum(x[key] for x in layers) for key in ("count", "flushed", "overflowed")}

    def _what_if(self, snapshot: Snapshot, scale: float | None = None) -> tuple[Format, int | None]:
        """The format, and by how many binades the gradients move: None if all is as measured."""
        format = as_format(self.format or snapshot["format"])
        scale = scale or self.scale or snapshot["scale"]
        shift = round(math.log2(scale)) - round(math.log2(snapshot["scale"]))
        return format, shift if shift or format.name != snapshot["format"] else None

    def _is_empty(self) -> bool:
        return not self._runs

    def _payload(self, hurried: bool) -> Any:
        runs: list[dict[str, Any]] = [
            {"name": name, "validation": run.validation, "snapshots": run.snapshots(hurried)}
            | run.curves()
            for name, run in list(self._runs.items())
        ]
        names = [*_COMPARED_FORMATS, *[x["format"] for run in runs for x in run["snapshots"]]]
        formats = [as_format(name) for name in (*names, self.format) if name]
        return {
            "runs": [run for run in runs if len(run["steps"])],
            "walls": {f.name: [*walls(f), f.min_exponent] for f in formats},
        }

    def _summary(self) -> str:
        if not self.snapshots:
            return "only the loss" if self._has_curves() else "empty"
        snapshot, counts = self._snapshot, self.counts()
        parts = [repr(self._run_shown)] if len(self._runs) > 1 else []
        parts += [f"step {snapshot['step']}"] if len(self.snapshots) > 1 else []
        layers = len(snapshot["layers"])
        parts.append(f"{layers} layer{'s' * (layers != 1)}")
        if len(self.snapshots) == 1:  # After training, the digits differ between processors.
            parts.append(f"loss {number(snapshot['loss'], 2)}")
        scale = scale_text(self.scale or snapshot["scale"])
        parts.append(f"{self.format or snapshot['format']} at scale {scale}")
        for fate in "flushed", "overflowed":
            share = counts[fate] / max(counts["count"], 1)
            if share >= 0.05:
                parts.append(f"about {percent(max(round(share, 1), 0.1))} {fate}")
        return ", ".join(parts)

    def figure(self) -> Figure:
        figure = stills.new_figure(self._height())
        self._draw(figure)
        return figure

    def _height(self) -> float:
        if not self.snapshots:
            return flow_stills.LOSS_HEIGHT if self._has_curves() else 0.8
        return flow_stills.height(len(self._snapshot["layers"]), self._has_curves())

    def _has_curves(self) -> bool:
        return any(len(curves["steps"]) > 1 for curves in self.runs.values())

    def _draw(self, figure: Any) -> None:
        validation = {name: run.validation for name, run in self._runs.items()}
        if not self.snapshots:
            if self._has_curves():
                return flow_stills.losses(figure, self.runs, validation)
            return stills.nothing_yet(figure, "No step has been recorded yet.")
        snapshot, runs, name = self._snapshot, self.runs, self._run_shown
        title = f"{name}, " * (len(runs) > 1) + f"step {snapshot['step']}" * self._has_curves()
        if self._has_curves():
            heights = [flow_stills.LOSS_HEIGHT, self._height() - flow_stills.LOSS_HEIGHT]
            top, figure = figure.subfigures(2, height_ratios=heights)
            flow_stills.losses(top, runs, validation)
        if self.view == "sizes":
            flow_stills.sizes(figure, runs[name], snapshot, title)
        elif self.view == "exponents":
            format, shift = self._what_if(snapshot)
            flow_stills.exponents(figure, snapshot, _PARTS[self.part], format, shift, title)
        else:
            flow_stills.updates(figure, snapshot, title)

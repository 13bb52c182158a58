"""The scene of `GradientFlow`: all that its controls can choose, and the charts of one choice."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from autograd_lab.analysis.training.fates import PARTS, Fates, as_format, walls
from autograd_lab.analysis.training.runs import Layer, Run, Snapshot
from autograd_lab.analysis.wording import number, percent, scale_text
from autograd_lab.dtypes import Format
from autograd_lab.views import export
from autograd_lab.views.charts import folding, histograms, sizes
from autograd_lab.views.charts.chart import Chart, overlaid
from autograd_lab.views.charts.labels import counted, scale_label

FORMATS = ("float16", "bfloat16", "float8_e5m2", "float8_e4m3fn")
TOP_SCALE = 2.0**32

_NOTHING_YET = "No step has been recorded yet."
_ONLY_LOSS = "This model has a train_step of its own, which shows only its loss."
_NO_LAYERS = (
    "This step has no float argument and reads no trainable Variable, so it has no gradients."
)


class _SentStep(NamedTuple):
    snapshot: Snapshot  # Kept alive, since a cache knows it by its id.
    json: str
    green: dict[str, tuple[float, float]]  # By part and format.


StepCache = dict[tuple[object, ...], _SentStep]


class Choice(NamedTuple):
    """One step, and where the controls of its exponents stand."""

    snapshot: Snapshot
    part: str
    format: str | None
    scale: float | None

    def what_if(self) -> tuple[Format, int | None]:
        """The format, and by how many binades the gradients move: None if all is as measured."""
        format, own = as_format(self.format or self.snapshot["format"]), self.snapshot["scale"]
        shift = _exponent(self.scale or own) - _exponent(own)
        return format, shift if shift or format.name != self.snapshot["format"] else None

    def counts(self) -> dict[str, int]:
        if not self.snapshot["layers"]:
            return {"count": 0, "flushed": 0, "overflowed": 0}
        layers = self.snapshot["layers"]
        found = histograms.exponents(self.snapshot, Fates(layers, self.part), _folded(layers, 1))
        lower, upper = histograms.walls_at(found, *self.what_if())
        return {"count": found["count"], "flushed": lower.lost, "overflowed": upper.lost}

    def summary(self, is_only_step: bool) -> list[str]:
        snapshot, counts = self.snapshot, self.counts()
        layers, loss = counted(len(snapshot["layers"]), "layer"), number(snapshot["loss"], 2)
        # After training, the digits of the loss differ between processors.
        parts = [layers, f"loss {loss}"] if is_only_step else [f"step {snapshot['step']}", layers]
        scale = scale_text(self.scale or snapshot["scale"])
        parts.append(f"{self.format or snapshot['format']} at scale {scale}")
        for fate in "flushed", "overflowed":
            if (share := counts[fate] / max(counts["count"], 1)) >= 0.05:
                parts.append(f"about {percent(max(round(share, 1), 0.1))} {fate}")
        return parts


class FlowScene:
    """If `hurried`, training is waiting, and steps that are not replayed yet are left out."""

    def __init__(self, runs: Mapping[str, Run], hurried: bool = False) -> None:
        curves = {name: run.curves() for name, run in list(runs.items())}
        self.curves = {name: x for name, x in curves.items() if len(x["steps"])}
        self.snapshots = {name: runs[name].snapshots(hurried) for name in self.curves}
        for name, kept in self.snapshots.items():
            self.curves[name] = sizes.in_order_of_use(self.curves[name], kept)
        self.losses = sizes.losses(runs, self.curves)
        steps = [x for each in self.snapshots.values() for x in each]
        self.decades = sizes.decades(
            [x for name, x in self.curves.items() if self.snapshots[name]], steps
        )

    def charts(self, run: str, view: str, choice: Choice | None, depth: int | None) -> list[Chart]:
        losses = [self.losses] if self.losses else []
        if choice is None:
            return [*losses, {"verdict": ("muted", _ONLY_LOSS if self.curves else _NOTHING_YET)}]
        snapshot, layers = choice.snapshot, choice.snapshot["layers"]
        depth = folding.depth_shown(self.curves[run]["layers"], depth)
        rows = _folded(layers, depth)
        if not layers:
            shown: Chart = {"verdict": ("muted", _NO_LAYERS)}
        elif view == "sizes":
            shown = overlaid(
                self._sizes(run, depth), sizes.sizes_at(snapshot, *self._rows(run), depth)
            )
        elif view == "updates":
            shown = histograms.updates(snapshot, rows)
        else:
            format, shift = choice.what_if()
            scale = scale_label(snapshot["scale"] * 2.0 ** (shift or 0))
            shown = histograms.exponents_frame(
                format, *histograms.exponent_range(self.snapshots[run])
            )
            found = histograms.exponents(snapshot, Fates(layers, choice.part), rows)
            shown = overlaid(shown, {"panels": [histograms.rows_of(rows)]})
            shown = overlaid(shown, histograms.exponents_at(found, format, shift, scale))
            green = {
                x["step"]: histograms.green_scales(x, Fates(x["layers"], choice.part), format)
                for x in self.snapshots[run]
            }
            here = histograms.green_at(snapshot["step"], green[snapshot["step"]])
            shown["caption"] = f"{here} {histograms.green_throughout(list(green.values()))}"
        # The live view says these with its tabs and its slider.
        when = [run] * (len(self.curves) > 1) + [f"step {snapshot['step']:,}"] * bool(losses)
        shown["title"] = f"Gradient {view}" + f" ({', '.join(when)})" * bool(when)
        return [*[overlaid(x, sizes.loss_at(snapshot)) for x in losses], shown]

    def _sizes(self, run: str, depth: int) -> Chart:
        return sizes.sizes_frame(self.curves[run], depth, *self.decades)

    def _rows(self, run: str) -> tuple[tuple[str, ...], bool]:
        return tuple(self.curves[run]["layers"]), len(self.curves[run]["steps"]) > 1

    def live(self, format: str | None, scale: float | None, cache: StepCache) -> dict[str, object]:
        """For gradient_flow.js. A step is JSON of its own, made once and read only when shown."""
        own = [x["format"] for each in self.snapshots.values() for x in each]
        formats = {name: as_format(name) for name in (*FORMATS, *own, format) if name}
        known, runs, top = dict(cache), [], max(scale or 1, TOP_SCALE)
        cache.clear()
        for place, (name, snapshots) in enumerate(self.snapshots.items()):
            layers, over_time = self._rows(name)
            depths, folds = folding.depth_choices(layers), {}
            for depth in depths:
                steps = []
                for snapshot in snapshots:
                    key = id(snapshot["layers"]), layers, over_time, depth, top, *formats
                    sent = known.get(key) or _step(snapshot, layers, over_time, depth, formats, top)
                    steps.append(cache.setdefault(key, sent))
                folds[depth] = {
                    "scenes": [x.json for x in steps],
                    "sizes": self._sizes(name, depth),
                    "cells": list(map(_cells, sizes.by_row(self.curves[name], depth)[1])),
                }
            held = {
                choice: histograms.green_throughout([x.green[choice] for x in steps])
                for choice in (steps[0].green if steps else ())
            }
            seen = histograms.exponent_range(snapshots)
            frames = {x.name: histograms.exponents_frame(x, *seen) for x in formats.values()}
            runs.append(
                {"name": name, "hue": sizes.hue_of(place), "steps": [x["step"] for x in snapshots]}
                | {"depths": depths, "depth": folding.depth_shown(layers, None), "folds": folds}
                | {"held": held, "exponents": frames}
            )
        return {
            "runs": runs,
            "losses": self.losses,
            "walls": {name: walls(x) for name, x in formats.items()},
            "notes": histograms.NOTES,
            "empty": _ONLY_LOSS if runs else _NOTHING_YET,
        }


def _step(
    snapshot: Snapshot,
    names: tuple[str, ...],
    over_time: bool,
    depth: int,
    formats: dict[str, Format],
    top: float,
) -> _SentStep:
    layers, own = snapshot["layers"], _exponent(snapshot["scale"])
    exponents = range(min(own, 0), max(own, _exponent(top)) + 1)
    scales = {k: scale_label(snapshot["scale"] * 2.0 ** (k - own)) for k in exponents}
    step = {"format": snapshot["format"], "own": own, "scales": scales, "top": exponents[-1]}
    fates = {part: Fates(layers, part) for part in PARTS}
    green = {
        f"{part} {name}": histograms.green_scales(snapshot, fates[part], format)
        for part in PARTS
        for name, format in formats.items()
    }
    step["loss"] = sizes.loss_at(snapshot)
    if layers:
        rows = _folded(layers, depth)
        step["sizes"] = sizes.sizes_at(snapshot, names, over_time, depth)
        step["rows"] = {"panels": [histograms.rows_of(rows)]}
        step["exponents"] = {
            part: histograms.exponents(snapshot, x, rows) for part, x in fates.items()
        }
        step["green"] = {key: histograms.green_at(snapshot["step"], x) for key, x in green.items()}
        step["updates"] = histograms.updates(snapshot, rows)
    else:
        step["instead"] = {"verdict": ("muted", _NO_LAYERS)}
    return _SentStep(snapshot, export.to_json(step), green)


def _folded(layers: list[Layer], depth: int) -> folding.Rows:
    return folding.folded([layer["name"] for layer in layers], depth)


def _exponent(scale: float) -> int:
    return round(math.log2(scale))


def _cells(sizes: np.ndarray) -> list[float | str]:
    """The heat map's numbers. A bare inf would send the whole scene down `to_json`'s slow path."""
    return [x if x < math.inf else "Infinity" if x > 0 else "NaN" for x in sizes.tolist()]

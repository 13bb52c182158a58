"""The still of `LossScaleTimeline`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autograd_lab.precision.history import Span
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

_MOST_LANES = 8
_MARKS = {
    "grown": ("^", palette.GREEN),
    "retried": ("o", palette.ORANGE),
    "skipped": ("X", palette.OVERFLOW),
}


def _heights(spans: list[Span], replicas: int) -> dict[str, float]:
    heights = {"scale": 1.9}
    if replicas > 1:
        heights["lanes"] = 0.3 + 0.22 * min(replicas, _MOST_LANES)
    if any(math.isfinite(span.loss) for span in spans):
        heights["loss"] = 1.1
    return heights


def height(spans: list[Span], replicas: int) -> float:
    return sum(_heights(spans, replicas).values()) + 0.5 if spans else 0.8


def draw(figure: Any, spans: list[Span], replicas: int, name: str) -> None:
    if not spans:
        return stills.nothing_yet(figure, "The loss scale has not been updated yet.")
    heights = _heights(spans, replicas)
    column = figure.subplots(
        len(heights), sharex=True, squeeze=False, height_ratios=list(heights.values())
    )[:, 0]
    axes = dict(zip(heights, column, strict=True))
    steps = np.array([(span.first_step + span.last_step) / 2 for span in spans])
    title = f"Loss scale of {stills.short(name)}" if name else "Loss scale"
    _scale(stills.tidy(axes["scale"], title), spans, steps)
    if "lanes" in axes:
        _lanes(stills.tidy(axes["lanes"], "Which replica overflowed"), spans, steps, replicas)
    if "loss" in axes:
        losses = np.array([span.loss for span in spans])
        stills.tidy(axes["loss"], "Loss").plot(steps, losses, color=palette.MUTED, linewidth=1.2)
        stills.loss_axis(axes["loss"], [losses])
    column[-1].set_xlim(spans[0].first_step - 0.5, spans[-1].last_step + 0.5)
    column[-1].locator_params(axis="x", integer=True)
    column[-1].xaxis.set_major_formatter(lambda step, _: f"{step:,.0f}")
    column[-1].set_xlabel("step", **stills.FAINT)


def _scale(axes: Any, spans: list[Span], steps: np.ndarray) -> None:
    lowest, highest = np.log2([(span.lowest, span.highest) for span in spans]).T
    edges = [span.first_step - 0.5 for span in spans] + [spans[-1].last_step + 0.5]
    axes.stairs(highest, edges, baseline=lowest, fill=True, color=palette.tint(palette.BLUE, 0.2))
    axes.stairs(lowest, edges, baseline=None, color=palette.BLUE, linewidth=1.6)
    handles, names = [], []
    for outcome, (marker, colour) in _MARKS.items():
        counts = np.array([getattr(span, outcome) for span in spans])
        if counts.any():
            level = lowest if outcome == "grown" else highest
            style = {"color": colour, "markersize": 6 if np.count_nonzero(counts) < 60 else 3}
            handles += axes.plot(
                steps[counts > 0], level[counts > 0], marker, **style, clip_on=False
            )
            names.append(f"{counts.sum():,} {outcome}")
    low, high = math.floor(lowest.min()), math.ceil(highest.max())
    ticks = range(low - (low > 0), high + 2, math.ceil((high - low + 2) / 6))
    axes.set_yticks(ticks, map(stills.power_of_two, ticks))
    axes.set_ylim(low - 1, high + 1)
    if handles:
        stills.legend(axes, handles, names, **stills.ABOVE)


def _lanes(axes: Any, spans: list[Span], steps: np.ndarray, replicas: int) -> None:
    axes.hlines(range(replicas), steps[0] - 0.5, steps[-1] + 0.5, color=palette.LINE, linewidth=0.8)
    pairs = list(zip(steps, spans, strict=True))
    for step, span in pairs:
        if span.replicas:
            axes.axvline(step, color=palette.tint(palette.OVERFLOW, 0.35), linewidth=0.8)
    marks = [(step, replica) for step, span in pairs for replica in span.replicas]
    if marks:
        axes.plot(*zip(*marks, strict=True), "X", color=palette.OVERFLOW, clip_on=False)
    lanes = range(0, replicas, math.ceil(replicas / _MOST_LANES))
    axes.set_yticks(lanes, [f"replica {lane}" for lane in lanes])
    axes.set_ylim(replicas - 0.5, -0.5)

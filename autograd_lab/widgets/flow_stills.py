"""The stills of `GradientFlow`. The live views are in `static/flow_*.js`."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lab.analysis.training.snapshot import Histogram, fates, walls
from autograd_lab.dtypes import Format
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

LOSS_HEIGHT = 1.9
_MOST_LABELS = 24


def height(layers: int, with_loss: bool) -> float:
    return 1.25 + 0.3 * min(max(layers, 2), _MOST_LABELS) + LOSS_HEIGHT * with_loss


def losses(figure: Any, runs: dict[str, Any], validation: dict[str, Any]) -> None:
    axes = stills.tidy(figure.subplots(), "Loss by step")
    lines = []
    for place, (name, run) in enumerate(runs.items()):
        colour = stills.SERIES[place % len(stills.SERIES)]
        lines += axes.plot(run["steps"], stills.gaps(run["loss"]), color=colour, linewidth=1.4)
        if validation[name]:
            axes.plot(*zip(*validation[name], strict=True), color=colour, linestyle=":")
    stills.loss_axis(axes, [run["loss"] for run in runs.values()])
    if len(runs) > 1:
        stills.legend(axes, lines, list(map(stills.short, runs)), **stills.ABOVE)


def sizes(figure: Any, curves: dict[str, Any], snapshot: dict[str, Any], when: str) -> None:
    layers = snapshot["layers"]
    title = "Gradient size by layer"
    if len(curves["steps"]) > 1 and layers:
        heat, axes = figure.subplots(1, 2, width_ratios=[2, 1])
        _heat_map(stills.tidy(heat, f"{title} and step"), curves)
        _rows(stills.tidy(axes, stills.short(when)), [""] * len(layers))
    else:
        axes = stills.tidy(figure.subplots(), _titled(title, when))
        _rows(axes, [layer["name"] for layer in layers])
    actual, twin = (np.array([layer[key] for layer in layers]) for key in ("size", "twin_size"))
    low, high = _decades(np.concatenate([actual, twin]))
    rows = np.arange(len(layers))
    bars = axes.barh(rows, _log(actual) - low, 0.6, left=low, color=palette.tint(palette.BLUE, 0.7))
    (marks,) = axes.plot(_log(twin), rows, "|", color=palette.INK, markersize=11)
    for row, size in zip(rows, actual, strict=True):
        if not 0 < size < math.inf:
            axes.text(low, row, " 0" if size == 0 else " inf or NaN", va="center", **stills.TEXT)
    axes.set_xlim(low, high)
    axes.locator_params(axis="x", integer=True, nbins=5)
    axes.xaxis.set_major_formatter(stills.power_of_ten)
    _legend(figure, [bars, marks], ["root mean square, unscaled", "float32 twin"])


def _heat_map(axes: Any, curves: dict[str, Any]) -> None:
    from matplotlib import colormaps

    steps, values = curves["steps"], curves["sizes"].T
    low, high = _decades(values)
    colours = colormaps["viridis"].with_extremes(under=palette.LINE, over=palette.OVERFLOW)
    shown = np.where(values == 0, low - 1, np.nan_to_num(_log(values), nan=high + 1))
    extent = steps[0], max(2 * steps[-1] - steps[-2], steps[0] + 1), len(values) - 0.5, -0.5
    image = axes.imshow(
        shown, colours, aspect="auto", interpolation="none", vmin=low, vmax=high, extent=extent
    )
    bar = axes.figure.colorbar(image, ax=axes, pad=0.01, format=stills.power_of_ten, aspect=14)
    bar.set_ticks(range(low, high + 1, math.ceil((high - low) / 5)))
    bar.outline.set_visible(False)
    bar.ax.tick_params(labelsize=8, length=0, labelcolor=palette.MUTED)
    marked = ["grey: exactly 0"] * bool((values == 0).any())
    marked += ["red: inf or NaN"] * (not np.isfinite(values).all())
    axes.set_xlabel("    ".join(["step", *marked]), **stills.FAINT)
    _rows(axes, curves["layers"])


def exponents(
    figure: Any,
    snapshot: dict[str, Any],
    parts: Sequence[str],
    format: Format,
    shift: int | None,
    when: str,
) -> None:
    layers, (low, high) = snapshot["layers"], walls(format)
    scale = stills.scale_label(snapshot["scale"] * 2.0 ** (shift or 0))
    title = f"Gradients in {format.name} at loss scale {scale}{', predicted' * (shift is not None)}"
    axes = stills.tidy(figure.subplots(), _titled(title, when))
    twins = [_merged(layer, parts, "twin", shift or 0) for layer in layers]
    seen = [k for twin in twins for k in twin] or [0]
    left, right = max(min(seen), max(seen) - 64), max(seen) + 1
    if high - low < 64:
        left, right = min(max(left, low - 24), low - 6), max(right, high + 6)
    notes = []
    for row, (layer, twin) in enumerate(zip(layers, twins, strict=True)):
        kept = {k: count for k, count in twin.items() if low <= k < high}
        actual = _merged(layer, parts, "actual", 0) if shift is None else kept
        peak = max([*twin.values(), *actual.values(), 1])
        filled = _ridge(axes, row, actual, peak, fill=True, color=palette.tint(palette.BLUE, 0.7))
        outline = _ridge(axes, row, twin, peak, color=palette.INK, linewidth=0.8)
        found = fates(layer, parts, format, shift)
        worst = max("flushed", "overflowed", key=found.__getitem__)
        notes.append(f"{stills.share(found[worst], found['count'])} {worst}" * bool(found[worst]))
    zones = [
        axes.axvspan(-2000, low, color=palette.tint(palette.UNDERFLOW, 0.4), zorder=0),
        axes.axvspan(low, format.min_exponent, color=palette.tint(palette.SKY, 0.13), zorder=0),
        axes.axvspan(high, 2000, color=palette.tint(palette.OVERFLOW, 0.3), zorder=0),
    ]
    _finish_ridges(axes, layers, notes, left - 1, right + 1)
    if layers:
        names = [format.name, "float32 twin", "flushed to 0", "subnormal", "overflows"]
        _legend(figure, [filled, outline, *zones], names)


def updates(figure: Any, snapshot: dict[str, Any], when: str) -> None:
    layers = [layer for layer in snapshot["layers"] if layer["updates"]]
    if not layers:
        return stills.nothing_yet(figure, "No updates: pass optimizer=, or choose a finite step.")
    title = f"Each update against the last bit of its {layers[0]['updates']['dtype']} weight"
    axes = stills.tidy(figure.subplots(), _titled(title, when))
    notes = []
    for row, found in enumerate(layer["updates"] for layer in layers):
        peak = max(found["ratio"].values(), default=1)
        _ridge(axes, row, found["ratio"], peak, fill=True, color=palette.tint(palette.BLUE, 0.7))
        notes.append(f"{stills.share(found['lost'], found['count'])} lost")
    seen = [k for layer in layers for k in layer["updates"]["ratio"]] or [0]
    zone = axes.axvspan(-2000, -1, color=palette.tint(palette.ORANGE, 0.3), zorder=0)
    left, right = min(max(min(seen), max(seen) - 48), -8), min(max(*seen, 8), 40)
    _finish_ridges(axes, layers, notes, left - 1, right + 2)
    axes.set_xlabel("update ÷ the worth of the weight's last bit", **stills.FAINT)
    _legend(figure, [zone], ["under half a bit: rounds back to the old weight"])


def _merged(layer: dict[str, Any], parts: Sequence[str], which: str, shift: int) -> Histogram:
    total: collections.Counter[int] = collections.Counter()
    for part in parts:
        total.update({k + shift: count for k, count in layer[part][which].items()})
    return total


def _ridge(axes: Any, row: int, counts: Histogram, peak: int, **style: Any) -> Any:
    edges = range(min(counts, default=0), max(counts, default=0) + 2)
    tops = [row + 0.45 - 0.85 * counts.get(k, 0) / peak for k in edges[:-1]]
    return axes.stairs(tops, edges, baseline=row + 0.45, **style)


def _finish_ridges(axes: Any, layers: list[Any], notes: list[str], left: int, right: int) -> None:
    _rows(axes, [layer["name"] for layer in layers])
    stills.power_axis(axes, left, right)
    stills.notes_beside(axes, *_thinned(notes))


def _rows(axes: Any, names: Sequence[str]) -> None:
    axes.set_yticks(*_thinned(list(map(stills.short, names))), **stills.TEXT)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(max(len(names), 1) - 0.5, -0.5)


def _thinned(labels: Sequence[str]) -> tuple[range, Sequence[str]]:
    stride = math.ceil(len(labels) / _MOST_LABELS) or 1
    return range(0, len(labels), stride), labels[::stride]


def _legend(figure: Any, handles: list[Any], names: list[str]) -> None:
    stills.legend(figure, handles, names, loc="outside lower center", ncols=len(names))


def _titled(title: str, when: str) -> str:
    return f"{title} ({stills.short(when.strip(', '), 36)})" if when else title


def _log(values: np.ndarray) -> np.ndarray:
    return np.log10(np.where((values > 0) & np.isfinite(values), values, np.nan))


def _decades(values: np.ndarray) -> tuple[int, int]:
    logs = _log(values)
    if np.isnan(logs).all():
        return -8, 0
    return math.floor(np.nanmin(logs) - 0.3), math.ceil(np.nanmax(logs) + 1e-9)

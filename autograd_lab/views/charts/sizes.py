"""`GradientFlow`'s losses and sizes: a frame for each run, and what a step lays over it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autograd_lab.analysis.training.runs import Curves, Layer, Run, Snapshot
from autograd_lab.analysis.wording import number
from autograd_lab.views.charts import chart, folding
from autograd_lab.views.charts.chart import FAR, Chart, Key, Paint, Panel, brief, cursor, mark
from autograd_lab.views.charts.labels import power_of_ten, rough

FILL = ("blue", 0.7)
_WRONG = 0.25
"""A layer whose gradient is off by this share of its twin's is called wrong."""
MUCH_LOST, _MOST_LOST = 0.25, 0.5
"""The shares of lost updates that count as trouble: of all, and of one layer's."""

# Viridis, whose lightness rises evenly, so that it reads without colour too.
_VIRIDIS = np.frombuffer(bytes.fromhex("440154 414487 2a788e 22a884 7ad151 fde725"), "uint8")
_CHANNELS = [np.interp(np.linspace(0, 5, 64), range(6), _VIRIDIS[i::3]) for i in range(3)]
_RAMP: list[Paint] = [("#" + bytes(map(round, x)).hex(), 1) for x in zip(*_CHANNELS, strict=True)]
_ZERO, _BROKEN = ("line", 1), ("overflow", 1)


def hue_of(place: int) -> str:
    return chart.SERIES[place % len(chart.SERIES)]


def row_height(rows: int, tallest: int) -> int:
    return max(min(tallest, 480 // max(rows, 1)), 14)


def in_order_of_use(curves: Curves, snapshots: Sequence[Snapshot]) -> Curves:
    """`fit` lists layers as they were defined. Every view has them as they were called."""
    places = {x["name"]: i for each in snapshots[:1] for i, x in enumerate(each["layers"])}
    names = curves["layers"]
    order = sorted(range(len(names)), key=lambda i: places.get(names[i], math.inf))
    return curves | {"layers": [names[i] for i in order], "sizes": curves["sizes"][:, order]}


def losses(runs: Mapping[str, Run], curves: Mapping[str, Curves]) -> Chart | None:
    """Every run's loss by step, if there is more than one point to show."""
    if all(len(x["steps"]) < 2 for x in curves.values()):
        return None
    lines: list[Any] = [(i, False, x["steps"], x["loss"]) for i, x in enumerate(curves.values())]
    lines += [
        (i, True, *np.transpose(runs[name].validation))
        for i, name in enumerate(curves)
        if runs[name].validation
    ]
    y, heights = chart.loss_axis([line[3] for line in lines])
    steps = np.concatenate([line[2] for line in lines])
    marks = [
        mark("line", (hue_of(i), 1), x=x.tolist(), y=up, width=2, dotted=dotted)
        for (i, dotted, x, _), up in zip(lines, heights, strict=True)
    ]
    hints = [*dict.fromkeys(filter(None, [_thinning(runs[name], x) for name, x in curves.items()]))]
    hints += ["dotted: validation"] * (len(lines) > len(curves))
    title = "Loss by step" + f" ({'; '.join(hints)})" * bool(hints)
    x = chart.step_axis(int(steps.min()), int(steps.max()))
    return {
        "panels": [{"title": title, "x": x, "y": y, "height": 118, "marks": marks}],
        "keys": [Key(name, (hue_of(i), 1)) for i, name in enumerate(curves) if len(curves) > 1],
    }


def _thinning(run: Run, curves: Curves) -> str:
    """A line through every eighth step can show a rhythm that the run does not have."""
    steps = curves["steps"]
    if run.summaries is None:
        return f"1 step in {run.stride:,}" if run.stride > 1 else ""
    return f"means of {steps[1]:,} steps" if len(steps) > 1 and steps[1] > 1 else ""


def loss_at(snapshot: Snapshot) -> Chart:
    aside = f"{number(snapshot['loss'])} at step {snapshot['step']:,}"
    return {"panels": [{"aside": aside, "marks": [cursor(snapshot["step"])]}]}


def decades(curves: Sequence[Curves], snapshots: Sequence[Snapshot]) -> tuple[int, int]:
    """The powers of ten around the sizes: one scale for all the runs' colours and bars."""
    bars = [x[key] for each in snapshots for x in each["layers"] for key in ("size", "twin_size")]
    logs = _log(np.concatenate([bars, *[np.ravel(x["sizes"]) for x in curves]]))
    logs = logs[np.isfinite(logs)]
    return (math.floor(logs.min() - 0.3), math.ceil(logs.max() + 1e-9)) if logs.size else (-8, 0)


def by_row(curves: Curves, depth: int) -> tuple[list[str], np.ndarray]:
    """The rows' labels, and their sizes by step. A folded row has the largest of its layers'."""
    rows = folding.folded(curves["layers"], depth)
    return list(rows), folding.pooled(curves["sizes"], rows, np.maximum).T


def sizes_frame(curves: Curves, depth: int, low: int, high: int) -> Chart:
    """A heat map of layer against step, if there are several steps, and room for one's bars."""
    (rows, sizes), steps = by_row(curves, depth), curves["steps"].tolist()
    bars: Panel = {"rows": rows, "height": row_height(len(rows), 22), "marks": []}
    bars["x"] = chart.tens_axis(low, high)
    keys = [Key("float32 twin of the same step", ("ink", 1), "tick")]
    keys += [Key("a folded row: its largest layer", FILL)] * (len(rows) < len(curves["layers"]))
    if len(steps) < 2 or not rows:
        return {"panels": [bars], "keys": keys}
    edges = [*steps, 2 * steps[-1] - steps[-2]]
    shades = np.rint((len(_RAMP) - 1) * (_log(sizes) - low) / (high - low))
    shades = np.select([sizes == 0, ~np.isfinite(sizes)], [len(_RAMP), len(_RAMP) + 1], shades)
    heat = mark("heat", [*_RAMP, _ZERO, _BROKEN], x=edges, shades=shades.astype(int).tolist())
    keys[:0] = [
        Key(f"{power_of_ten(low)} to {power_of_ten(high)}", _RAMP[::9], "ramp"),
        *[Key("exactly 0", _ZERO)] * bool((sizes == 0).any()),
        *[Key("inf or NaN", _BROKEN)] * (not np.isfinite(sizes).all()),
    ]
    title, x = "Gradient size by layer and step", chart.step_axis(edges[0], edges[-1])
    panels: list[Panel] = [
        bars | {"title": title, "x": x, "marks": [heat]},
        bars | {"beside": True},
    ]
    return {"panels": panels, "keys": keys}


def sizes_at(snapshot: Snapshot, names: Sequence[str], over_time: bool, depth: int) -> Chart:
    by_name, rows = {x["name"]: x for x in snapshot["layers"]}, folding.folded(names, depth)
    layers: dict[int, Layer] = {}
    boxes: dict[Paint, list[Any]] = {FILL: [], _BROKEN: []}
    notes = [("", False)] * len(rows)
    for row, places in enumerate(rows.values()):
        if not (members := [by_name[names[i]] for i in places if names[i] in by_name]):
            continue
        layers[row] = members[np.argmax([x["size"] for x in members])]  # A NaN counts as largest.
        size = layers[row]["size"]
        notes[row] = rough(size), not all(x["error"] <= _WRONG for x in members)
        if size:
            paint, end = (FILL, math.log10(size)) if math.isfinite(size) else (_BROKEN, FAR)
            boxes[paint].append((-FAR, round(end, 3), row - 0.3, row + 0.3))
    twins = brief(_log(np.array([layer["twin_size"] for layer in layers.values()])))
    marks = [mark("boxes", paint, boxes=each) for paint, each in boxes.items()]
    marks.append(mark("points", ("ink", 1), shape="tick", x=twins, y=list(layers)))
    title = "Gradient size by layer: the root mean square, unscaled"
    panels: list[Panel] = [{"title": title, "marks": marks, "notes": notes}]
    if over_time and rows:
        panels[0]["title"] = f"At step {snapshot['step']:,}"
        panels.insert(0, {"marks": [cursor(snapshot["step"])]})
    return {"panels": panels, "verdict": _verdict(snapshot)}


def stalled(snapshot: Snapshot) -> list[Layer]:
    """The layers in which rounding undoes most of the updates."""
    found = [(x, x["updates"]) for x in snapshot["layers"] if x["updates"]]
    if snapshot["stochastic"]:  # That keeps a narrow weight right on average.
        found = [(x, own) for x, own in found if own["dtype"] in ("float32", "float64")]
    return [x for x, own in found if own["lost"] > _MOST_LOST * own["count"]]


def beyond_any_scale(snapshot: Snapshot) -> str:
    """Why no loss scale would make this step sound, if the trouble is not the scale's."""
    advice = "al.diagnose finds the op."
    if not math.isfinite(snapshot["loss"]):
        loss = number(snapshot["loss"])
        return f"The loss itself is {loss}, and no scale changes the forward pass. {advice}"
    is_broken = not all(math.isfinite(x["twin_size"]) for x in snapshot["layers"])
    if is_broken and snapshot["scale"] < 2.0**64:  # A still larger scale may overflow even float32.
        return f"There is an inf or a NaN even in float32. {advice}"
    return ""


def _verdict(snapshot: Snapshot) -> tuple[str, str]:
    layers, format = snapshot["layers"], snapshot["format"]
    broken = [x for x in layers if not math.isfinite(x["size"])]
    if why := beyond_any_scale(snapshot):
        where = f"The gradient holds inf or NaN in {some_of(broken, layers)}. " * bool(broken)
        return "overflow", where + why
    idle = [x for x in layers if x["size"] == 0]
    lost, wrong = (
        [x for x in idle if x["twin_size"] > 0],
        [x for x in layers if x["error"] > _WRONG],
    )
    for found, hue, sentence in (
        (broken, "overflow", "The gradient holds inf or NaN in {}."),
        (lost, "underflow", f"In {format}, no gradient at all reaches {{}}. In float32 it does."),
        (wrong, "underflow", f"In {format}, the gradient is far from float32's in {{}}."),
        (idle, "orange", "No gradient reaches {}, whatever the dtype."),
    ):
        if found:
            return hue, sentence.format(some_of(found, layers))
    hue, text = _spread(layers)
    if stuck := stalled(snapshot):
        where = some_of(stuck, layers)
        return "orange", f"{text} Rounding undoes most of the updates in {where}: see Updates."
    return hue, text


def _spread(layers: Sequence[Layer]) -> tuple[str, str]:
    if len(layers) < 2:
        return "green", "The gradient is finite."
    least, *_, most = sorted(layers, key=lambda layer: layer["size"])
    times = f"{rough(most['size'] / least['size'])} times"
    if most["size"] < 1000 * least["size"]:
        return "green", f"Every layer gets a gradient. The largest is {times} the smallest."
    names = least["name"], most["name"]
    return "orange", f"The gradient of {names[0]} is {times} smaller than that of {names[1]}."


def some_of(found: Sequence[Layer], layers: Sequence[Layer]) -> str:
    if len(found) > 3:
        return f"{len(found)} of the {len(layers)} layers"
    return ", ".join(layer["name"] for layer in found)


def _log(values: np.ndarray) -> np.ndarray:
    return np.log10(np.where((values > 0) & np.isfinite(values), values, np.nan))

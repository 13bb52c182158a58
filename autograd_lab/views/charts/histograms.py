"""`GradientFlow`'s histograms, one for each layer: of the gradients' exponents, and of updates."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from autograd_lab.analysis.training.fates import MUCH_FLUSHED, PARTS, Fates, walls
from autograd_lab.analysis.training.runs import Snapshot
from autograd_lab.dtypes import Format
from autograd_lab.views.charts.chart import FAR, Chart, Key, Panel, mark, twos_axis
from autograd_lab.views.charts.folding import Rows, pooled
from autograd_lab.views.charts.labels import SHARES, scale_label, share_index
from autograd_lab.views.charts.sizes import (
    FILL,
    MUCH_LOST,
    beyond_any_scale,
    row_height,
    some_of,
    stalled,
)

_FLUSHED, _OVERFLOW, _LOST = ("underflow", 0.4), ("overflow", 0.28), ("orange", 0.28)

NOTES = [
    ("all fit", False),
    ("all are 0", False),
    *[(f"{share} flushed", bold) for bold in (False, True) for share in SHARES],
    *[(f"{share} overflow", True) for share in SHARES],
]
"""What can stand beside a row. Of two, the later one matters more."""


class Wall(NamedTuple):
    """What one wall costs: in all, as a place in `verdicts`, and by layer in `NOTES`."""

    lost: int
    text: str
    verdict: int
    notes: list[int]


class Exponents(TypedDict):
    """One step at every scale and in every format. Those only move the two walls, so it is enough
    to list what each would cost at 2**first, at twice that, and so on. `measured` is the real pair.
    """

    count: int
    sentence: str
    verdicts: list[tuple[str, str]]  # Of two, the later one matters more.
    twin: list[list[int]]
    actual: list[list[int]]
    first: int
    lower: list[Wall]
    upper: list[Wall]
    measured: tuple[Wall, Wall]


def exponents(snapshot: Snapshot, fates: Fates, rows: Rows) -> Exponents:
    """The verdicts are on single layers, so that folding hides no trouble."""
    layers = snapshot["layers"]
    count, by_row, whole = fates.count, pooled(fates.count, rows), int(fates.count.sum())

    def amounts(lost: np.ndarray) -> list[tuple[int, str]]:
        totals = lost.sum(axis=1)
        pairs = zip(totals.tolist(), share_index(totals, whole).tolist(), strict=True)
        return [(n, f"{n:,} ({SHARES[share]})" if n else "none") for n, share in pairs]

    flushed = np.vstack([fates.below, fates.flushed])
    shares, much = share_index(flushed, count), flushed > MUCH_FLUSHED * count
    lost, is_bold = pooled(flushed, rows), pooled(much, rows, np.maximum)
    places = 2 + share_index(lost, by_row) + is_bold * len(SHARES)
    notes = np.where(lost, places, by_row == 0).tolist()
    worst = (flushed / np.maximum(count, 1)).argmax(axis=1).tolist()
    lower, verdicts = [], [("green", "")]
    for row, (amount, i) in enumerate(zip(amounts(flushed), worst, strict=True)):
        if much[row, i]:
            verdicts.append(("underflow", f" {layers[i]['name']} loses {SHARES[shares[row, i]]}."))
        lower.append(Wall(*amount, len(verdicts) - 1 if much[row, i] else 0, notes[row]))
    spoilt = pooled(np.vstack([fates.above, fates.overflowed]), rows)
    notes = np.where(spoilt, 2 + share_index(spoilt, by_row) + 2 * len(SHARES), 0).tolist()
    verdicts.append(("overflow", " One inf is enough to spoil the step."))
    upper = [
        Wall(n, text, len(verdicts) - 1 if n else 0, row)
        for (n, text), row in zip(amounts(spoilt), notes, strict=True)
    ]
    if why := beyond_any_scale(snapshot):
        verdicts = [("overflow", f" {why}")] * len(verdicts)
    twin, actual = pooled(fates.twin, rows), pooled(fates.actual, rows)
    peaks = np.maximum(twin, actual).max(axis=0)
    return {
        "count": whole,
        "sentence": f"Of {whole:,} gradient values, flushed to 0: {{}}; overflowed: {{}}.",
        "verdicts": verdicts,
        "twin": _ridges(fates.first, twin, peaks),
        "actual": _ridges(fates.first, actual, peaks),
        "first": fates.first,
        "lower": lower[:-1],
        "upper": upper[:-1],
        "measured": (lower[-1], upper[-1]),
    }


def _ridges(first: int, counts: np.ndarray, peaks: np.ndarray) -> list[list[int]]:
    rows = np.ceil(100 * counts / np.maximum(peaks, 1)).astype("uint8").T
    trimmed = [row.tobytes().lstrip(b"\0") for row in rows]
    return [[first + len(counts) - len(row), *row.rstrip(b"\0")] for row in trimmed]


def walls_at(found: Exponents, format: Format, shift: int | None) -> tuple[Wall, Wall]:
    """Predicted for a scale 2**shift times the step's own, or as measured if `shift` is None."""
    if shift is None:
        return found["measured"]
    low, high = np.clip(
        np.subtract(walls(format), shift + found["first"]), 0, len(found["lower"]) - 1
    )
    return found["lower"][low], found["upper"][high]


def exponents_at(found: Exponents, format: Format, shift: int | None, scale: str) -> Chart:
    """Picks from `found`, as `exponentsAt` in gradient_flow.js does when a control moves."""
    lower, upper = walls_at(found, format, shift)
    hue, advice = found["verdicts"][max(lower.verdict, upper.verdict)]
    kept = mark("ridges", FILL, bins=found["actual"])
    if shift is not None:
        kept |= {"bins": found["twin"], "shift": shift, "within": walls(format)}
    twin = mark("ridges", ("ink", 1), bins=found["twin"], shift=shift or 0, outline=True)
    notes = [NOTES[max(pair)] for pair in zip(lower.notes, upper.notes, strict=True)]
    lead = f"{'Measured' if shift is None else 'Predicted'} in {format.name} at scale {scale}."
    return {
        "panels": [{"marks": [kept, twin], "notes": notes}],
        "verdict": (hue, f"{lead} {found['sentence'].format(lower.text, upper.text)}{advice}"),
    }


def green_scales(snapshot: Snapshot, fates: Fates, format: Format) -> tuple[float, float]:
    """The exponents of the lowest and the highest scale at which a step's verdict is green."""
    if beyond_any_scale(snapshot):
        return math.inf, -math.inf
    least, most = fates.safe_shifts(format, format.name == snapshot["format"])
    own = round(math.log2(snapshot["scale"]))
    return max(own + least, 0), own + most


def green_at(step: int, scales: tuple[float, float]) -> str:
    return f"At step {step:,}, {_green(*scales)}."


def green_throughout(scales: Sequence[tuple[float, float]]) -> str:
    if len(scales) < 2:
        return "Other steps may need other scales."
    held = _green(max(x[0] for x in scales), min(x[1] for x in scales))
    return f"At all {len(scales)} kept steps of the run, {held}. Steps between them may differ."


def _green(low: float, high: float) -> str:
    if low > high:
        return "no scale is green"
    end = "up" if high == math.inf else f"to {scale_label(2.0 ** min(high, 1023))}"
    return f"scales from {scale_label(2.0 ** min(low, 1023))} {end} are green"


def exponent_range(snapshots: Sequence[Snapshot]) -> tuple[int, int]:
    """Of a whole run, so that the frame stays still while a slider moves the histograms."""
    twins = [x[part]["twin"] for each in snapshots for x in each["layers"] for part in PARTS["all"]]
    seen = set().union(*twins)
    return min([*seen, 0]), max([*seen, -8])


def exponents_frame(format: Format, least: int, most: int) -> Chart:
    (low, high), normal = walls(format), format.min_exponent
    x = twos_axis(max(least - 2, most - 72), most + 32)
    if high - low < 64:
        x = twos_axis(min(max(least - 1, low - 24), low - 10), high + 8)
    bands = [
        mark("band", _FLUSHED, x=(-FAR, low), text="flushed to 0"),
        mark("band", ("underflow", 0.13), x=(low, normal), text="fewer bits"),
        mark("band", ("paper", 1), x=(normal, high), text=f"{format.name}: full precision"),
        mark("band", _OVERFLOW, x=(high, FAR), text="overflow"),
    ]
    keys = [
        Key(f"what {format.name} keeps", FILL),
        Key("float32 twin of the same step", ("ink", 1), "outline"),
        Key("flushed to 0", _FLUSHED),
        Key("overflow", _OVERFLOW),
    ]
    return {"panels": [{"x": x, "marks": bands}], "keys": keys}


def rows_of(rows: Rows) -> Panel:
    return {"rows": list(rows), "height": row_height(len(rows), 30), "marks": []}


def updates(snapshot: Snapshot, rows: Rows) -> Chart:
    layers = snapshot["layers"]
    if not any(layer["updates"] for layer in layers):
        advice = "Pass optimizer=, or choose a step whose gradients are finite."
        return {"verdict": ("muted", f"There are no updates to show. {advice}")}
    found = [layer["updates"] or {"ratio": {}, "lost": 0, "count": 0} for layer in layers]
    seen = set().union(*[x["ratio"] for x in found])
    least, most = min([*seen, -10]), max([*seen, 6])
    counts = np.array([[x["ratio"].get(k, 0) for x in found] for k in range(least, most + 1)])
    counts = pooled(counts, rows)
    marks = [
        mark("band", _LOST, x=(-FAR, -1), text="rounds back"),
        mark("band", ("paper", 1), x=(-1, FAR), text="moves the weight"),
        mark("ridges", FILL, bins=_ridges(least, counts, counts.max(axis=0))),
    ]
    lost, count = (np.array([x[key] for x in found]) for key in ("lost", "count"))
    by_row, is_bold = pooled(count, rows), pooled(lost > MUCH_LOST * count, rows, np.maximum)
    shares = share_index(pooled(lost, rows), by_row)
    notes = [
        (f"{SHARES[share]} lost", bool(bold)) if total else ("no update", True)
        for total, share, bold in zip(by_row, shares, is_bold, strict=True)
    ]
    dtypes = dict.fromkeys(x["dtype"] for x in found if "dtype" in x)
    share = SHARES[share_index(lost.sum(), count.sum())]
    text = (
        f"{share} of the updates are under half the last bit of their {' or '.join(dtypes)} weight"
    )
    if snapshot["stochastic"] and dtypes.keys() - {"float32", "float64"}:
        hue, text = "green", f"{text}. Stochastic rounding keeps those right on average."
    else:
        hue = "orange" if lost.sum() > MUCH_LOST * count.sum() else "green"
        text += ", and change nothing." if lost.any() else "."
        if hue == "green" and (stuck := stalled(snapshot)):  # Small layers vanish in the total.
            hue, text = "orange", f"{text} In {some_of(stuck, layers)}, that is most of them."
    # Momentum and weight decay go on moving a layer that learns nothing.
    if dead := [x for x, n in zip(layers, count, strict=True) if not (n and x["size"])]:
        hue = "orange"
        warning = (
            f"Nothing is learnt in {some_of(dead, layers)}: the gradient or the update is zero."
        )
        text = f"{warning} {text}" if count.any() else warning
    x = twos_axis(min(max(least, most - 48), -10), min(most + 3, 48))
    return {
        "panels": [rows_of(rows) | {"x": x, "marks": marks, "notes": notes}],
        "keys": [
            Key("update ÷ the worth of the weight's last bit", FILL),
            Key("under half a bit", _LOST),
        ],
        "verdict": (hue, text),
    }

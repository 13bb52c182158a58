"""The scene of `LossScaleTimeline`."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from autograd_lab.analysis.wording import number, scale_text
from autograd_lab.precision.history import OUTCOMES, History, Span, Update
from autograd_lab.views.charts import chart
from autograd_lab.views.charts.chart import Chart, Key, Mark, Panel, mark
from autograd_lab.views.charts.labels import counted, scale_label

_CLOSE_UP = 60
_EVENTS = {"grown": ("green", 1), "retried": ("orange", 1), "skipped": ("overflow", 1)}
_NOTHING_YET = "The loss scale has not been updated yet."


def windows(history: History) -> dict[str, list[Span]]:
    """The whole run, and once it is long, its "first" and "last" steps one by one."""
    found = {"all": history.overview()}
    if (last := history.steps - 1) >= 2 * _CLOSE_UP:
        if history[0].step == 0:
            found["first"] = _by_step(itertools.takewhile(lambda x: x.step < _CLOSE_UP, history))
        recent = history.since(history.total - 20 * _CLOSE_UP)
        found["last"] = _by_step(x for x in recent if x.step > last - _CLOSE_UP)
    return found


def _by_step(updates: Iterable[Update]) -> list[Span]:
    spans = []
    for step, group in itertools.groupby(updates, operator.attrgetter("step")):
        passes = list(group)
        scales, outcomes = [x.scale for x in passes], [x.outcome for x in passes]
        fine, grown, retried, skipped = map(outcomes.count, OUTCOMES)
        replicas = tuple(sorted({replica for x in passes for replica in x.replicas}))
        loss = passes[-1].loss if math.isfinite(passes[-1].loss) else math.nan
        low, high = min(scales), max(scales)
        spans.append(Span(step, step, low, high, fine, grown, retried, skipped, replicas, loss))
    return spans


def summary(history: History) -> str:
    if not history:
        return "empty"
    parts = [counted(history.steps, "step")]
    parts += [f"{n:,} {name}" for name, n in history.counts.items() if n and name in _EVENTS]
    parts.append(f"scale now {scale_text(history[-1].next_scale)}")
    return ", ".join(parts + [f"{history.num_replicas} replicas"] * (history.num_replicas > 1))


def timeline(history: History, spans: Sequence[Span], name: str) -> Chart:
    """With the `name` of a monitor's run, the loss is left to that monitor."""
    shown: Chart = {"title": f"Loss scale of {name}" if name else "Loss scale"}
    if not spans:
        return shown | {"verdict": ("muted", _NOTHING_YET)}
    edges = [x.first_step - 0.5 for x in spans] + [spans[-1].last_step + 0.5]
    lowest, highest = ([_level(getattr(x, end)) for x in spans] for end in ("lowest", "highest"))
    events = [x for x in spans if x.grown or x.retried or x.skipped]
    marks = [mark("stairs", ("blue", 1), x=edges, y=lowest, top=highest)]
    for outcome in _EVENTS:
        places = [(x, level) for x in events for level in _levels_of(x, outcome)]
        marks.append(_points(outcome, places, len(events)))
    y = chart.twos_axis(math.floor(min(lowest)) - 1, math.ceil(max(highest)) + 1, 7)
    y["ticks"] = [tick for tick in y["ticks"] if tick[0] >= min(0, *lowest)]
    panels: list[Panel] = [{"y": y, "height": 140, "marks": marks}]
    if history.num_replicas > 1:
        panels.append(_lanes(events, history.num_replicas, edges))
    if not name and np.isfinite(losses := np.array([x.loss for x in spans])).any():
        y, (heights,) = chart.loss_axis([losses])
        line = mark("line", ("muted", 1), x=list(map(_middle, spans)), y=heights, width=1.5)
        panels.append({"title": "Loss", "y": y, "height": 80, "marks": [line]})
    margin = (edges[-1] - edges[0]) / 150
    x = chart.step_axis(edges[0], edges[-1]) | {
        "low": edges[0] - margin,
        "high": edges[-1] + margin,
    }
    for panel in panels:
        panel["x"] = x if panel is panels[-1] else x | {"ticks": []}
    counts = history.counts
    keys = [Key(f"{counts[outcome]:,} {outcome}", hue, outcome) for outcome, hue in _EVENTS.items()]
    return shown | {"panels": panels, "keys": keys}


@functools.lru_cache(256)
def _level(scale: float) -> float:
    level = round(math.log2(scale), 3)
    return int(level) if level.is_integer() else level


def _middle(span: Span) -> float:
    total = span.first_step + span.last_step
    return total / 2 if total % 2 and span.last_step - span.first_step < 16 else total // 2


def _levels_of(span: Span, outcome: str) -> list[float]:
    """One step's retries form a ladder down to the scale that worked."""
    low, high, count = _level(span.lowest), _level(span.highest), getattr(span, outcome)
    if outcome == "retried" and span.first_step == span.last_step:
        return [high + (low - high) * i / count for i in range(count)]
    return [low if outcome == "grown" or span.first_step == span.last_step else high] * (count > 0)


def _points(outcome: str, places: Sequence[tuple[Span, float]], events: int) -> Mark:
    x, y = [_middle(span) for span, _ in places], [y for _, y in places]
    return mark("points", _EVENTS[outcome], shape=outcome, x=x, y=y, small=events > 100)


def _lanes(events: Sequence[Span], replicas: int, edges: Sequence[float]) -> Panel:
    lanes = [(edges[0], edges[-1], row - 0.4, row + 0.4) for row in range(replicas)]
    marks = [
        mark("boxes", ("panel", 1), boxes=lanes),
        mark("rules", ("overflow", 0.4), x=[_middle(x) for x in events if x.skipped or x.retried]),
    ]
    for outcome, skipped in ("retried", False), ("skipped", True):
        places = [(x, row) for x in events if bool(x.skipped) == skipped for row in x.replicas]
        marks.append(_points(outcome, places, len(events)) | {"tag": "replica"})
    title = "Which replica overflowed. All of them skip or retry with it."
    rows = [f"replica {row}" for row in range(replicas)]
    return {"title": title, "rows": rows, "height": 18 if replicas <= 8 else 14, "marks": marks}


def live(history: History, name: str, overflows: Mapping[int, Update]) -> dict[str, object]:
    """For loss_scale_timeline.js: each window's chart, and what to say of each of its spans."""
    named = history.num_replicas > 1
    places: dict[Span, int] = {}  # In `phrases`. Most spans are alike.
    phrases: list[tuple[str, bool, bool]] = []

    def read_out(span: Span) -> tuple[str, int, str]:
        first, last = span.first_step, span.last_step
        alike = span._replace(first_step=0, last_step=min(last - first, 1), fine=0, loss=0)
        if alike not in places:
            overflowed = bool(span.retried or span.skipped)
            places[alike] = len(phrases)
            phrases.append((_phrase(span, named), overflowed or bool(span.grown), overflowed))
        when = f"Step {first:,}" if first == last else f"Steps {first:,} to {last:,}"
        return when, places[alike], "" if math.isnan(span.loss) else number(span.loss)

    shown = {
        window: timeline(history, spans, name) | {"spans": list(map(read_out, spans))}
        for window, spans in windows(history).items()
    }
    idle = _NOTHING_YET
    if history:
        now = scale_label(history[-1].next_scale)
        idle = f"The scale is now {now}. Point at a step, or use the arrow keys."
    titles = {
        step: f"Step {step:,}, {x.outcome} at scale {scale_label(x.scale)}"
        + f": {_who(x.replicas)}" * bool(named and x.replicas)
        for step, x in overflows.items()
    }
    counts, hint = history.counts, ""
    if overflows:
        hint = (
            "Its tape was not kept: there is only room for the last overflows, here from step "
            f"{min(overflows):,} on. To see it, train again and stop soon after that step."
        )
    elif counts["retried"] + counts["skipped"]:
        hint = (
            "To open an overflow's tape from here, call record(loss_fn, *batch) before each step, "
            "or train with a TrainingMonitor."
        )
    return {"windows": shown, "phrases": phrases, "idle": idle, "overflows": titles, "hint": hint}


def _phrase(span: Span, name_replicas: bool) -> str:
    parts = ["scale " + " to ".join(dict.fromkeys(map(scale_label, (span.lowest, span.highest))))]
    parts += [_who(span.replicas)] * bool(name_replicas and span.replicas)
    if span.first_step == span.last_step:
        retried = "retried once" if span.retried == 1 else f"retried {span.retried} times"
        texts = [retried, "skipped", "then the scale grew"]
    else:
        texts = [counted(span.retried, "retry", "retries"), counted(span.skipped, "skip")]
        texts.append(counted(span.grown, "growth"))
    return ", ".join([*parts, *itertools.compress(texts, (span.retried, span.skipped, span.grown))])


def _who(replicas: Sequence[int]) -> str:
    return f"replica{'s' * (len(replicas) > 1)} {', '.join(map(str, replicas))} overflowed"

"""The scene of `RangeMap`: a report's ranges between a format's walls, and what that shows.

Only a run can tell how many values a format flushes, and whether that matters. So those two are
said only of the dtype that a row really had, and harm only where the report found it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from autograd_lab.analysis.diagnosis.ranges import Range
from autograd_lab.analysis.training.fates import MUCH_FLUSHED, as_format, walls
from autograd_lab.analysis.wording import listed, number
from autograd_lab.dtypes import STANDARD_FORMATS, Format
from autograd_lab.views.charts import folding
from autograd_lab.views.charts.chart import FAR, Axis, Chart, Key, Mark, Panel, mark, twos_axis
from autograd_lab.views.charts.labels import SHARES, counted, rough, scale_label, share_index
from autograd_lab.views.charts.sizes import FILL, row_height
from autograd_lab.views.report import Report

_FLUSHED, _FEWER_BITS, _OVERFLOW = ("underflow", 0.4), ("underflow", 0.13), ("overflow", 0.28)
_TAIL, _FITS, _TOO_LARGE = ("muted", 0.7), ("ink", 1), ("overflow", 1)
_LONGEST_TAIL = 16  # In binades to the left of the wall. A softmax's can have hundreds.
_WORST_FIRST = ("overflow", "underflow", "orange", "muted", "green")

Sentence = tuple[str, str]
"""A hue, and the words."""


class _Placed(NamedTuple):
    """A range between the walls of a format, which may not be the one that it ran in."""

    row: Range
    format: Format

    @property
    def is_measured(self) -> bool:
        return self.format.name == self.row.dtype

    @property
    def headroom(self) -> float:
        return self.format.max / self.row.largest

    @property
    def overflows(self) -> bool:
        with np.errstate(all="ignore"):
            return not np.isfinite(self.format.round(np.array(self.row.largest)))

    @property
    def floor(self) -> float:
        """Up to this, values round to 0."""
        return self.format.smallest_subnormal / 2

    @property
    def vanishes(self) -> bool:
        return self.row.largest <= self.floor

    @property
    def is_subnormal(self) -> bool:
        return self.row.largest < self.format.smallest_normal

    @property
    def name(self) -> str:
        return self.row.layer + " (backward)" * (self.row.phase == "backward")


class RangeScene:
    def __init__(self, report: Report) -> None:
        self.ranges, self.scale = list(report.ranges), report.loss_scale
        self.layers = list(dict.fromkeys(row.layer for row in self.ranges))
        # The other kinds, a lost update and a missing gradient, say nothing of the ranges.
        kinds = "overflow", "underflow", "nan", "lost_precision"
        self.finding = next((x for x in report.findings if x.kind in kinds), None)

    def _placed(self, format: Format | None) -> list[_Placed]:
        return [_Placed(row, format or as_format(row.dtype)) for row in self.ranges]

    def summary(self, format: Format | None) -> str:
        if not (placed := self._placed(format)):
            return "empty"
        tightest = _tightest(placed)
        parts = [counted(len(self.layers), "row"), f"in {_narrowest(placed).name}"]
        if count := len({x.row.layer for x in placed if x.overflows}):
            return f"{' '.join(parts)}, {count} too large"
        if count := len({x.row.layer for x in placed if self._note([x])[1]}):
            return f"{' '.join(parts)}, {count} too small"
        return f"{' '.join(parts)}, least headroom {_times(tightest.headroom)}"

    def chart(self, format: Format | None, depth: int) -> Chart:
        """With no `format`, each row stands between the walls of its own dtype."""
        if not (placed := self._placed(format)):
            return {"verdict": ("muted", "This step computes no float other than 0, inf or NaN.")}
        main, panels = _narrowest(placed), []
        rows, x = folding.folded(self.layers, depth), _axis(placed, main)
        label_of = {self.layers[i]: label for label, places in rows.items() for i in places}
        for phase in "forward", "backward":
            members: dict[str, list[_Placed]] = {label: [] for label in rows}
            for each in placed:
                members[label_of[each.row.layer]] += [each] * (each.row.phase == phase)
            if members := {label: _of_one_format(x) for label, x in members.items() if x}:
                frame: Panel = {"title": self._title(phase), "aside": "headroom", "x": x}
                frame["height"] = row_height(2 * len(rows), 22)
                panels.append(frame | self._rows(members, main))
        sentences = [
            *self._as_it_ran([x for x in placed if x.is_measured]),
            *self._what_if([x for x in placed if not x.is_measured]),
        ]
        hue = min((hue for hue, _ in sentences), key=_WORST_FIRST.index)
        return {
            "title": "Ranges, as the step ran" if format is None else f"Ranges in {format.name}",
            "panels": panels,
            "keys": _keys(is_folded=len(rows) < len(self.layers)),
            "verdict": (hue, " ".join(text for _, text in sentences)),
            "caption": self._caption(placed, main),
        }

    def _title(self, phase: str) -> str:
        if phase == "backward" and self.scale != 1:
            return f"Backward pass: gradients times the loss scale of {scale_label(self.scale)}"
        return "Backward pass: gradients" if phase == "backward" else "Forward pass: values"

    def _rows(self, members: dict[str, list[_Placed]], main: Format) -> Panel:
        formats = [each[0].format for each in members.values()]
        bars, tails = [], []
        for row, each in enumerate(members.values()):
            low = _exponent(min(x.row.smallest for x in each))
            high, wall = _exponent(max(x.row.largest for x in each)), walls(formats[row])[0]
            bars += [(max(low, wall), high, row - 0.22, row + 0.22)] * (high > wall)
            tails += [(low, min(high, wall), row - 0.07, row + 0.07)] * (low < wall)
        marks = [*_walls(formats), mark("boxes", _TAIL, boxes=tails)]
        marks.append(mark("boxes", FILL, boxes=bars))
        tops = [(row, x) for row, each in enumerate(members.values()) for x in each]
        for paint in _FITS, _TOO_LARGE:
            own = [(row, x) for row, x in tops if x.overflows == (paint is _TOO_LARGE)]
            at = {"x": [_exponent(x.row.largest) for _, x in own], "y": [row for row, _ in own]}
            marks.append(mark("points", paint, shape="tick", **at))
        names = zip(members, formats, strict=True)
        return {
            "rows": [label if own == main else f"{label} ({own.name})" for label, own in names],
            "notes": [self._note(each) for each in members.values()],
            "marks": marks,
        }

    def _note(self, members: Sequence[_Placed]) -> tuple[str, bool]:
        """A folded row has that of its worst layer."""
        tightest = _tightest(members)
        if tightest.overflows:
            return "too large", True
        suspects = [x for x in members if not x.is_measured or self._underflows_in(x.row.phase)]
        if lost := [x for x in members if x.vanishes]:
            text = "all flushed" if lost == members else f"{counted(len(lost), 'layer')} flushed"
            return text, any(x.vanishes for x in suspects)
        flushed = max([x.row.flushed for x in suspects if x.is_measured], default=0)
        if flushed > MUCH_FLUSHED:
            return f"{'≤' * (len(members) > 1)}{_share(flushed)} flushed", True
        return _times(tightest.headroom), False

    def _underflows_in(self, phase: str) -> bool:
        found = self.finding
        return found is not None and (found.kind, found.phase) == ("underflow", phase)

    def _as_it_ran(self, placed: Sequence[_Placed]) -> Iterator[Sentence]:
        if not placed:
            return
        tightest, kind = _tightest(placed), self.finding and self.finding.kind
        if tightest.overflows:
            yield "overflow" if kind else "orange", _beyond(placed, "outgrow")
        else:
            least = f"{_times(tightest.headroom)}, in {tightest.name}"
            yield "green", f"The least headroom in {tightest.format.name} is {least}."
        if len(placed) < len(self.ranges) and _narrowest(placed) != _narrowest(self._placed(None)):
            return  # The report is of other rows than these.
        if self.finding is None:
            if any(x.overflows or x.row.flushed for x in placed):
                yield "green", "The report finds no harm in what lies past a wall."
        elif kind in ("overflow", "underflow"):
            yield kind, f"The report says: {self.finding.title}."
        else:
            yield (
                "orange",
                f"The report has a fault that a range cannot show: {self.finding.title}.",
            )

    def _what_if(self, placed: Sequence[_Placed]) -> Iterator[Sentence]:
        if not placed:
            return
        name = placed[0].format.name
        others = listed(list(dict.fromkeys(x.row.dtype for x in placed)))
        yield "green", f"For the rows that ran in {others}, {name} is only a forecast."
        if (tightest := _tightest(placed)).overflows:
            yield "overflow", _beyond(placed, "would outgrow")
        else:
            yield "green", f"Their least headroom would be {_times(tightest.headroom)}."
        if lost := [x for x in placed if x.vanishes]:
            yield "underflow", f"All of {_some_of(lost)} would be flushed to 0."
        if faint := [x for x in placed if x.is_subnormal and not x.vanishes]:
            yield "underflow", f"Even the largest values of {_some_of(faint)} would lose bits."
        if any(x.row.smallest <= x.floor < x.row.largest for x in placed):
            yield "muted", f"Only a run in {name} can tell whether the flushed tails matter."

    def _caption(self, placed: Sequence[_Placed], main: Format) -> str:
        text = (
            f"{main.name} reaches from {rough(main.smallest_subnormal)} to {number(main.max, 5)}. "
            "A bar spans the exact magnitudes that a layer holds in its narrowest dtype, without "
            "zeros and masks, and is thin where they are flushed. Headroom is how many times its "
            "largest could grow."
        )
        if any(not x.is_measured and x.row.phase == "backward" for x in placed):
            text += " Another loss scale would move the backward pass."
        return text

    def live(self, own: Format | None) -> dict[str, object]:
        """For range_map.js: the chart for each format and depth. "" is as the step ran."""
        ran = [as_format(row.dtype) for row in self.ranges]
        formats = {x.name: x for x in (*STANDARD_FORMATS.values(), *ran, own) if x}
        depths = folding.depth_choices(self.layers)
        return {
            "formats": list(formats),
            "depths": depths,
            "depth": folding.depth_shown(self.layers, None),
            "charts": {
                name: {depth: self.chart(format, depth) for depth in depths}
                for name, format in {"": None, **formats}.items()
            },
            "summaries": {name: self.summary(x) for name, x in {"": None, **formats}.items()},
        }


def _tightest(placed: Sequence[_Placed]) -> _Placed:
    return min(placed, key=lambda x: x.headroom)


def _narrowest(placed: Sequence[_Placed]) -> Format:
    return min((x.format for x in placed), key=lambda format: format.max)


def _of_one_format(members: Sequence[_Placed]) -> list[_Placed]:
    """A row has one pair of walls, so a folded one keeps the layers in its narrowest format."""
    format = _narrowest([x for x in members if x.overflows] or members)
    return [x for x in members if x.format == format]


def _exponent(size: float) -> float:
    return round(math.log2(size), 2)


def _times(headroom: float) -> str:
    if 1000 <= (rounded := float(f"{headroom:.2g}")) < 1e6:
        return f"{rounded:,.0f}×"
    return f"{rough(headroom)}×" if headroom < 1e99 else "over 1e99×"


def _share(fraction: float) -> str:
    return SHARES[int(share_index(np.array(fraction), 1))]


def _some_of(placed: Sequence[_Placed]) -> str:
    names = [x.name for x in placed]
    return listed(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} more"


def _beyond(placed: Sequence[_Placed], verb: str) -> str:
    found = [x for x in placed if x.overflows]
    most = number(max(x.row.largest for x in found), 5)
    return f"Values of up to {most} {verb} {found[0].format.name} in {_some_of(found)}."


def _axis(placed: Sequence[_Placed], main: Format) -> Axis:
    """It has both walls and every row's largest value, and cuts long tails short."""
    low, high = walls(main)
    tops, margin = [_exponent(x.row.largest) for x in placed], (high - low) / 10
    least = max(min(_exponent(x.row.smallest) for x in placed), low - _LONGEST_TAIL)
    return twos_axis(min(least, low - margin, min(tops) - 2), max(high + margin, max(tops) + 2))


def _walls(formats: Sequence[Format]) -> Iterator[Mark]:
    """Rows that follow each other in one format share their boxes."""
    start = -0.5
    for format, rows in itertools.groupby(formats):
        low, end = walls(format)[0], start + len(list(rows))
        yield mark("boxes", _FLUSHED, boxes=[(-FAR, low, start, end)])
        yield mark("boxes", _FEWER_BITS, boxes=[(low, format.min_exponent, start, end)])
        yield mark("boxes", _OVERFLOW, boxes=[(_exponent(format.max), FAR, start, end)])
        start = end


def _keys(is_folded: bool) -> list[Key]:
    return [
        Key("each layer's largest" if is_folded else "largest", _FITS, "tick"),
        Key("down to the smallest", FILL),
        Key("flushed to 0", _FLUSHED),
        Key("fewer bits", _FEWER_BITS),
        Key("overflow", _OVERFLOW),
    ]

"""A `Report` as HTML.

It uses only inline styles and see-through colours, so that it survives the cleaning of an
untrusted notebook and suits light and dark themes alike.
"""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from autograd_lab.analysis.diagnosis.findings import Finding
from autograd_lab.analysis.wording import percent, scale_text
from autograd_lab.views import palette
from autograd_lab.views.diffs import changed_lines, pieces

if TYPE_CHECKING:
    from autograd_lab.views.report import Report

_COLOURS = {
    "overflow": palette.OVERFLOW,
    "underflow": palette.UNDERFLOW,
    "nan": palette.PURPLE,
    "lost_precision": palette.ORANGE,
    "lost_update": palette.ORANGE,
    "disconnected": palette.BLUE,
}
_SHADE = "background-color:rgba(128,140,160,0.12)"
_LONGEST_NOTE = 400  # In characters. A longer one, such as a list of weights, is folded.
_MONO = "font-family:Menlo,Consolas,monospace;font-size:12px"


def report_html(report: Report) -> str:
    mark = "" if report.findings else f'<span style="color:{palette.GREEN}">✓ </span>'
    parts = [_div("font-weight:600;font-size:14px", mark + escape(report._headline))]
    parts += [_finding(finding, report._names) for finding in report.findings]
    if report._about_scales:
        parts.append(_div("margin-top:8px", _prose(report._about_scales)))
    if report.errors_by_scale:
        parts.append(_scale_chart(report))
    parts += [_note(note, report._names) for note in report.notes]
    style = (
        "max-width:760px;padding:10px 14px;font-size:13px;line-height:1.5;border-radius:8px;"
        "border:1px solid rgba(128,140,160,0.45);font-family:system-ui,sans-serif;"
        "overflow-wrap:anywhere;white-space:pre-line"
    )
    # Those classes keep MathJax away from a name with a $ in it.
    classes = "al-report tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}" style="{style}">{"".join(parts)}</div>'


def _div(style: str, inside: str = "", title: str = "") -> str:
    tip = f' title="{escape(title)}"' if title else ""
    return f'<div style="{style}"{tip}>{inside}</div>'


def _text(text: str) -> str:
    """JupyterLab typesets between two dollar signs, unless they stand in elements of their own."""
    return escape(text).replace("$", "<span>$</span>")


def _prose(text: str, names: Sequence[str] = ()) -> str:
    """Sets `code` and 2**15 in type, except inside the user's `names`."""
    risky = sorted((name for name in names if "`" in name or "**" in name), key=len, reverse=True)
    if risky:
        pieces = re.split(f"({'|'.join(map(re.escape, risky))})", text)
        return "".join(_text(x) if i % 2 else _prose(x) for i, x in enumerate(pieces))
    text = re.sub(r"`([^`]+)`", rf'<code style="{_MONO};{_SHADE}">\1</code>', _text(text))
    return re.sub(r"\b2\*\*(\d+)\b(?![^<]*</code>)", r"2<sup>\1</sup>", text)  # Code is copied.


def _finding(finding: Finding, names: Sequence[str]) -> str:
    colour = _COLOURS[finding.kind]
    parts = [_div("font-weight:600", _text(finding.title))]
    if finding.source:
        before, running, after = finding.source.partition(finding.expression or finding.source)
        code = f'{_text(before)}<b style="border-bottom:2px solid {colour}">{_text(running)}</b>'
        code = f'<span style="opacity:0.6">{finding.lineno}&nbsp;&nbsp;</span>{code}{_text(after)}'
        parts.append(_div(f"margin:4px 0;padding:5px 8px;{_MONO};{_SHADE}", code))
    if finding._called_from:
        parts.append(_div("opacity:0.7", _text(f"Called from {finding._called_from}")))
    parts.append(_div("", _prose(finding.message, names)))
    parts.append(_div("margin-top:4px", f"<b>Fix.</b> {_prose(finding.fix, names)}"))
    if lines := changed_lines(finding):
        old = {place: text for sign, place, text in lines if sign == "-"}
        rows = [_changed_line(sign, place, text, old[place]) for sign, place, text in lines]
        parts.append(_div(f"margin:4px 0;{_MONO};white-space:pre-wrap", "".join(rows)))
    if finding.trial:
        parts.append(_div("margin-top:4px", f"<b>Tried</b> {_prose(str(finding.trial), names)}"))
    return _div(f"margin-top:8px;padding-left:10px;border-left:4px solid {colour}", "".join(parts))


def _changed_line(sign: str, place: str, text: str, old: str) -> str:
    """What is new since the `old` line is bold. A long line wraps beside its number."""
    colour = "rgba(0,158,115,0.18)" if sign == "+" else "rgba(213,94,0,0.15)"
    margin = _div("flex:none;opacity:0.6;user-select:none", f"{sign}{_text(place)}  ")
    code = "".join(f"<b>{_text(x)}</b>" if is_new else _text(x) for x, is_new in pieces(old, text))
    return _div(f"display:flex;padding:1px 8px;background-color:{colour}", margin + _div("", code))


def _note(note: str, names: Sequence[str]) -> str:
    text = _prose(note, names)
    if len(note) <= _LONGEST_NOTE:
        return _div("margin-top:6px", f"<b>Note.</b> {text}")
    start = _text(textwrap.shorten(note, 90, placeholder=" …"))
    summary = f'<summary style="cursor:pointer"><b>Note.</b> {start}</summary>'
    return _div("margin-top:6px", f"<details>{summary}{text}</details>")


def _scale_chart(report: Report) -> str:
    """One cell for each scale that was tried, with a word for each stretch of them."""
    lowest, highest = report.safe_scales or (math.inf, 0)
    stretches: list[tuple[str, list[str]]] = []
    scales = list(report.errors_by_scale)
    used = min(scales, key=lambda scale: abs(math.log2(scale / report.loss_scale)))
    for position, (scale, error) in enumerate(report.errors_by_scale.items()):
        if lowest <= scale <= highest:
            word, colour = "safe", palette.GREEN
        elif math.isinf(error) or scale > highest > 0:
            word, colour = "overflow", palette.OVERFLOW
        else:
            word, colour = "underflow", palette.UNDERFLOW
        label = _prose(scale_text(scale)) if position % 4 == 0 else ""
        bar = f"height:16px;margin-right:1px;background-color:{colour};color:#000;line-height:16px"
        tip = f"Scale {scale_text(scale)}: worst error {percent(error)}"
        cell = _div(bar, "●" if scale == used else "", tip) + _div("white-space:nowrap", label)
        if not stretches or stretches[-1][0] != word:
            stretches.append((word, []))
        stretches[-1][1].append(_div("flex:1;min-width:0;text-align:center", cell))
    columns = [
        _div(
            f"flex:{len(cells)};min-width:0",
            _div("text-align:center;white-space:nowrap", word)
            + _div("display:flex", "".join(cells)),
        )
        for word, cells in stretches
    ]
    chart = _div("display:flex;margin:4px 12px 0 0;font-size:11px", "".join(columns))
    return chart + _div("font-size:11px;opacity:0.7", "● marks this step's scale.")

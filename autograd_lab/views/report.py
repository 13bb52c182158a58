"""`Report`: what `diagnose` returns, and how it reads as text."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from autograd_lab.analysis.diagnosis.findings import Finding
from autograd_lab.analysis.diagnosis.ranges import Range
from autograd_lab.analysis.wording import scale_text
from autograd_lab.views.diffs import changed_lines, unified_diff
from autograd_lab.views.report_html import report_html

_WIDTH = 88


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `diagnose`. Print it, or let a notebook show it.

    `findings` come in a fixed order of kinds. `safe_scales` is the lowest and the highest power of
    two at which no gradient overflows or loses over 1% to underflow, or None. `errors` has
    each gradient's relative error at `loss_scale`, by name, and `errors_by_scale` the worst of
    them at other scales, where the finding is about scale. `notes` are remarks, not faults.
    `ranges` has a row for each layer and phase: how near its values come to the ends of its dtype.
    """

    findings: list[Finding]
    safe_scales: tuple[float, float] | None
    loss: float
    loss_scale: float
    errors: dict[str, float]
    errors_by_scale: dict[float, float]
    notes: list[str]
    ranges: Sequence[Range] = ()
    _has_loss: bool = True
    _scale_matters: bool = True
    _mends_itself: bool = False
    _names: Sequence[str] = ()  # The user's own words in the prose, which are not markup.

    @property
    def _headline(self) -> str:
        count = len(self.findings)
        if count == 1 and self._mends_itself:
            return "This step overflows, but its dynamic loss scale will mend that by itself."
        if count:
            return f"{count} problem{'s' * (count > 1)} found."
        if not self._has_loss:
            return "No problem found in the forward pass. The result is no scalar, so that is all."
        if not self.errors:
            return (
                "No problem found, but nothing was differentiated: no float argument or Variable."
            )
        return "No problem found."

    @property
    def _about_scales(self) -> str:
        if not self.errors or not self._scale_matters:
            return ""
        if self.safe_scales is None:
            return "No loss scale is safe for this step."
        lowest, highest = map(scale_text, self.safe_scales)
        span = f"{lowest} to {highest}" if lowest != highest else f"only {lowest}"
        return f"Safe loss scales: {span}. This step used {scale_text(self.loss_scale)}."

    def __repr__(self) -> str:
        blocks = [self._headline]
        for position, finding in enumerate(self.findings, start=1):
            lines = [f"{position}. {finding.title}"]
            if finding.source:
                lines.append(f"     {finding.source}")
                start = finding.source.find(finding.expression)
                if start >= 0 and finding.expression != finding.source:
                    lines.append(f"     {' ' * start}{'^' * len(finding.expression)}")
            if finding._called_from:
                lines.append(f"   Called from {finding._called_from}")
            lines += [_wrapped(finding.message, "   "), _wrapped(f"Fix: {finding.fix}", "   ")]
            lines += [f"     {sign}{place}  {text}" for sign, place, text in changed_lines(finding)]
            if finding.trial:
                lines.append(_wrapped(f"Tried {finding.trial}", "   "))
            blocks.append("\n".join(lines))
        closing = [self._about_scales, *[f"Note: {note}" for note in self.notes]]
        blocks.append("\n".join(_wrapped(text) for text in closing if text))
        return ("\n\n" if self.findings else "\n").join(filter(None, blocks))

    def diff(self) -> str:
        """The findings' edits as a unified diff. No file is changed."""
        return unified_diff(self.findings)

    def to_html(self) -> str:
        """The report as a piece of HTML that needs no script, stylesheet or network."""
        return report_html(self)

    def _repr_html_(self) -> str:
        return self.to_html()


def _wrapped(text: str, indent: str = "") -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, indent, indent, replace_whitespace=False)
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    return wrapper.fill(text)

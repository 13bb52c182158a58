"""`Finding`, and the small pieces of wording that all kinds of finding share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from autograd_lab.analysis.diagnosis.step import innermost_layer, place_of
from autograd_lab.base.location import Location
from autograd_lab.program.recording import RecordedNode

Kind = Literal["overflow", "underflow", "nan", "lost_update", "disconnected"]


class Trial(NamedTuple):
    """A fix that `diagnose` tried: `what` it changed, and the `measure` `before` and `after`.

    Both are fractions, 0.01 for 1%, and inf where the result was not finite.
    """

    what: str
    before: float
    after: float
    measure: str = "the worst error"

    def __str__(self) -> str:
        before, after = percent(self.before), percent(self.after)
        return f"{self.what}: {self.measure} goes from {before} to {after}."


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a step.

    `kind` is "overflow", "underflow", "nan", "lost_update" or "disconnected", and `phase` is
    "forward", "backward" or "update". `op` is the function that ran in `layer`, if in any, at
    `lineno` of your code; `source` is that line, and `expression` its part that ran. For the
    backward pass these name the forward op whose rule went wrong. `message` says what happened,
    `fix` what to do, and `trial` how that worked when it was tried.
    """

    kind: Kind
    phase: str
    op: str
    lineno: int | None
    source: str
    expression: str
    layer: str | None
    message: str
    fix: str
    trial: Trial | None = None

    @property
    def title(self) -> str:
        """Such as "Overflow in the forward pass, at exp, line 3"."""
        name = {"nan": "NaN"}.get(self.kind) or self.kind.replace("_", " ").capitalize()
        if self.kind == "disconnected" or self.phase == "update":
            return f"{name}, line {self.lineno}" if self.lineno else name
        layer = f" in layer {self.layer}" if self.layer else ""
        line = f", line {self.lineno}" if self.lineno else ""
        return f"{name} in the {self.phase} pass, at {self.op}{layer}{line}"

    def __str__(self) -> str:
        return f"{self.title}. {self.message} Fix: {self.fix}"


def finding_at(
    kind: Kind,
    node: RecordedNode,
    message: str,
    fix: str,
    trial: Trial | None = None,
    phase: str = "",
) -> Finding:
    place = where_in_code(place_of(node))
    return Finding(
        kind,
        phase or node.phase,
        node.name,
        *place,
        innermost_layer(node.owner),
        message,
        fix,
        trial,
    )


def where_in_code(location: Location | None) -> tuple[int | None, str, str]:
    return (location.lineno, location.line, location.expression) if location else (None, "", "")


def named(node: RecordedNode) -> str:
    """Such as "`exp` on line 3", or "the backward rule of `exp` on line 3"."""
    rule = "the backward rule of " if node.phase == "backward" else ""
    line = f" on line {place.lineno}" if (place := place_of(node)) else ""
    return f"{rule}`{node.name}`{line}"


def actor(node: RecordedNode) -> str:
    """The subject of a sentence about the op at which a finding stands."""
    name = f"`{node.name}`"
    return f"The backward rule of {name}" if node.phase == "backward" else name


def number(value: float, digits: int = 3) -> str:
    value = float(value)
    if math.isnan(value):
        return "NaN"
    if math.isfinite(value) and value == round(value) and abs(value) < 1e6:
        return str(round(value))
    if 1e3 <= abs(value) < 1e6:
        return f"{float(f'{value:.{digits}g}'):.0f}"
    return f"{value:.{digits}g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def percent(fraction: float) -> str:
    """Coarse on purpose: the last digits of an error differ from one processor to the next."""
    if not math.isfinite(fraction):
        return "inf or NaN"
    if fraction < 0.01:
        return "under 1%"
    return f"{100 * fraction:.0f}%" if fraction < 9.995 else "over 1000%"


def scale_text(scale: float) -> str:
    exponent = math.log2(scale)
    return f"2**{exponent:.0f}" if exponent.is_integer() and scale > 8 else number(scale, 6)


def listed(names: Sequence[str], most: int = 3) -> str:
    if len(names) > most + 1:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

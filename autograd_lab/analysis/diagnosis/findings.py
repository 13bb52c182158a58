"""`Finding`: one thing that is wrong with a step, where it is, and what to do."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from autograd_lab.analysis.diagnosis.wording import percent
from autograd_lab.base.location import Location
from autograd_lab.program.recording import RecordedNode

Fault = Literal["overflow", "underflow", "nan", "lost_update", "disconnected"]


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


class Remedy(NamedTuple):
    fix: str
    trial: Trial | None = None


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a step.

    `kind` is "overflow", "underflow", "nan", "lost_update" or "disconnected", and `phase` is
    "forward", "backward" or "update". `op` is the function that ran in `layer`, if in any, at
    `lineno` of your code; `source` is that line, and `expression` its part that ran. For the
    backward pass these name the forward op whose rule went wrong. `message` says what happened,
    `fix` what to do, and `trial` how that worked when it was tried.
    """

    kind: Fault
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
    kind: Fault, node: RecordedNode, message: str, remedy: Remedy, phase: str = ""
) -> Finding:
    place, layer = where_in_code(_location_of(node)), node.owner.layer
    return Finding(kind, phase or node.phase, node.name, *place, layer, message, *remedy)


def _location_of(node: RecordedNode) -> Location | None:
    """A backward op stands at its forward op's line, unless the user wrote the rule too."""
    return node.location or (_location_of(node.rule_of) if node.rule_of else None)


def where_in_code(location: Location | None) -> tuple[int | None, str, str]:
    return (location.lineno, location.line, location.expression) if location else (None, "", "")


def named(node: RecordedNode) -> str:
    """Such as "`exp` on line 3", or "the backward rule of `exp` on line 3"."""
    rule = "the backward rule of " if node.phase == "backward" else ""
    line = f" on line {place.lineno}" if (place := _location_of(node)) else ""
    return f"{rule}`{node.name}`{line}"


def actor(node: RecordedNode) -> str:
    """The subject of a sentence about the op at which a finding stands."""
    name = f"`{node.name}`"
    return f"The backward rule of {name}" if node.phase == "backward" else name

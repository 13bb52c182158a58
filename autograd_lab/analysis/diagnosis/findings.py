"""`Finding`: one thing that is wrong with a step, where it is, and what to do."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from autograd_lab.analysis.diagnosis.pytorch_words import in_pytorchs_words
from autograd_lab.analysis.layers import layer_path, torch_function_of
from autograd_lab.analysis.wording import percent
from autograd_lab.base.location import Location, is_user_file, shown_name
from autograd_lab.program.recording import RecordedNode

Fault = Literal["overflow", "underflow", "nan", "lost_precision", "lost_update", "disconnected"]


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


class Edit(NamedTuple):
    """A line of a file and what should take its place, both with their indentation."""

    filename: str
    lineno: int
    old_line: str
    new_text: str


class Remedy(NamedTuple):
    fix: str
    trial: Trial | None = None
    edits: tuple[Edit, ...] = ()
    footnotes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a step.

    `kind` is "overflow", "underflow", "nan", "lost_precision", "lost_update" or "disconnected",
    and `phase` is "forward", "backward" or "update". `op` is the function that ran in `layer`, a
    dotted path or None, at `lineno` of `filename`; `source` is that line, and `expression` its
    part that ran. For the backward pass these name the forward op whose rule went wrong.
    `message` says what happened, `fix` what to do, and `trial` how that worked when it was tried.
    `edits` make that change in the source, each a `(filename, lineno, old_line, new_text)`.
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
    edits: tuple[Edit, ...] = ()
    filename: str | None = None
    _called_from: Location | None = field(default=None, repr=False)  # Outside an installed package.
    _message_footnotes: tuple[str, ...] = field(default=(), repr=False)  # For the report's notes.
    _fix_footnotes: tuple[str, ...] = field(default=(), repr=False)

    @property
    def title(self) -> str:
        """Such as "Overflow in the forward pass, at exp, line 3 of train.py"."""
        name = {"nan": "NaN"}.get(self.kind) or self.kind.replace("_", " ").capitalize()
        line = f", {line_name(Location(self.filename or '', self.lineno))}" if self.lineno else ""
        if self.kind == "disconnected" or self.phase == "update":
            return f"{name}{line}"
        layer = f" in layer {self.layer}" if self.layer else ""
        return f"{name} in the {self.phase} pass, at {self.op}{layer}{line}"

    def __str__(self) -> str:
        return f"{self.title}. {self.message} Fix: {self.fix}"


def finding_at_op(
    kind: Fault, node: RecordedNode, message: str, remedy: Remedy, phase: str = ""
) -> Finding:
    at = location_of(node)
    return finding_at_line(kind, phase or node.phase, node.name, message, remedy, at, node)


def finding_at_line(
    kind: Fault,
    phase: str,
    op: str,
    message: str,
    remedy: Remedy,
    at: Location | None,
    node: RecordedNode | None = None,
    footnotes: tuple[str, ...] = (),
) -> Finding:
    """`node` is an op nearby, which gives the layer and the callers."""
    site = node and (node.site or node.owner.site)
    callers = site.outward() if site and at and not is_user_file(at.filename) else ()
    if node and torch_function_of(node):
        message, remedy = (
            in_pytorchs_words(message),
            remedy._replace(fix=in_pytorchs_words(remedy.fix)),
        )
    return Finding(
        kind=kind,
        phase=phase,
        op=op,
        filename=at.filename if at else None,
        lineno=at.lineno if at else None,
        source=at.line if at else "",
        expression=at.expression if at else "",
        layer=layer_path(node) if node else None,
        message=message,
        fix=remedy.fix,
        trial=remedy.trial,
        edits=remedy.edits,
        _called_from=next((x.location for x in callers if is_user_file(x.location.filename)), None),
        _message_footnotes=footnotes,
        _fix_footnotes=remedy.footnotes,
    )


def location_of(node: RecordedNode) -> Location | None:
    """A backward op stands at its forward op's line, unless the user wrote the rule too."""
    return node.location or (location_of(node.rule_of) if node.rule_of else None)


def line_name(at: Location | None, beside: Location | None = None) -> str:
    """Such as "line 3 of train.py". A cell has no name, and one is needless `beside` its like."""
    if at is None:
        return ""
    name = shown_name(at.filename)
    if beside is not None:
        name = "" if beside.filename == at.filename else name or "another cell"
    return f"line {at.lineno} of {name}" if name else f"line {at.lineno}"


def named(node: RecordedNode, beside: RecordedNode) -> str:
    """Such as "`exp` on line 3", or "the backward rule of `exp` on line 3"."""
    rule = "the backward rule of " if node.phase == "backward" else ""
    line = line_name(location_of(node), location_of(beside))
    return f"{rule}`{node.name}`{f' on {line}' if line else ''}"


def actor(node: RecordedNode) -> str:
    """The subject of a sentence about the op at which a finding stands."""
    name = f"`{node.name}`"
    return f"The backward rule of {name}" if node.phase == "backward" else name

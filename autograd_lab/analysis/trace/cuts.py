"""Notes on where no gradient flows, though a reader of the code may expect one."""

from collections.abc import Iterator
from typing import NamedTuple

from autograd_lab.analysis.trace.naming import mention, target_name
from autograd_lab.analysis.trace.nodes import TraceGraph, TraceNode
from autograd_lab.analysis.trace.syntax import Expression
from autograd_lab.analysis.trace.target import (
    comparing_builtin,
    is_for_printing,
    with_gradient_path,
)
from autograd_lab.analysis.wording import listed
from autograd_lab.base.location import Location
from autograd_lab.program.control import Control
from autograd_lab.program.recording import RecordedExit, Recording, Value

_CONVERSIONS = ("float", "item", "numpy", "tolist")
_MOST_LINES = 3


class _Cut(NamedTuple):
    location: Location
    what: str
    advice: str


def note_cuts(graph: TraceGraph, automatic: bool) -> list[str]:
    """Those about a line are also left as a `remark` on that line's ops."""
    ops, by_line = graph.forward, dict[tuple[str, int], _Cut]()
    for cut in (*_exits(graph), *_new_variables(graph), *_builtin_comparisons(graph, ops)):
        by_line.setdefault(_line_of(cut.location), cut)
    for node in ops if by_line else ():
        if node.expression and (line := _line_of(node.expression.location)) in by_line:
            node.remark = by_line[line].what
    notes = [f"Line {x.location.lineno}: {x.what} {x.advice}" for x in by_line.values()]
    if len(notes) > _MOST_LINES + 1:
        lines = listed([str(lineno) for _, lineno in by_line][_MOST_LINES:], 8)
        notes[_MOST_LINES:] = [f"Gradients are cut in such ways on lines {lines} too."]
    notes += _plain_values(graph) if automatic and graph.passes else ()
    return [*notes, *_dead_end(graph)]


def _line_of(location: Location) -> tuple[str, int]:
    return location.filename, location.lineno


def _exits(graph: TraceGraph) -> Iterator[_Cut]:
    for exit in graph.recording.exits.values():
        expression = graph.reader(exit.site)
        if exit.variable is None and not _is_harmless(graph, exit, expression):
            yield _Cut(
                exit.site.location,
                f"The value left the tape in {expression.text}.",
                "No gradient flows back through plain numbers. Keep it a Tensor, and use the "
                "functions of autograd_lab.numpy.",
            )


def _new_variables(graph: TraceGraph) -> Iterator[_Cut]:
    """Those that start from a value which had a gradient to pass on, and that are then used."""
    recording = graph.recording
    exits = [x for x in recording.exits.values() if x.variable is not None]
    if not exits:
        return
    used = {node.variable.serial for node in recording.nodes if node.variable}
    suspects = with_gradient_path(recording, _sources(recording)) - _updates(recording)
    for exit in exits:
        value, expression = recording.values[exit.serial], graph.reader(exit.site)
        is_cut = value.maker and value in suspects and exit.variable in used
        if is_cut and not _is_harmless(graph, exit, expression):
            yield _Cut(
                exit.site.location,
                f"{expression.text} is a new input: it copies the value, and not how it was made.",
                "No gradient flows back through it. To go on computing, use the Tensor as it is.",
            )


def _sources(recording: Recording) -> Iterator[Value]:
    """Trainable Variables and the user's named Tensors, but not what a random start is made of."""
    for node in recording.nodes:
        if node.variable and node.variable.trainable:
            yield from node.outputs
    yield from (x for x in recording.values.values() if x.name and not x.is_array)


def _updates(recording: Recording) -> set[Value]:
    """What was computed from a gradient. `w = al.Variable(w - 0.1 * g)` is meant to start anew."""
    found: set[Value] = set()
    for node in recording.nodes:
        if node.phase == "backward" or not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _is_harmless(graph: TraceGraph, exit: RecordedExit, expression: Expression) -> bool:
    if is_for_printing(exit.site, graph.reader):
        return True
    passes, nodes = graph.recording.passes, graph.recording.nodes
    if exit.scopes and any(
        x.op.key == Control.CUSTOM and x.scopes[-1] in exit.scopes for x in nodes
    ):
        return True  # A custom gradient bridges it.
    targets = {serial for backward in passes for serial, _ in backward.seeds}
    if exit.serial in targets and expression.op in _CONVERSIONS and not expression.is_operand:
        return True  # The loss is being logged.
    is_explicit = bool(graph.passes) and not graph.passes[-1].automatic
    return is_explicit and all(serial < exit.after for serial in targets)


def _builtin_comparisons(graph: TraceGraph, ops: list[TraceNode]) -> Iterator[_Cut]:
    for node in ops:
        if node.is_by_builtin and node.applied and node.expression:
            name = comparing_builtin(node.applied, graph.reader)
            instead = "sort" if name == "sorted" else f"{name}imum"
            yield _Cut(
                node.expression.location,
                f"Python's {name}() is no op: all that it computes is a comparison.",
                "It hands on its arguments as they are, so only what it chose can get a gradient. "
                f"The op is anp.{instead}.",
            )


def _plain_values(graph: TraceGraph) -> Iterator[str]:
    if names := list(dict.fromkeys(x.name for x in graph.plain if x.name)):
        is_one = len(names) == 1
        yield (
            f"{listed(names)} {'is a plain number' if is_one else 'are plain numbers'}, and so "
            f"{'gets' if is_one else 'get'} no gradient. For one, start from al.Variable(...)."
        )
    arrays = (x for x in graph.passes[-1].gradients if x.is_array)
    if names := list(dict.fromkeys(x.name for x in arrays if x.name)):
        yield (
            "A NumPy array is a constant, and gets no gradient from a tape. For "
            f"{listed(names)}, this trace shows the gradient that a Variable would get."
        )


def _dead_end(graph: TraceGraph) -> Iterator[str]:
    """For a last pass that ends where it began, or before it reaches any source."""
    last = graph.passes[-1] if graph.passes else None
    if last is None or any(x.applied is None for x in last.gradients):
        return
    if not last.automatic:
        if not last.steps and all(node.applied for node, _ in last.seeds):
            yield (
                f"No gradient flows from {target_name(last)} to the sources that were asked for. "
                "tape.explain(target, source) says why."
            )
    elif not all(x.kept.spec.dtype.is_integer for x in graph.leaves):  # Those have their own note.
        yield (
            f"The backward pass from {target_name(last)} reaches no input. Comparisons, integers "
            "and stop_gradient pass no gradient on, and a Variable with trainable=False takes "
            "none. If another value is the loss, end the code with that."
        )


def integer_note(graph: TraceGraph, results: list[TraceNode]) -> str | None:
    """If the `results` were computed from an integer Variable, or from integers alone."""
    suspects = [x for x in graph.leaves if x.kept.spec.dtype.is_integer]
    if len(suspects) < len(graph.leaves):  # Labels and indices are meant to be integers.
        suspects = [x for x in suspects if x.kind == "variable"]
    suspects = [x for x in suspects if x.name != "random_state"]
    sources, pending = set(results), list(results) if suspects else []
    while pending:
        inputs = set(pending.pop().inputs) - sources
        sources |= inputs
        pending += inputs
    found = [x for x in suspects if x in sources]
    if not found:
        return None
    names = list(dict.fromkeys(mention(x) for x in found if x.name))
    subject = f"{listed(names)} {'holds' if len(names) == 1 else 'hold'}" if names else None
    return (
        f"{subject or 'An input holds'} {found[0].dtype}, and integers have no gradient. Start "
        "from a float: al.Variable(3.0), not al.Variable(3)."
    )

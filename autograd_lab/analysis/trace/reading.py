"""From a recording to a finished record, with notes on whatever it cannot show."""

from autograd_lab.analysis.trace.assembly import Assembly
from autograd_lab.analysis.trace.cuts import integer_note, note_cuts
from autograd_lab.analysis.trace.differentiate import differentiate
from autograd_lab.analysis.trace.naming import name_nodes
from autograd_lab.analysis.trace.nodes import TraceGraph
from autograd_lab.analysis.trace.syntax import Reader
from autograd_lab.analysis.trace.target import CellEnd, chose_a_plain_number, target_of
from autograd_lab.engine import Tensor, TensorLike
from autograd_lab.program.recorder import Recorder
from autograd_lab.program.recording import Recording
from autograd_lab.program.summaries import Kept


def read(recorder: Recorder, cell_end: CellEnd | None, failed: bool) -> TraceGraph:
    recording, reader, refusal = recorder.recording, Reader(), None
    automatic = not recording.took_gradient and not failed
    if automatic:
        refusal = _try_to_differentiate(recorder, target_of(recording, reader, cell_end))
    graph = TraceGraph(Assembly(recording, reader, automatic).timeline, reader, recording)
    name_nodes(graph)
    targets = [node for backward in graph.passes for node, _ in backward.seeds]
    for name, tensor in cell_end.tensors.items() if cell_end and automatic and targets else ():
        if tensor is targets[0].kept:  # In `loss = f(x)`, the op knows only the line in `f`.
            targets[0].name = targets[0].name or name
    if failed:
        graph.notes.append("The code raised an error. These are the ops that ran before it.")
    else:
        integers = integer_note(graph, targets or graph.forward[-1:])
        missing = refusal or _why_no_pass(graph, automatic, cell_end, bool(integers))
        graph.notes += filter(None, [missing, None if refusal else integers])
    graph.notes += [*note_cuts(graph, automatic), *_limit_notes(recording, reader)]
    return graph


def _try_to_differentiate(recorder: Recorder, target: Kept | None) -> str | None:
    """Returns why not, where that is the target's fault or the trace's."""
    recording = recorder.recording
    made = recording.values.get(target.serial) if target is not None else None
    if not (made and made.maker and target is not None and target.spec.dtype.is_float):
        return None
    if target.spec.ndim or not isinstance(target, Tensor):
        return "No backward pass: the result is not a scalar. End in .sum() to see one."
    is_cut_short = not recording.can_replay or recording.dropped or recording.is_full
    if is_cut_short or any(node.replica is not None for node in recording.nodes):
        reason = "is past its limits" if is_cut_short else "has replicas"
        return f"No backward pass: the trace {reason}. Take the gradient inside it to see one."
    try:
        differentiate(recorder, target)
    except Exception as error:  # Nobody asked for this pass, so it must not hide the forward one.
        return f"The backward pass stopped with {type(error).__name__}: {error}"
    return None


def _why_no_pass(
    graph: TraceGraph, automatic: bool, cell_end: CellEnd | None, has_integers: bool
) -> str | None:
    recording = graph.recording
    if graph.passes or recording.dropped:
        return None
    if any(backward.seeds for backward in recording.passes):
        return (
            "The gradient is of ops that ran before the trace began. Put the tape's whole `with` "
            "block inside the trace."
        )
    if not graph.ops and cell_end and isinstance(cell_end.value, TensorLike):
        return (
            "No op ran: this value is finished, and a Tensor does not remember how it was made. "
            "Trace the expression itself, as in `%autograd_trace x * w`, or put the lines that "
            "compute it in a cell that starts with `%%autograd_trace`."
        )
    if not graph.ops:
        return (
            "No op ran on a Tensor. Python numbers and NumPy arrays are not followed: start from "
            "al.Variable(2.0) or al.constant(2.0)."
        )
    if automatic and chose_a_plain_number(recording.nodes[-1], graph.reader):
        return "No backward pass: Python chose the plain number, and that has no gradient."
    if automatic or recording.passes:
        if has_integers:  # Another note explains this.
            return None
        return "No backward pass: the result is not a float Tensor that these ops made."
    return (
        "The backward pass ran under vmap, jvp or jacobian, for many directions at once, so it "
        "has no steps here. Trace grad or a tape to see one."
    )


def _limit_notes(recording: Recording, reader: Reader) -> list[str]:
    notes = []
    if recording.summarised:
        notes.append(
            f"The values passed the limit of {recording.max_bytes:,} bytes, so later arrays keep "
            "only their statistics. Raise it with trace(max_bytes=...)."
        )
    if recording.dropped:
        commonest = ", ".join(f"{count:,} {op}" for op, count in recording.dropped.most_common(4))
        notes.append(
            f"The run passed the limit of {recording.max_ops:,} ops. Another "
            f"{recording.dropped.total():,} were only counted ({commonest}). Trace a single step, "
            "or raise the limit with trace(max_ops=...)."
        )
    elif recording.is_full:
        notes.append(
            f"The backward passes passed the limit that goes with {recording.max_ops:,} ops, and "
            "the later ones are left out. Raise it with trace(max_ops=...)."
        )
    if recording.first_dropped_fault:
        op, site = recording.first_dropped_fault
        place = f", at {reader(site).location}" if site else "."
        notes.append(f"Past the limit, the first inf or NaN came from {op}{place}")
    return notes

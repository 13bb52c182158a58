"""From a recording to a finished record, with notes on whatever it cannot show."""

from autograd_lab.analysis.trace.assembly import Assembly
from autograd_lab.analysis.trace.differentiate import differentiate, last_result
from autograd_lab.analysis.trace.naming import name_nodes
from autograd_lab.analysis.trace.nodes import TraceGraph
from autograd_lab.analysis.trace.syntax import Reader
from autograd_lab.engine import Tensor
from autograd_lab.program.recorder import Recorder
from autograd_lab.program.recording import Recording


def read(recorder: Recorder, result: object, failed: bool) -> TraceGraph:
    """`result` is what the code ended in. If that is no Tensor, its last op counts."""
    recording, reader, notes = recorder.recording, Reader(), []
    automatic = not recording.took_gradient and not failed
    if automatic:
        notes += _try_to_differentiate(recorder, result)
    timeline = Assembly(recording, reader, automatic).timeline
    record = TraceGraph(timeline, reader, notes, recording.dropped)
    name_nodes(record)
    if failed:
        notes.append("The code raised an error. These are the ops that ran before it.")
    elif not record.passes and not recording.dropped and recording.passes:
        notes.append(
            "The gradient is of ops that ran before the trace began. Put the tape's whole `with` "
            "block inside the trace."
        )
    elif not record.ops:
        notes.append(
            "No op ran on a Tensor. Python numbers and NumPy arrays are not followed: start from "
            "al.Variable(2.0) or al.constant(2.0)."
        )
    elif not automatic and not record.passes and not recording.dropped:
        notes.append(
            "The backward pass ran under vmap, jvp or jacobian, for many directions at once, so "
            "it has no steps here. Trace grad or a tape to see one."
        )
    notes += _limit_notes(recording, reader)
    return record


def _try_to_differentiate(recorder: Recorder, result: object) -> list[str]:
    recording = recorder.recording
    target = result if isinstance(result, Tensor) else last_result(recording)
    if not isinstance(target, Tensor) or not target.spec.dtype.is_float:
        return []
    if target.ndim:
        return ["No backward pass: the result is not a scalar. End in .sum() to see one."]
    is_cut_short = recording.summarised or recording.dropped or recording.is_full
    if is_cut_short or any(node.replica is not None for node in recording.nodes):
        reason = "is past its limits" if is_cut_short else "has replicas"
        return [f"No backward pass: the trace {reason}. Take the gradient inside it to see one."]
    try:
        differentiate(recorder, target)
    except Exception as error:  # Nobody asked for this pass, so it must not hide the forward one.
        return [f"The backward pass stopped with {type(error).__name__}: {error}"]
    return []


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

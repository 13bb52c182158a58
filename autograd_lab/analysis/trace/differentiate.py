"""The backward pass of code that took none: a tape is told of the recorded ops afterwards.

No tape is open while the code runs, so tracing never makes `float(t)` an error.
A value of which only a Summary was kept is computed again, and freed once the pass has used it.
"""

from typing import Any

from autograd_lab.analysis.trace.trouble import fixed_masks
from autograd_lab.base.settings import using
from autograd_lab.engine import (
    MUTED,
    REPLICA,
    Tape,
    Tensor,
    backpropagate,
    bind,
    eagerly,
    filled,
    observing,
)
from autograd_lab.program.control import Control
from autograd_lab.program.executor import execute
from autograd_lab.program.recorder import Recorder
from autograd_lab.program.recording import RecordedNode, Recording
from autograd_lab.program.scopes import SCOPES
from autograd_lab.program.summaries import Summary


def differentiate(recorder: Recorder, target: Tensor) -> None:
    """Records a pass from `target` to every float constant and trainable Variable."""
    program = recorder.recording.program([recorder.value_of(target)])
    inputs: list[Any] = list(program.inputs)
    sources = [
        x.kept for x in inputs if not x.is_literal and not (x.first_user and x.first_user.variable)
    ]
    tape, first_reads = Tape(sources), dict[object, Tensor]()
    # The gradient of `mask` in `mask * -1e9` would overflow, in a pass that nobody asked for.
    left_out = fixed_masks(recorder.recording.nodes)

    def tell_tape(node: Any, operands: list[Any]) -> list[Any]:
        outputs = [y.kept for y in node.outputs]
        if any(isinstance(y, Summary) for y in outputs):
            outputs = _computed_again(node, operands)
        if node.variable is None:
            if left_out.isdisjoint(y.serial for y in outputs):
                tape.record(node.op, operands, node.params, outputs)
            return outputs
        # All reads of one value count as the first.
        first = first_reads.setdefault((node.variable.serial, *node.inputs), outputs[0])
        if first is outputs[0] and node.variable.trainable:
            tape.watch(first)
            sources.append(first)
        return [first]

    targets = execute(program, [x.kept for x in inputs], tell_tape)
    if not recorder.recording.tapes:  # Or the code had one of its own, and only never asked it.
        _note_what_is_kept(recorder.recording, tape)
    try:
        # Muted, so that a custom rule assigns nothing in a pass that nobody asked for.
        with eagerly(), using({SCOPES: (), REPLICA: None, MUTED: True}), observing(recorder):
            backpropagate(tape, targets, [filled(target.spec.dtype.strong.spec(()), 1)], sources)
    finally:
        recorder.release()


def _computed_again(node: RecordedNode, operands: list[Tensor]) -> list[Tensor]:
    with eagerly(), MUTED.using(True):
        result = bind(node.op, *operands, **node.params)
    outputs = []
    for y, value in zip(result if node.op.multiple else [result], node.outputs, strict=True):
        outputs.append(Tensor(y.array, y.spec))
        outputs[-1].serial = value.serial  # To the tape and the recording it is the same value.
    return outputs


def _note_what_is_kept(recording: Recording, tape: Tape) -> None:
    """Of a `remat`, a tape that listens at the time hears only the call, and not the ops in it."""
    recording.note_tape(tape)
    calls = {x.scopes[-1]: x for x in recording.nodes if x.op.key == Control.CALL and x.scopes}
    for node in recording.nodes if calls else ():
        if node.outputs and any(calls.get(scope, node) is not node for scope in node.scopes):
            recording.tapes[tape.opened_at].pop(node.outputs[0].serial, None)

"""The backward pass of code that took none: a tape is told of the recorded ops afterwards.

No tape is open while the code runs, so tracing never makes `float(t)` an error.
"""

from __future__ import annotations

from typing import Any

from autograd_lab.analysis.trace.assembly import HIDDEN_SCOPES
from autograd_lab.analysis.trace.recorder import Recorder
from autograd_lab.base.settings import using
from autograd_lab.engine import (
    MUTED,
    REPLICA,
    Literal,
    Tape,
    Tensor,
    backpropagate,
    eagerly,
    filled,
    observing,
)
from autograd_lab.program.scopes import SCOPES


def last_result(recorder: Recorder) -> Any:
    """What the last op on floats gave. A loop's last op is often the comparison that ends it."""
    for kind, _, *details in reversed(recorder.log):
        if kind == "op" and details[3] and details[3][-1].spec.dtype.is_float:
            return None if any(x.kind in HIDDEN_SCOPES for x in details[5]) else details[3][-1]
    return None


def differentiate(recorder: Recorder, target: Tensor) -> None:
    """Adds to the log a pass from `target` to every float constant and trainable Variable."""
    log, made, sources = Tape(), set(), []
    reads: dict[int, Tensor] = {}  # All reads of one value count as the first.

    def watch(leaf: Tensor) -> None:
        log.watch(leaf)
        sources.append(leaf)

    for kind, _, *details in recorder.log:
        if kind == "read":
            _, first, value, _, trainable = details
            reads[value.serial] = reads.get(first, value)
            made.add(value.serial)
            if trainable and first == value.serial:
                watch(value)
        elif kind == "op":
            op, inputs, params, outputs = details[:4]
            inputs = [reads.get(x.serial, x) for x in inputs]
            for x in inputs:
                if x.serial not in made and type(x) is not Literal:
                    made.add(x.serial)
                    watch(x)
            made.update(y.serial for y in outputs)
            log.record(op, inputs, params, outputs)
    try:
        # Muted, so that a custom rule assigns nothing in a pass that nobody asked for.
        with eagerly(), using({SCOPES: (), REPLICA: None, MUTED: True}), observing(recorder):
            backpropagate(
                log,
                [reads.get(target.serial, target)],
                [filled(target.spec.dtype.strong.spec(()), 1)],
                sources,
            )
    finally:
        recorder.release()

"""`tape.explain`: a cut in words."""

from autograd_lab.engine import Tape, TensorLike, Variable, describe
from autograd_lab.transforms.cuts import Reason, find_cut

_PATH = "The gradient is None because the path from {source} to the target "
_SENTENCES = {
    Reason.CONNECTED: "The gradient is not None: the tape connects {source} to the target.",
    Reason.HIDDEN: "The tape connects {source} to the target, but only through a {op}. If the "
    "gradient is None, it is unused or cut in there.",
    Reason.STAIRCASE: "The gradient is not None, but it is 0: the only path from {source} to the "
    "target goes through {op}, whose slope is 0 everywhere. Use a smooth function, or pass the "
    "gradient straight through with x + stop_gradient(y - x), where y is what {op} gave.",
    Reason.STOP_GRADIENT: _PATH + "is cut by stop_gradient. Remove it to let the gradient through.",
    Reason.NO_DERIVATIVE: _PATH + "goes through {op}, which gives an integer or a bool, or has no "
    "derivative for that input. Use a smooth function of floats in its place.",
    Reason.ASSIGNMENT: _PATH + "is cut by an assignment{at}: a Variable takes the value, but not "
    "its history. Use the Tensor itself instead of reading it back.",
    Reason.PAUSED: _PATH + "was computed under stop_recording, outside the tape. Move it out of "
    "that block.",
    Reason.UNWATCHED: "The gradient is None because {source} was not watched when it was used. "
    "{how_to_watch}",
    Reason.LEFT_THE_TAPE: "The gradient is None because no op leads from {source} to the target. "
    "Most likely the path was cut by {way}{at}: the tape cannot follow plain numbers. Keep the "
    "value a Tensor, and use the functions of autograd_lab.numpy.",
    Reason.OUTSIDE: "The gradient is None because the target was computed outside the tape. Move "
    "every line from the source to the target inside the `with` block.",
    Reason.UNUSED: "The gradient is None because {source} is unused: no op on this tape leads from "
    "it to the target. If it was used before the `with` block, move that line inside.",
}


def explain(tape: Tape, target: TensorLike, source: TensorLike) -> str:
    for role, value in ("source", source), ("target", target):
        if not value.spec.dtype.is_float:
            return (
                f"The gradient is None because the {role} holds {value.spec.dtype}, and an "
                "integer or a bool has no derivative. Make it a float: write 3.0, not 3."
            )
    reason, entry, exit = find_cut(tape, target.serial, source.serial)
    if reason is Reason.OUTSIDE and isinstance(target, Variable):
        reason = Reason.UNUSED
    return _SENTENCES[reason].format(
        source=describe(source),
        op=entry and entry.op.name,
        way=exit and exit.way,
        at=f" ({exit.location})" if exit and exit.location else "",
        how_to_watch=_how_to_watch(tape, source),
    )


def _how_to_watch(tape: Tape, source: TensorLike) -> str:
    if not isinstance(source, Variable):
        return "A tape watches only Variables by itself: call tape.watch(x) before using x."
    why = "It is not trainable" if tape.watch_variables else "watch_accessed_variables is off"
    return f"{why}, so call tape.watch(v) before using it."

"""Why a gradient is None: follows the source through the tape, and finds where the path is cut."""

from __future__ import annotations

from autograd_lab.engine import Op, Tape, TensorLike, Variable, describe
from autograd_lab.engine.tape import Exit
from autograd_lab.ops.arithmetic import STOP_GRADIENT

_UNWATCHED = "unwatched"


def explain(tape: Tape, target: TensorLike, source: TensorLike) -> str:
    name = describe(source)
    for role, value in ("source", source), ("target", target):
        if not value.spec.dtype.is_float:
            return (
                f"The gradient is None because the {role} holds {value.spec.dtype}, and an "
                "integer or a bool has no derivative. Make it a float: write 3.0, not 3."
            )
    cuts, boxes, made = _follow(tape, source.serial)
    if target.serial in cuts:
        cut = cuts[target.serial]
        if cut == _UNWATCHED:
            return f"The gradient is None because {name} was not watched when it was used. " + (
                _how_to_watch(tape, source)
            )
        if cut:
            return f"The gradient is None because the path from {name} to the target {cut}"
        if box := boxes.get(target.serial):
            return (
                f"The tape connects {name} to the target, but only through a {box}. If the "
                "gradient is None, it is unused or cut in there."
            )
        return f"The gradient is not None: the tape connects {name} to the target."
    for exit in tape.exits:
        if exit.variable is None and exit.serial in cuts and exit.after < target.serial:
            return (
                f"The gradient is None because the path from {name} was cut by {exit.way}"
                f"{_at(exit)}: the tape cannot follow plain numbers. Keep the value a Tensor, and "
                "use the functions of autograd_lab.numpy."
            )
    if target.serial not in made and not isinstance(target, Variable):
        return (
            "The gradient is None because the target was computed outside the tape. Move every "
            "line from the source to the target inside the `with` block."
        )
    return (
        f"The gradient is None because {name} is unused: no op on this tape leads from it to the "
        "target. If it was used before the `with` block, move that line inside."
    )


def _follow(tape: Tape, source: int) -> tuple[dict[int, str], dict[int, str], set[int]]:
    """For each tensor that depends on the source, what cut its path ("" if nothing did).

    Also the op that hides part of a tensor's path, if any, and every tensor made on the tape.
    """
    cuts, boxes, made = {source: ""}, {source: ""}, set[int]()
    assignments = [exit for exit in reversed(tape.exits) if exit.variable is not None]
    for index in range(len(tape.entries) + 1):
        while assignments and assignments[-1].position <= index:
            exit = assignments.pop()
            if exit.serial in cuts and exit.variable is not None:
                cuts.setdefault(exit.variable, cuts[exit.serial] or _assignment_cut(exit))
        if index == len(tape.entries):
            break
        entry = tape.entries[index]
        op, inputs, output, tracked = entry.op, entry.inputs, entry.outputs, entry.needed
        for serial in output:
            made.add(serial)
            paths = [
                (cuts[x] or _cut(op, i, tracked, serial in tape.tracked), boxes.get(x, ""))
                for i, x in enumerate(inputs)
                if x in cuts
            ]
            if op.rule_between and source in output and serial != source:
                paths.append(("", ""))
            if paths:
                cuts[serial], box = min(paths)  # An uncut path sorts first.
                boxes[serial] = box or (op.name if op.multiple else "")
    return cuts, boxes, made


def _cut(op: Op, position: int, tracked: tuple[bool, ...] | None, output_tracked: bool) -> str:
    if tracked is None:
        return "was computed under stop_recording, outside the tape. Move it out of that block."
    if op is STOP_GRADIENT:
        return "is cut by stop_gradient. Remove it to let the gradient through."
    if not tracked[position]:
        return _UNWATCHED
    if not output_tracked or not op.carries_gradient(position):
        return (
            f"goes through {op.name}, which gives an integer or a bool, or has no derivative for "
            "that input. Use a smooth function of floats in its place."
        )
    return ""


def _assignment_cut(exit: Exit) -> str:
    return (
        f"is cut by an assignment{_at(exit)}: a Variable takes the value, but not its history. "
        "Use the Tensor itself instead of reading it back."
    )


def _at(exit: Exit) -> str:
    return "" if exit.location is None else f" ({exit.location})"


def _how_to_watch(tape: Tape, source: TensorLike) -> str:
    if not isinstance(source, Variable):
        return "A tape watches only Variables by itself: call tape.watch(x) before using x."
    why = "It is not trainable" if tape.watch_variables else "watch_accessed_variables is off"
    return f"{why}, so call tape.watch(v) before using it."

"""Edits that mend a cut path to the loss, tried by running the recorded ops under a new tape."""

import ast
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lab.analysis.diagnosis.findings import Remedy, Trial
from autograd_lab.analysis.diagnosis.fixes.patches import (
    Change,
    Editor,
    edits_for,
    end_of,
    spelling,
    start_of,
)
from autograd_lab.analysis.diagnosis.sandbox import nothing_changed
from autograd_lab.analysis.diagnosis.step import RecordedStep, Source
from autograd_lab.analysis.layers import torch_function_of
from autograd_lab.engine import IDENTITY, READ, Tape, Tensor, as_tensor, backpropagate, bind, filled
from autograd_lab.ops.arithmetic import STAND_IN, STOP_GRADIENT, stop_gradient
from autograd_lab.program.executor import execute
from autograd_lab.program.record import Program
from autograd_lab.program.recording import RecordedNode

_Rule = Callable[..., Tensor]
"""What the edited expression computes, from the old op's inputs."""


def reconnected(
    step: RecordedStep, cut: RecordedNode, behind: Sequence[Source], fix: str
) -> Remedy:
    """The `fix` with its edits, if they give all the sources `behind` the cut a gradient."""
    found = _edit(step, cut)
    # A rule of the user's own would have to run a second time.
    if found is None or any(node.op.run or node.op.effect for node in step.forward if node.outputs):
        return Remedy(fix)
    what, changes, rule = found
    edits = edits_for(step.witness.sources, changes)
    if not edits or not _gives_gradients(step, cut, rule, behind):
        return Remedy(fix)
    return Remedy(fix, Trial(what, 1.0, 0.0, "the share of these gradients that is missing"), edits)


def _edit(step: RecordedStep, cut: RecordedNode) -> tuple[str, list[Change], _Rule] | None:
    if cut.site is None or cut in step.witness.inside_layers or torch_function_of(cut):
        return None
    at = cut.site.location
    expression, editor = step.witness.sources.at(at), Editor(step.witness.sources, at.filename)
    match expression:
        case ast.BinOp(left, ast.FloorDiv(), right) if left.end_lineno == right.lineno:
            start, end = end_of(left), start_of(right)
            sign = (
                editor.file.lines[right.lineno - 1][start[1] : end[1]].decode().replace("//", "/")
            )
            return "`/` in place of `//`", editor.between(start, end, sign), lambda x, y: x / y
        case ast.Call(_, [operand], []) if cut.op is STOP_GRADIENT:
            changes = editor.unwrap(expression, operand)
            return "this edit, without the `stop_gradient`", changes, lambda x: bind(IDENTITY, x)
        case ast.Call(_, [operand], []) if cut.op.staircase and len(cut.inputs) == 1:
            namespace = step.witness.namespaces.get(at.filename, {})
            stop = spelling(namespace, stop_gradient, sys.modules["autograd_lab"])
            # The operand is written three times, so it must not do anything.
            if stop is None or any(isinstance(x, ast.Call) for x in ast.walk(operand)):
                return None
            text = editor.file.text(operand)
            text = text if isinstance(operand, ast.Name | ast.Attribute) else f"({text})"
            is_alone = isinstance(editor.file.parents[expression], ast.stmt)
            opening, closing = ("", "") if is_alone else "()"
            changes = editor.around(
                expression, f"{opening}{text} + {stop}(", f" - {text}){closing}"
            )
            what = "this edit, which passes the gradient straight through"
            return what, changes, lambda x: bind(STAND_IN, bind(cut.op, x, **cut.params), x)
    return None


def _gives_gradients(
    step: RecordedStep, cut: RecordedNode, rule: _Rule, behind: Sequence[Source]
) -> bool:
    part = step.program_for([step.loss])
    program = Program(part.inputs, part.nodes, [step.loss])
    leaves = {x: Tensor(x.array, x.spec) for x in program.inputs}  # type: ignore[attr-defined]
    if any(source.value not in leaves for source in behind):
        return False

    def evaluate(node: Any, inputs: list[Tensor]) -> list[Tensor]:
        if node.op is cut.op and node.location == cut.location:
            return [rule(*inputs)]
        if node.op is READ:  # No gradient flows back through an assignment.
            return [bind(STOP_GRADIENT if node.inputs[0].maker else IDENTITY, *inputs)]
        output = bind(node.op, *inputs, **node.params)
        return output if node.op.multiple else [output]

    sources = [leaves[source.value] for source in behind]
    with nothing_changed():
        with Tape(sources) as tape:
            (loss,) = execute(program, list(leaves.values()), evaluate)
        found = backpropagate(tape, [loss], [filled(loss.spec, step.scale)], sources)
        arrays = [None if g is None else as_tensor(g).array for g in found]
    return all(x is not None and np.any(x) and np.isfinite(x).all() for x in arrays)

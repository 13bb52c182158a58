"""A second `where`, for an op whose inf or NaN the first one only hid."""

import ast
import itertools

import numpy as np

from autograd_lab.analysis.diagnosis.findings import Edit, Remedy, Trial
from autograd_lab.analysis.diagnosis.fixes.patches import Editor, edits_for, start_of
from autograd_lab.analysis.diagnosis.fixes.places import Places
from autograd_lab.analysis.diagnosis.replay import Variation
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.analysis.diagnosis.twin import Twin
from autograd_lab.analysis.source import SourceFile, called_name
from autograd_lab.ops.arithmetic import WHERE
from autograd_lab.program.recording import RecordedNode, Value


def by_second_where(twin: Twin, culprit: RecordedNode) -> Remedy | None:
    """Tests whether `where` only hid the culprit's value, by giving it a harmless input there."""
    step = twin.step
    if culprit.op.family != "elementwise":
        return None
    branch = {culprit.outputs[0]}
    for node in step.downstream(culprit.outputs[0]):
        if node.op is WHERE and not branch.isdisjoint(node.inputs[1:]):
            break
        branch.update(node.outputs)
    else:
        return None
    in_first_branch = node.inputs[1] in branch
    chosen = np.asarray(node.inputs[0].array) == in_first_branch
    shape = np.shape(culprit.outputs[0].array)
    for harmless, operand in itertools.product([1.0, 0.5], culprit.inputs[::-1]):
        value = np.asarray(operand.array)
        if value.dtype.kind != "f" or value.shape != shape or not _broadcasts(chosen.shape, shape):
            continue
        swapped = {(culprit, operand): np.where(chosen, value, value.dtype.type(harmless))}
        if twin.stays_finite(Variation(swapped=swapped)):
            after = Twin(step, swapped).errors.max()
            choices = f"{{}}, {harmless}" if in_first_branch else f"{harmless}, {{}}"
            name = culprit.op.name
            fix = (
                f"Guard the input as well as the output: compute `safe = where(condition, "
                f"{choices.format('x')})`, and give `{name}` that in place of `x`."
            )
            trial = Trial(f"a second `where` before `{name}`", np.inf, after)
            return Remedy(fix, trial, _edits(step, culprit, operand, node, choices))
    return None


def _broadcasts(small: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(small[::-1], shape[::-1], strict=False)
    return len(small) <= len(shape) and all(a in (1, b) for a, b in pairs)


def _edits(
    step: RecordedStep, culprit: RecordedNode, operand: Value, where: RecordedNode, choices: str
) -> tuple[Edit, ...]:
    """Only if both run once, in one function, and the condition means the same at both."""
    places, site = Places(step), culprit.site
    if site is None or where.site is None or site.call is not where.site.call:
        return ()
    editor = Editor(places.sources, site.location.filename)
    call = places.sources.at(where.site.location)
    parts = [part for part, x in places.operands(site).items() if x.value is operand]
    if not (isinstance(call, ast.Call) and called_name(call) == "where" and call.args):
        return ()
    condition, is_once = call.args[0], len(places.sites[site.location]) == 1
    if not (parts and is_once and _can_be_copied(editor.file, condition, to=parts[-1])):
        return ()
    before, after = choices.split("{}")
    opening = f"{editor.file.text(call.func)}({editor.file.text(condition)}, {before}"
    return edits_for(places.sources, editor.around(parts[-1], opening, f"{after})"))


def _can_be_copied(file: SourceFile, condition: ast.expr, to: ast.expr) -> bool:
    """Whether it is sure to give the same there. A call, for one, may draw a random number."""
    first, last = file.statement(to), file.statement(condition)
    statements = [x for x in file.parents if isinstance(x, ast.stmt)]
    between = [x for x in statements if start_of(first) <= start_of(x) < start_of(last)]
    if first is not last and not (between and all(isinstance(x, ast.Assign) for x in between)):
        return False
    # Any call in between may change an attribute or an item.
    unsure = (ast.Call, ast.Attribute, ast.Subscript) if between else (ast.Call,)
    if any(isinstance(x, unsure) for x in ast.walk(condition)):
        return False
    targets = [x for statement in between for x in getattr(statement, "targets", ())]
    parts = [x for statement in (*between, last) for x in ast.walk(statement)]
    targets += [x.target for x in parts if isinstance(x, ast.NamedExpr)]
    return _names_in(condition).isdisjoint(_names_in(*targets))


def _names_in(*nodes: ast.AST) -> set[str]:
    return {x.id for node in nodes for x in ast.walk(node) if isinstance(x, ast.Name)}

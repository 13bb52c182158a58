"""A second `where`, for an op whose inf or NaN the first one only hid."""

import ast
import itertools

import numpy as np

from autograd_lab.analysis.diagnosis.findings import Edit, Remedy, Trial
from autograd_lab.analysis.diagnosis.fixes.patches import Editor, edits_for
from autograd_lab.analysis.diagnosis.fixes.places import Places
from autograd_lab.analysis.diagnosis.replay import Variation
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.analysis.diagnosis.twin import Twin
from autograd_lab.analysis.source import called_name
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
        if twin.stays_within(np.array(1e300), Variation(swapped=swapped)):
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
    call, editor = (
        places.sources.at(where.site.location),
        Editor(places.sources, site.location.filename),
    )
    parts = [part for part, x in places.operands(site).items() if x.value is operand]
    is_once = len(places.sites[site.location]) == 1
    if not (isinstance(call, ast.Call) and called_name(call) == "where" and call.args):
        return ()
    condition = call.args[0]
    names = {x.id for x in ast.walk(condition) if isinstance(x, ast.Name)}
    statement = next(x for x in editor.file.around(call) if isinstance(x, ast.stmt))
    stored = [
        x for x in editor.file.parents if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)
    ]
    is_changed = any(
        x.id in names and site.location.lineno <= x.lineno < statement.lineno for x in stored
    )
    if not (parts and is_once) or is_changed:
        return ()
    before, after = choices.split("{}")
    opening = f"{editor.file.text(call.func)}({editor.file.text(condition)}, {before}"
    return edits_for(places.sources, editor.around(parts[-1], opening, f"{after})"))

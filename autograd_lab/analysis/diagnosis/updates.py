"""Lost updates: small steps that vanish when they are added to a much larger number."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autograd_lab.analysis.diagnosis import progress
from autograd_lab.analysis.diagnosis.arithmetic import Arithmetic, compute
from autograd_lab.analysis.diagnosis.distance import dot, pieces
from autograd_lab.analysis.diagnosis.findings import (
    Edit,
    Finding,
    Remedy,
    Trial,
    finding_at_line,
    finding_at_op,
)
from autograd_lab.analysis.diagnosis.fixes.storage import kept_wide, made_at
from autograd_lab.analysis.diagnosis.sandbox import nothing_changed
from autograd_lab.analysis.diagnosis.step import RecordedStep, Source, depending_on
from autograd_lab.analysis.diagnosis.twin import Twin
from autograd_lab.analysis.diagnosis.witness import Assignment
from autograd_lab.analysis.source import called_name, is_cast
from autograd_lab.analysis.wording import footnote, listed, number, percent
from autograd_lab.dtypes import FLOAT32, FLOAT64, Array, DType
from autograd_lab.engine import Tensor, Variable
from autograd_lab.optimizers import Optimizer
from autograd_lab.program.recording import RecordedNode, Value

_HARMFUL_SHARE = 0.25
_MEASURE = "the share that is lost"


class _LostUpdate(NamedTuple):
    """What becomes of one Variable's update: now, and in a wider dtype."""

    variable: Variable
    share: float
    share_if_wide: float
    explanation: str


def intended_updates(step: RecordedStep, optimizer: Optimizer) -> Iterator[tuple[Source, Array]]:
    """What `optimizer` would add to each Variable, before that is rounded to the Variable."""
    weights = [source for source in step.weights if source in step.connected]
    # One at a time takes far less memory, but a global norm needs them all.
    for group in [weights] if optimizer.global_clipnorm else [[x] for x in weights]:
        with nothing_changed(), np.errstate(all="ignore"):
            updates = optimizer._preview([_unscaled_pair(step, source) for source in group])
        yield from ((x, u.array) for x, u in zip(group, updates, strict=True) if u is not None)


def _unscaled_pair(step: RecordedStep, source: Source) -> tuple[Tensor, Variable]:
    weight, dtype = source.tensor, source.tensor.spec.dtype
    assert isinstance(weight, Variable)
    gradient = step.connected[source].array / dtype.compute.type(step.scale)
    return Tensor(gradient, dtype.wide.spec(weight.shape)), weight


def _lost_share(weights: Array, update: Array, dtype: DType) -> float:
    """How much of the update's size falls on weights that stay exactly as they were."""
    lost = total = 0.0
    with np.errstate(all="ignore"):
        for old, change in pieces(weights, np.broadcast_to(update, np.shape(weights))):
            sizes = np.abs(change)
            lost += dot(sizes, dtype.convert(old + change) == dtype.convert(old))
            total += sizes.sum()
    return float(lost / total) if total else 0.0


def _explained(weights: Array, update: Array, dtype: DType, share: float) -> str:
    assert dtype.format is not None
    weights, update = (np.ravel(x)[:: 1 + np.size(x) // 100_000] for x in (weights, update))
    moving = update != 0 if np.any(update) else update == 0
    return (
        f"is about {number(np.median(np.abs(update[moving])), 1)}, but the last bit of such a "
        f"{dtype} value is worth {number(np.median(dtype.format.spacing(weights)[moving]), 1)}. A "
        f"step under half of that rounds back to the old value: {percent(share)} is lost."
    )


def lost_by_the_optimizer(step: RecordedStep) -> dict[Source, _LostUpdate]:
    """The weights whose next update would largely be rounded away."""
    progress.now("trying the optimizer's update")
    optimizer, found = step.optimizer, {}
    for source, update in intended_updates(step, optimizer) if optimizer else ():
        weight, dtype, old = source.tensor, source.tensor.spec.dtype, source.value.array
        assert optimizer is not None and isinstance(weight, Variable)
        # Rounded stochastically, a step that is too small is still right on average.
        is_exempt = optimizer.rounding == "stochastic" and dtype.narrow
        if not is_exempt and (share := _lost_share(old, update, dtype)) > _HARMFUL_SHARE:
            after = _lost_share(old, update, FLOAT32 if dtype.narrow else FLOAT64)
            text = f"The optimizer's step for {source.name} {_explained(old, update, dtype, share)}"
            found[source] = _LostUpdate(weight, share, after, text)
    return found


def lost_update(twin: Twin, by_source: dict[Source, _LostUpdate]) -> Finding | None:
    step = twin.step
    # The update of a gradient that is itself wrong is not the fault.
    found = [(x, lost) for x, lost in by_source.items() if twin.is_sound(step.connected[x])]
    if not found:
        return None
    (source, worst), *others = sorted(found, key=lambda pair: -pair[1].share)
    message, dtype = worst.explanation, worst.variable.spec.dtype
    if names := [x.name for x, _ in others]:
        message += f" So is much of the update of {listed(names)}."
    fix = "Raise the learning rate, rescale the weight to be nearer 1, or keep it in float64."
    trial = Trial("float64 weights", worst.share, worst.share_if_wide, _MEASURE)
    edits: tuple[Edit, ...] = ()
    if dtype.narrow:
        fix = (
            f"Keep float32 master weights and cast them to {dtype} for the computation, as the "
            '"mixed_" policies do; or give the optimizer `rounding="stochastic"`.'
        )
        narrow = [x for _, x in found if x.variable.spec.dtype.narrow]
        edits = kept_wide(step, [x.variable for x in narrow])
        after = max(x.share_if_wide for x in narrow)
        trial = Trial("float32 weights", worst.share, after, _MEASURE)
    uses = list(step.downstream(source.value))
    first_use = next((node for node in uses if not node.op.exact), uses[0])
    made = made_at(step, worst.variable) if dtype.narrow else None
    op = called_name(step.witness.sources.at(made))
    at = made if op else first_use.location
    remedy = Remedy(fix, trial, edits)
    op, footnotes = op or first_use.name, footnote(names)
    return finding_at_line("lost_update", "update", op, message, remedy, at, first_use, footnotes)


def lost_assignments(step: RecordedStep) -> Finding | None:
    """The same in the user's own code, as in a moving average that never moves."""
    found = [(x, *pair) for x in step.witness.assignments if (pair := _lost_in(step, x))]
    if not found:
        return None
    assignment, chain, worst = max(found, key=lambda each: each[2].share)
    variables = list({lost.variable: None for _, _, lost in found})
    message = f"The change to {worst.variable.name or 'this Variable'} {worst.explanation}"
    if len(variables) > 1:
        message += f" The same goes for {len(variables) - 1} more."
    chains = {node for _, nodes, _ in found for node in nodes}
    sources = step.witness.sources
    is_plain = not any(is_cast(sources.at(x.location)) for x in chains)
    edits = kept_wide(step, variables, chains) if is_plain else ()
    what = "float32 for the Variable and its new value"
    trial = Trial(what, worst.share, max(lost.share_if_wide for _, _, lost in found), _MEASURE)
    remedy = Remedy("Keep the Variable in float32, and compute its new value in it.", trial, edits)
    at = assignment.site.location if assignment.site else None
    at = chain[-1].location if at == step.caller else at
    last = replace(chain[-1], site=assignment.site)
    return finding_at_line("lost_update", "update", "assign", message, remedy, at, last)


def _lost_in(
    step: RecordedStep, assignment: Assignment
) -> tuple[list[RecordedNode], _LostUpdate] | None:
    """The ops from a Variable's old value to its new one, and what they lose, if that is much."""
    variable, old, new, _ = assignment
    if not variable.spec.dtype.is_float or old.spec.shape != new.spec.shape:
        return None
    chain = _ops_between(old, new)
    # Only the last ops add the step. What they add may well come from the old value too.
    last = [y.spec.dtype for node in chain[-2:] for y in node.outputs if y.spec.dtype.narrow]
    if not last or not any(node.op.key in ("add", "subtract") for node in chain[-3:]):
        return None
    dtype, start = last[-1], np.asarray(old.array, np.float64)
    stays = new.array == dtype.convert(start)
    if not np.any(stays):
        return None
    wide: dict[Value, Array] = {}
    with np.errstate(all="ignore"):
        for node in chain:
            inputs = [wide.get(x, x.array) for x in node.inputs]
            wide.update(zip(node.outputs, compute(node, inputs, Arithmetic.FLOAT32), strict=True))
    update = wide[new] - start
    update = np.where(np.abs(update) > 2.0**-18 * np.abs(start), update, 0)  # Or it has arrived.
    total = np.abs(update).sum()
    if not total or (share := float(np.abs(update)[stays].sum() / total)) <= _HARMFUL_SHARE:
        return None
    text = _explained(start, update, dtype, share)
    return chain, _LostUpdate(variable, share, _lost_share(start, update, FLOAT32), text)


def _ops_between(old: Value, new: Value) -> list[RecordedNode]:
    """Those that lead from `old` to `new`, in order, other than by way of a gradient."""
    first = old.first_user.index if old.first_user else 0
    pending, earlier = [new], set()
    while pending:
        node = pending.pop().maker
        if node and node.index >= first and node.phase != "backward" and node not in earlier:
            earlier.add(node)
            pending += node.inputs
    return list(depending_on(old, sorted(earlier, key=lambda node: node.index)))


def stalled_total(step: RecordedStep, culprit: RecordedNode, remedy: Remedy) -> Finding | None:
    """The same in a running total, if the culprit's line drops its term again and again."""
    stalls = []
    for node in step.forward if culprit.op.key in ("add", "subtract") else ():
        if node.op is culprit.op and node.location == culprit.location:
            x, y, total = (value.array for value in node.inputs + node.outputs)
            is_dropped = ((total == x) | (np.abs(total) == np.abs(y))) & (x != 0) & (y != 0)
            goes_on = any(v.maker and v.maker.location == node.location for v in node.inputs)
            stalls += [node] * bool(goes_on and np.mean(is_dropped) > 0.5)
    if len(stalls) < 2:
        return None
    dtype = stalls[0].outputs[0].spec.dtype
    assert dtype.format is not None
    small, large = sorted(np.abs(value.array).max() for value in stalls[0].inputs)
    message = (
        f"At {number(large)} the last bit of {dtype} is worth "
        f"{number(dtype.format.spacing(large))}, so a term of {number(small)} changes nothing. "
        f"This line drops its term {len(stalls):,} times."
    )
    return finding_at_op("lost_update", stalls[0], message, remedy)

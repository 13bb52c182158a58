"""Lost updates: small steps that vanish when they are added to a much larger number."""

import collections

import numpy as np

from autograd_lab.analysis.diagnosis.findings import Finding, Remedy, Trial, finding_at
from autograd_lab.analysis.diagnosis.sandbox import nothing_changed
from autograd_lab.analysis.diagnosis.step import RecordedStep, Source
from autograd_lab.analysis.diagnosis.twin import Twin
from autograd_lab.analysis.diagnosis.wording import listed, number, percent
from autograd_lab.base.location import Location
from autograd_lab.dtypes import FLOAT32, FLOAT64, Array, DType
from autograd_lab.engine import Variable
from autograd_lab.engine.tensor import ADD, SUBTRACT, Tensor
from autograd_lab.optimizers import Optimizer
from autograd_lab.program.recording import RecordedNode

_HARMFUL_SHARE = 0.25


def intended_updates(step: RecordedStep, optimizer: Optimizer) -> dict[Source, np.ndarray]:
    """What `optimizer` would add to each Variable, before that is rounded to the Variable."""
    pairs = {}
    for source, gradient in step.connected.items():
        if isinstance(weight := source.tensor, Variable):
            with np.errstate(all="ignore"):
                unscaled = gradient.array / weight.spec.dtype.compute.type(step.scale)
            pairs[source] = Tensor(unscaled, weight.spec.dtype.wide.spec(weight.shape)), weight
    with nothing_changed():
        updates = optimizer._preview(list(pairs.values())) if pairs else []
    return {s: np.asarray(u) for s, u in zip(pairs, updates, strict=True) if u is not None}


def _lost_share(weights: Array, update: np.ndarray, dtype: DType) -> float:
    """How much of the update's size falls on weights that stay exactly as they were."""
    with np.errstate(all="ignore"):
        weights = np.asarray(weights, np.float64)
        unmoved = dtype.convert(weights + update) == weights
    total = np.abs(update).sum(dtype=np.float64)
    return float(np.abs(update)[unmoved].sum(dtype=np.float64) / total) if total else 0.0


def lost_update(twin: Twin, optimizer: Optimizer) -> Finding | None:
    step = twin.step
    updates = intended_updates(step, optimizer)
    stochastic = optimizer.rounding == "stochastic"
    shares = {}
    for source, update in updates.items():
        dtype = source.tensor.spec.dtype
        # The update of a gradient that is itself wrong is not the fault.
        is_sound = twin.is_sound(twin.results.index(step.connected[source]))
        # Rounded stochastically, a step that is too small is still right on average.
        if not (stochastic and dtype.narrow) and is_sound:
            shares[source] = _lost_share(source.value.array, update, dtype)
    harmed = sorted((s for s in shares if shares[s] > _HARMFUL_SHARE), key=lambda s: -shares[s])
    if not harmed:
        return None

    worst = harmed[0]
    dtype, weights, update = worst.tensor.spec.dtype, worst.value.array, updates[worst]
    assert dtype.format is not None
    moving = update != 0
    message = (
        f"The optimizer's step for {worst.name} is about "
        f"{number(np.median(np.abs(update[moving])), 1)}, but the last bit of such a {dtype} "
        f"weight is worth {number(np.median(dtype.format.spacing(weights)[moving]), 1)}. A step "
        f"under half of that rounds back to the old weight: {percent(shares[worst])} is lost."
    )
    if harmed[1:]:
        message += f" So is much of the update of {listed([s.name for s in harmed[1:]])}."
    wide = FLOAT32 if dtype.narrow else FLOAT64
    fix = (
        f"Keep float32 master weights and cast them to {dtype} for the computation, as the "
        '"mixed_" policies do; or give the optimizer `rounding="stochastic"`.'
        if dtype.narrow
        else f"Raise the learning rate, rescale the weight to be nearer 1, or keep it in {wide}."
    )
    after = _lost_share(weights, update, wide)
    trial = Trial(f"{wide} weights", shares[worst], after, "the share that is lost")
    uses = list(step.downstream(worst.value))
    first_use = next((node for node in uses if not node.op.exact), uses[0])
    return finding_at("lost_update", first_use, message, Remedy(fix, trial), phase="update")


def stalled_sum(twin: Twin, remedy: Remedy) -> Finding | None:
    """The same loss inside the step: a running total that has outgrown its terms."""
    stalls: dict[Location | None, list[RecordedNode]] = collections.defaultdict(list)
    for node in twin.step.forward:
        if node.op in (ADD, SUBTRACT) and node.outputs[0].spec.dtype.is_float:
            x, y, total = (value.array for value in node.inputs + node.outputs)
            if np.mean(((total == x) | (np.abs(total) == np.abs(y))) & (x != 0) & (y != 0)) > 0.5:
                stalls[node.location].append(node)
    if not stalls:
        return None
    nodes = max(stalls.values(), key=len)
    node = nodes[0]
    dtype = node.outputs[0].spec.dtype
    assert dtype.format is not None
    small, large = sorted(np.abs(value.array).max() for value in node.inputs)
    times = f" This line drops its term {len(nodes):,} times." if len(nodes) > 1 else ""
    message = (
        f"At {number(large)} the last bit of {dtype} is worth "
        f"{number(dtype.format.spacing(large))}, so a term of {number(small)} changes nothing."
        f"{times} The results are off by {percent(twin.errors[0] or twin.errors.max())}."
    )
    return finding_at("lost_update", node, message, remedy)

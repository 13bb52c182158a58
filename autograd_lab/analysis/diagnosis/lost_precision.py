"""Too few mantissa bits: finds the op that first loses what matters, and spares plain rounding.

Some error is the price of 16 bits. So a finding takes a value of the forward pass that is far off,
for a reason other than a near tie or a loss that is nearly 0, and that by itself spoils a result.
"""

import collections

import numpy as np

from autograd_lab.analysis.diagnosis import progress
from autograd_lab.analysis.diagnosis.distance import Reference
from autograd_lab.analysis.diagnosis.findings import Finding, Remedy, actor, finding_at, named
from autograd_lab.analysis.diagnosis.fixes.search import by_dtype
from autograd_lab.analysis.diagnosis.fixes.stable_forms import stable_form
from autograd_lab.analysis.diagnosis.out_of_range import exact_result
from autograd_lab.analysis.diagnosis.replay import Arithmetic, Variation, values_in
from autograd_lab.analysis.diagnosis.scales import first_true
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.analysis.diagnosis.twin import HARMFUL_ERROR, TWIN, Twin, point_of_no_return
from autograd_lab.analysis.diagnosis.wording import listed, number, percent
from autograd_lab.ops.arithmetic import STAND_IN
from autograd_lab.precision.whole_numbers import whole_up_to
from autograd_lab.program.recording import RecordedNode, Value

FAR_OFF = 0.1
"""About 25 times the last bit of bfloat16. Healthy networks stay below 3% in the forward pass."""

_SIZES = ("square", "absolute", "norm")
_ONLY_ADD_UP = ("add", "add_n", "subtract", "negative", "mean", "sum")
_BLOW_UP_THE_SMALL = ("log", "log2", "log10", "reciprocal")


def lost_precision(twin: Twin) -> Finding | None:
    step = twin.step
    harmed = (twin.errors > FAR_OFF) & twin.is_telling
    spoilt = _spoilt_values(twin) if harmed.any() else []
    limits = np.where(harmed, FAR_OFF, np.inf)

    def does_harm(last: int) -> bool:
        """Whether the spoilt values up to this one would be enough, if all else were exact."""
        pinned = set(spoilt[: last + 1])
        alone = Variation(Arithmetic.FLOAT64, scale=1.0, pinned=pinned, lifts_clamps=True)
        return not twin.stays_within(limits, alone)

    progress.now("looking for lost digits")
    if not spoilt or not does_harm(len(spoilt) - 1):
        return None
    victim = spoilt[first_true(does_harm, len(spoilt) - 1)]
    right = Reference(_finite(values_in(step, TWIN, [victim])[victim]))

    def saves(variation: Variation) -> bool:
        return (
            right.error(_finite(values_in(step, variation, [victim])[victim]))
            < twin.drift[victim] / 3
        )

    earlier: list[RecordedNode] = list(step.program_for([victim]).nodes)  # type: ignore[arg-type]
    culprit = point_of_no_return(earlier, Arithmetic.FLOAT64, saves)
    # Rounding elsewhere remains, so an edit need only take away most of each error.
    cured = np.where(
        harmed, np.clip(twin.errors / 4, HARMFUL_ERROR, 1e300), np.maximum(twin.errors * 2, FAR_OFF)
    )
    cured = np.where(twin.is_telling, cured, 1e300)
    cured[0] = min(cured[0], HARMFUL_ERROR)
    # But a quarter of a huge error is still a fault, so it is only the second best.
    fully = np.where(harmed, np.minimum(cured, FAR_OFF), cured)
    goals = [fully, cured] if (fully < cured).any() else [cured]
    remedy = by_dtype(twin, culprit, goals, lambda errors: float(errors[harmed].max()))
    remedy = remedy or Remedy("Wider dtypes were tried, and did not cure it.")
    remedy = remedy._replace(fix=f"{remedy.fix} {stable_form(step, culprit)}".strip())
    if stalls := _stalls(step, culprit):
        message = f"{_about_stalls(stalls)} {_consequences(twin, harmed)}"
        return finding_at("lost_update", stalls[0], message, remedy)
    message = f"{_about_rounding(culprit)} {_about_victim(twin, culprit, victim)}"
    return finding_at("lost_precision", culprit, f"{message} {_consequences(twin, harmed)}", remedy)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0)


def _spoilt_values(twin: Twin) -> list[Value]:
    """The values on the way to the loss that are far off, with no innocent reason."""
    step, drift = twin.step, collections.defaultdict(float, twin.drift)
    excused: set[Value] = set()
    miscounted: set[Value] = set()  # They come from whole numbers that were rounded.
    spoilt, residuals = [], _residuals(step)
    for node in step.nodes:
        for y in node.outputs if node.index < len(step.forward) else ():
            if not drift[y]:
                continue
            if _rounds_whole_numbers(node) or not miscounted.isdisjoint(node.inputs):
                miscounted.add(y)
            elif _is_excused(node, y, drift, excused, residuals):
                excused.add(y)
                continue
            if y.spec.dtype.is_float and drift[y] > FAR_OFF:
                spoilt.append(y)
    return spoilt


def _is_excused(
    node: RecordedNode,
    y: Value,
    drift: dict[Value, float],
    excused: set[Value],
    residuals: set[Value],
) -> bool:
    """A near tie may fall either way, and what is quantized, or a residual, is off by nature."""
    dtype = y.spec.dtype
    if not dtype.is_float or node.op.staircase or node.op is STAND_IN or dtype.itemsize == 1:
        return True
    others = max([drift[x] for x in node.inputs if x not in excused], default=0.0)
    inherited = [x for x in node.inputs if x in excused]
    if any(
        drift[x] > others if x.spec.dtype.is_float else drift[y] > 4 * others for x in inherited
    ):
        return True
    if drift[y] <= 4 * others:
        return False
    if node.op.key.endswith("cross_entropy"):  # A loss of nearly 0, for a confident answer.
        return True
    return y in residuals


def _residuals(step: RecordedStep) -> set[Value]:
    """What the loss only adds up, or takes the size of. Near 0, that is mostly rounding."""

    def takes_size(node: RecordedNode) -> bool:
        if node.op.exact:
            return all(map(takes_size, step.users.get(node.outputs[0], ())))
        is_squared = node.op.key == "multiply" and node.inputs[0] is node.inputs[1]
        return is_squared or node.op.key in _SIZES or node.params.get("exponent") == 2

    found: set[Value] = set()
    blown_up: set[Value] = set()  # They reach an op that makes much of a small number.
    worked_on: set[Value] = set()  # They reach an op that does more than add up.
    for node in reversed(step.forward) if step.seed else ():
        key, outputs = node.op.key, node.outputs
        is_steep = key in _BLOW_UP_THE_SMALL or node.params.get("exponent", 1) < 0
        if is_steep or not blown_up.isdisjoint(outputs):
            blown_up.update(node.inputs)
        elif key == "divide":
            blown_up.add(node.inputs[1])
        if key not in _ONLY_ADD_UP or not worked_on.isdisjoint(outputs):
            worked_on.update(node.inputs)
        for y in outputs if key in _ONLY_ADD_UP else ():
            is_wide_scalar = not y.spec.ndim and not y.spec.dtype.narrow
            if is_wide_scalar and step.narrow_dtypes and y not in worked_on:
                found.add(y)  # A term of either sign, as in a critic's loss, may be near 0.
            is_difference = key in ("subtract", "add") and y not in blown_up
            if is_difference and all(map(takes_size, step.users.get(y, ()))):
                found.add(y)
    return found


def _rounds_whole_numbers(node: RecordedNode) -> bool:
    """Whether it got only whole numbers, and gave some that its dtype cannot tell apart."""
    dtype = node.outputs[0].spec.dtype
    if not dtype.is_float or node.op.key not in ("cast", "add", "subtract", "multiply", "cumsum"):
        return False
    is_large = np.abs(_finite(node.outputs[0].array)).max(initial=0) >= whole_up_to(dtype)
    given = [np.asarray(x.array, np.float64) for x in node.inputs] if is_large else []
    return bool(is_large and all(np.all((x == np.floor(x)) & (x > -1e4)) for x in given))


def _about_rounding(node: RecordedNode) -> str:
    dtype = node.outputs[0].spec.dtype
    assert dtype.format is not None
    got, exact = (np.ravel(_finite(x)) for x in exact_result(node))
    worst = int(np.argmax(np.abs(got - exact)))
    pair = exact[worst], got[worst]
    digits = 1 + next((n for n in range(3, 17) if len({number(x, n) for x in pair}) == 2), 3)
    text = (
        f"{actor(node)} rounds {' to '.join(number(x, digits) for x in pair)}: {dtype} keeps "
        f"{dtype.format.mantissa_bits + 1} bits, so its numbers there are "
        f"{number(dtype.format.spacing(exact[worst]), 2)} apart."
    )
    if _rounds_whole_numbers(node):
        text += f" Above {whole_up_to(dtype)}, it cannot tell all whole numbers apart."
    return text


def _about_victim(twin: Twin, culprit: RecordedNode, victim: Value) -> str:
    node, error = victim.maker or culprit, percent(twin.drift[victim])
    before = max([twin.drift.get(x, 0) for x in node.inputs], default=0)
    if node.op.key in ("subtract", "add") and twin.drift[victim] > 4 * before:
        return f"Then {named(node, culprit)} cancels the leading digits, and is off by {error}."
    return f"That puts {named(node, culprit)} off by {error}."


def _consequences(twin: Twin, harmed: np.ndarray) -> str:
    if harmed[0] and twin.step.seed is None:
        return f"The result is off by {percent(twin.errors[0])}."
    if harmed[0]:
        return f"The loss is {number(twin.loss)} where it should be {number(twin.right_loss)}."
    names = [x.name for x, bad in zip(twin.step.connected, harmed[1:], strict=True) if bad]
    error = percent(twin.errors[harmed].max())
    return f"The gradient is off by {'up to ' * (len(names) > 1)}{error} for {listed(names)}."


def _stalls(step: RecordedStep, culprit: RecordedNode) -> list[RecordedNode]:
    """The runs of the culprit's line in which a running total drops its term, if that repeats."""
    found = []
    for node in step.forward if culprit.op.key in ("add", "subtract") else ():
        if node.op is culprit.op and node.location == culprit.location:
            x, y, total = (value.array for value in node.inputs + node.outputs)
            is_dropped = ((total == x) | (np.abs(total) == np.abs(y))) & (x != 0) & (y != 0)
            goes_on = any(v.maker and v.maker.location == node.location for v in node.inputs)
            found += [node] * bool(goes_on and np.mean(is_dropped) > 0.5)
    return found if len(found) > 1 else []


def _about_stalls(stalls: list[RecordedNode]) -> str:
    dtype = stalls[0].outputs[0].spec.dtype
    assert dtype.format is not None
    small, large = sorted(np.abs(value.array).max() for value in stalls[0].inputs)
    return (
        f"At {number(large)} the last bit of {dtype} is worth "
        f"{number(dtype.format.spacing(large))}, so a term of {number(small)} changes nothing. "
        f"This line drops its term {len(stalls):,} times."
    )

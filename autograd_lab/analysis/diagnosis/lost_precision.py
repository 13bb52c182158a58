"""Too few mantissa bits: finds the op that first loses what matters, and spares plain rounding.

Some error is the price of 16 bits. So a finding takes a value of the forward pass that is far off,
for a reason other than a near tie or a loss that is nearly 0, and that by itself spoils a result.
"""

import collections

import numpy as np

from autograd_lab.analysis.diagnosis import progress
from autograd_lab.analysis.diagnosis.arithmetic import Arithmetic
from autograd_lab.analysis.diagnosis.consequences import with_consequences
from autograd_lab.analysis.diagnosis.distance import ANY_FINITE, Reference
from autograd_lab.analysis.diagnosis.findings import Finding, Remedy, actor, finding_at_op, named
from autograd_lab.analysis.diagnosis.fixes.search import by_dtype
from autograd_lab.analysis.diagnosis.fixes.stable_forms import is_square, stable_form
from autograd_lab.analysis.diagnosis.out_of_range import exact_result
from autograd_lab.analysis.diagnosis.replay import Variation, values_in
from autograd_lab.analysis.diagnosis.scales import first_true
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.analysis.diagnosis.twin import HARMFUL_ERROR, TWIN, Twin, point_of_no_return
from autograd_lab.analysis.diagnosis.updates import stalled_total
from autograd_lab.analysis.wording import number, percent
from autograd_lab.ops.arithmetic import STAND_IN
from autograd_lab.precision.whole_numbers import whole_up_to
from autograd_lab.program.recording import RecordedNode, Value

FAR_OFF = 0.1
"""About 25 times the last bit of bfloat16. Healthy networks stay below 3% in the forward pass."""

_ONLY_ADD_UP = ("add", "add_n", "subtract", "negative", "mean", "sum")
_BLOW_UP_THE_SMALL = ("log", "log2", "log10", "reciprocal")


def lost_precision(twin: Twin) -> Finding | None:
    step = twin.step
    far_off = (twin.errors > FAR_OFF) & twin.is_significant
    inaccurate = _inaccurate_values(twin) if far_off.any() else []
    limits = np.where(far_off, FAR_OFF, np.inf)

    def does_harm(last: int) -> bool:
        """Whether the inaccurate values up to this one would be enough, if all else were exact."""
        pinned = set(inaccurate[: last + 1])
        alone = Variation(Arithmetic.FLOAT64, scale=1.0, pinned=pinned, lifts_clamps=True)
        return not twin.stays_within(limits, alone)

    progress.now("looking for lost digits")
    if not inaccurate or not does_harm(len(inaccurate) - 1):
        return None
    first_inaccurate = inaccurate[first_true(does_harm, len(inaccurate) - 1)]

    def value_in(variation: Variation) -> np.ndarray:
        return _finite(values_in(step, variation, [first_inaccurate])[first_inaccurate])

    right = Reference(value_in(TWIN))

    def saves(variation: Variation) -> bool:
        return right.error(value_in(variation)) < twin.forward_error[first_inaccurate] / 3

    earlier: list[RecordedNode] = list(step.program_for([first_inaccurate]).nodes)  # type: ignore[arg-type]
    culprit = point_of_no_return(earlier, Arithmetic.FLOAT64, saves)
    goals = _goals_of_an_edit(twin, far_off)
    remedy = by_dtype(twin, culprit, goals, lambda errors: float(errors[far_off].max()))
    remedy = remedy or Remedy("Wider dtypes were tried, and did not cure it.")
    remedy = remedy._replace(fix=f"{remedy.fix} {stable_form(step, culprit)}".strip())
    finding = stalled_total(step, culprit, remedy)
    if finding is None:
        message = f"{_about_rounding(culprit)} {_about_effect(twin, culprit, first_inaccurate)}"
        finding = finding_at_op("lost_precision", culprit, message, remedy)
    return with_consequences(finding, twin, far_off)


def _goals_of_an_edit(twin: Twin, far_off: np.ndarray) -> list[np.ndarray]:
    """Limits for the errors that an edit leaves, the strictest first."""
    # Rounding elsewhere remains, so an edit need only take away most of each error.
    better = np.clip(twin.errors / 4, HARMFUL_ERROR, ANY_FINITE)
    not_much_worse = np.maximum(twin.errors * 2, FAR_OFF)
    cured = np.where(twin.is_significant, np.where(far_off, better, not_much_worse), ANY_FINITE)
    cured[0] = min(cured[0], HARMFUL_ERROR)  # The loss itself must be right.
    # But a quarter of a huge error is still a fault, so it is only the second best.
    fully = np.where(far_off, np.minimum(cured, FAR_OFF), cured)
    return [fully, cured] if (fully < cured).any() else [cured]


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0)


def _inaccurate_values(twin: Twin) -> list[Value]:
    """The values on the way to the loss that are far off, with no innocent reason."""
    step, errors = twin.step, collections.defaultdict(float, twin.forward_error)
    expected: set[Value] = set()  # Their error is no fault.
    from_rounded_integers: set[Value] = set()
    inaccurate, residuals = [], _residuals(step)
    on_purpose = {y for each in step.quantizers for node in each.inside for y in node.outputs}
    for node in step.nodes:
        for y in node.outputs if node.index < len(step.forward) else ():
            if not errors[y] or y in on_purpose:
                continue
            if _rounds_whole_numbers(node) or not from_rounded_integers.isdisjoint(node.inputs):
                from_rounded_integers.add(y)
            elif _is_expected(node, y, errors, expected, residuals):
                expected.add(y)
                continue
            if y.spec.dtype.is_float and errors[y] > FAR_OFF:
                inaccurate.append(y)
    return inaccurate


def _is_expected(
    node: RecordedNode,
    y: Value,
    errors: dict[Value, float],
    expected: set[Value],
    residuals: set[Value],
) -> bool:
    """A near tie may fall either way, and what is quantized, or a residual, is off by nature."""
    dtype = y.spec.dtype
    if not dtype.is_float or node.op.staircase or node.op is STAND_IN or dtype.itemsize == 1:
        return True
    others = max([errors[x] for x in node.inputs if x not in expected], default=0.0)
    inherited = [x for x in node.inputs if x in expected]
    if any(
        errors[x] > others if x.spec.dtype.is_float else errors[y] > 4 * others for x in inherited
    ):
        return True
    if errors[y] <= 4 * others:
        return False
    if node.op.key.endswith("cross_entropy"):  # A loss of nearly 0, for a confident answer.
        return True
    return y in residuals


def _residuals(step: RecordedStep) -> set[Value]:
    """What the loss only adds up, or takes the size of. Near 0, that is mostly rounding."""

    def takes_size(node: RecordedNode) -> bool:
        if node.op.exact:
            return all(map(takes_size, step.users.get(node.outputs[0], ())))
        return is_square(node) or node.op.key in ("absolute", "norm")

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


def _about_effect(twin: Twin, culprit: RecordedNode, value: Value) -> str:
    node, error = value.maker or culprit, percent(twin.forward_error[value])
    before = max([twin.forward_error.get(x, 0) for x in node.inputs], default=0)
    if node.op.key in ("subtract", "add") and twin.forward_error[value] > 4 * before:
        return f"Then {named(node, culprit)} cancels the leading digits, and is off by {error}."
    return f"That puts {named(node, culprit)} off by {error}."

"""The steps of notebook 23: casts, master weights and a float32 loss."""

import functools
import itertools

import numpy as np

import autograd_lab as al
from autograd_lab import precision
from autograd_lab.course.exercise import Mistake, close, filled
from autograd_lab.course.own.op_checks import FLOATS, Case, case, check_op, shown
from autograd_lab.course.own.step import Framework, Step
from autograd_lab.course.own.tape_picture import tape_graph
from autograd_lab.course.own.training_checks import (
    check_layer,
    lab_cast,
    lab_cross_entropy,
    weights_of,
)
from autograd_lab.course.own.training_pictures import record_gradients, show_losses
from autograd_lab.course.own.workbench import Workbench
from autograd_lab.course.scores import show_accuracies
from autograd_lab.dtypes import Array

__all__ = ["record_gradients", "show_accuracies", "show_losses", "tape_graph"]

start = functools.partial(Workbench, 23)


@functools.cache
def _casts() -> list[Case]:
    ordinary = np.random.default_rng(0).normal(size=(3, 4))
    edges = np.array([1e5, -1e5, 1e-9, 1e-6, np.inf, np.nan])
    advice = "Let what is out of range become inf or 0: a loss scale will need to see that."
    cases = []
    with np.errstate(all="ignore"):
        for own, dtype in itertools.product(FLOATS, FLOATS[::-1]):
            cases.append(case(lab_cast, [ordinary.astype(own)], dtype))
            cases.append(case(lab_cast, [edges.astype(own)], dtype, g=edges, advice=advice))
    return cases


def _test_cast(framework: Framework) -> str:
    advice = "The value goes to `dtype`, and the gradient comes back in the dtype that `x` has."
    check_op(framework, "cast", _casts(), advice, tolerance=0)
    return "It matches the lab bit for bit, in both directions."


cast = Step(
    "cast",
    _test_cast,
    [
        "An array's `.astype(dtype)` rounds it.",
        "The rule is a cast too, the other way: to `x.value.dtype`.",
    ],
)


@functools.cache
def _mixed_cases() -> list[Case]:
    def layer(*inputs: al.Tensor) -> al.Tensor:
        x, w, b = (each.astype("float16") for each in inputs)
        return x @ w + b

    rng, advice = np.random.default_rng(0), "Cast `x` and both masters, on every call."
    w, b = np.float32(rng.normal(size=(2, 3))), np.float32(rng.normal(size=3))
    *cases, with_a_float16_input = [
        case(layer, [rng.normal(size=(5, 2)).astype(dtype), w, b], advice=advice)
        for dtype in (np.float32, np.float16)
    ]
    # float16 rounds 1.0004 to 1, and a cancellation brings to light whether that was done.
    advice = "Cast first, and compute afterwards: this is what float32 gives, rounded at the end."
    for row, column, bias in (
        ([1.0004, -1], [9, 9], 0),
        ([9, 9], [1.0004, -1], 0),
        ([1, 0], [-1, 1], 1.0004),
    ):
        arrays = [[row], np.transpose([column] * 3), [bias] * 3]
        cases.append(case(layer, [np.array(x, np.float32) for x in arrays], advice=advice))
    return [*cases, with_a_float16_input]


def _test_mixed_dense(framework: Framework) -> str:
    dense = framework.Dense(2, 3, np.random.default_rng(0))
    masters = list(dense.weights)
    layer = framework.MixedDense(dense)
    kept = list(weights_of(framework, "MixedDense", layer))
    if kept != masters or any(w.value.dtype != np.float32 for w in masters):
        raise Mistake(
            "`self.weights` must be the very Tensors of `dense.weights`, still in float32. They "
            "are the masters, which the optimizer updates."
        )
    for wanted in _mixed_cases():
        check_layer(framework, "MixedDense", layer, wanted, tolerance=1e-2)
    return "It computes in float16, and its weights and their gradients are float32."


mixed_dense = Step(
    "MixedDense",
    _test_mixed_dense,
    [
        "`__init__` only keeps the weights. A cast made there would be on no tape, and would be "
        "out of date after one step.",
        "In `__call__`, cast `x`, the matrix and the bias, and then do what `Dense` does.",
    ],
)


@functools.cache
def _mixed_losses() -> list[Case]:
    def loss(logits: al.Tensor, labels: Array) -> al.Tensor:
        return lab_cross_entropy(logits.astype("float32"), labels)

    rng = np.random.default_rng(0)
    advice = "Widen the logits before the loss is computed. Afterwards the digits are gone."
    extreme = np.array([[-60000, 60000], [0, 1]], np.float16)
    cases = [case(loss, [extreme], np.array([0, 1]), advice=advice)]
    for rows, dtype in (3, np.float16), (50, np.float16), (3, np.float32):
        logits = rng.normal(0, 3, (rows, 10)).astype(dtype)
        cases.append(case(loss, [logits], rng.integers(10, size=rows), advice=advice))
    return cases


def _test_mixed_cross_entropy(framework: Framework) -> str:
    advice = "The loss is float32, and the gradient of the logits has their own dtype."
    check_op(framework, "mixed_cross_entropy", _mixed_losses(), advice)
    return "The products are in float16, and the exponentials and the mean are in float32."


mixed_cross_entropy = Step(
    "mixed_cross_entropy",
    _test_mixed_cross_entropy,
    [
        "It needs no rule of its own: you have two ops that do it together.",
        "Cast the logits, and not the result.",
    ],
)


@functools.cache
def _updates() -> list[tuple[Array, Array, float]]:
    """Each update is some part of its weight's gap, and none is near the half that decides."""
    rng, found = np.random.default_rng(0), list[tuple[Array, Array, float]]()
    for dtype, bits in (np.float16, (5, 10)), (np.float32, (8, 23)):
        for shape in (40,), (12, 30):
            signs = rng.choice([-1, 1], (2, *shape))
            weight = (
                signs[0] * rng.uniform(1.1, 1.9, shape) * 2.0 ** rng.integers(-6, 6, shape)
            ).astype(dtype)
            gaps = precision.Format(*bits).spacing(weight)
            update = np.float32(
                signs[1] * gaps * rng.choice([0, 1e-6, 0.1, 0.4, 0.6, 1, 30], shape)
            )
            moved = (al.constant(weight, "float64") + update).astype(dtype).numpy() != weight
            found.append((weight, update, 1 - moved.sum() / np.count_nonzero(update)))
    # Just under a power of two the gaps are half as wide, so there the update's sign tells.
    signed = np.array([-0.4, -0.4, -0.4, 0.4, 0.1], np.float32) / 1024
    found.append((np.ones(5, np.float16), signed, 0.4))
    return found


def _test_lost_share(framework: Framework) -> str:
    for weight, update, wanted in _updates():
        given = weight.copy()
        found = filled(framework.lost_share(given, update.copy()))
        if not np.array_equal(given, weight):
            raise Mistake("`lost_share` must only measure, but it changed `weight`.")
        if not close(found, wanted):
            advice = "Add the update, round the sum to the weight's dtype, and compare."
            totals = np.count_nonzero(update), update.size
            moved = (1 - wanted) * totals[0]
            if any(close(found, (x - moved) / y) for x in totals for y in totals):
                advice = "An update of 0 counts neither as lost nor in the total."
            elif close(found, 1 - wanted):
                advice = "That is the share that moves its weight."
            elif weight.dtype == np.float16 and np.ndim(found) == 0 and found < wanted / 2:
                advice = "float16 plus float32 is float32. Round the sum to the weight's dtype."
            raise Mistake(
                f"For {weight.size} {weight.dtype} weights you find {shown(found)}, where the lab "
                f"loses {shown(wanted)}. {advice}"
            )
    if not close(
        framework.lost_share(np.array([1, 2], np.float16), np.array([0, 0], np.float32)), 0
    ):
        raise Mistake("If every update is 0, none is lost. Return 0.")
    return "Now you can measure what the master weights are for."


lost_share = Step(
    "lost_share",
    _test_lost_share,
    [
        "Do what an optimizer would: add, round the sum to `weight.dtype`, and compare.",
        "Count with masks. `update != 0` is the total, and it is part of what is lost too.",
    ],
)

"""The steps of notebook 24: a dynamic loss scale."""

import functools
from typing import Any

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import precision
from autograd_lab.course.exercise import Mistake, close
from autograd_lab.course.own.op_checks import agree, expect, expect_dtype, shown
from autograd_lab.course.own.side_by_side import side_by_side
from autograd_lab.course.own.step import Framework, Step
from autograd_lab.course.own.training_checks import (
    NotingOptimizer,
    as_number,
    lab_cast,
    loss_and_gradients,
)
from autograd_lab.course.own.training_pictures import ScaleLog, record_gradients
from autograd_lab.course.own.workbench import Workbench
from autograd_lab.course.scores import show_accuracies
from autograd_lab.dtypes import Array

__all__ = ["ScaleLog", "record_gradients", "show_accuracies", "side_by_side"]

start = functools.partial(Workbench, 24)

_LAB = Framework(cast=lab_cast, reduce_sum=anp.sum)
_WEIGHT = np.array([0.5, -1.25, 2.0], np.float32)


def _narrow_loss(ops: Framework, w: Any, x: float, factor: float) -> Any:
    """The gradient passes through float16, where it is `factor` times the scale."""
    narrow = ops.cast(w, np.float16)
    return ops.reduce_sum(ops.cast(narrow * narrow * x, np.float32)) * factor


def _in_the_lab(weight: Array, scale: float, *batch: float) -> tuple[Array, Array]:
    return _cached_pass(weight.tobytes(), scale, *batch)


@functools.lru_cache(maxsize=64)
def _cached_pass(weight: bytes, scale: float, *batch: float) -> tuple[Array, Array]:
    w = al.constant(np.frombuffer(weight, np.float32))
    loss, rule = al.vjp(lambda w: _narrow_loss(_LAB, w, *batch), w)
    return loss.numpy(), (rule(np.float32(scale))[0] / scale).numpy()


def _test_scaled_value_and_grad(framework: Framework) -> str:
    trials = [
        (1.0, 1.0, ""),
        (1024.0, 1.0, "Divide the gradients by the scale again, once."),
        (2.0**30, 2.0**-30, "Scale before the backward pass, so that float16 never sees 2**-30."),
        (1.0, 2.0**-30, "Use the scale that you are given, and no other."),
        (
            2.0**20,
            1.0,
            "Hand an inf on as it is: that is how the scale learns that it is too high.",
        ),
    ]
    for scale, factor, advice in trials:
        w, unused = framework.Tensor(_WEIGHT.copy()), framework.Tensor(np.ones(2, np.float32))
        loss_of = functools.partial(_narrow_loss, framework, w)
        result = framework.scaled_value_and_grad(loss_of, [w, unused], scale, 3.0, factor)
        loss, (gradient, zeros) = loss_and_gradients("scaled_value_and_grad", result, 2)
        right, wanted = _in_the_lab(_WEIGHT, scale, 3.0, factor)
        when = f"At a scale of {shown(scale)},"
        expect(f"{when} the loss", loss, right, "Return the true loss, without the scale.")
        expect(f"{when} the gradient", gradient, wanted, advice, tolerance=1e-2)
        expect_dtype(f"{when} the gradient of a float32 weight", gradient, np.float32)
        expect("The gradient of a weight that the loss does not use", zeros, np.zeros(2))
    return "A gradient of 2⁻³⁰ came through float16 whole, though its smallest number is 2⁻²⁴."


scaled_value_and_grad = Step(
    "scaled_value_and_grad",
    _test_scaled_value_and_grad,
    [
        "Hand `value_and_grad` a function of your own, which returns the loss times the scale.",
        "Then both the loss and the gradients are `scale` times too large.",
    ],
)


@functools.cache
def _scale_runs() -> list[tuple[float, int, list[tuple[bool, float]]]]:
    """A first scale and a period. For each step, whether it is finite, and the lab's next scale."""
    rng, runs = np.random.default_rng(0), []
    for first, period, chance in (1024.0, 3, 0.8), (3.0, 2, 0.3), (8.0, 1, 0.5), (2.0**40, 5, 0.9):
        lab, steps = precision.DynamicLossScale(first, period), []
        for finite in rng.random(40) < chance:
            lab.adjust(al.constant(finite))
            steps.append((bool(finite), lab().item()))
        runs.append((first, period, steps))
    return runs


def _test_loss_scale(framework: Framework) -> str:
    rng = np.random.default_rng(0)
    for first, period, steps in _scale_runs():
        loss_scale, story = framework.LossScale(first, period), list[str]()
        if not close(getattr(loss_scale, "scale", None), first):
            raise Mistake("Keep the scale as `self.scale`: the training step reads it there.")
        for finite, wanted in steps:
            gradients = [
                np.float32(rng.uniform(-1, 3, shape) * 1e38) for shape in ((3, 4), (5,), (2,))
            ]
            spoiler = rng.choice([np.inf, -np.inf, np.nan])
            if not finite:
                spoilt = gradients[rng.integers(3)]
                spoilt.flat[rng.integers(spoilt.size)] = spoiler
            before, verdict = loss_scale.scale, loss_scale.update(gradients)
            if not isinstance(verdict, bool | np.bool_):
                raise Mistake(f"`update` must return True or False, but gave `{verdict!r:.40}`.")
            if verdict != finite:
                held = "only finite numbers, though large ones" if finite else f"a single {spoiler}"
                raise Mistake(
                    f"For gradients that hold {held}, `update` returns {verdict}. They can be used "
                    "if every element of every one is finite."
                )
            story.append("finite" if finite else "overflow")
            if not close(loss_scale.scale, wanted):
                recent = ", ".join(["…"] * (len(story) > 2 * period + 1) + story[-2 * period - 1 :])
                raise Mistake(
                    f"With a period of {period}, after the steps [{recent}], your scale goes from "
                    f"{shown(before)} to {shown(loss_scale.scale)}, and the lab's to "
                    f"{shown(wanted)}. {_scale_rule(finite)}"
                )
    return "Over 160 steps, your scale and the lab's `DynamicLossScale` never part."


def _scale_rule(finite: bool) -> str:
    if not finite:
        return "An overflow halves it, but never below 1."
    return (
        "It doubles on the `period`-th finite step in a row. The count starts again after a "
        "doubling, and after an overflow."
    )


loss_scale = Step(
    "LossScale",
    _test_loss_scale,
    [
        "`np.isfinite(g).all()` is false if `g` holds an inf or a NaN. Ask it of every gradient.",
        "Keep a count of the finite steps in a row. Both halving and doubling set it back to 0.",
    ],
)


def _test_scaled_train_step(framework: Framework) -> str:
    w = framework.Tensor(_WEIGHT.copy())
    optimizer, loss_scale = NotingOptimizer([w]), framework.LossScale(2.0**30, 2)
    loss_of = functools.partial(_narrow_loss, framework, w)
    tiny = 2.0**-30
    # Each step's factor, and the power of two that the scale is after it.
    for factor, power in (tiny, 30), (tiny, 31), (1.0, 30), (np.nan, 29), (tiny, 29), (tiny, 30):
        right, wanted = _in_the_lab(before := w.value.copy(), loss_scale.scale, 3.0, factor)
        is_finite = bool(np.isfinite(wanted).all())
        optimizer.given.clear()
        loss = framework.scaled_train_step(loss_of, optimizer, loss_scale, 3.0, factor)
        step = "a step with finite gradients" if is_finite else "a step whose gradients overflow"
        if not is_finite and (optimizer.given or not agree(w.value, before)):
            raise Mistake(
                f"On {step}, the optimizer must not be called. Even zeros would move Adam."
            )
        if is_finite:
            if len(optimizer.given) != 1:
                raise Mistake(
                    f"On {step}, the optimizer took {len(optimizer.given)} steps, not one."
                )
            advice = (
                "It needs the true gradients, from a pass at the scale that the step began with."
            )
            expect(
                "The list that the optimizer gets",
                optimizer.given[0],
                wanted[None],
                advice,
                tolerance=1e-2,
            )
        if not close(loss_scale.scale, 2.0**power):
            raise Mistake(
                f"After {step}, the scale is {shown(loss_scale.scale)} and not 2**{power}. The "
                "loss scale must hear of every step, and only once."
            )
        advice = "Return the true loss, whether or not the step is skipped."
        expect(f"On {step}, the loss", as_number("scaled_train_step", loss), right, advice)
    return "That was the last piece. Your framework trains in mixed precision."


scaled_train_step = Step(
    "scaled_train_step",
    _test_scaled_train_step,
    [
        "It is `train_step` with `scaled_value_and_grad`, at the scale `loss_scale.scale`.",
        "`loss_scale.update(gradients)` adjusts the scale, and tells you whether to take the step.",
    ],
)

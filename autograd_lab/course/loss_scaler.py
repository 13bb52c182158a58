"""Notebook 12: the rule of a dynamic loss scale, and the order of one scaled step."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, Unanswered, close, filled
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.course.printing import show_warnings
from autograd_lab.course.scores import show_accuracies
from autograd_lab.views import palette
from autograd_lab.views.charts import stills
from autograd_lab.views.charts.labels import power_of_two

__all__ = ["clipping", "scaler", "show_accuracies", "show_chase", "show_warnings"]


def show_chase(adjust: Function, period: int) -> Picture:
    """Runs a scaler against made-up gradients, which shrink for a while and then jump."""
    steps = np.arange(600)
    ceilings = 2 ** np.interp(steps, [0, 380, 390, 600], [12.5, 19.5, 14.5, 16.5])
    scale, good_steps, used = 2.0**18, 0, []
    for ceiling in ceilings:
        used.append(float(scale))
        scale, good_steps = adjust(scale, good_steps, bool(scale <= ceiling), period)
    scales = np.array(used)
    skipped = scales > ceilings

    title = f"Your scaler skips {skipped.sum()} of {len(steps)} steps"
    figure, axes = new_plot(2.8, title)
    shade = palette.tint(palette.OVERFLOW, 0.15)
    axes.fill_between(steps, np.log2(ceilings), 22, color=shade, label="overflows")
    axes.step(steps, np.log2(scales), where="post", color=palette.BLUE, label="your scale")
    axes.plot(
        steps[skipped], np.log2(scales[skipped]), "X", ms=5, color=palette.RED, label="skipped"
    )
    axes.set_yticks(range(10, 23, 2), list(map(power_of_two, range(10, 23, 2))))
    axes.set(xlim=(-5, 600), ylim=(10, 22))
    axes.set_xlabel("step", **stills.FAINT)
    axes.legend(frameon=False, fontsize=8.5, loc="lower right", ncols=3)
    return Picture(figure, f"{title}.")


def _judge_scaler(adjust: Function) -> str:
    def after(scale: float, good_steps: int, finite: bool, period: int = 3) -> tuple[Any, Any]:
        result = filled(adjust(scale, good_steps, finite, period))
        if not isinstance(result, tuple | list) or len(result) != 2:
            outcome = "a finite step" if finite else "an overflow"
            raise Mistake(f"Return `scale, good_steps`. After {outcome} you return {result!r}.")
        return result[0], result[1]

    states = [
        (2.0**k, count, period)
        for k in (0, 1, 15, 30)
        for period in (1, 2, 2000)
        for count in {0, period // 2, period - 1}
    ]
    if all(
        after(s, n, finite, period) == (s, n) for s, n, period in states for finite in (True, False)
    ):
        raise Unanswered("The scale never moves yet. Write the rule, then run this cell again.")
    scale, count = after(8.0, 1, False)
    if scale != 4:
        raise Mistake(f"An overflow at a scale of 8 must halve it, but you go to {scale:g}.")
    if count != 0:
        raise Mistake(
            "An overflow must set `good_steps` back to 0. Otherwise the scale can grow straight "
            "back to the value that has just failed."
        )
    if after(1.0, 0, False)[0] != 1:
        raise Mistake(
            "The scale drops below 1. If the NaN has another cause, it would go on halving until "
            "it was 0, and then unscaling divides by 0."
        )
    scale, count = after(8.0, 0, True)
    if scale != 8:
        raise Mistake("The scale changes after one finite step. It must wait for `period` of them.")
    if count != 1:
        raise Mistake("A finite step must add 1 to `good_steps`, or the scale can never grow.")
    for period in 3, 5:
        _judge_growth(after, period)
    for scale, count, period in states:
        grown = (2 * scale, 0) if count + 1 == period else (scale, count + 1)
        for finite, right in (True, grown), (False, (max(scale / 2, 1), 0)):
            if (found := after(scale, count, finite, period)) != right:
                call = f"adjust({scale:g}, {count}, {finite}, {period})"
                raise Mistake(f"`{call}` should give {right}, but gives {found}.")
    return (
        "That is the whole rule of `DynamicLossScale`. PyTorch's `GradScaler` has the same one, "
        "without the floor of 1. Run the next cell to watch it work."
    )


def _judge_growth(after: Callable[..., tuple[Any, Any]], period: int) -> None:
    scale, count = 8.0, 0
    for step in range(1, period + 3):
        scale, count = after(scale, count, True, period)
        if scale == 8:
            continue
        if step != period:
            raise Mistake(
                f"With `period={period}` your scale grows after {step} finite steps. Count this "
                "step first, and then compare the count with `period`."
            )
        if scale != 16:
            raise Mistake(f"When it grows, a scale of 8 must double, but you go to {scale:g}.")
        if count != 0:
            raise Mistake("After growing, set `good_steps` back to 0, so that a new wait begins.")
        return
    raise Mistake(
        f"With `period={period}` your scale does not grow. It would stay low for ever after one "
        "bad batch."
    )


scaler = Exercise(
    _judge_scaler,
    hints=[
        "There are three cases: an overflow, a finite step that completes the period, and any "
        "other finite step.",
        "Whenever the scale changes, in either direction, the count starts again from 0.",
    ],
    solution="""
        def adjust(scale, good_steps, finite, period):
            if not finite:
                return max(scale / 2, 1), 0
            if good_steps + 1 >= period:
                return scale * 2, 0
            return scale, good_steps + 1
    """,
)


def _judge_clipping(prepare: Function) -> str:
    def prepared(values: list[float], scale: float, max_norm: float) -> Any:
        """The answer for these true gradients, which are spread over two arrays."""
        result = prepare([np.array([scale * value], "f4") for value in values], scale, max_norm)
        return None if result is None else np.concatenate([np.ravel(g) for g in filled(result)])

    result = prepared([3, 4], 1024.0, 1.0)
    if result is None:
        raise Mistake("These gradients are finite, but you return `None`, which skips the step.")
    if close(result, [0.6 / 1024, 0.8 / 1024]):
        skips = any(prepared([bad, 1], 1024.0, 1.0) is None for bad in (math.inf, math.nan))
        raise (Mistake if skips else Unanswered)(
            "The true gradients [3, 4], clipped to length 1, should be [0.6, 0.8]. They come out "
            "1,024 times shorter: the clip sees them while they are still scaled."
        )
    if close(result, [1, 1]):
        raise Mistake(
            "You clip each array or element alone, which turns the gradient. Use their joint norm."
        )
    if not close(result, [0.6, 0.8]):
        raise Mistake(f"[3, 4], clipped to length 1, should be [0.6, 0.8], but you give {result}.")
    result = prepared([3, 4], 1024.0, 10.0)
    if close(result, [6, 8]):
        raise Mistake(
            "[3, 4] is already shorter than 10, but comes out as [6, 8]. Either the clip stretches "
            "short gradients, or they were never unscaled."
        )
    if not close(result, [3, 4]):
        raise Mistake(f"[3, 4] is shorter than 10, so it must not change, but you give {result}.")
    if not close(prepared([0, 0], 1024.0, 1.0), [0, 0]):
        raise Mistake("A gradient of zeros must stay zeros. Do you divide by its norm?")
    for values in [math.inf, 1], [1, math.nan], [1, -math.inf]:
        if prepared(values, 1024.0, 1.0) is not None:
            raise Mistake(
                f"The gradients {values} get through, and would ruin the weights. Return `None` "
                "unless every element of every array is finite: neither inf nor NaN."
            )
    _judge_whole_arrays(prepare)
    return (
        "Unscale, check, clip. Now the update does not depend on the loss scale, which is the test "
        "for any code that touches gradients: clipping, weight decay or logging."
    )


def _judge_whole_arrays(prepare: Function) -> None:
    rng, shapes = np.random.default_rng(0), [(3, 4), (4,), (2, 2, 3)]
    for scale, share in (1.0, 0.3), (8.0, 0.9), (2.0**16, 1.1), (2.0**16, 0.01):
        true = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
        max_norm = share * math.hypot(*map(np.linalg.norm, true))
        found = prepare([g * scale for g in true], scale, max_norm)
        if found is None or [np.shape(g) for g in found] != shapes:
            raise Mistake(
                f"For finite arrays of shapes {shapes}, return a list of the same shapes."
            )
        if not all(close(g, x * min(share, 1)) for g, x in zip(found, true, strict=True)):
            raise Mistake(
                f"Arrays of many elements come out wrong, at a scale of {scale:g}. The norm is the "
                "root of the sum of the squares of every element of every array."
            )
    for place, bad in itertools.product(range(len(shapes)), (math.inf, -math.inf, math.nan)):
        gradients = [np.ones(shape, np.float32) for shape in shapes]
        gradients[place].flat[-2] = bad
        if prepare(gradients, 1024.0, 1.0) is not None:
            raise Mistake(f"One {bad} among finite elements gets through. Look at every element.")


clipping = Exercise(
    _judge_clipping,
    hints=[
        "`max_norm` is a limit on the true gradient. Which gradient is `norm` measuring?",
        "Clipping cannot repair an overflow: `inf * (1 / inf)` is NaN. Look for it with "
        "`np.isfinite(g).all()`, in every array.",
    ],
    solution="""
        def prepare(scaled_gradients, scale, max_norm):
            gradients = [g / scale for g in scaled_gradients]
            if not all(np.isfinite(g).all() for g in gradients):
                return None
            norm = np.sqrt(sum(np.sum(g * g) for g in gradients))
            if norm > max_norm:
                gradients = [g * (max_norm / norm) for g in gradients]
            return gradients
    """,
)

"""Notebook 11: gradients that underflow, and the loss scales that save them."""

import math
from collections.abc import Mapping

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, Unanswered, filled
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.course.printing import show_warnings
from autograd_lab.course.scores import show_accuracies
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

__all__ = ["exercise", "show_accuracies", "show_error_by_scale", "show_warnings"]

_CEILING = 65504
_GAP = 2.0**-24
_FLOOR = 100 * _GAP / 2  # Half a gap is 1% of this.
_EXPONENTS = range(41)


def show_error_by_scale(errors: Mapping[float, float], predicted: list[float]) -> Picture:
    """The gradient's measured error at each loss scale, over the scales that were predicted."""
    figure, axes = new_plot(3.0, "The worst error of any weight's gradient in float16")
    exponents, values = np.log2(list(errors)), np.array(list(errors.values()), float)
    finite = np.isfinite(values)
    axes.semilogy(exponents[finite], values[finite], ".-", color=palette.BLUE, label="measured")
    axes.plot(exponents[~finite], [2] * (~finite).sum(), "X", color=palette.RED, label="inf or NaN")
    axes.axhline(0.01, color=palette.MUTED, linestyle=":", linewidth=1)
    if predicted:
        marks = np.log2(predicted), [2e-4] * len(predicted)
        axes.plot(*marks, "s", color=palette.GREEN, label="you predict: safe")
    stills.power_axis(axes, exponents.min() - 1, exponents.max() + 1)
    axes.set_yticks([1e-4, 1e-3, 1e-2, 0.1, 1], ["0.01%", "0.1%", "1%", "10%", "100%"])
    axes.set_xlabel("loss scale", **stills.FAINT)
    axes.minorticks_off()
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8.5)
    safe = exponents[values < 0.01]
    span = f"from 2**{safe.min():.0f} to 2**{safe.max():.0f}" if safe.size else "at no scale"
    return Picture(figure, f"The measured error is under 1% {span}.")


def _judge(is_safe: Function) -> str:
    def accepted(small: float, large: float) -> list[int]:
        answers = [filled(is_safe(2.0**k, small, large)) for k in _EXPONENTS]
        if not all(np.ndim(answer) == 0 and answer in (0, 1) for answer in answers):
            raise Mistake("Return `True` or `False`.")
        return [k for k in _EXPONENTS if answers[k]]

    found = accepted(small := 2.0**-30, large := 2.0**-6)
    if found == accepted(1e-30, 1e30) == list(_EXPONENTS):
        raise Unanswered("Every scale still counts as safe. Write the two conditions.")
    if found == list(_EXPONENTS):
        raise Mistake("You accept a scale that meets only one condition. It must meet both.")
    if not found:
        raise Mistake(
            "For gradients from 2**-30 to 2**-6 you accept no scale, but there are several. In the "
            "backward pass each gradient is multiplied by the scale: test `scale * small` and "
            "`scale * large`."
        )
    _judge_lowest(found[0], small)
    _judge_highest(found[-1], large)
    # Just inside and just outside each limit.
    near = [(_FLOOR * factor / 2**9, 1e-3) for factor in (0.97, 1.03)]
    near += [(1e-3, _CEILING * factor / 2**9) for factor in (0.999, 1.001)]
    for small, large in (3e-10, 0.05), (1e-3, 20.0), (1e-12, 1.0), (0.1, 1e5), *near:
        right = [k for k in _EXPONENTS if _FLOOR / small <= 2**k <= _CEILING / large]
        if accepted(small, large) != right:
            span = f"2**{right[0]} to 2**{right[-1]}" if right else "none at all"
            raise Mistake(
                f"For gradients from {small:.4g} to {large:.4g} the safe scales are {span}, and "
                "you say otherwise. Use the arguments, and the limits as the exercise gives them."
            )
    return (
        "A scale slides all the gradients together, so they must span less than float16 does: "
        "about 34 powers of two. If they span more, no scale is safe."
    )


def _judge_lowest(exponent: int, small: float) -> None:
    lifted = 2**exponent * small
    if exponent == 0:
        raise Mistake("You accept a scale of 1 for a gradient of 2**-30, which float16 makes 0.")
    if lifted < _FLOOR:
        raise Mistake(
            f"You accept a scale that lifts `small` to 2**{math.log2(lifted):.0f}. There the gap "
            f"is 2**-24, so rounding can change it by {min(_GAP / 2 / lifted, 1):.0%}. Not being 0 "
            "is not enough: the error must be under 1%."
        )
    if lifted > 2 * _FLOOR:
        raise Mistake(
            f"Too strict: you ask for `small` to reach 2**{math.log2(lifted):.0f}. Subnormal "
            "numbers will do, since rounding changes one by at most half of the gap 2**-24."
        )


def _judge_highest(exponent: int, large: float) -> None:
    lifted = 2**exponent * large
    if lifted == 2**16:
        raise Mistake("Very nearly: float16 ends at 65504, so 2**16 itself is already inf.")
    if lifted > _CEILING:
        raise Mistake("You accept a scale at which `large` overflows. There is a ceiling as well.")
    if 2 * lifted <= _CEILING:
        raise Mistake(f"Too strict: you stop when `large` reaches {lifted:g}. It may reach 65504.")


exercise = Exercise(
    _judge,
    hints=[
        "During the backward pass, float16 has to hold `scale * small` and `scale * large`. One "
        "must clear the floor, and the other must stay under the ceiling.",
        "Rounding changes a number by at most half of the gap, which is 2**-25. How large must the "
        "number be for that to be 1% of it?",
    ],
    solution="""
        def is_safe(scale, small, large):
            clears_the_floor = 2**-25 <= 0.01 * scale * small
            under_the_ceiling = scale * large <= 65504
            return clears_the_floor and under_the_ceiling
    """,
)

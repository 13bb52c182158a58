"""The picture and the exercise of notebook 01."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, close, filled
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

_COLOURS = {"float16": palette.ORANGE, "float32": palette.BLUE, "float64": palette.PURPLE}
_STEPS = 10.0 ** np.linspace(-17, 0, 137)
_POINTS = np.linspace(1, 2, 401)  # One point alone gives a jagged line, from lucky roundings.
_TOLERANCE = 5


def _cube(x: Any) -> Any:
    return x * x * x


def typical_error(difference: Function, dtype: str, step: float) -> float:
    """The median relative error of `difference(f, x, h)` for the slope of x³, from x = 1 to 2."""
    x = _POINTS.astype(dtype)
    exact = 3 * x.astype(np.float64) ** 2
    with np.errstate(all="ignore"):
        estimate = np.asarray(difference(_cube, x, x.dtype.type(step)))
    # A step that rounds to zero gives 0/0, which is as useless as an answer of 0.
    return float(np.median(np.nan_to_num(np.abs(estimate / exact - 1), nan=1.0)))


def error_against_step(difference: Function, guess: Any = None) -> Picture:
    """The error of `difference` for each step and dtype. `guess(eps)` is marked if solved."""
    figure, axes = new_plot(3.7, "Relative error in the slope of x³")
    findings = []
    for dtype, colour in _COLOURS.items():
        errors = np.array([typical_error(difference, dtype, step) for step in _STEPS])
        errors = np.maximum(errors, 1e-17)
        best, digits = _STEPS[errors.argmin()], round(-math.log10(errors.min()))
        label = f"{dtype}: {digits} digits at best"
        axes.loglog(_STEPS, errors, color=colour, linewidth=2, label=label)
        axes.plot(best, errors.min(), "o", color=colour, markeredgecolor=palette.INK, zorder=3)
        findings.append(f"{digits} in {dtype}")
        if guess and _is_step(step := guess(float(np.finfo(dtype).eps))):
            axes.axvline(float(step), color=colour, linestyle="--", linewidth=1)
    axes.set_xlim(_STEPS[0], 2)
    axes.legend(frameon=False, fontsize=9, loc="lower left", labelcolor=palette.INK)
    axes.minorticks_off()
    axes.set_xlabel("← rounding dominates          step h          curvature dominates →")
    axes.xaxis.label.set(**stills.TEXT)
    return Picture(figure, f"A V for each dtype. Correct digits at best: {', '.join(findings)}.")


def _is_step(h: Any) -> bool:
    return np.ndim(h) == 0 and np.asarray(h).dtype.kind in "fi" and 0 < float(h) < math.inf


def _judge(best_step: Callable[[float], Any]) -> str:
    epsilons = [float(np.finfo(dtype).eps) for dtype in ("float32", "float64", "float16")]
    epsilons += (10 ** np.random.default_rng(0).uniform(-15, -4, 8)).tolist()
    steps = [filled(best_step(eps)) for eps in epsilons]
    if not all(map(_is_step, steps)):
        raise Mistake(f"`best_step` should return one positive number, but gave `{steps[0]!r}`.")
    power = math.log(steps[0] / steps[1]) / math.log(epsilons[0] / epsilons[1])
    if abs(power) < 0.02:
        raise Mistake("Your step is the same for every dtype, but each V has its own lowest point.")
    if abs(power - 1 / 2) < 0.02:
        raise Mistake(
            "`eps ** (1 / 2)` is the best step for the one-sided difference. Here the curvature "
            "error is h², not h, so you can afford a larger step."
        )
    if close(steps, np.divide(epsilons, 3), atol=0):
        raise Mistake("`eps ** 1 / 3` is `(eps ** 1) / 3`. Put the exponent in brackets.")
    for eps, step in sorted(zip(epsilons, map(float, steps), strict=True)):
        if step < eps ** (1 / 3) / _TOLERANCE:
            raise Mistake(
                f"For eps = {eps:.0e} you chose {step:.0e}, which is too small: the rounding error "
                f"eps / h is {eps / step:.0e}, but the curvature error h² is only {step**2:.0e}."
            )
        if step > eps ** (1 / 3) * _TOLERANCE:
            raise Mistake(
                f"For eps = {eps:.0e} you chose {step:.0e}, which is too large: the curvature "
                f"error h² is {step**2:.0e}, but the rounding error is only {eps / step:.0e}."
            )
    return "At the cube root of eps you keep two thirds of the digits, where before you kept half."


exercise = Exercise(
    _judge,
    hints=[
        "One error falls as h grows and the other rises, so their sum is least roughly where the "
        "two are equal.",
        "Solve h² = eps / h for h.",
    ],
    solution="""
        def best_step(eps):
            return eps ** (1 / 3)  # Here h**2 equals eps / h.
    """,
)

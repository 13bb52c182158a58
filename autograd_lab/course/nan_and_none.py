"""The picture and the exercise of notebook 05."""

from typing import Any

import numpy as np

import autograd_lab as al
from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, close, filled
from autograd_lab.course.picture import Picture
from autograd_lab.views import palette
from autograd_lab.views.charts import stills


def show_value_and_gradient(f: Function, low: int, high: int) -> Picture:
    """An elementwise `f` and its gradient in float32, shaded where they are not finite."""
    x = np.arange(low, high + 1, dtype=np.float32)
    value, pull_back = al.vjp(f, x)
    curves = {"value": value.numpy(), "gradient": pull_back(np.ones_like(x))[0].numpy()}
    figure = stills.new_figure(2.3)
    findings = []
    for axes, colour, (name, y) in zip(
        figure.subplots(1, 2), (palette.VALUE, palette.GRADIENT), curves.items(), strict=True
    ):
        broken = ~np.isfinite(y)
        state = "is finite"
        if broken.any():
            state = f"is {y[broken][0]} from x = {x[broken][0]:g} to {x[broken][-1]:g}"
            state = state.replace("nan", "NaN")
        findings.append(f"The {name} {state}")
        stills.tidy(axes, findings[-1]).set_xlim(low, high)
        axes.plot(x, stills.gaps(y), color=colour, linewidth=2)
        shade = {"facecolor": palette.tint(palette.RED, 0.2), "edgecolor": palette.RED}
        across = axes.get_xaxis_transform()
        axes.fill_between(x, 0, 1, broken, transform=across, hatch="//", linewidth=0, **shade)
    return Picture(figure, ". ".join(findings) + ".")


# Round numbers first, for the messages. Then all that lie between, where a formula may switch.
_ROUND = [-2, 0.5, 3, 0, 100, 1000, -100, -1000]
_POINTS = np.concatenate([_ROUND, np.arange(-120, 120, 0.25), np.arange(-990, 999, 30)], dtype="f4")


def _judge(softplus: Function) -> str:
    x, wide = al.constant(_POINTS), _POINTS.astype(np.float64)
    values = np.logaddexp(0, wide)
    slopes = np.exp(wide - values)
    if isinstance(found := filled(softplus(x)), tuple):
        raise Mistake("Keep `@al.custom_gradient` on a function that returns a rule too.")
    _compare("value", found, values, "Rewrite it so that `exp` only ever sees `-abs(x)`.")
    if not close(softplus(al.constant(-20.0)), np.logaddexp(0, -20), atol=0):
        raise Mistake(
            "At x = -20 the value should be 2.1e-09, but `1 + 2.1e-09` rounds to 1 in float32. "
            "`anp.log1p(y)` computes log(1 + y) without forming that sum."
        )
    upstream = np.resize(np.array([2, -3, 0.5], "f4"), len(_POINTS))
    (gradient,) = al.vjp(softplus, x)[1](upstream)
    if close(gradient, slopes):
        raise Mistake(
            "That is the right slope, but you dropped the upstream gradient. Multiply by `g`, or "
            "the chain rule stops at your function."
        )
    _compare("gradient", gradient / upstream, slopes, "It holds inf / inf, or inf * 0.")
    return "The value and the gradient now hold from -1000 to 1000."


def _compare(name: str, found: Any, wanted: np.ndarray, if_overflow: str) -> None:
    if np.shape(found) != wanted.shape:
        raise Mistake(f"The {name} should have the shape of `x`: one for each element.")
    for x, got, right in zip(_POINTS, np.asarray(found), wanted, strict=True):
        if not np.isfinite(got):
            raise Mistake(f"At x = {x:g} the {name} is {got}, as `exp` overflowed. {if_overflow}")
        if not close(got, right):
            raise Mistake(f"At x = {x:g} the {name} is {got:.4g}, but should be {right:.4g}.")


exercise = Exercise(
    _judge,
    hints=[
        "For x > 0, take eˣ out of the sum: log(1 + eˣ) = x + log(1 + e⁻ˣ). `anp.maximum(x, 0)` "
        "and `anp.abs(x)` let one formula serve both signs.",
        "The slope is eˣ / (1 + eˣ), which is inf / inf for a large x. Divide top and bottom by "
        "eˣ. An inf in a denominator alone does no harm, because 1 / inf is 0.",
    ],
    solution="""
        @al.custom_gradient
        def softplus(x):
            value = anp.maximum(x, 0) + anp.log1p(anp.exp(-anp.abs(x)))

            def backward(g):
                return g / (1 + anp.exp(-x))

            return value, backward
    """,
)

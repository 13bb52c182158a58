"""The pictures and the exercise of notebook 04."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import autograd_lab as al
from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, close, filled
from autograd_lab.course.grids import blank_page, draw_grid, write
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.views import palette
from autograd_lab.views.charts import stills


def show_jacobian(columns: Sequence[Any], rows: Sequence[Any]) -> Picture:
    """The Jacobian after each pass of forward mode, and after each pass of reverse mode."""
    by_columns, by_rows = np.array(columns).T, np.array(rows)
    outputs, inputs = by_rows.shape
    width, height = 3.5 + max(outputs, inputs) * (inputs + 1), 2 * (outputs + 1.3)
    figure, axes = blank_page(width, height, min(stills.WIDTH / width, 0.4))
    row_number, column_number = np.indices(by_rows.shape)
    for top, name, colour, jacobian, pass_number in (
        (1, "forward\nmode", palette.VALUE, by_columns, column_number),
        (outputs + 2.3, "reverse\nmode", palette.GRADIENT, by_rows, row_number),
    ):
        write(axes, 1.5, top + outputs / 2, name, color=colour, fontweight="bold")
        for done in range(pass_number.max() + 1):
            known = np.ma.masked_where(pass_number > done, jacobian)
            tint = np.select([pass_number == done, pass_number < done], [0.4, 0.1])
            draw_grid(axes, 3.5 + done * (inputs + 1), top, known, colour, f"pass {done + 1}", tint)
    agree = "They agree." if close(by_columns, by_rows) else "They differ."
    return Picture(figure, f"A Jacobian from {inputs} columns, and from {outputs} rows. {agree}")


def show_throw(path: Any, tangents: Any) -> Picture:
    """A ball's `path`, with an arrow that shows where five more degrees would move each point."""
    path, moves = np.asarray(path), np.asarray(tangents) * np.radians(5)
    figure, axes = new_plot(2.7, "Where each point moves if you aim 5° higher (metres)")
    axes.plot(*path.T, "o-", color=palette.MUTED, markersize=3, linewidth=1)
    axes.quiver(
        *path.T, *moves.T, color=palette.VALUE, angles="xy", scale_units="xy", scale=1, width=0.003
    )
    axes.plot(*(path + moves).T, ":", color=palette.VALUE, linewidth=1)
    axes.set_aspect("equal")
    across, up = moves[-1]
    return Picture(figure, f"The last point moves {across:+.1f} m across and {up:+.1f} m up.")


_SIZE = 200


def _judge(hvp: Function) -> str:
    rng = np.random.default_rng(0)
    x, v = rng.uniform(1, 2, _SIZE), rng.normal(size=_SIZE)
    sizes: list[int] = []

    def f(x: al.Tensor) -> al.Tensor:  # No polynomial, for which a difference could be exact.
        return al.numpy.exp(x).sum() + x.sum() ** 2 / 2

    def hessian_times(x: np.ndarray, v: np.ndarray) -> np.ndarray:
        return np.exp(x) * v + v.sum()

    gradient, wanted = np.exp(x) + x.sum(), hessian_times(x, v)
    with al.op_callback(lambda event: sizes.extend(output.size for output in event.outputs)):
        found = filled(hvp(f, al.constant(x), al.constant(v)))
    if isinstance(found, tuple | list) and len(found) == 1:
        raise Mistake("That is a tuple, with a gradient for each argument. Take `[0]` of it.")
    if isinstance(found, tuple):
        raise Mistake("`al.jvp` returns a pair: the value, then its tangent. Return the tangent.")
    if close(found, gradient):
        raise Mistake("That is the gradient itself. You want how it changes along `v`.")
    if close(found, gradient @ v):
        raise Mistake("That is the slope of `f` along `v`. Take the slope of `al.grad(f)` instead.")
    if close(found, hessian_times(v, x)):
        raise Mistake("`x` and `v` are swapped: `x` is the point, and `v` the direction.")
    if close(found, hessian_times(x, np.ones(_SIZE))):
        raise Mistake("You never use `v`: that is the Hessian times a vector of ones.")
    if not close(found, wanted, rtol=1e-2, atol=1e-2):
        raise Mistake(f"For a function of {_SIZE} variables, that is not the Hessian times `v`.")
    if max(sizes) >= _SIZE**2 or len(sizes) > 2 * _SIZE:
        raise Mistake(
            f"The numbers are right, but you built the whole Hessian: {_SIZE**2:,} entries, to get "
            f"{_SIZE}. One forward pass along `v` gives the product directly."
        )
    if not close(found, wanted, rtol=1e-12, atol=1e-12):
        raise Mistake(
            "That is near, but not exact in float64. Is it a finite difference of gradients, or "
            "computed in float32? `al.jvp` has no such error."
        )
    return "You measured curvature at the price of a few gradients, and never built the Hessian."


exercise = Exercise(
    _judge,
    hints=[
        "The Hessian of `f` is the Jacobian of `al.grad(f)`, which is a function like any other.",
        "Which transform gives a Jacobian times a vector? It takes its arguments as tuples, "
        "`(x,)` and `(v,)`, and returns a pair.",
    ],
    solution="""
        def hvp(f, x, v):
            gradient, product = al.jvp(al.grad(f), (x,), (v,))
            return product
    """,
)

"""The pictures and the exercises of notebook 03."""

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, close, filled
from autograd_lab.course.grids import blank_page, draw_arrow, draw_grid
from autograd_lab.course.picture import Picture
from autograd_lab.dtypes import Array, Shape
from autograd_lab.engine import Operand
from autograd_lab.ops.reductions import Axes
from autograd_lab.views.palette import GRADIENT, VALUE


def show_both_ways(
    x: Operand, y: Operand, g: Operand, x_gradient: Operand, *, forward: str, backward: str
) -> Picture:
    """An op from `x` to `y`, over its rule from `g` to `x_gradient`. All are 1-D or 2-D."""
    x, y, g, x_gradient = (np.atleast_2d(np.asarray(a)) for a in (x, y, g, x_gradient))
    rows, gap = max(len(x), len(y)), 5
    width, height = x.shape[1] + y.shape[1] + gap + 4, 2 * (rows + 1.2)
    figure, axes = blank_page(width, height, 0.34)
    start = 2 + x.shape[1]
    ends = start + 0.4, start + gap - 0.4
    for middle, colour, left, right, titles, label, arrow in (
        (1 + rows / 2, VALUE, x, y, ("input", "output"), forward, ends),
        (2.2 + 1.5 * rows, GRADIENT, x_gradient, g, ("its gradient", "g"), backward, ends[::-1]),
    ):
        for corner, values, title in zip((2, start + gap), (left, right), titles, strict=True):
            tint = 0.25 * ((values != 0) | (colour == VALUE))
            draw_grid(axes, corner, middle - len(values) / 2, values, colour, title, tint)
        draw_arrow(axes, *arrow, middle, colour, label)
    found = np.round(x_gradient.astype(float), 3).squeeze().tolist()
    return Picture(figure, f"Forward: {forward}. Backward: {backward}, which gives {found}.")


def _two_arrays(rule: Function, *arguments: np.ndarray) -> list[np.ndarray]:
    found = filled(rule(*[argument.copy() for argument in arguments]))
    if not isinstance(found, tuple | list) or len(found) != 2:
        raise Mistake("A rule returns a pair: one gradient for each of the op's two inputs.")
    return [np.asarray(gradient) for gradient in found]


# In the second a wrong axis still fits. From the seventh on, both inputs are copied.
_BROADCASTS: list[tuple[Shape, Shape]] = [
    *[((4, 3), (4, 3)), ((3, 3), (3,)), ((4, 3), (3,)), ((4, 3), (4, 1)), ((4, 3), ())],
    *[((2, 4, 3), (4, 1)), ((4, 1), (1, 3)), ((2, 1, 3), (4, 1)), ((3, 1), (3,)), ((), ())],
    *[((2, 5, 4, 3), (3,)), ((2, 4, 3), (1, 4, 1)), ((1, 3), (3,)), ((4, 3), (1,))],
]


def _judge_add(add_backward: Function) -> str:
    rng = np.random.default_rng(0)
    for shapes in _BROADCASTS + [pair[::-1] for pair in _BROADCASTS]:
        g, x, y = (rng.normal(size=shape) for shape in (np.broadcast_shapes(*shapes), *shapes))
        for name, shape, found in zip(
            "xy", shapes, _two_arrays(add_backward, g, x, y), strict=True
        ):
            padded = (0,) * (g.ndim - len(shape)) + shape
            axes = tuple([axis for axis, size in enumerate(g.shape) if size != padded[axis]])
            subject = f"For shapes {x.shape} + {y.shape}, the gradient of `{name}`"
            _judge_unbroadcast(subject, found, g, shape, axes)
    return "Whatever was copied on the way forward is summed on the way back."


def _judge_unbroadcast(subject: str, found: Array, g: Array, shape: Shape, axes: Axes) -> None:
    wanted = g.sum(axis=axes).reshape(shape)
    if close(found, wanted):
        return
    if close(found, np.ones_like(g).sum(axis=axes).reshape(shape)):
        raise Mistake(f"{subject} ignores `g`: you dropped the upstream gradient.")
    if found.shape != shape and close(found.ravel(), wanted.ravel()):
        raise Mistake(
            f"{subject} has the right numbers in shape {found.shape}, not {shape}. An axis of "
            "length 1 stays (`keepdims=True`), and an axis that broadcasting added goes."
        )
    if found.size > wanted.size:
        raise Mistake(
            f"{subject} has shape {found.shape}, not {shape}: an unbroadcast is missing. Sum over "
            "every axis along which that input was copied."
        )
    if close(found, g.mean(axis=axes).reshape(shape)):
        raise Mistake(f"{subject} is the mean over the copies. Each use counts in full: sum them.")
    raise Mistake(
        f"{subject} should be `g` summed over the axes {axes}. Broadcasting lines shapes up from "
        "the right, so the axes that it adds are the first ones."
        if axes
        else f"{subject} should be `g` itself: nothing was copied, and the slope of a sum is 1."
    )


add_exercise = Exercise(
    _judge_add,
    hints=[
        "Write a helper `unbroadcast(g, shape)`, and use it for both inputs.",
        "Broadcasting copies in two ways. It adds axes at the front: sum those away while `g.ndim "
        "> len(shape)`. It stretches axes of length 1: sum those with `keepdims=True`.",
    ],
    solution="""
        def unbroadcast(g, shape):
            while g.ndim > len(shape):  # Axes that were added at the front.
                g = g.sum(axis=0)
            stretched = tuple(axis for axis, length in enumerate(shape) if length == 1)
            return g.sum(axis=stretched, keepdims=True)


        def add_backward(g, x, y):
            return unbroadcast(g, x.shape), unbroadcast(g, y.shape)
    """,
)


def _judge_matmul(matmul_backward: Function) -> str:
    rng = np.random.default_rng(0)
    # Square matrices come first, since any product of them runs and so can be recognised.
    for n, k, m in (3, 3, 3), (2, 3, 4), (5, 2, 3), (1, 4, 2), (3, 1, 2), (2, 3, 1):
        g, x, w = (rng.normal(size=shape) for shape in [(n, m), (n, k), (k, m)])
        found, wanted = _two_arrays(matmul_backward, g, x, w), [g @ w.T, x.T @ g]
        if close(found[0], wanted[1]) and close(found[1], wanted[0]):
            raise Mistake("The two gradients are swapped: return that of `x` first.")
        for name, got, right in zip("xw", found, wanted, strict=True):
            if not close(got, right):
                fault = _matmul_fault(name, got, g, x, w) if n == k == m else None
                fault = fault or f"is wrong for shapes {x.shape} @ {w.shape}"
                raise Mistake(f"The gradient of `{name}` {fault}.")
    return "One product forward costs two products backward: a training step costs about three."


def _matmul_fault(name: str, got: Array, g: Array, x: Array, w: Array) -> str | None:
    def rule(g: Array, other: Array) -> Array:
        return g @ other.T if name == "x" else other.T @ g

    own, other = (x, w) if name == "x" else (w, x)
    products = [a @ b for p in (g, g.T) for q in (other, other.T) for a, b in [(p, q), (q, p)]]
    faults = {
        "ignores `g`: you dropped the upstream gradient": [rule(g * 0 + 1, other), other, other.T],
        "lacks a transpose, which only square matrices let you get away with": [rule(g, other.T)],
        "is transposed: it must have that input's own shape": [rule(g, other).T],
        "has its factors in the wrong order, or the wrong one transposed": products,
        "uses `*`, which multiplies element by element, where `@` is needed": [
            g * other,
            g * other.T,
        ],
        f"uses `{name}` itself, but the slope of a product is the other factor": [rule(g, own)],
    }
    return next((text for text, ways in faults.items() if any(close(got, v) for v in ways)), None)


matmul_exercise = Exercise(
    _judge_matmul,
    hints=[
        "For plain numbers the answers would be `g * w` and `g * x`. For matrices, each is one "
        "matrix product of the same two factors.",
        "`x` is (n, k), `w` is (k, m) and `g` is (n, m). There is only one way to make an (n, k) "
        "out of `g` and `w`, and one way to make a (k, m) out of `g` and `x`.",
    ],
    solution="""
        def matmul_backward(g, x, w):
            return g @ w.T, x.T @ g
    """,
)

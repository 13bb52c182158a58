"""The steps of notebook 21: ops that change shapes, and a gradient check."""

import functools
from typing import Any

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.course.exercise import Mistake, filled
from autograd_lab.course.own.op_checks import FLOATS, Case, agree, case, check_op, expect
from autograd_lab.course.own.step import Framework, Step
from autograd_lab.course.own.tape_picture import tape_graph
from autograd_lab.course.own.training_pictures import show_templates
from autograd_lab.course.own.workbench import Workbench
from autograd_lab.dtypes import Array, Shape

__all__ = ["show_templates", "tape_graph"]

start = functools.partial(Workbench, 21)


def _random(shape: Shape, dtype: type = np.float64, seed: int = 0) -> Array:
    return np.asarray(np.random.default_rng([seed, *shape]).normal(size=shape), dtype)


@functools.cache
def _sums() -> list[Case]:
    square = "`g` lacks the axis that was summed. Put it back, with size 1, before you copy."
    cases = [case(anp.sum, [_random(shape)]) for shape in ((2, 3), (4,), ())]
    cases.append(case(anp.sum, [_random((2, 3))], None))
    # On a square, a gradient that is copied along the wrong axis still has the right shape.
    for shape in (2, 2), (2, 3), (5,), (3, 3, 3), (4, 1, 2):
        axes = range(-len(shape), len(shape))
        cases += [case(anp.sum, [_random(shape)], axis, rule_advice=square) for axis in axes]
    for dtype in FLOATS[1:]:
        cases += [case(anp.sum, [abs(_random((3, 4), dtype))], axis) for axis in (None, 1)]
    return cases


def _test_reduce_sum(framework: Framework) -> str:
    check_op(framework, "reduce_sum", _sums())
    return "A sum going forward is a copy going back."


reduce_sum = Step(
    "reduce_sum",
    _test_reduce_sum,
    [
        "Every element that went into a sum has slope 1, so it gets that sum's gradient: "
        "`np.broadcast_to` makes the copies.",
        "Broadcasting lines shapes up from the right. `np.expand_dims(g, axis)` puts the summed "
        "axis back first. With `axis=None` there is no need.",
    ],
)


@functools.cache
def _broadcasts() -> list[Case]:
    shapes: list[tuple[Shape, Shape]] = [((3,), (2, 3)), ((2, 1), (2, 3)), ((), (2, 3))]
    shapes += [((1, 3), (2, 3)), ((3,), (3, 3)), ((3, 1), (3, 3)), ((2, 3), (2, 3)), ((), ())]
    shapes += [((3,), (1, 3)), ((1,), (4, 5)), ((4, 1), (2, 4, 4)), ((1, 3, 1), (2, 2, 3, 3, 4))]
    advice = "Each element gets the sum of the gradients of all its copies."
    cases = [
        case(anp.broadcast_to, [_random(own)], shape, rule_advice=advice) for own, shape in shapes
    ]
    for dtype in FLOATS[1:]:
        cases.append(case(anp.broadcast_to, [_random((3, 1), dtype)], (2, 3, 2)))
    return cases


def _test_broadcast_to(framework: Framework) -> str:
    check_op(framework, "broadcast_to", _broadcasts())
    return "With that one op, `+`, `-`, `*` and `/` all broadcast, on both sides."


broadcast_to = Step(
    "broadcast_to",
    _test_broadcast_to,
    [
        "`np.broadcast_to` gives the value. The rule sums `g` over each axis that holds copies.",
        "There are two kinds. The first `len(shape) - x.value.ndim` axes are new: sum them away. "
        "Then sum where `x` has size 1, with `keepdims=True`.",
    ],
)


@functools.cache
def _products() -> list[Case]:
    sizes = [(2, 2, 2), (2, 3, 4), (1, 5, 1), (4, 1, 3), (8, 8, 8)]
    return [
        case(anp.matmul, [_random((n, k), dtype), _random((k, m), dtype, seed=1)])
        for dtype in FLOATS
        for n, k, m in sizes
    ]


def _test_matmul(framework: Framework) -> str:
    check_op(framework, "matmul", _products())
    return "One product forward, two back. That is why a backward pass costs about twice as much."


matmul = Step(
    "matmul",
    _test_matmul,
    [
        "For `(n, k) @ (k, m)`, `g` is `(n, m)`, and the two gradients are `(n, k)` and `(k, m)`.",
        "Each gradient is a product of `g` and the other input, transposed. Only one order fits.",
    ],
)


@functools.cache
def _rectified() -> list[Case]:
    cases = [case(_relu, [np.array([-2.0, 0.0, 0.25, 3.0])]), case(_relu, [np.array(-1.0)])]
    cases += [case(_relu, [_random((5, 6), dtype)]) for dtype in FLOATS]
    return cases


def _relu(x: al.Tensor) -> al.Tensor:
    return anp.where(x > 0, x, 0)


def _test_relu(framework: Framework) -> str:
    check_op(framework, "relu", _rectified())
    return "The gradient passes where the value did, and nowhere else."


relu = Step(
    "relu",
    _test_relu,
    [
        "`np.maximum` works on each element. Python's `max` and `if` do not.",
        "The slope is 1 where the input is above 0, and 0 elsewhere. `np.where` can choose.",
    ],
)


def _cubic(x: Any, np_like: Any = np) -> Any:
    """The second term ties the elements together, so that one left nudged spoils the others."""
    return np_like.sum(x**3) + np_like.sum(x) ** 2


def _test_numerical_gradient(framework: Framework) -> str:
    for array in _random((3,)), _random((2, 3)), _random(()), _random((2, 3, 2)).T:
        x = framework.Tensor(array.copy(order="K"))
        exact = al.grad(_cubic)(array, anp).numpy()
        for step in 0.5, 1e-4:
            found = framework.numerical_gradient(
                lambda x=x: framework.Tensor(_cubic(x.value)), x, step
            )
            if not agree(x.value, array, 1e-12):
                raise Mistake("`x.value` is not what it was. Put it back when you are done.")
            wanted = exact + step**2  # On a cubic, that is all the error of a central difference.
            advice = "Nudge one element at a time, by `step` each way."
            if agree(filled(found), 0 * wanted):
                advice = "`loss_of` reads `x.value`, so that is where the nudged numbers must be."
            elif agree(found, 2 * wanted):
                advice = "The two points lie `2 * step` apart."
            what = f"For an `x` of shape {array.shape} and a step of {step}, the result"
            expect(what, found, wanted, advice, tolerance=1e-6)
    return "Now you can test any op that you invent, with no lab to compare it with."


numerical_gradient = Step(
    "numerical_gradient",
    _test_numerical_gradient,
    [
        "`for index in np.ndindex(x.value.shape)` visits every element, whatever the shape.",
        "For each, set `x.value` to the original with that element raised, and read "
        "`loss_of().value`. Do the same with it lowered. At the end, put the original back.",
    ],
)

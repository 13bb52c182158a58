"""The steps of notebook 22: a layer, a loss, an optimizer and a training step."""

import functools
from typing import Any

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import optimizers
from autograd_lab.course.exercise import Mistake
from autograd_lab.course.own.op_checks import (
    Case,
    agree,
    case,
    check_op,
    expect,
    expect_dtype,
)
from autograd_lab.course.own.step import Framework, Step
from autograd_lab.course.own.tape_picture import tape_graph
from autograd_lab.course.own.training_checks import (
    NotingOptimizer,
    as_number,
    check_layer,
    lab_cross_entropy,
    weights_of,
)
from autograd_lab.course.own.training_pictures import record_gradients
from autograd_lab.course.own.workbench import Workbench
from autograd_lab.course.scores import show_accuracies
from autograd_lab.dtypes import Array

__all__ = ["record_gradients", "show_accuracies", "tape_graph"]

start = functools.partial(Workbench, 22)


@functools.cache
def _dense_cases() -> list[Case]:
    rng = np.random.default_rng(0)
    shapes = [[(rows, 4), (4, 3), (3,)] for rows in (5, 1)]
    arrays = [[rng.normal(size=shape).astype(np.float32) for shape in each] for each in shapes]
    return [case(lambda x, w, b: x @ w + b, each) for each in arrays]


def _test_dense(framework: Framework) -> str:
    def start_of(inputs: int, outputs: int, rng: np.random.Generator) -> list[Array]:
        return [
            w.value for w in weights_of(framework, "Dense", framework.Dense(inputs, outputs, rng))
        ]

    for inputs, outputs in (200, 40), (40, 200):
        matrix, bias = start_of(inputs, outputs, rng := np.random.default_rng(0))
        layer = f"In `Dense({inputs}, {outputs}, rng)`,"
        if matrix.shape != (inputs, outputs):
            raise Mistake(f"{layer} the matrix has shape {matrix.shape}, not {(inputs, outputs)}.")
        expect(f"{layer} the bias", bias, np.zeros(outputs))
        for what, value in ("matrix", matrix), ("bias", bias):
            expect_dtype(f"{layer} the {what}", value, np.float32, "NumPy's default is float64.")
        lacks_root = bool(abs(matrix.std() * inputs / 2 - 1) < 0.1)
        if abs(matrix.var() * inputs / 2 - 1) > 0.1 or abs(matrix.mean()) > 0.1 * matrix.std():
            raise Mistake(
                f"{layer} the matrix has mean {matrix.mean():.2g} and variance {matrix.var():.2g}, "
                f"not 0 and {2 / inputs:.2g}."
                + " The standard deviation is the variance's square root."
                * lacks_root
            )
        again, following = (
            start_of(inputs, outputs, x)[0] for x in (np.random.default_rng(0), rng)
        )
        if not np.array_equal(matrix, again) or np.array_equal(matrix, following):
            raise Mistake("Draw the matrix from `rng`, so that a seed decides the whole network.")
    layer = framework.Dense(4, 3, np.random.default_rng(0))
    for wanted in _dense_cases():
        check_layer(framework, "Dense", layer, wanted)
    return "A layer needs no backward rule: it is made of ops that have theirs."


dense = Step(
    "Dense",
    _test_dense,
    [
        "`rng.normal(scale=..., size=...)` takes a standard deviation, and gives float64. Use "
        "`.astype(np.float32)`, and wrap each array in a `Tensor`.",
        "In `__call__`, use the operators on the Tensors. The bias is broadcast for you.",
    ],
)


@functools.cache
def _cross_entropies() -> list[Case]:
    rng = np.random.default_rng(0)
    mean = "Go by the formulas, and take the mean over the rows: both are divided by their number."
    cases = [
        case(
            lab_cross_entropy,
            [rng.normal(0, 2, shape).astype(dtype)],
            rng.integers(shape[1], size=shape[0]),
            advice=mean,
        )
        for dtype in (np.float64, np.float32)
        for shape in ((2, 3), (1, 4), (5, 5), (40, 10))
    ]
    extreme = {
        "`exp` overflows. Subtract each row's largest logit first.": [[1000, 999], [1001, 1003]],
        "Shift each row by its own largest logit.": [[1000, 999], [-1000, -1002]],
        "The label's probability rounds to 0. Take its log without computing it: the shifted "
        "logit, less the log of the sum.": [[-1000, 1000], [1, 2]],
    }
    for advice, logits in extreme.items():
        cases.append(
            case(lab_cross_entropy, [np.array(logits, np.float32)], np.array([0, 1]), advice=advice)
        )
    return cases


def _test_cross_entropy(framework: Framework) -> str:
    check_op(framework, "cross_entropy", _cross_entropies())
    return "It agrees with the lab's, even where `exp` alone would overflow."


cross_entropy = Step(
    "cross_entropy",
    _test_cross_entropy,
    [
        "Subtract each row's maximum (`axis=1, keepdims=True`). The log of softmax is then the "
        "shifted logits, less the log of the sum of their exponentials.",
        "`np.arange(classes) == labels[:, None]` is true at each row's label. It picks the losses, "
        "and it is the 1 that the rule subtracts.",
        "The labels are not a Tensor and get no gradient, so `inputs` is `(logits,)`.",
    ],
)

_RATE = 0.05


@functools.cache
def _adam_run() -> tuple[list[Array], list[tuple[list[Array], list[Array]]]]:
    """The first weights, and for each step its gradients and the lab's weights after it."""
    rng = np.random.default_rng(0)
    first = [rng.normal(size=shape) for shape in ((2, 3), (2, 3), (4,))]
    sizes: list[Array] = [
        1.0,
        30.0,
        np.array([1e-8, 1e-7, 0, 1]),
    ]  # Epsilon tells only beside tiny gradients.
    weights, optimizer, steps = list(map(al.Variable, first)), optimizers.Adam(_RATE), []
    for step in range(1, 13):
        gradients = [rng.normal(size=w.shape) * size for w, size in zip(first, sizes, strict=True)]
        # The lab adds epsilon before the correction, as Keras does. This makes up for that.
        optimizer.epsilon = 1e-8 * (1 - 0.999**step) ** 0.5
        optimizer.apply_gradients(zip(map(al.constant, gradients), weights, strict=True))
        steps.append((gradients, [w.numpy() for w in weights]))
    return first, steps


def _test_adam(framework: Framework) -> str:
    first, steps = _adam_run()
    for dtype in np.float64, np.float32:
        weights = [framework.Tensor(w.astype(dtype)) for w in first]
        optimizer = framework.Adam(weights, _RATE)
        if list(getattr(optimizer, "weights", ())) != weights:
            raise Mistake("Keep the Tensors as `self.weights`: a training step asks for them.")
        for step, (gradients, after) in enumerate(steps, 1):
            given = [g.astype(dtype) for g in gradients]
            optimizer.step(given)
            if not all(agree(a, b, 1e-6) for a, b in zip(given, gradients, strict=True)):
                raise Mistake("`step` changed the gradients that it was given.")
            for place, (w, old, new) in enumerate(zip(weights, first, after, strict=True)):
                advice = _adam_advice(step, place, moved := w.value - old)
                what = f"After step {step}, the change in weight {place}"
                expect(what, moved, new - old, advice, tolerance=2e-4)
                advice = "`np.zeros(shape)` is float64, and so is `np.sqrt` of a Python number."
                expect_dtype(f"After a step, a {dtype.__name__} weight", w.value, dtype, advice)
    return "Twelve steps, and your weights are where the lab's Adam puts them."


def _adam_advice(step: int, place: int, moved: Array) -> str:
    if not np.any(moved):
        return "The weight did not move. Store its new array as the Tensor's `.value`."
    if place == 2 and step == 1:
        return "Some of its gradients are tiny or 0. Add 1e-8 after taking the square root."
    if place:
        return "Each weight has its own two averages, and `t` counts steps, not weights."
    if step == 1:
        return "At `t` = 1 the corrections make each element move by `rate`, against its gradient."
    return "The first step was right. Are both averages kept, and does `t` go up?"


adam = Step(
    "Adam",
    _test_adam,
    [
        "In `__init__`, make two lists with a `np.zeros_like(w.value)` for each weight, and a "
        "count of the steps.",
        "In `step`, raise the count once, before the loop over the weights. Keep the averages as "
        "they are, and the corrected ones in variables of their own.",
    ],
)


def _test_train_step(framework: Framework) -> str:
    def loss_of(w: Any, b: Any, x: float, y: float) -> Any:
        return (w * x + b - y) * w

    weights = [framework.Tensor(1.5), framework.Tensor(-0.5)]
    optimizer = NotingOptimizer(weights)
    for batch in (2.0, 1.0), (-3.0, 4.0):
        right, wanted = al.value_and_grad(loss_of, (0, 1))(*[w.value for w in weights], *batch)
        optimizer.given.clear()
        loss = framework.train_step(functools.partial(loss_of, *weights), optimizer, *batch)
        if len(optimizer.given) != 1:
            raise Mistake(f"The optimizer took {len(optimizer.given)} steps, and should take one.")
        expect("The list that the optimizer gets", optimizer.given[0], anp.stack(wanted).numpy())
        advice = "Return the loss from before the weights moved."
        expect("The loss", as_number("train_step", loss), right.numpy(), advice)
    return "Forward, backward, update. You have a deep learning framework."


train_step = Step(
    "train_step",
    _test_train_step,
    [
        "`value_and_grad` does most of it. The weights to ask it for are `optimizer.weights`.",
        "Pass the batch on as `*batch`, and hand the gradients to `optimizer.step`.",
    ],
)

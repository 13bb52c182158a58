"""What the checks of layers, losses and training steps share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import autograd_lab as al
from autograd_lab import nn
from autograd_lab.course.exercise import Mistake, filled
from autograd_lab.course.own.op_checks import (
    Case,
    expect,
    expect_dtype,
    expect_tensor,
    sent_back,
    shown,
)
from autograd_lab.course.own.step import Framework
from autograd_lab.dtypes import Array


def loss_and_gradients(name: str, result: object, count: int) -> tuple[Any, list[Any]]:
    """Takes apart what `value_and_grad` returned, or its scaled twin."""
    result = filled(result)
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not is_pair or not isinstance(result[1], tuple | list) or len(result[1]) != count:
        raise Mistake(
            f"`{name}` must return a pair: the loss, and a list with one gradient for each weight."
        )
    return as_number(name, result[0]), list(result[1])


def as_number(name: str, loss: Any) -> Any:
    if np.asarray(filled(loss)).dtype.kind != "f" or np.ndim(loss):
        raise Mistake(f"`{name}` must return the loss as a plain number, but gave {shown(loss)}.")
    return loss


def weights_of(framework: Framework, name: str, layer: object) -> Sequence[Any]:
    weights = getattr(layer, "weights", None)
    is_pair = isinstance(weights, list | tuple) and len(weights) == 2
    if weights is None or not is_pair or not all(isinstance(w, framework.Tensor) for w in weights):
        raise Mistake(
            f"A `{name}` needs `self.weights`: two Tensors, the matrix and then the bias."
        )
    return weights


def check_layer(framework: Framework, name: str, layer: Any, wanted: Case, **how: Any) -> None:
    """Gives the layer's weights new values, as an optimizer does, and then calls it."""
    x = framework.Tensor(wanted.arrays[0].copy())
    for w, value in zip(layer.weights, wanted.arrays[1:], strict=True):
        w.value = value.copy()
    with framework.Tape() as tape:
        output = expect_tensor(framework, f"{name}.__call__", layer(x))
    advice = wanted.advice or "It must be `x @ w + b`, with the values that the weights have now."
    expect_dtype(
        f"For {x.value.dtype} inputs, the output", output.value, wanted.value.dtype, advice
    )
    expect("After the weights were changed, the output", output.value, wanted.value, advice, **how)
    gradients = sent_back(tape, output, wanted.g)
    sources = {"input": x, "matrix": layer.weights[0], "bias": layer.weights[1]}
    for (what, source), value, right in zip(
        sources.items(), wanted.arrays, wanted.gradients, strict=True
    ):
        if source.value.dtype != value.dtype or not np.array_equal(source.value, value):
            raise Mistake(f"Calling the layer changed its {what}.")
        if source not in gradients:
            raise Mistake(
                f"No gradient reaches the {what}. Use ops on that Tensor, inside `__call__`: what "
                "you compute from its `.value`, or before the call, is not on the tape."
            )
        expect(f"The gradient of the {what}", gradients[source], right, **how)
        expect_dtype(f"The gradient of the {what}", gradients[source], right.dtype)


def lab_cross_entropy(logits: al.Tensor, labels: Array) -> al.Tensor:
    return nn.losses.SparseCategoricalCrossentropy(from_logits=True)(labels, logits)


class NotingOptimizer:
    """An optimizer that notes what it is given. It moves the weights, so that order tells."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self.weights, self.given = weights, list[list[Array]]()

    def step(self, gradients: Sequence[Array]) -> None:
        self.given.append([np.array(g) for g in gradients])
        for w in self.weights:
            w.value = w.value * 0.5


def lab_cast(x: al.Tensor, dtype: type) -> al.Tensor:
    return x.astype(dtype)

"""Cross-entropy straight from logits. Going through probabilities would underflow to log(0)."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.dtypes import INT64, Array, DTypeLike, Spec, as_dtype
from autograd_lab.dtypes.summation import add_up
from autograd_lab.engine.convert import as_tensor, promote, widen
from autograd_lab.engine.op import Op
from autograd_lab.engine.tensor import Operand, Tensor, as_operand, bind, with_dtype
from autograd_lab.ops import reductions
from autograd_lab.ops.activations import LOG_SOFTMAX, log_softmax, softmax, softplus
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.autocasting import full_precision
from autograd_lab.ops.axes import as_axis
from autograd_lab.ops.elementary import sigmoid
from autograd_lab.ops.elementwise import binary
from autograd_lab.ops.gathering import WRAP_INDEX
from autograd_lab.ops.shapes import batch_along_axis, expand_dims, with_axis_at, with_shape


def one_hot(
    indices: Operand, num_classes: int, dtype: DTypeLike = "float32", axis: int = -1
) -> Tensor:
    """A new axis with 1 at each index and 0 elsewhere. An index out of range gives all zeros."""
    indices, num_classes = as_tensor(indices), operator.index(num_classes)
    if num_classes < 0:
        raise located(ValueError, f"`num_classes` cannot be negative, but got {num_classes}.")
    axis = as_axis(axis, indices.ndim + 1)
    classes = np.arange(num_classes).reshape(-1, *(1,) * (indices.ndim - axis))
    return with_dtype(expand_dims(indices, axis) == classes, as_dtype(dtype))


def _loss_per_row(name: str, kernel: Function, sparse: bool, **options: Any) -> Op:
    def result(logits: Spec, labels: Spec) -> Spec:
        if labels.shape != (logits.shape[:-1] if sparse else logits.shape):
            wanted = "one class number for each row" if sparse else "one probability for each logit"
            raise located(
                ValueError,
                f"{name}: logits of shape {logits.shape} need {wanted}, but the labels have shape "
                f"{labels.shape}.",
            )
        return logits.dtype.spec(logits.shape[:-1])

    return Op(name, kernel, result, batch=batch_along_axis, **options)


def _column(g: Tensor) -> Tensor:
    return with_shape(widen(g), (*g.shape, 1))


def _dense_kernel(logits: Array, labels: Array) -> Array:
    surprise = -LOG_SOFTMAX.kernel(logits, (logits.ndim - 1,))
    terms = labels * np.where(labels == 0, 0, surprise)  # Not 0 * inf.
    return add_up(terms, (terms.ndim - 1,))


def _dense_logits_rule(g: Tensor, out: Spec, logits: Tensor, labels: Tensor) -> Tensor:
    labels = widen(labels)
    total = reductions.sum(labels, -1, keepdims=True)
    return _column(g) * (softmax(widen(logits)) * total - labels)


SOFTMAX_CROSS_ENTROPY = _loss_per_row(
    "softmax_cross_entropy",
    _dense_kernel,
    sparse=False,
    rules=[
        _dense_logits_rule,
        lambda g, out, logits, labels: -_column(g) * log_softmax(widen(logits)),
    ],
    formulas=[
        "g * (softmax(logits) * sum(labels) - labels), row by row",
        "-g * log_softmax(logits), row by row",
    ],
    expand=_dense_kernel,
)


def softmax_cross_entropy(logits: Operand, labels: Operand, axis: int = -1) -> Tensor:
    """`-sum(labels * log_softmax(logits))` along `axis`. The labels are probabilities."""
    logits, labels = promote(full_precision(logits), labels)
    if labels.shape == logits.shape:
        labels = with_axis_at(labels, axis, -1)
        logits = with_axis_at(logits, axis, -1)
    return bind(SOFTMAX_CROSS_ENTROPY, logits, labels)


def _sparse_kernel(logits: Array, labels: Array) -> Array:
    classes = logits.shape[-1]
    if labels.size and not 0 <= labels.min() <= labels.max() < classes:
        stray = np.extract((labels < 0) | (labels >= classes), labels)[0]
        raise located(
            IndexError,
            f"The label {stray} is out of bounds for {classes} classes, which count from 0. "
            "Give the model one output for each class.",
        )
    rows = LOG_SOFTMAX.kernel(logits, (logits.ndim - 1,)).reshape(labels.size, classes)
    return -rows[np.arange(labels.size), labels.reshape(-1)].reshape(labels.shape)


def _sparse_by_ops(logits: Tensor, labels: Tensor) -> Tensor:
    classes = logits.shape[-1]
    # WRAP_INDEX checks the bounds, but would count a negative label from the right.
    labels = bind(WRAP_INDEX, where(labels < 0, classes, labels), size=classes)
    return -reductions.sum(where(one_hot(labels, classes, bool), log_softmax(logits), 0), -1)


def _sparse_rule(g: Tensor, out: Spec, logits: Tensor, labels: Tensor) -> Tensor:
    probabilities = softmax(widen(logits))
    return _column(g) * (probabilities - one_hot(labels, logits.shape[-1], probabilities.dtype))


SPARSE_SOFTMAX_CROSS_ENTROPY = _loss_per_row(
    "sparse_softmax_cross_entropy",
    _sparse_kernel,
    sparse=True,
    rules=[_sparse_rule, None],
    formulas=["g * (softmax(logits) - one_hot(labels)), row by row"],
    expand=_sparse_by_ops,
)


def sparse_softmax_cross_entropy(logits: Operand, labels: Operand, axis: int = -1) -> Tensor:
    """`-log_softmax(logits)[labels]` along `axis`. The labels are class numbers."""
    labels = as_tensor(labels)
    if labels.spec.dtype.is_float and labels.size:
        raise located(
            TypeError, f"Class numbers must be integers, but got {labels.dtype}. Use .astype(int)."
        )
    logits = with_axis_at(full_precision(logits), axis, -1)
    return bind(SPARSE_SOFTMAX_CROSS_ENTROPY, logits, with_dtype(labels, INT64))


def _sigmoid_logits_rule(g: Tensor, out: Spec, logits: Tensor, labels: Tensor) -> Tensor:
    logits, labels = widen(logits), widen(labels)
    return g * ((1 - labels) * sigmoid(logits) - labels * sigmoid(-logits))  # Keeps both tails.


_sigmoid_cross_entropy = binary(
    "sigmoid_cross_entropy",
    lambda x, labels: x * ((x > 0) - labels) + np.log1p(np.exp(-np.abs(x))),
    _sigmoid_logits_rule,
    lambda g, out, logits, labels: -g * logits,
    formulas=["g * (sigmoid(logits) - labels)", ""],
    accepts="floats",
    expand=lambda x, labels: x * ((x > 0) - labels) + softplus(-abs(x)),
)


def sigmoid_cross_entropy(logits: Operand, labels: Operand) -> Tensor:
    """The cross-entropy of `sigmoid(logits)` against labels from 0 to 1, element by element."""
    return _sigmoid_cross_entropy(full_precision(logits), as_operand(labels))

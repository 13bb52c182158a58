"""Losses. Give `compile` one of these classes, a name, or a function of `(y_true, y_pred)`.

A function gives one value for each example, and a class reduces those to one number. Both compute
in float32 or wider, whatever the model's policy.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

from autograd_lab.base.arguments import number, one_of
from autograd_lab.base.config import defined_in, register
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree
from autograd_lab.engine import Operand, Tensor, as_float, widen, with_dtype
from autograd_lab.nn import targets
from autograd_lab.nn.activations import Activation, logits_of
from autograd_lab.nn.checks import refuse_values
from autograd_lab.nn.config import AutoConfigurable, Identifier, by_name, snake_case
from autograd_lab.ops import cross_entropy, reductions
from autograd_lab.ops.activations import softmax, softplus
from autograd_lab.ops.arithmetic import absolute, maximum, minimum, sign, square, where
from autograd_lab.ops.elementary import log, sigmoid
from autograd_lab.precision.staged import warn
from autograd_lab.program.scopes import scope

_EPSILON = 1e-7


def _mean_over_features(values: Tensor) -> Tensor:
    return reductions.mean(values, -1) if values.ndim else values


def _clip(x: Tensor, low: float, high: float) -> Tensor:
    return where(x < low, low, where(x > high, high, x))


def mean_squared_error(y_true: Operand, y_pred: Operand) -> Tensor:
    """The mean of `(y_pred - y_true)**2` over the last axis."""
    y_true, y_pred = targets.paired(y_true, y_pred)
    return _mean_over_features(square(y_pred - y_true))


def mean_absolute_error(y_true: Operand, y_pred: Operand) -> Tensor:
    """The mean of `abs(y_pred - y_true)` over the last axis."""
    y_true, y_pred = targets.paired(y_true, y_pred)
    return _mean_over_features(absolute(y_pred - y_true))


def mean_absolute_percentage_error(y_true: Operand, y_pred: Operand) -> Tensor:
    """The mean of `100 * abs((y_pred - y_true) / y_true)` over the last axis."""
    y_true, y_pred = targets.paired(y_true, y_pred)
    errors = absolute(y_pred - y_true) / maximum(absolute(y_true), _EPSILON)
    return 100 * _mean_over_features(errors)


def huber(y_true: Operand, y_pred: Operand, delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond, so outliers pull less."""
    y_true, y_pred = targets.paired(y_true, y_pred)
    error = absolute(y_pred - y_true)
    near = minimum(error, delta)
    return _mean_over_features(near * (error - 0.5 * near))


def log_cosh(y_true: Operand, y_pred: Operand) -> Tensor:
    """The mean of `log(cosh(y_pred - y_true))` over the last axis."""
    y_true, y_pred = targets.paired(y_true, y_pred)
    error = y_pred - y_true
    return _mean_over_features(error + softplus(-2 * error) - math.log(2))


def hinge(y_true: Operand, y_pred: Operand) -> Tensor:
    """The mean of `max(1 - y_true * y_pred, 0)`. Labels are -1 and 1, or 0 and 1."""
    y_true, y_pred = targets.paired(y_true, y_pred)
    refuse_values(y_true, lambda y: (abs(y) != 1) & (y != 0), "The label {} is not -1, 0 or 1.")
    return _mean_over_features(maximum(1 - where(y_true == 0, -1, y_true) * y_pred, 0))


def kl_divergence(y_true: Operand, y_pred: Operand) -> Tensor:
    """`sum(y_true * log(y_true / y_pred))` over the last axis."""
    y_true, y_pred = targets.paired(y_true, y_pred)
    targets.check_probabilities(y_true)
    y_true, y_pred = _clip(y_true, _EPSILON, 1), _clip(targets.probabilities(y_pred), _EPSILON, 1)
    return reductions.sum(y_true * log(y_true / y_pred), -1)


def _logits(y_pred: Tensor, activation: Activation, from_logits: bool) -> Tensor:
    """Every cross-entropy is computed from logits: the model's own, wherever they are known."""
    logits = logits_of(y_pred, activation)
    if logits is not None:
        if from_logits:
            warn(
                f"The loss has `from_logits=True`, but the model ends in a {activation.__name__}. "
                "The loss uses the logits before it. Remove one of the two."
            )
        return widen(logits)
    if from_logits:
        return y_pred
    p = _clip(targets.probabilities(y_pred), _EPSILON, 1 - _EPSILON)
    return log(p) if activation is softmax else log(p / (1 - p))


def _refuse_one_class(y_pred: Tensor) -> None:
    if y_pred.shape[-1:] in ((), (1,)):
        raise located(
            ValueError,
            f"The predictions have shape {y_pred.shape}, and a softmax over one class is always "
            "1. Use one unit for each class, or one sigmoid unit with binary_crossentropy.",
        )


def binary_crossentropy(
    y_true: Operand, y_pred: Operand, from_logits: bool = False, label_smoothing: float = 0.0
) -> Tensor:
    """The cross-entropy of yes-or-no labels, averaged over the last axis."""
    y_true, y_pred = targets.paired(y_true, y_pred)
    targets.check_probabilities(y_true)
    if y_pred.shape[-1:] == (1,) and logits_of(y_pred, softmax) is not None:
        _refuse_one_class(y_pred)
    if label_smoothing:
        y_true = y_true * (1 - label_smoothing) + label_smoothing / 2
    logits = _logits(y_pred, sigmoid, from_logits)
    return _mean_over_features(cross_entropy.sigmoid_cross_entropy(logits, y_true))


def categorical_crossentropy(
    y_true: Operand, y_pred: Operand, from_logits: bool = False, label_smoothing: float = 0.0
) -> Tensor:
    """The cross-entropy of one-hot labels, with the classes along the last axis."""
    y_true, y_pred = targets.paired(y_true, y_pred)
    _refuse_one_class(y_pred)
    targets.check_probabilities(y_true)
    refuse_values(
        reductions.sum(y_true, -1),
        lambda total: abs(total - 1) > 0.02,
        "One-hot labels must add up to 1, but a row adds up to {}. `one_hot` gives zeros for a "
        "class out of range. For several labels in a row, use binary_crossentropy; to leave a row "
        "out, use `sample_weight`.",
    )
    if label_smoothing:
        y_true = y_true * (1 - label_smoothing) + label_smoothing / y_pred.shape[-1]
    return cross_entropy.softmax_cross_entropy(_logits(y_pred, softmax, from_logits), y_true)


def sparse_categorical_crossentropy(
    y_true: Operand, y_pred: Operand, from_logits: bool = False, ignore_class: int | None = None
) -> Tensor:
    """The cross-entropy of class numbers, with the classes along the last axis of `y_pred`.

    A target of `ignore_class`, such as padding, gives 0, and a mean of these values counts that 0.
    The class `SparseCategoricalCrossentropy` divides by the other targets alone.
    """
    _refuse_one_class(targets.predictions(y_pred))
    labels, y_pred = targets.labelled(y_true, y_pred, targets.class_to_ignore(ignore_class))
    logits = _logits(y_pred, softmax, from_logits)
    if ignore_class is None:
        return cross_entropy.sparse_softmax_cross_entropy(logits, labels)
    counted = labels != ignore_class
    # An inf among ignored logits would otherwise come back as 0 * NaN.
    logits, labels = where(counted[..., None], logits, 0), where(counted, labels, 0)
    values = cross_entropy.sparse_softmax_cross_entropy(logits, labels)
    return where(counted, values, 0)


class Loss(AutoConfigurable):
    """The base class. A subclass defines `call(y_true, y_pred)`: one value for each example.

    `reduction` is "sum_over_batch_size" (the mean, also called "mean"), "sum", "none", or
    "mean_with_sample_weight", which divides by the sum of the weights and not by their number.
    """

    _family = "losses"

    def __init__(
        self, reduction: str | None = "sum_over_batch_size", name: str | None = None
    ) -> None:
        choices = "sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", "none"
        self.reduction = one_of("reduction", "none" if reduction is None else reduction, *choices)
        self.name = name or snake_case(type(self).__name__)

    def call(self, y_true: Tensor, y_pred: Tensor) -> PyTree:
        """One value for each example. The predictions arrive in float32 or wider."""
        raise NotImplementedError(f"{type(self).__name__} must define `call(y_true, y_pred)`.")

    def _counted(self, y_true: Tensor) -> Tensor | None:
        """Which targets the mean counts, or None for all."""
        return None

    def __call__(self, y_true: Operand, y_pred: Operand, sample_weight: Operand = None) -> Tensor:
        with scope("loss", self.name):
            y_true, y_pred = targets.prepare(y_true, y_pred)
            values = widen(as_float(self.call(y_true, y_pred)))
            shares = targets.mask_for(values, self._counted(y_true))
            if sample_weight is not None:
                weights = targets.spread_weights(sample_weight, values)
                values = values * weights
                if self.reduction == "mean_with_sample_weight":
                    shares = weights if shares is None else where(shares, weights, 0)
            if self.reduction == "none" or not values.ndim:
                return values
            if self.reduction == "sum":
                return reductions.sum(values)
            return reductions.mean(values) if shares is None else _mean_by(shares, values)


def _mean_by(shares: Tensor, values: Tensor) -> Tensor:
    """The sum of the values over that of their `shares`, or 0 if that is 0."""
    count = reductions.sum(with_dtype(shares, values.spec.dtype))
    # `maximum` is a guard that `Averaging` can see through, to the count itself.
    return reductions.sum(values) / maximum(absolute(count), count == 0) * sign(count)


class _FromFunction(Loss):
    """A loss class that hands its options to the function of the same name."""

    _function: ClassVar[Callable[..., Tensor]]
    _options: ClassVar[tuple[str, ...]] = ()

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        options = {name: getattr(self, name) for name in self._options}
        return type(self)._function(y_true, y_pred, **options)


class MeanSquaredError(_FromFunction):
    """`mean_squared_error`, reduced over the batch."""

    _function = mean_squared_error


class MeanAbsoluteError(_FromFunction):
    """`mean_absolute_error`, reduced over the batch."""

    _function = mean_absolute_error


class MeanAbsolutePercentageError(_FromFunction):
    """`mean_absolute_percentage_error`, reduced over the batch."""

    _function = mean_absolute_percentage_error


class LogCosh(_FromFunction):
    """`log_cosh`, reduced over the batch."""

    _function = log_cosh


class Hinge(_FromFunction):
    """`hinge`, reduced over the batch."""

    _function = hinge


class KLDivergence(_FromFunction):
    """`kl_divergence`, reduced over the batch."""

    _function = kl_divergence


class Huber(_FromFunction):
    """`huber`, reduced over the batch."""

    _function, _options = huber, ("delta",)

    def __init__(self, delta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.delta = number("delta", delta, low=0)


class SparseCategoricalCrossentropy(_FromFunction):
    """`sparse_categorical_crossentropy`, reduced over the batch."""

    _function, _options = sparse_categorical_crossentropy, ("from_logits", "ignore_class")

    def __init__(
        self, from_logits: bool = False, ignore_class: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.from_logits = bool(from_logits)
        self.ignore_class = targets.class_to_ignore(ignore_class)

    def _counted(self, y_true: Tensor) -> Tensor | None:
        return targets.counted(y_true, self.ignore_class)


class _Smoothed(_FromFunction):
    _options = "from_logits", "label_smoothing"

    def __init__(
        self, from_logits: bool = False, label_smoothing: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.from_logits = bool(from_logits)
        self.label_smoothing = number("label_smoothing", label_smoothing, 0, 1)


class BinaryCrossentropy(_Smoothed):
    """`binary_crossentropy`, reduced over the batch."""

    _function = binary_crossentropy


class CategoricalCrossentropy(_Smoothed):
    """`categorical_crossentropy`, reduced over the batch."""

    _function = categorical_crossentropy


SHORT_NAMES = {
    "mse": mean_squared_error,
    "mae": mean_absolute_error,
    "mape": mean_absolute_percentage_error,
    "kld": kl_divergence,
}


def get(identifier: Identifier) -> Function:
    """The loss for a name such as "mse", a config, a class or a function."""
    return by_name(identifier, "losses", SHORT_NAMES)


__all__ = defined_in(globals())
register("losses", *(globals()[name] for name in __all__ if name.islower() and name != "get"))

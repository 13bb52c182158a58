"""Metrics. Give `compile` one of these classes, a name, or a function of `(y_true, y_pred)`."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from autograd_lab.base.arguments import number, whole_number
from autograd_lab.base.config import defined_in, register
from autograd_lab.base.functions import Function
from autograd_lab.dtypes import FLOAT32, FLOAT64, DTypeLike
from autograd_lab.engine.assignment import assign_all
from autograd_lab.engine.context import REPLICA
from autograd_lab.engine.convert import as_float, as_tensor, widen
from autograd_lab.engine.tensor import Operand, Tensor, filled, with_dtype
from autograd_lab.engine.variable import Variable
from autograd_lab.nn import initializers, losses, targets
from autograd_lab.nn.building import making_weights
from autograd_lab.nn.checks import refuse_values
from autograd_lab.nn.config import AutoConfigurable, Identifier, by_name, snake_case
from autograd_lab.nn.context import SHARE
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import stop_gradient, where
from autograd_lab.ops.cross_entropy import one_hot
from autograd_lab.ops.elementary import sigmoid, sqrt
from autograd_lab.ops.shapes import spread_to, stack, with_shape


def binary_accuracy(y_true: Operand, y_pred: Operand, threshold: float = 0.5) -> Tensor:
    """The part of the last axis where `y_pred > threshold` agrees with the label."""
    y_true, y_pred = targets.paired(y_true, y_pred)
    return reductions.mean(((y_pred > threshold) == (y_true > 0.5)) & (y_pred == y_pred), -1)


def sparse_categorical_accuracy(y_true: Operand, y_pred: Operand) -> Tensor:
    """1 where the largest prediction is that of the labelled class, otherwise 0."""
    labels, y_pred = targets.labelled(y_true, y_pred)
    has_answer = reductions.all(y_pred == y_pred, -1)  # argmax would take a NaN for the largest.
    return as_float((reductions.argmax(y_pred, -1) == labels) & has_answer)


def categorical_accuracy(y_true: Operand, y_pred: Operand) -> Tensor:
    """`sparse_categorical_accuracy` for one-hot labels."""
    y_true, y_pred = targets.paired(y_true, y_pred)
    return sparse_categorical_accuracy(reductions.argmax(y_true, -1), y_pred)


def sparse_top_k_categorical_accuracy(y_true: Operand, y_pred: Operand, k: int = 5) -> Tensor:
    """1 where fewer than `k` classes score higher than the labelled one, otherwise 0."""
    labels, y_pred = targets.labelled(y_true, y_pred)
    is_label = one_hot(labels, y_pred.shape[-1], bool)
    score = reductions.sum(where(is_label, y_pred, 0), -1, keepdims=True)
    return as_float((reductions.sum(y_pred > score, -1) < k) & (score == score)[..., 0])


def top_k_categorical_accuracy(y_true: Operand, y_pred: Operand, k: int = 5) -> Tensor:
    """`sparse_top_k_categorical_accuracy` for one-hot labels."""
    y_true, y_pred = targets.paired(y_true, y_pred)
    return sparse_top_k_categorical_accuracy(reductions.argmax(y_true, -1), y_pred, k)


class _RunningSum(Variable):
    """A metric's running sum. On replicas, it grows by the sum of what they all add."""

    def assign_add(self, delta: Operand) -> Self:
        delta = stop_gradient(delta)
        if REPLICA.value is not None:
            delta = delta if SHARE.value else filled(delta.spec, 0)
            delta = REPLICA.value.all_reduce("sum", delta)
        return super().assign_add(delta)


class Metric(AutoConfigurable):
    """The base class. A subclass keeps sums in `add_weight` Variables, adds to them with
    `assign_add` in `update_state(y_true, y_pred, sample_weight=None)`, and defines `result()`.
    """

    _family = "metrics"

    def __init__(self, name: str | None = None) -> None:
        self.name = name or snake_case(type(self).__name__)
        self.variables: list[Variable] = []
        self._first_values: list[Tensor] = []

    def add_weight(
        self,
        name: str,
        shape: int | Sequence[int] = (),
        initializer: Identifier = "zeros",
        dtype: DTypeLike = "float64",
    ) -> Variable:
        """A Variable for a running sum, which `reset_state` sets back to its first value."""
        with making_weights():
            first = as_tensor(initializers.get(initializer)(shape, dtype), dtype)
            variable = _RunningSum(first, name=f"{self.name}/{name}", trainable=False)
        self.variables.append(variable)
        self._first_values.append(first)
        return variable

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        """Adds a batch to the sums."""
        raise NotImplementedError(f"{type(self).__name__} must define `update_state`.")

    def result(self) -> Tensor:
        """The figure for all batches since `reset_state`."""
        raise NotImplementedError(f"{type(self).__name__} must define `result`.")

    def reset_state(self) -> None:
        """Forgets all batches so far. `fit` does this at the start of each epoch."""
        assign_all(zip(self.variables, self._first_values, strict=True))

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        self.update_state(*args, **kwargs)
        return self.result()


def _ratio(part: Tensor, whole: Tensor) -> Tensor:
    return with_dtype(part / where(whole == 0, 1, whole), FLOAT32)


class Mean(Metric):
    """The weighted mean of all the values given to `update_state`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        # One Variable for both, so that replicas need one all-reduce. In float32, a count of
        # examples would stop growing at 2**24.
        self._sums = self.add_weight("total_and_count", (2,))

    def update_state(self, values: Operand, sample_weight: Operand = None) -> None:
        values = with_dtype(as_tensor(values), FLOAT64)
        count = filled(FLOAT64.spec(()), values.size)
        if sample_weight is not None:
            weights = targets.spread_weights(sample_weight, values)
            values, count = values * weights, reductions.sum(weights)
        self._sums.assign_add(stack([reductions.sum(values), count]))

    def result(self) -> Tensor:
        return _ratio(self._sums[0], self._sums[1])


class Sum(Mean):
    """The weighted sum of all the values given to `update_state`."""

    def result(self) -> Tensor:
        return with_dtype(self._sums[0], FLOAT32)


class _MeanOf(Mean):
    """The mean of a function, to which the class hands its options."""

    _function: ClassVar[Callable[..., Tensor]]
    _options: ClassVar[tuple[str, ...]] = ()

    def update_state(self, y_true: Operand, y_pred: Operand, sample_weight: Operand = None) -> None:  # type: ignore[override]
        y_true, y_pred = targets.prepare(y_true, y_pred)
        values = as_float(self._values(y_true, y_pred))
        counted = targets.mask_for(values, self._counted(y_true))
        if counted is not None:
            weights = 1 if sample_weight is None else targets.spread_weights(sample_weight, values)
            sample_weight = where(counted, weights, 0)
        if not values.ndim:  # A mean over the batch must count once for each example.
            values = spread_to(values, y_pred.shape[:1])
        super().update_state(values, sample_weight)

    def _counted(self, y_true: Tensor) -> Tensor | None:
        """Which targets the mean counts, or None for all."""
        return None

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        options = {name: getattr(self, name) for name in self._options}
        return type(self)._function(y_true, y_pred, **options)


class MeanMetricWrapper(_MeanOf):
    """The mean of `fn(y_true, y_pred)` over all examples."""

    def __init__(self, fn: Function, name: str | None = None) -> None:
        super().__init__(name or getattr(fn, "__name__", None) or getattr(fn, "name", None))
        self.fn = fn

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return self.fn(y_true, y_pred)


class Accuracy(_MeanOf):
    """How often predictions equal their labels. For probabilities, use the name "accuracy"."""

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        y_true, y_pred = targets.paired(y_true, y_pred)
        refuse_values(
            y_pred,
            lambda y: y % 1 > 0,
            "Accuracy() compares class numbers, but got the prediction {}. For probabilities or "
            'logits, use metrics=["accuracy"].',
        )
        return as_float(y_true == y_pred)


class BinaryAccuracy(_MeanOf):
    """The mean of `binary_accuracy`. For logits, give `threshold=0`."""

    _function, _options = binary_accuracy, ("threshold",)

    def __init__(self, name: str | None = None, threshold: float = 0.5) -> None:
        super().__init__(name)
        self.threshold = number("threshold", threshold)


class CategoricalAccuracy(_MeanOf):
    """The mean of `categorical_accuracy`."""

    _function = categorical_accuracy


class SparseCategoricalAccuracy(_MeanOf):
    """The mean of `sparse_categorical_accuracy`."""

    _function = sparse_categorical_accuracy


class TopKCategoricalAccuracy(_MeanOf):
    """The mean of `top_k_categorical_accuracy`."""

    _function, _options = top_k_categorical_accuracy, ("k",)

    def __init__(self, k: int = 5, name: str | None = None) -> None:
        super().__init__(name)
        self.k = whole_number("k", k, least=1)


class SparseTopKCategoricalAccuracy(TopKCategoricalAccuracy):
    """The mean of `sparse_top_k_categorical_accuracy`."""

    _function = sparse_top_k_categorical_accuracy


class MeanSquaredError(_MeanOf):
    """The mean of `losses.mean_squared_error`."""

    _function = losses.mean_squared_error


class RootMeanSquaredError(MeanSquaredError):
    """The square root of the mean squared error over all batches."""

    def result(self) -> Tensor:
        return sqrt(super().result())


class MeanAbsoluteError(_MeanOf):
    """The mean of `losses.mean_absolute_error`."""

    _function = losses.mean_absolute_error


class _Crossentropy(_MeanOf):
    _options: ClassVar[tuple[str, ...]] = ("from_logits",)

    def __init__(self, name: str | None = None, from_logits: bool = False) -> None:
        super().__init__(name)
        self.from_logits = bool(from_logits)


class _Smoothed(_Crossentropy):
    _options = "from_logits", "label_smoothing"

    def __init__(
        self, name: str | None = None, from_logits: bool = False, *, label_smoothing: float = 0.0
    ) -> None:
        super().__init__(name, from_logits)
        self.label_smoothing = number("label_smoothing", label_smoothing, 0, 1)


class BinaryCrossentropy(_Smoothed):
    """The mean of `losses.binary_crossentropy`."""

    _function = losses.binary_crossentropy


class CategoricalCrossentropy(_Smoothed):
    """The mean of `losses.categorical_crossentropy`."""

    _function = losses.categorical_crossentropy


class SparseCategoricalCrossentropy(_Crossentropy):
    """The mean of `losses.sparse_categorical_crossentropy`."""

    _function, _options = losses.sparse_categorical_crossentropy, ("from_logits", "ignore_class")

    def __init__(
        self, name: str | None = None, from_logits: bool = False, *, ignore_class: int | None = None
    ) -> None:
        super().__init__(name, from_logits)
        self.ignore_class = targets.class_to_ignore(ignore_class)

    def _counted(self, y_true: Tensor) -> Tensor | None:
        return targets.counted(y_true, self.ignore_class)


class _Confusion(Metric):
    """Counts the positive and the negative examples whose prediction is above each threshold."""

    def __init__(self, thresholds: Sequence[float], name: str | None, from_logits: bool) -> None:
        super().__init__(name)
        self.from_logits = bool(from_logits)
        self._cuts = np.array([-np.inf, *thresholds], np.float32)  # The first counts them all.
        self._above = self.add_weight("above", (2, len(self._cuts)))

    def update_state(self, y_true: Operand, y_pred: Operand, sample_weight: Operand = None) -> None:
        y_true, y_pred = targets.paired(y_true, y_pred)
        targets.check_probabilities(y_true)
        y_pred = sigmoid(y_pred) if self.from_logits else targets.probabilities(y_pred)
        weights = 1 if sample_weight is None else targets.spread_weights(sample_weight, y_pred)
        kinds = widen(stack([y_true * weights, (1 - y_true) * weights]))
        above = with_shape(y_pred, (y_pred.size, 1)) > self._cuts
        kinds = with_shape(kinds, (2, y_pred.size, 1))
        self._above.assign_add(reductions.sum(where(above, kinds, 0), 1))


class _AtOneThreshold(_Confusion):
    def __init__(
        self, thresholds: float = 0.5, name: str | None = None, from_logits: bool = False
    ) -> None:
        self.thresholds = number("thresholds", thresholds, 0, 1)
        super().__init__([thresholds], name, from_logits)


class Precision(_AtOneThreshold):
    """Of the predictions above `thresholds`, the part whose label is 1."""

    def result(self) -> Tensor:
        return _ratio(self._above[0, 1], self._above[0, 1] + self._above[1, 1])


class Recall(_AtOneThreshold):
    """Of the labels that are 1, the part whose prediction is above `thresholds`."""

    def result(self) -> Tensor:
        return _ratio(self._above[0, 1], self._above[0, 0])


class AUC(_Confusion):
    """The area under the ROC curve, by trapezoids between evenly spaced thresholds."""

    def __init__(
        self, num_thresholds: int = 200, *, name: str | None = None, from_logits: bool = False
    ) -> None:
        self.num_thresholds = whole_number("num_thresholds", num_thresholds, 2, 100_000)
        super().__init__([*np.linspace(0, 1, self.num_thresholds)[1:-1], np.inf], name, from_logits)

    def result(self) -> Tensor:
        hits, false_alarms = self._above[0], self._above[1]
        strips = (false_alarms[:-1] - false_alarms[1:]) * (hits[:-1] + hits[1:]) / 2
        return _ratio(reductions.sum(strips), hits[0] * false_alarms[0])


def get(identifier: Identifier) -> Metric:
    """The Metric for a name such as "mae", a config, a class, a function or a loss."""
    aliases = {name: getattr(losses, name) for name in losses.__all__ if name.islower()}
    del aliases["get"]
    found = by_name(
        identifier, "metrics", aliases | losses.SHORT_NAMES | {"rmse": RootMeanSquaredError}
    )
    if not isinstance(found, Metric):
        return MeanMetricWrapper(found, identifier if isinstance(identifier, str) else None)
    if isinstance(identifier, str):
        found.name = identifier  # The logs use the name that the user wrote.
    return found


__all__ = defined_in(globals())
register("metrics", *(globals()[name] for name in __all__ if name.islower() and name != "get"))

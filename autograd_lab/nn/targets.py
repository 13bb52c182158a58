"""Lines targets up with predictions. NumPy's broadcasting would make a wrong loss of a mismatch."""

from autograd_lab.base.arguments import number_that
from autograd_lab.base.location import located
from autograd_lab.data.arrays import as_array, is_pandas
from autograd_lab.dtypes import INT64, Shape
from autograd_lab.engine import Operand, Tensor, as_float, as_tensor, widen, with_dtype
from autograd_lab.nn.activations import pass_logits_on
from autograd_lab.nn.checks import as_integers, refuse_values
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.shapes import spread_to, with_shape
from autograd_lab.precision.whole_numbers import cast_input


def _tensor(value: Operand, what: str) -> Tensor:
    return as_tensor(as_array(value, what) if is_pandas(value) else value)


def predictions(y_pred: Operand) -> Tensor:
    """In float32 or wider, and still with their logits."""
    given = as_float(_tensor(y_pred, "y_pred"))
    if (wide := widen(given)) is not given:
        pass_logits_on(given, wide)
    return wide


def widen_integers(y: Tensor) -> Tensor:
    """In uint8, `y * y` and `y - 1` would wrap round. Bools stay, since they may serve as masks."""
    return with_dtype(y, INT64) if y.spec.dtype.is_integer else y


def prepare(y_true: Operand, y_pred: Operand) -> tuple[Tensor, Tensor]:
    """Floats in float32 or wider and integers in int64, with (n,) and (n, 1) reconciled."""
    y_true, y_pred = widen_integers(_tensor(y_true, "y_true")), predictions(y_pred)
    if y_true.spec.dtype.is_float:
        y_true = cast_input(y_true, y_pred.spec.dtype)
    if y_pred.shape == (*y_true.shape, 1) or y_true.shape == (*y_pred.shape, 1):
        y_true = with_shape(y_true, y_pred.shape)
    return y_true, y_pred


def paired(y_true: Operand, y_pred: Operand) -> tuple[Tensor, Tensor]:
    """One float target for each prediction."""
    y_true, y_pred = prepare(y_true, y_pred)
    if y_true.shape != y_pred.shape:
        hint = "Give the last layer one unit for each column of the targets."
        if y_pred.shape[:1] != y_true.shape[:1]:
            hint = "The first axis counts examples. For one feature each, pass x[:, None]."
        elif y_pred.shape[:-1] in (y_true.shape, y_true.shape[:-1]):
            hint += " For class numbers, use the sparse_categorical loss and metrics."
        raise located(
            ValueError,
            f"The targets have shape {y_true.shape}, but the predictions have shape "
            f"{y_pred.shape}. {hint}",
        )
    return with_dtype(y_true, y_pred.spec.dtype), y_pred


def labelled(
    y_true: Operand, y_pred: Operand, ignore_class: int | None = None
) -> tuple[Tensor, Tensor]:
    """One integer class number for each row of predictions. `ignore_class` may be out of range."""
    labels, y_pred = _tensor(y_true, "y_true"), predictions(y_pred)
    rows = y_pred.shape[:-1]
    if not y_pred.ndim or labels.shape not in (rows, (*rows, 1)):
        raise located(
            ValueError,
            f"Predictions of shape {y_pred.shape} need class numbers of shape {rows}, but the "
            f"labels have shape {labels.shape}. For one-hot labels, use the categorical loss and "
            "metrics, without `sparse_`.",
        )
    classes = y_pred.shape[-1]
    labels = as_integers(labels, "The label {} is not a whole class number.")
    refuse_values(
        labels if ignore_class is None else where(labels == ignore_class, 0, labels),
        lambda y: (y < 0) | (y >= classes),
        f"The label {{}} is out of range: the model has {classes} outputs, for the classes 0 to "
        f"{classes - 1}. Number the classes from 0, and give the last layer one unit for each. "
        'If it marks padding, give the loss `ignore_class`, which the metric "accuracy" follows.',
    )
    return with_shape(labels, rows), y_pred


def counted(y_true: Tensor, ignore_class: int | None) -> Tensor | None:
    """Which labels count, or None if all do."""
    return None if ignore_class is None else y_true != ignore_class


def mask_for(values: Tensor, mask: Tensor | None) -> Tensor | None:
    """The labels' mask in the shape of `values`. None if a subclass has reduced those already."""
    return with_shape(mask, values.shape) if mask is not None and mask.size == values.size else None


def check_probabilities(targets: Operand) -> None:
    refuse_values(
        targets,
        lambda y: (y < 0) | (y > 1) | (y != y),
        "The label {} is out of range: these labels must be from 0 to 1. For class numbers, use "
        "sparse_categorical_crossentropy.",
    )


def probabilities(y_pred: Tensor) -> Tensor:
    refuse_values(
        y_pred,
        lambda p: (p < -0.01) | (p > 1.01),  # A narrow float may round a little past the ends.
        "Probabilities were expected, but the model predicted {}. End the model in a softmax or "
        "sigmoid, or give the loss or metric `from_logits=True`.",
    )
    return y_pred


def class_to_ignore(value: int | None) -> int | None:
    if value is None:
        return None
    return int(number_that("ignore_class", value, lambda x: x % 1 == 0, "an integer or None"))


def spread_weights(sample_weight: Operand, values: Tensor) -> Tensor:
    """One weight for each of `values`, from one for each example or for each of its steps."""
    weights = with_dtype(_tensor(sample_weight, "sample_weight"), values.spec.dtype)
    shape: Shape = weights.shape
    if len(shape) == values.ndim + 1 and shape[-1] == 1:
        shape = shape[:-1]
    shape += (1,) * (values.ndim - len(shape))  # Weights go with the leading axes.
    if len(shape) != values.ndim or any(
        size not in (1, wanted) for size, wanted in zip(shape, values.shape, strict=True)
    ):
        raise located(
            ValueError,
            f"`sample_weight` has shape {weights.shape}, but the values to weight have shape "
            f"{values.shape}. A loss or metric function must return one value for each example.",
        )
    return spread_to(with_shape(weights, shape), values.shape)

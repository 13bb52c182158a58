"""Functions of neural networks that stay accurate where their textbook formulas overflow."""

import numpy as np

from autograd_lab.dtypes import Array, Spec
from autograd_lab.dtypes.summation import add_up
from autograd_lab.engine import Operand, Tensor, as_float, as_tensor, bind, widen
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import absolute, maximum, where
from autograd_lab.ops.autocasting import full_precision
from autograd_lab.ops.axes import AxisLike, sorted_axes
from autograd_lab.ops.elementary import exp, log1p, sigmoid
from autograd_lab.ops.elementwise import unary
from autograd_lab.ops.reductions import Axes, reduction_op, restore_axes
from autograd_lab.ops.shapes import axis_op

_plain_relu = unary(
    "relu",
    lambda x: np.maximum(x, 0),
    lambda g, out, x: where(out > 0, g, 0),
    accepts="numbers",
    exact=True,
    expand=lambda x: maximum(x, 0),
)
softplus = unary(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    lambda g, out, x: g * sigmoid(x),
    expand=lambda x: maximum(x, 0) + log1p(exp(-absolute(x))),
)


def relu(
    x: Operand, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Tensor:
    """`x` above `threshold`, up to `max_value`. Below it, `negative_slope * (x - threshold)`."""
    if negative_slope:
        x = as_float(x)
        y = where(x > threshold, x, negative_slope * (x - threshold))
    elif threshold:
        x = as_tensor(x)
        y = where(x <= threshold, 0, x)  # This way round, a NaN stays one.
    else:
        y = _plain_relu(x)
    return y if max_value is None else where(y > max_value, max_value, y)


def log_sigmoid(x: Operand) -> Tensor:
    """`log(sigmoid(x))`, without underflow for very negative `x`."""
    return -softplus(-as_float(x))


def _peak(x: Array, axes: Axes) -> Array:
    """What to subtract so that no exp overflows. A row that is all -inf has nothing to take."""
    peak = (np.maximum if x.size else np.add).reduce(x, axes, keepdims=True)  # Empty: 0.
    return np.where(np.isfinite(peak), peak, 0)


def _softmax(x: Array, axes: Axes) -> Array:
    weights = np.exp(x - _peak(x, axes))
    return weights / add_up(weights, axes, keepdims=True)


def _softmax_rule(g: Tensor, out: Tensor, x: Spec, axes: Axes) -> Tensor:
    g, out = widen(g), widen(out)
    return out * (g - reductions.sum(g * out, axes, keepdims=True))


SOFTMAX = axis_op("softmax", _softmax, _softmax_rule, expand=_softmax)


def softmax(x: Operand, axis: AxisLike = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`."""
    x = full_precision(x)
    return bind(SOFTMAX, x, axes=sorted_axes(axis, x.ndim))


def _log_softmax(x: Array, axes: Axes) -> Array:
    shifted = x - _peak(x, axes)
    return shifted - np.log(add_up(np.exp(shifted), axes, keepdims=True))


def _log_softmax_rule(g: Tensor, out: Tensor, x: Spec, axes: Axes) -> Tensor:
    g = widen(g)
    return g - exp(widen(out)) * reductions.sum(g, axes, keepdims=True)


LOG_SOFTMAX = axis_op("log_softmax", _log_softmax, _log_softmax_rule, expand=_log_softmax)


def log_softmax(x: Operand, axis: AxisLike = -1) -> Tensor:
    """`log(softmax(x))` along `axis`, finite even where the softmax underflows."""
    x = full_precision(x)
    return bind(LOG_SOFTMAX, x, axes=sorted_axes(axis, x.ndim))


def _logsumexp(x: Array, axes: Axes, keepdims: bool) -> Array:
    peak = _peak(x, axes)
    total = peak + np.log(add_up(np.exp(x - peak), axes, keepdims=True))
    return total if keepdims else np.squeeze(total, axes)


def _logsumexp_rule(g: Tensor, out: Tensor, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    all_masked = restore_axes(out, x.shape, axes) == -np.inf  # Their softmax would be 0 / 0.
    weights = bind(SOFTMAX, where(all_masked, 0, widen(x)), axes=axes)
    return restore_axes(g, x.shape, axes) * weights


_FORMULA = "g * softmax(x), over the same axes"
LOGSUMEXP = reduction_op("logsumexp", _logsumexp, _logsumexp_rule, _FORMULA, expand=_logsumexp)


def logsumexp(x: Operand, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` over `axis`."""
    return reductions.reduce(LOGSUMEXP, full_precision(x), axis, keepdims)

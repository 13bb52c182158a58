"""The heart of layer and batch normalization, as one op with one rounding."""

import numpy as np

from autograd_lab.dtypes import Array, Spec
from autograd_lab.dtypes.summation import add_up
from autograd_lab.engine import Operand, Tensor, bind, widen
from autograd_lab.ops.arithmetic import square
from autograd_lab.ops.autocasting import full_precision
from autograd_lab.ops.axes import AxisLike, sorted_axes
from autograd_lab.ops.elementary import sqrt
from autograd_lab.ops.reductions import Axes, count, mean
from autograd_lab.ops.shapes import axis_op


def _kernel(x: Array, axes: Axes, epsilon: float) -> Array:
    n = count(x.shape, axes)
    centered = x - add_up(x, axes, keepdims=True) / n
    variance = add_up(centered * centered, axes, keepdims=True) / n
    return centered / np.sqrt(variance + epsilon)


def _rule(g: Tensor, out: Spec, x: Tensor, axes: Axes, epsilon: float) -> Tensor:
    g, x = widen(g), widen(x)
    centered = x - mean(x, axes, keepdims=True)
    spread = sqrt(mean(square(centered), axes, keepdims=True) + epsilon)
    normal = centered / spread
    along_normal = normal * mean(g * normal, axes, keepdims=True)
    return (g - mean(g, axes, keepdims=True) - along_normal) / spread


_FORMULA = "(g - mean(g) - out * mean(g * out)) / sqrt(var(x) + epsilon), over the same axes"
NORMALIZE = axis_op("normalize", _kernel, _rule, _FORMULA, expand=_kernel)


def normalize(x: Operand, axis: AxisLike = -1, epsilon: float = 1e-5) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon)` over `axis`."""
    x = full_precision(x)
    return bind(NORMALIZE, x, axes=sorted_axes(axis, x.ndim), epsilon=float(epsilon))

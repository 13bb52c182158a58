"""The length of a vector, whose gradient at the origin is taken to be zero."""

import numpy as np

from autograd_lab.dtypes import Array
from autograd_lab.dtypes.summation import add_up
from autograd_lab.engine import Tensor
from autograd_lab.ops.arithmetic import sign, where
from autograd_lab.ops.elementary import direction
from autograd_lab.ops.reductions import Axes, reduction_op, restore_axes


def _kernel(x: Array, axes: Axes, keepdims: bool, order: float) -> Array:
    if order == 2:
        return np.sqrt(add_up(x * x, axes, keepdims))
    return add_up(np.abs(x) ** order, axes, keepdims) ** (1 / order)


def _rule(g: Tensor, out: Tensor, x: Tensor, axes: Axes, keepdims: bool, order: float) -> Tensor:
    unit = direction(x, restore_axes(out, x.shape, axes))
    if order < 1:  # The slope at 0 would be 0 * inf. As in PyTorch, it is taken to be 0.
        slope = sign(unit) * where(unit == 0, 1, abs(unit)) ** (order - 1)
    else:
        slope = unit if order == 2 else sign(unit) * abs(unit) ** (order - 1)
    return restore_axes(g, x.shape, axes) * slope


_FORMULA = "g * sign(x) * abs(x / out)**(order - 1), and 0 at the origin"
NORM = reduction_op("norm", _kernel, _rule, _FORMULA, expand=_kernel)

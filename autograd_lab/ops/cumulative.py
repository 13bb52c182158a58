"""Running sums, running products and the product. No rule divides, so zeros are no special case."""

import numpy as np

from autograd_lab.dtypes import Array, Spec
from autograd_lab.dtypes.summation import total_dtype
from autograd_lab.engine import Op, Tensor, bind, filled, widen
from autograd_lab.ops.reductions import Axes, by_ufunc, count, reduction_op, restore_axes
from autograd_lab.ops.shapes import axis_op, concatenate, moveaxis, with_shape
from autograd_lab.ops.slicing import along


def _flip(x: Tensor, axis: int) -> Tensor:
    return along(x, axis, slice(None, None, -1))


def _shifted(x: Tensor, axis: int, steps: int, fill: float) -> Tensor:
    """`x` moved `steps` places along `axis`, with `fill` in the places left empty."""
    gap = list(x.shape)
    gap[axis] = min(steps, x.shape[axis])
    kept = along(x, axis, slice(x.shape[axis] - gap[axis]))
    return concatenate([filled(x.spec.dtype.spec(tuple(gap)), fill), kept], axis)


def _cumsum_kernel(x: Array, axis: int) -> Array:
    sums = np.add.accumulate(x, axis, total_dtype(x.dtype, x.shape[axis]))
    return sums.astype(x.dtype, copy=False)


CUMSUM: Op = axis_op(
    "cumsum",
    _cumsum_kernel,
    lambda g, out, x, axis: _flip(bind(CUMSUM, _flip(g, axis), axis=axis), axis),
    "the running sum of g, from the far end",
    family="linear",
)


def _product_before(x: Tensor, axis: int) -> Tensor:
    return bind(CUMPROD, _shifted(x, axis, 1, 1), axis=axis)


def _cumprod_rule(g: Tensor, out: Spec, x: Tensor, axis: int) -> Tensor:
    # Element i gets the product before it, times total[i] = g[i] + x[i + 1] * total[i + 1].
    # Each round doubles how far that recurrence has been unrolled.
    x = widen(x)
    total, factor, reach = _flip(widen(g), axis), _shifted(_flip(x, axis), axis, 1, 0), 1
    while reach < x.shape[axis]:
        total = total + factor * _shifted(total, axis, reach, 0)
        factor = factor * _shifted(factor, axis, reach, 0)
        reach *= 2
    return _product_before(x, axis) * _flip(total, axis)


_FORMULA = "the sum of g * (each product from here on, without this factor)"
CUMPROD = axis_op("cumprod", np.multiply.accumulate, _cumprod_rule, _FORMULA)


def _prod_rule(g: Tensor, out: Spec, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    front = tuple(range(len(axes)))
    moved = widen(x) if axes == front else moveaxis(widen(x), axes, front)
    factors = with_shape(moved, (count(x.shape, axes), *moved.shape[len(axes) :]))
    others = _product_before(factors, 0) * _flip(_product_before(_flip(factors, 0), 0), 0)
    others = with_shape(others, moved.shape)
    others = others if axes == front else moveaxis(others, front, axes)
    return widen(restore_axes(g, x.shape, axes)) * others


PROD = reduction_op(
    "prod", by_ufunc(np.multiply), _prod_rule, "g * (the product of the other elements)"
)

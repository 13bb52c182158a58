"""Ops that combine elements along axes. Narrow floats are summed in float32 and rounded once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.dtypes import BOOL, INT64, UINT64, Shape, Spec
from autograd_lab.engine import Op, Operand, Tensor, as_float, as_tensor, bind, with_dtype
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.axes import AxisLike, as_axes, sorted_axes
from autograd_lab.ops.shapes import batch_along_axis, spread_to, with_shape

Axes = tuple[int, ...]


def reduced_shape(shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])


def restore_axes(reduced: Tensor, shape: Shape, axes: Axes) -> Tensor:
    """A reduction's result, or its gradient, ready to broadcast against the input's `shape`."""
    if not reduced.ndim:
        return reduced
    return with_shape(reduced, reduced_shape(shape, axes, keepdims=True))


def _require_elements(name: str, x: Spec, axes: Axes) -> None:
    if not count(x.shape, axes):
        raise located(ValueError, f"{name} of no elements is undefined: the shape is {x.shape}.")


def reduction_op(name: str, kernel: Function, needs_elements: bool = False, **options: Any) -> Op:
    """An op with the parameters `axes` (sorted) and `keepdims`."""

    def result(x: Spec, axes: Axes, keepdims: bool, **params: object) -> Spec:
        if needs_elements:
            _require_elements(name, x, axes)
        return x.dtype.spec(reduced_shape(x.shape, axes, keepdims))

    return Op(name, kernel, result, batch=batch_along_axis, **options)


def reduce(op: Op, x: Tensor, axis: AxisLike, keepdims: bool) -> Tensor:
    return bind(op, x, axes=sorted_axes(axis, x.ndim), keepdims=bool(keepdims))


def by_ufunc(ufunc: np.ufunc) -> Function:
    return lambda x, axes, keepdims: ufunc.reduce(x, axes, keepdims=keepdims)


def as_summable(value: Operand) -> Tensor:
    """Small integers and bools are counted in 64 bits, as in NumPy."""
    x = as_tensor(value)
    dtype = x.spec.dtype
    return x if dtype.is_float else with_dtype(x, UINT64 if dtype.compute.kind == "u" else INT64)


def _sum_rule(g: Tensor, out: Spec, x: Spec, axes: Axes, keepdims: bool) -> Tensor:
    return spread_to(restore_axes(g, x.shape, axes), x.shape)


SUM = reduction_op(
    "sum", by_ufunc(np.add), rules=[_sum_rule], formulas=["g, to each element"], family="linear"
)


def sum(x: Operand, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`: one axis, several, or by default all."""
    return reduce(SUM, as_summable(x), axis, keepdims)


def count(shape: Shape, axes: Axes) -> int:
    return math.prod([shape[axis] for axis in axes])


def _mean_rule(g: Tensor, out: Spec, x: Spec, axes: Axes, keepdims: bool) -> Tensor:
    return spread_to(restore_axes(g / count(x.shape, axes), x.shape, axes), x.shape)


MEAN = reduction_op(
    "mean",
    lambda x, axes, keepdims: np.add.reduce(x, axes, keepdims=keepdims) / count(x.shape, axes),
    rules=[_mean_rule],
    formulas=["g / n, to each element"],
    family="linear",
    expand=lambda x, axes, keepdims: sum(x, axes, keepdims) / count(x.shape, axes),
)


def mean(x: Operand, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`: one axis, several, or by default all."""
    return reduce(MEAN, as_float(x), axis, keepdims)


def _extreme_rule(g: Tensor, out: Tensor, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    wins = (x == restore_axes(out, x.shape, axes)) | (x != x)  # A NaN is the result too.
    return where(wins, restore_axes(g, x.shape, axes) / sum(wins, axes, keepdims=True), 0)


def _extreme(name: str, ufunc: np.ufunc, word: str) -> Op:
    return reduction_op(
        name,
        by_ufunc(ufunc),
        needs_elements=True,
        rules=[_extreme_rule],
        formulas=[f"g, shared by the {word} elements"],
        exact=True,
    )


MAX = _extreme("max", np.maximum, "largest")
MIN = _extreme("min", np.minimum, "smallest")
ALL = reduction_op("all", by_ufunc(np.logical_and))
ANY = reduction_op("any", by_ufunc(np.logical_or))


def max(x: Operand, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    """The largest element over `axis`. Ties share the gradient evenly."""
    return reduce(MAX, as_tensor(x), axis, keepdims)


def min(x: Operand, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    """The smallest element over `axis`. Ties share the gradient evenly."""
    return reduce(MIN, as_tensor(x), axis, keepdims)


def all(x: Operand, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    """Whether every element over `axis` is true."""
    return reduce(ALL, with_dtype(as_tensor(x), BOOL), axis, keepdims)


def any(x: Operand, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    """Whether some element over `axis` is true."""
    return reduce(ANY, with_dtype(as_tensor(x), BOOL), axis, keepdims)


def _position_op(name: str) -> Op:
    def result(x: Spec, axis: int) -> Spec:
        _require_elements(name, x, (axis,))
        return INT64.spec(reduced_shape(x.shape, (axis,), keepdims=False))

    return Op(name, getattr(np, name), result, batch=batch_along_axis)


ARGMAX = _position_op("argmax")
ARGMIN = _position_op("argmin")


def _position(op: Op, value: Operand, axis: int | None, keepdims: bool) -> Tensor:
    x = as_tensor(value)
    axes = as_axes(axis, x.ndim)
    if axis is None:
        found = bind(op, with_shape(x, (x.size,)), axis=0)
    else:
        found = bind(op, x, axis=axes[0])
    return with_shape(found, reduced_shape(x.shape, axes, keepdims))


def argmax(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest element along `axis`, or in the flattened tensor."""
    return _position(ARGMAX, a, axis, keepdims)


def argmin(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element along `axis`, or in the flattened tensor."""
    return _position(ARGMIN, a, axis, keepdims)


ALL_EXAMPLES = Op(
    "all_examples",
    lambda flag: flag,
    lambda flag: flag,
    batch=lambda op, inputs, mapped: bind(op, all(inputs[0], 0)),
)
"""Whether a flag holds for every example of every enclosing `vmap`: one answer for them all."""

"""Ops that combine elements along axes. Narrow floats are summed in float32 and rounded once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.dtypes import BOOL, INT64, UINT64, Array, Shape, Spec
from autograd_lab.dtypes.summation import add_up
from autograd_lab.engine import Op, Operand, Rule, Tensor, as_float, as_tensor, bind, with_dtype
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.axes import AxisLike, as_axes, sorted_axes
from autograd_lab.ops.elementwise import TensorFunction, named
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


def _result(x: Spec, axes: Axes, keepdims: bool, **params: object) -> Spec:
    return x.dtype.spec(reduced_shape(x.shape, axes, keepdims))


def reduction_op(
    name: str, kernel: Function, rule: Rule | None = None, *formulas: str, **options: Any
) -> Op:
    """An op with the parameters `axes` (sorted) and `keepdims`."""
    result, rules = options.pop("result", _result), [rule] if rule else []
    return Op(name, kernel, result, rules, formulas=formulas, batch=batch_along_axis, **options)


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


SUM = reduction_op("sum", add_up, _sum_rule, "g, to each element", family="linear")


def sum(x: Operand, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`: one axis, several, or by default all."""
    return reduce(SUM, as_summable(x), axis, keepdims)


def count(shape: Shape, axes: Axes) -> int:
    return math.prod([shape[axis] for axis in axes])


def _mean_rule(g: Tensor, out: Spec, x: Spec, axes: Axes, keepdims: bool) -> Tensor:
    return spread_to(restore_axes(g / count(x.shape, axes), x.shape, axes), x.shape)


def _mean_kernel(x: Array, axes: Axes, keepdims: bool) -> Array:
    return SUM.kernel(x, axes, keepdims) / count(x.shape, axes)


MEAN = reduction_op(
    "mean", _mean_kernel, _mean_rule, "g / n, to each element", family="linear", expand=_mean_kernel
)


def mean(x: Operand, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`: one axis, several, or by default all."""
    return reduce(MEAN, as_float(x), axis, keepdims)


def _extreme_rule(g: Tensor, out: Tensor, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    wins = (x == restore_axes(out, x.shape, axes)) | (x != x)  # A NaN is the result too.
    return where(wins, restore_axes(g, x.shape, axes) / sum(wins, axes, keepdims=True), 0)


def _extreme(name: str, ufunc: np.ufunc, word: str) -> Op:
    def result(x: Spec, axes: Axes, keepdims: bool) -> Spec:
        _require_elements(name, x, axes)
        return _result(x, axes, keepdims)

    formula = f"g, shared by the {word} elements"
    return reduction_op(name, by_ufunc(ufunc), _extreme_rule, formula, result=result, exact=True)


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


def _position_of(extreme: Op, doc: str) -> TensorFunction:
    """Defines the op `argmax` or `argmin`, and returns its function."""
    name = f"arg{extreme.name}"

    def result(x: Spec, axis: int) -> Spec:
        _require_elements(name, x, (axis,))
        return INT64.spec(reduced_shape(x.shape, (axis,), keepdims=False))

    def expand(x: Tensor, axis: int) -> Tensor:
        positions = np.arange(x.shape[axis]).reshape(-1, *(1,) * (x.ndim - 1 - axis))
        wins = (x == reduce(extreme, x, axis, keepdims=True)) | (x != x)
        return min(where(wins, positions, x.shape[axis]), axis)

    def kernel(x: Array, axis: int) -> Array:
        return getattr(np, name)(x, axis).astype(np.int64, copy=False)

    op = Op(name, kernel, result, batch=batch_along_axis, expand=expand)

    def function(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        x = as_tensor(a)
        axes = as_axes(axis, x.ndim)
        lines, along = (with_shape(x, (x.size,)), 0) if axis is None else (x, axes[0])
        return with_shape(bind(op, lines, axis=along), reduced_shape(x.shape, axes, keepdims))

    return named(function, name, doc)


_FIRST = "The index of the first {} element along `axis`, or in the flattened tensor."
argmax = _position_of(MAX, _FIRST.format("largest"))
argmin = _position_of(MIN, _FIRST.format("smallest"))

ALL_EXAMPLES = Op(
    "all_examples",
    lambda flag: flag,
    lambda flag: flag,
    batch=lambda op, inputs, mapped: bind(op, all(inputs[0], 0)),
)
"""Whether a flag holds for every example of every enclosing `vmap`: one answer for them all."""

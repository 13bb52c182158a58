"""Sums, products and extremes"""

from __future__ import annotations

import math

from autograd_lab.base.location import located
from autograd_lab.dtypes import DTypeLike, as_dtype
from autograd_lab.engine import Op, Operand, Tensor, as_tensor, bind, filled, widen, with_dtype
from autograd_lab.numpy._reshaping import shape
from autograd_lab.numpy._selecting import diagonal
from autograd_lab.numpy._shared import flat_or_along
from autograd_lab.ops import arithmetic, reductions
from autograd_lab.ops.arithmetic import isnan
from autograd_lab.ops.autocasting import for_op
from autograd_lab.ops.axes import AxisLike, as_axes
from autograd_lab.ops.cumulative import CUMPROD, CUMSUM, PROD
from autograd_lab.ops.elementwise import TensorFunction, named
from autograd_lab.ops.reductions import MAX, MIN, SUM, argmax, argmin, as_summable, count, reduce
from autograd_lab.ops.shapes import concatenate, spread_to

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum",
    "cumulative_prod", "cumulative_sum", "max", "min", "nancumprod", "nancumsum", "nanmax",
    "nanmin", "nanprod", "nansum", "prod", "ptp", "sum", "trace",
]  # fmt: skip


def masked(x: Tensor, mask: Operand, neutral: Operand) -> Tensor:
    """`x`, with a value that changes no result in the places that a `where` argument leaves out."""
    if mask is True:
        return x
    mask = spread_to(as_tensor(mask), x.shape)
    return arithmetic.where(mask, x, as_tensor(neutral, x.spec.dtype))


def _sum_or_prod(op: Op, doc: str) -> TensorFunction:
    def function(
        a: Operand,
        axis: AxisLike = None,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
        initial: Operand = None,
        where: Operand = True,
    ) -> Tensor:
        x = as_tensor(a, dtype)
        terms = for_op(op.key, as_summable(masked(x, where, int(op is PROD))))
        out = reduce(op, terms if initial is None else widen(terms), axis, keepdims)
        if initial is not None:
            initial = as_tensor(initial, out.spec.dtype)
            out = out * initial if op is PROD else out + initial
        return with_dtype(out, (terms if dtype is None else x).spec.dtype)

    return named(function, op.name, doc)


sum = _sum_or_prod(SUM, "The sum over `axis`: one axis, several, or by default all.")
prod = _sum_or_prod(PROD, "The product over `axis`. Its derivatives are right at zeros too.")


def _max_or_min(op: Op, doc: str) -> TensorFunction:
    def function(
        a: Operand,
        axis: AxisLike = None,
        *,
        keepdims: bool = False,
        initial: Operand = None,
        where: Operand = True,
    ) -> Tensor:
        x = as_tensor(a)
        if initial is None:
            if where is not True:
                raise located(ValueError, f"{op.name} with `where` needs an `initial` value.")
            return reduce(op, x, axis, keepdims)
        initial, axes = as_tensor(initial, x.spec.dtype), as_axes(axis, x.ndim)
        if not count(x.shape, axes):
            return spread_to(initial, reductions.reduced_shape(x.shape, axes, keepdims))
        out = reduce(op, masked(x, where, initial), axis, keepdims)
        return arithmetic.where(initial > out if op is MAX else initial < out, initial, out)

    return named(function, op.name, doc)


amax = max = _max_or_min(MAX, "The largest element over `axis`. Ties share the gradient evenly.")
amin = min = _max_or_min(MIN, "The smallest element over `axis`. Ties share the gradient evenly.")


def ptp(a: Operand, axis: AxisLike = None, *, keepdims: bool = False) -> Tensor:
    """The largest element less the smallest."""
    x = as_tensor(a)
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def all(
    a: Operand, axis: AxisLike = None, *, keepdims: bool = False, where: Operand = True
) -> Tensor:
    """Whether every element over `axis` is true."""
    return reductions.all(masked(as_tensor(a), where, True), axis, keepdims)


def any(
    a: Operand, axis: AxisLike = None, *, keepdims: bool = False, where: Operand = True
) -> Tensor:
    """Whether some element over `axis` is true."""
    return reductions.any(masked(as_tensor(a), where, False), axis, keepdims)


def count_nonzero(a: Operand, axis: AxisLike = None, *, keepdims: bool = False) -> Tensor:
    """How many elements over `axis` are not zero."""
    return sum(as_tensor(a, bool), axis, keepdims=keepdims)


def trace(
    a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Tensor:
    """The sum of a diagonal."""
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype)


def _running(
    op: Op, a: Operand, axis: int | None, dtype: DTypeLike | None, include_initial: bool = False
) -> Tensor:
    x, axis = flat_or_along(as_summable(as_tensor(a, dtype)), axis)
    if include_initial:
        first = x.spec.dtype.spec((*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        x = concatenate([filled(first, op is CUMPROD), x], axis)
    out = bind(op, for_op(op.key, x), axis=axis)
    return out if dtype is None else with_dtype(out, as_dtype(dtype))


def cumsum(a: Operand, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running sum along `axis`, or through the flattened tensor."""
    return _running(CUMSUM, a, axis, dtype)


def cumprod(a: Operand, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running product along `axis`. Its derivatives are right at zeros too."""
    return _running(CUMPROD, a, axis, dtype)


def _cumulative(op: Op, name: str, doc: str) -> TensorFunction:
    def function(
        x: Operand,
        *,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        include_initial: bool = False,
    ) -> Tensor:
        if axis is None and len(sizes := shape(x)) > 1:
            raise located(ValueError, f"A tensor of shape {sizes} needs an `axis` to run along.")
        return _running(op, x, axis, dtype, include_initial)

    return named(function, f"cumulative_{name}", doc)


cumulative_sum = _cumulative(CUMSUM, "sum", "`cumsum`, which can begin with the empty sum.")
cumulative_prod = _cumulative(CUMPROD, "prod", "`cumprod`, which can begin with the empty product.")


def _nan_as(a: Operand, neutral: float) -> Tensor:
    x = as_tensor(a)
    return arithmetic.where(isnan(x), neutral, x) if x.spec.dtype.is_float else x


def nansum(
    a: Operand, axis: AxisLike = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """`sum`, leaving out NaNs."""
    return sum(_nan_as(a, 0), axis, dtype, keepdims=keepdims)


def nanprod(
    a: Operand, axis: AxisLike = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """`prod`, leaving out NaNs."""
    return prod(_nan_as(a, 1), axis, dtype, keepdims=keepdims)


def nancumsum(a: Operand, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """`cumsum`, leaving out NaNs."""
    return cumsum(_nan_as(a, 0), axis, dtype)


def nancumprod(a: Operand, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """`cumprod`, leaving out NaNs."""
    return cumprod(_nan_as(a, 1), axis, dtype)


def _nan_max_or_min(op: Op, neutral: float) -> TensorFunction:
    def function(a: Operand, axis: AxisLike = None, *, keepdims: bool = False) -> Tensor:
        x = as_tensor(a)
        if not x.spec.dtype.is_float:
            return reduce(op, x, axis, keepdims)
        out = reduce(op, _nan_as(widen(x), neutral), axis, keepdims)  # float8_e4m3fn has no inf.
        out = arithmetic.where(all(isnan(x), axis, keepdims=keepdims), math.nan, out)
        return with_dtype(out, x.spec.dtype)

    return named(function, f"nan{op.name}", f"`{op.name}`, leaving out NaNs.")


nanmax, nanmin = _nan_max_or_min(MAX, -math.inf), _nan_max_or_min(MIN, math.inf)

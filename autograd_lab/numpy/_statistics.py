"""Statistics"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autograd_lab.base.arguments import one_of
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.dtypes import INT64, DTypeLike, as_dtype
from autograd_lab.engine import Operand, Tensor, as_float, as_tensor, bind, filled, with_dtype
from autograd_lab.engine.convert import placed
from autograd_lab.numpy._ordering import sort
from autograd_lab.numpy._reducing import masked
from autograd_lab.numpy._reshaping import atleast_2d, squeeze
from autograd_lab.numpy._selecting import diagonal
from autograd_lab.numpy._shared import known_now, rounded_once, widened, with_axes
from autograd_lab.ops import arithmetic, reductions
from autograd_lab.ops.arithmetic import isnan, square, stop_gradient
from autograd_lab.ops.axes import AxisLike, as_axes, sorted_axes
from autograd_lab.ops.elementary import sqrt
from autograd_lab.ops.elementwise import TensorFunction, named
from autograd_lab.ops.gathering import as_indices
from autograd_lab.ops.matmul import product
from autograd_lab.ops.norms import NORM
from autograd_lab.ops.reductions import Axes, count, reduced_shape
from autograd_lab.ops.shapes import concatenate, moveaxis, spread_to, with_shape

__all__ = [
    "average", "bincount", "corrcoef", "cov", "mean", "median", "nanmean", "nanstd", "nanvar",
    "percentile", "quantile", "std", "var",
]  # fmt: skip


def _floats(a: Operand, dtype: DTypeLike | None) -> Tensor:
    if dtype is None:
        return as_float(a)
    if not as_dtype(dtype).is_float:
        raise located(TypeError, f"`dtype` must be a float type here, not {as_dtype(dtype)}.")
    return as_tensor(a, dtype)


def _counted(x: Tensor, axis: AxisLike, keepdims: bool, mask: Operand) -> Tensor | int:
    if mask is True:
        return count(x.shape, as_axes(axis, x.ndim))
    counted = reductions.sum(spread_to(as_tensor(mask, bool), x.shape), axis, keepdims)
    return with_dtype(counted, x.spec.dtype)


def mean(
    a: Operand,
    axis: AxisLike = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: Operand = True,
) -> Tensor:
    """The mean over `axis`: one axis, several, or by default all."""
    if where is True:
        return reductions.mean(a if dtype is None else _floats(a, dtype), axis, keepdims)

    def steps(x: Tensor) -> Tensor:
        total = reductions.sum(masked(x, where, 0), axis, keepdims)
        return total / _counted(x, axis, keepdims, where)

    return rounded_once(steps, _floats(a, dtype))


def _deviations(x: Tensor, axis: AxisLike, mask: Operand) -> Tensor:
    return masked(x - mean(x, axis, keepdims=True, where=mask), mask, 0)


def _var(x: Tensor, axes: Axes, keepdims: bool, mask: Operand, freedom: Operand) -> Tensor:
    return reductions.sum(square(_deviations(x, axes, mask)), axes, keepdims) / freedom


def _std(x: Tensor, axes: Axes, keepdims: bool, mask: Operand, freedom: Operand) -> Tensor:
    if count(x.shape, axes) == 1:  # Always 0, so there is no kink to spoil its derivatives.
        return _var(x, axes, keepdims, mask, freedom)
    # The mean of equal numbers can be off by a rounding. A second pass leaves exact zeros.
    deviations = _deviations(_deviations(x, axes, mask), axes, mask)
    return bind(NORM, deviations, axes=axes, keepdims=bool(keepdims), order=2) / freedom**0.5


def _var_or_std(formula: TensorFunction, name: str, doc: str) -> TensorFunction:
    def function(
        a: Operand,
        axis: AxisLike = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Operand = True,
        correction: float | None = None,
    ) -> Tensor:
        if ddof and correction is not None:
            raise located(ValueError, "`correction` is another name for `ddof`. Give only one.")
        (x,), dtype = widened(_floats(a, dtype))
        left = _counted(x, axis, keepdims, where) - (ddof if correction is None else correction)
        freedom = max(left, 0) if where is True else arithmetic.maximum(left, 0)
        return with_dtype(formula(x, sorted_axes(axis, x.ndim), keepdims, where, freedom), dtype)

    return named(function, name, doc)


var = _var_or_std(
    _var, "var", "The variance over `axis`: the sum of squared deviations, divided by `n - ddof`."
)
std = _var_or_std(
    _std, "std", "The square root of `var`. Its gradient is 0 where all elements are equal."
)


def nanmean(
    a: Operand, axis: AxisLike = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """`mean`, leaving out NaNs."""
    return mean(a, axis, dtype, keepdims=keepdims, where=~isnan(a))


def _nan_var_or_std(plain: TensorFunction) -> TensorFunction:
    def function(
        a: Operand,
        axis: AxisLike = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        return plain(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=~isnan(a))

    return named(function, f"nan{plain.__name__}", f"`{plain.__name__}`, leaving out NaNs.")


nanvar, nanstd = _nan_var_or_std(var), _nan_var_or_std(std)


def average(
    a: Operand,
    axis: AxisLike = None,
    weights: Operand = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The weighted mean. With `returned`, also the sum of the weights."""
    (x, w), dtype = widened(a, 1 if weights is None else weights)
    axes = as_axes(axis, x.ndim)
    if weights is not None and w.shape != x.shape:
        if axis is None or w.shape != tuple(x.shape[i] for i in axes):
            raise located(
                ValueError,
                f"Weights of shape {w.shape} must match the shape {x.shape}, or its `axis`.",
            )
        w = moveaxis(with_shape(w, w.shape + (1,) * (x.ndim - w.ndim)), list(range(w.ndim)), axes)
    total = reductions.sum(spread_to(w, x.shape), axes, keepdims)
    out = with_dtype(reductions.sum(x * w, axes, keepdims) / total, dtype)
    return (out, with_dtype(total, dtype)) if returned else out


_POSITIONS: dict[str, Function] = {
    "linear": lambda place: place,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
}


def quantile(
    a: Operand, q: Operand, axis: AxisLike = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """The value below which the fraction `q` of the elements lie. `q` is a constant."""
    one_of("method", method, *_POSITIONS)
    fractions = np.asarray(q, np.float64)
    if not np.all((fractions >= 0) & (fractions <= 1)):
        raise located(ValueError, "Quantiles lie from 0 to 1, and percentiles from 0 to 100.")

    def steps(x: Tensor) -> Tensor:
        axes = as_axes(axis, x.ndim)
        n, rest = count(x.shape, axes), reduced_shape(x.shape, axes, keepdims)
        if not n:
            return placed(filled(x.spec.dtype.spec(fractions.shape + rest), math.nan), like=x)
        ranked = sort(with_shape(moveaxis(x, axes, list(range(len(axes)))), (n, *rest)), 0)
        place = np.asarray(_POSITIONS[method](fractions * (n - 1)))
        low, high = ranked[np.floor(place).astype(int)], ranked[np.ceil(place).astype(int)]
        share = np.reshape(place % 1, place.shape + (1,) * len(rest))
        between = as_tensor(1 - share, x.spec.dtype) * low + as_tensor(share, x.spec.dtype) * high
        out = arithmetic.where(np.asarray(share == 0), low, between)
        return arithmetic.where(isnan(ranked[-1]), ranked[-1], out)  # NaNs are sorted last.

    return rounded_once(steps, a)


def percentile(
    a: Operand, q: Operand, axis: AxisLike = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`quantile`, with `q` from 0 to 100."""
    return quantile(a, np.asarray(q, np.float64) / 100, axis, method=method, keepdims=keepdims)


def median(a: Operand, axis: AxisLike = None, *, keepdims: bool = False) -> Tensor:
    """The middle element over `axis`, or the mean of the middle two."""
    return quantile(a, 0.5, axis, keepdims=keepdims)


def _covariance(parts: list[Tensor], rowvar: bool, ddof: float) -> Tensor:
    parts = [with_axes("cov", x, 0, 2) for x in parts]
    rows = concatenate([atleast_2d(x if rowvar else x.T) for x in parts])
    deviations = _deviations(rows, 1, True)
    return product(deviations, deviations.T) / max(rows.shape[1] - ddof, 0)


def cov(
    m: Operand, y: Operand = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Tensor:
    """The covariance matrix of the rows, or without `rowvar` of the columns."""
    parts, dtype = widened(*([m] if y is None else [m, y]))
    covariance = _covariance(parts, rowvar, not bias if ddof is None else ddof)
    return with_dtype(squeeze(covariance), dtype)


def corrcoef(x: Operand, y: Operand = None, rowvar: bool = True) -> Tensor:
    """The matrix of Pearson's correlation coefficients."""
    parts, dtype = widened(*([x] if y is None else [x, y]))
    covariance = _covariance(parts, rowvar, 1)
    spreads = sqrt(diagonal(covariance))
    ratios = covariance / spreads[:, None] / spreads
    # Only rounding can take a ratio past 1, so trimming that off must not touch the gradient.
    excess = stop_gradient(ratios - arithmetic.minimum(arithmetic.maximum(ratios, -1), 1))
    return with_dtype(squeeze(ratios - excess), dtype)


def bincount(x: Operand, weights: Operand = None, minlength: int = 0) -> Tensor:
    """How often each integer occurs, or the sum of its weights. `x` must be known before `jit`."""
    bins = as_indices(with_axes("bincount", x, 1, 1))
    values = known_now(x, "The number of bins (try zeros(n).at[x].add(weights))")
    if values.min(initial=0) < 0:
        raise located(ValueError, f"bincount needs integers from 0 up, but got {values.min()}.")
    amounts = filled(INT64.spec(bins.shape), 1) if weights is None else as_float(weights)
    length = max(minlength, int(values.max()) + 1 if values.size else 0)
    return filled(amounts.spec.dtype.spec((length,)), 0).at[bins].add(amounts)

"""Sums, extremes, norms and sorting."""

import math
from collections.abc import Sequence
from typing import Any

from autograd_lab import numpy as anp
from autograd_lab.base.functions import Function
from autograd_lab.dtypes import Spec
from autograd_lab.engine import Tensor, widen, with_dtype
from autograd_lab.importers.pytorch.rules.table import RULES, rule
from autograd_lab.ops import activations, reductions
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.shapes import with_shape
from autograd_lab.ops.slicing import along

Dim = int | Sequence[int] | None


def _axes(x: Tensor, dim: Dim) -> Any:
    """No axes means all of them, and a scalar counts as having one."""
    return None if not x.ndim or dim is None or dim == [] else dim


def _reduction(function: Function, is_cast_first: bool = True) -> Function:
    def apply(out: Spec, x: Tensor, dim: Dim = None, keepdim: bool = False, **_: Any) -> Tensor:
        x = with_dtype(x, out.dtype) if is_cast_first else x
        return with_shape(function(x, _axes(x, dim), keepdims=keepdim), out.shape)

    return apply


_CAST_FIRST: dict[str, Function] = {
    "sum": anp.sum,
    "mean": anp.mean,
    "prod": anp.prod,
    "logsumexp": activations.logsumexp,
}
_CAST_FIRST |= {"amax": anp.max, "amin": anp.min, "max.default": anp.max, "min.default": anp.min}
RULES.update({name: _reduction(function) for name, function in _CAST_FIRST.items()})
RULES.update({x: _reduction(getattr(anp, x), False) for x in ("any", "all", "argmax", "argmin")})


def _along(function: Function) -> Function:
    def apply(out: Spec, x: Tensor, axis: int, *_: Any, **options: Any) -> Tensor:
        x = with_shape(with_dtype(x, out.dtype), x.shape or (1,))
        return with_shape(function(x, axis), out.shape)

    return apply


def _safe_softmax(x: Tensor, axis: int) -> Tensor:
    """A row that is all masked gives zeros."""
    is_masked = anp.all(x == -math.inf, axis, keepdims=True)
    return where(is_masked, 0, activations.softmax(where(is_masked, 0, x), axis))


RULES["cumsum"], RULES["cumprod"] = _along(anp.cumsum), _along(anp.cumprod)
RULES["_softmax"], RULES["_safe_softmax"] = _along(activations.softmax), _along(_safe_softmax)
RULES["_log_softmax"] = _along(activations.log_softmax)


@rule("var.correction")
def _var(out: Spec, x: Tensor, dim: Dim, correction: Any = None, keepdim: bool = False) -> Tensor:
    x, axes = widen(x), _axes(x, dim)
    centered = x - reductions.mean(x, axes, keepdims=True)
    squares = reductions.sum(anp.square(centered), axes, keepdims=keepdim)
    terms = x.size // max(squares.size, 1)
    return squares / float(max(terms - (1 if correction is None else correction), 0))


@rule("var_mean.correction")
def _var_mean(outs: Sequence[Spec], x: Tensor, dim: Dim, **options: Any) -> list[Tensor]:
    return [_var(outs[0], x, dim, **options), with_shape(anp.mean(x, _axes(x, dim)), outs[1].shape)]


@rule("std.correction")
def _std(out: Spec, x: Tensor, dim: Dim, **options: Any) -> Tensor:
    """Where all are equal, PyTorch's gradient is 0."""
    variance = _var(out, x, dim, **options)
    return where(variance == 0, 0, anp.sqrt(where(variance == 0, 1, variance)))


@rule("linalg_vector_norm")
def _norm(out: Spec, x: Tensor, order: float, dim: Dim, keepdim: bool, dtype: Any = None) -> Tensor:
    x = widen(with_dtype(x, out.dtype))
    axes = _axes(x, dim)
    norm = anp.linalg.vector_norm(x, axis=axes and tuple(axes), keepdims=keepdim, ord=order)
    return with_shape(norm, out.shape)


def _picked(outs: Sequence[Spec], x: Tensor, order: Tensor, axis: int) -> list[Tensor]:
    return [with_shape(y, outs[0].shape) for y in (anp.take_along_axis(x, order, axis), order)]


def _extreme(find: Function) -> Function:
    """At a tie the first gets the whole gradient, where `amax` shares it out."""

    def apply(outs: Sequence[Spec], x: Tensor, axis: int, keepdim: bool) -> list[Tensor]:
        x = with_shape(x, x.shape or (1,))
        return _picked(outs, x, find(x, axis, keepdims=True), axis)

    return apply


RULES["max.dim"], RULES["min.dim"] = _extreme(anp.argmax), _extreme(anp.argmin)


def _sorted(outs: Sequence[Spec], x: Tensor, axis: int, descending: bool) -> list[Tensor]:
    """As many as `outs` has room for. Equal elements keep their order."""
    x = with_shape(x, x.shape or (1,))
    axis %= x.ndim
    if descending:
        order = x.shape[axis] - 1 - anp.flip(anp.argsort(anp.flip(x, axis), axis), axis)
    else:
        order = anp.argsort(x, axis)
    return _picked(outs, x, along(order, axis, slice((outs[0].shape or (1,))[axis])), axis)


rule("sort.default")(_sorted)
rule("sort.stable")(
    lambda outs, x, stable, dim=-1, descending=False: _sorted(outs, x, dim, descending)
)
rule("topk")(lambda outs, x, k, axis, largest, is_sorted: _sorted(outs, x, axis, largest))

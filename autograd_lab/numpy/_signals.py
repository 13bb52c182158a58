"""Differences, integrals, interpolation and convolution"""

from __future__ import annotations

from typing import Any

import numpy as np

from autograd_lab.base.arguments import one_of
from autograd_lab.base.location import located
from autograd_lab.engine.context import AUTOCAST
from autograd_lab.engine.convert import as_tensor, promote, widen
from autograd_lab.engine.tensor import Operand, Tensor, as_operand, bind, with_dtype
from autograd_lab.numpy._ordering import searchsorted
from autograd_lab.numpy._shared import flat, fresh, rounded_once, widened, with_axes
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import maximum, minimum, where
from autograd_lab.ops.axes import AxisLike, as_axes, as_axis
from autograd_lab.ops.correlation import CORRELATE, with_zeros_around
from autograd_lab.ops.shapes import concatenate, spread_to, with_axis_at
from autograd_lab.ops.slicing import along

__all__ = ["convolve", "correlate", "diff", "gradient", "interp", "polyval", "trapezoid"]


def diff(
    a: Operand, n: int = 1, axis: int = -1, prepend: Operand = None, append: Operand = None
) -> Tensor:
    """The differences between neighbours along `axis`, taken `n` times."""
    if n < 0:
        raise located(ValueError, f"diff needs an order from 0 up, but got {n}.")
    x = with_axes("diff", a, 1)
    axis = as_axis(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = promote(*[part for part in (prepend, a, append) if part is not None])
        x = concatenate([part if part.ndim else spread_to(part, edge) for part in parts], axis)
    dtype = x.spec.dtype
    x = widen(x) if n > 1 else x
    for _ in range(n):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
        x = later != earlier if dtype.is_bool else later - earlier
    return fresh(with_dtype(x, dtype), a)


def _slopes(f: Tensor, spacing: Tensor, edge_order: int) -> Tensor:
    """Along the last axis. `spacing` is one step, or the coordinates."""
    n = f.shape[-1]
    if n <= edge_order:
        raise located(ValueError, f"gradient needs more than {edge_order} points, but got {n}.")
    if spacing.shape not in ((), (n,)):
        raise located(
            ValueError, f"gradient got coordinates of shape {spacing.shape} for {n} points."
        )
    steps = diff(spacing) if spacing.ndim else spread_to(spacing, (n - 1,))
    chords = diff(f) / steps
    # The parabola through three neighbours, whose slope changes by `bend` over half a step.
    bend = diff(chords) / (steps[1:] + steps[:-1])
    first, middle, last = chords[..., :1], chords[..., :-1] + bend * steps[:-1], chords[..., -1:]
    if not spacing.ndim:  # The middle point has no say, even if it is NaN.
        middle = (f[..., 2:] - f[..., :-2]) / (2 * spacing)
    if edge_order == 2:
        first, last = first - bend[..., :1] * steps[0], last + bend[..., -1:] * steps[-1]
    return concatenate([first, middle, last], -1)


def gradient(f: Operand, *varargs: Operand, axis: AxisLike = None, edge_order: int = 1) -> Any:
    """The slopes of sampled values, by finite differences. For a function's, use `grad`."""
    one_of("edge_order", edge_order, 1, 2)
    (values,), dtype = widened(f)
    axes = as_axes(axis, values.ndim)
    spacings = [as_tensor(spacing, dtype.wide) for spacing in varargs or (1,)]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise located(TypeError, f"gradient got {len(spacings)} spacings for {len(axes)} axes.")
    results = []
    for i, spacing in zip(axes, spacings, strict=True):
        slopes = _slopes(with_axis_at(values, i, -1), spacing, edge_order)
        results.append(with_dtype(with_axis_at(slopes, -1, i), dtype))
    return results[0] if len(results) == 1 else tuple(results)


def trapezoid(y: Operand, x: Operand = None, dx: Operand = 1.0, axis: int = -1) -> Tensor:
    """The integral along `axis` by the trapezoid rule."""

    def steps(y: Tensor, spacing: Tensor) -> Tensor:
        if x is not None:
            spacing = diff(spacing if spacing.ndim == 1 else with_axis_at(spacing, axis, -1))
        elif spacing.ndim == y.ndim:
            spacing = with_axis_at(spacing, axis, -1)
        y = with_axis_at(y, axis, -1)
        return reductions.sum(spacing * (y[..., 1:] + y[..., :-1]), -1) / 2

    return rounded_once(steps, y, dx if x is None else x)


def interp(
    x: Operand, xp: Operand, fp: Operand, left: Operand = None, right: Operand = None
) -> Tensor:
    """Straight lines between the points `(xp, fp)`, read at `x`. `xp` must increase."""

    def steps(x: Tensor, xp: Tensor, fp: Tensor) -> Tensor:
        if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
            raise located(
                ValueError,
                f"interp needs `xp` and `fp` to be vectors of one length, but their shapes are "
                f"{xp.shape} and {fp.shape}.",
            )
        end = minimum(maximum(searchsorted(xp, x, "right"), 1), xp.size - 1)
        start = maximum(end - 1, 0)
        outside, width = (x < xp[0]) | (x > xp[-1]), xp[end] - xp[start]
        share = where(outside, 0, x - xp[start]) / where(width == 0, 1, width)
        inside = where((width == 0) & (x == x), fp[end], fp[start] + share * (fp[end] - fp[start]))
        below = fp[0] if left is None else as_tensor(left, fp.spec.dtype)
        above = fp[-1] if right is None else as_tensor(right, fp.spec.dtype)
        return where(x < xp[0], below, where(x > xp[-1], above, inside))

    return rounded_once(steps, x, xp, fp)


def polyval(p: Operand, x: Operand) -> Tensor:
    """The polynomial with coefficients `p`, highest power first, at `x`."""

    def horner(coefficients: Tensor, x: Tensor) -> Tensor:
        if not len(coefficients):
            return where(False, x, 0)
        total = coefficients[0]
        for i in range(1, len(coefficients)):
            total = total * x + coefficients[i]
        return spread_to(total, np.broadcast_shapes(total.shape, x.shape))

    operands = as_operand(p), as_operand(x)
    if any(operand.spec.dtype.is_float for operand in operands):
        return rounded_once(horner, *operands)
    return horner(*promote(*operands))


def _vectors(name: str, a: Operand, v: Operand, mode: str) -> list[Tensor]:
    one_of("mode", mode, "full", "same", "valid")
    vectors = [flat(with_axes(name, x, 0, 1)) for x in promote(a, v)]
    if not all(x.size for x in vectors):
        raise located(ValueError, f"{name} needs at least one element in each vector.")
    return vectors


def _slide(signal: Tensor, window: Tensor, mode: str) -> Tensor:
    overhang = window.size - 1
    if mode != "valid":
        before = overhang if mode == "full" else window.size // 2
        after = overhang if mode == "full" else overhang - before
        signal = with_zeros_around(signal, before, after)
    if AUTOCAST.value is not None:
        signal, window = AUTOCAST.value.operands(signal, window)
    return bind(CORRELATE, signal, window)


def correlate(a: Operand, v: Operand, mode: str = "valid") -> Tensor:
    """The dot product of the vector `v` with each stretch of the vector `a`."""
    x, y = _vectors("correlate", a, v, mode)
    return _slide(x, y, mode) if x.size >= y.size else _slide(y, x, mode)[::-1]


def convolve(a: Operand, v: Operand, mode: str = "full") -> Tensor:
    """The convolution of two vectors."""
    signal, window = sorted(_vectors("convolve", a, v, mode), key=len, reverse=True)
    return _slide(signal, window[::-1], mode)

"""Products of vectors and matrices"""

from __future__ import annotations

import math
from collections.abc import Sequence

from autograd_lab.base.location import located
from autograd_lab.engine import Operand, Tensor, as_operand, promote
from autograd_lab.numpy._einsum import einsum
from autograd_lab.numpy._shared import flat, rounded_once, with_axes
from autograd_lab.ops.axes import AxisLike, as_axes
from autograd_lab.ops.matmul import matmul
from autograd_lab.ops.shapes import stack, transpose, with_axis_at, with_shape

__all__ = [
    "cross", "dot", "einsum", "inner", "kron", "matmul", "matvec", "outer", "tensordot", "vdot",
    "vecdot", "vecmat",
]  # fmt: skip


def dot(a: Operand, b: Operand) -> Tensor:
    """Sums over the last axis of `a` and the last but one of `b`. A scalar just multiplies."""
    x, y = as_operand(a), as_operand(b)
    if not x.ndim or not y.ndim:
        return x * y
    return matmul(x, y) if y.ndim <= 2 else tensordot(x, y, (-1, -2))


def inner(a: Operand, b: Operand) -> Tensor:
    """Sums over the last axis of both."""
    x, y = as_operand(a), as_operand(b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


def vdot(a: Operand, b: Operand) -> Tensor:
    """The dot product of the flattened tensors."""
    return matmul(*map(flat, promote(a, b)))


def outer(a: Operand, b: Operand) -> Tensor:
    """The matrix of all products of an element of `a` with one of `b`."""
    x, y = map(flat, promote(a, b))
    return with_shape(x, (x.size, 1)) * y


def vecdot(x1: Operand, x2: Operand, *, axis: int = -1) -> Tensor:
    """Dot products along `axis`. The other axes broadcast."""
    x, y = (with_axis_at(x, axis, -1) for x in promote(x1, x2))
    return matmul(x[..., None, :], y[..., None])[..., 0, 0]


def matvec(x1: Operand, x2: Operand) -> Tensor:
    """Stacks of matrices times stacks of vectors."""
    x, y = promote(x1, x2)
    return matmul(with_axes("matvec", x, 2), with_axes("matvec", y, 1)[..., None])[..., 0]


def vecmat(x1: Operand, x2: Operand) -> Tensor:
    """Stacks of vectors times stacks of matrices."""
    x, y = promote(x1, x2)
    return matmul(with_axes("vecmat", x, 1)[..., None, :], with_axes("vecmat", y, 2))[..., 0, :]


def tensordot(a: Operand, b: Operand, axes: int | Sequence[AxisLike] = 2) -> Tensor:
    """Sums over pairs of axes: `(a's, b's)`, or a count of a's last and b's first."""
    x, y = as_operand(a), as_operand(b)
    if not isinstance(axes, Sequence):
        axes = list(range(-axes, 0)), list(range(axes))
    x_axes, y_axes = as_axes(axes[0], x.ndim), as_axes(axes[1], y.ndim)
    summed = [x.shape[i] for i in x_axes]
    if summed != [y.shape[i] for i in y_axes]:
        raise located(
            ValueError,
            f"Cannot sum over axes {x_axes} of shape {x.shape} and axes {y_axes} of shape "
            f"{y.shape}: their sizes must be equal.",
        )
    x_rest = [i for i in range(x.ndim) if i not in x_axes]
    y_rest = [i for i in range(y.ndim) if i not in y_axes]
    rows, columns = [x.shape[i] for i in x_rest], [y.shape[i] for i in y_rest]
    x, y = promote(x, y)
    left = with_shape(transpose(x, [*x_rest, *x_axes]), (math.prod(rows), math.prod(summed)))
    right = with_shape(transpose(y, [*y_axes, *y_rest]), (math.prod(summed), math.prod(columns)))
    return with_shape(matmul(left, right), (*rows, *columns))


def kron(a: Operand, b: Operand) -> Tensor:
    """The Kronecker product: a copy of `b` for each element of `a`, scaled by it."""
    x, y = promote(a, b)
    x_sizes, y_sizes = (1,) * (y.ndim - x.ndim) + x.shape, (1,) * (x.ndim - y.ndim) + y.shape
    x = with_shape(x, tuple(n for size in x_sizes for n in (size, 1)))
    y = with_shape(y, tuple(n for size in y_sizes for n in (1, size)))
    return with_shape(x * y, tuple(m * n for m, n in zip(x_sizes, y_sizes, strict=True)))


def cross(
    a: Operand,
    b: Operand,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Tensor:
    """The cross product of vectors with three elements."""
    if axis is not None:
        axisa = axisb = axisc = axis

    def steps(x: Tensor, y: Tensor) -> Tensor:
        x, y = with_axis_at(x, axisa, 0), with_axis_at(y, axisb, 0)
        if len(x) != 3 or len(y) != 3:
            raise located(ValueError, f"cross needs 3 elements each, not {len(x)} and {len(y)}.")
        (x0, x1, x2), (y0, y1, y2) = x, y
        return stack([x1 * y2 - x2 * y1, x2 * y0 - x0 * y2, x0 * y1 - x1 * y0], axisc)

    x, y = promote(a, b)
    return rounded_once(steps, x, y) if x.spec.dtype.is_float else steps(x, y)

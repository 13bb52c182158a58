"""Shapes and axes"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.base.arguments import one_of
from autograd_lab.base.location import located
from autograd_lab.dtypes import DTypeLike, Shape, as_dtype, common_dtype
from autograd_lab.engine import Operand, Tensor, TensorLike, as_operand, as_tensor
from autograd_lab.engine.op import broadcast_shapes as common_shape
from autograd_lab.numpy._shared import with_axes
from autograd_lab.ops import shapes
from autograd_lab.ops.axes import AxisLike, ShapeLike, as_axes, as_axis, as_shape
from autograd_lab.ops.shapes import broadcast_to, expand_dims, matrix_transpose, moveaxis, transpose

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes",
    "broadcast_to", "expand_dims", "flip", "fliplr", "flipud", "matrix_transpose", "moveaxis",
    "ndim", "permute_dims", "ravel", "reshape", "result_type", "rollaxis", "rot90", "shape",
    "size", "squeeze", "swapaxes", "transpose",
]  # fmt: skip


def shape(a: Operand) -> Shape:
    """The size of each axis."""
    return (a if isinstance(a, TensorLike | np.ndarray) else as_operand(a)).shape


def ndim(a: Operand) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Operand, axis: AxisLike = None) -> int:
    """The number of elements, in all or along `axis`."""
    sizes = shape(a)
    return math.prod(sizes[i] for i in as_axes(axis, len(sizes)))


def result_type(*arrays_and_dtypes: Operand | DTypeLike) -> np.dtype:
    """The dtype of an op on these tensors, numbers or dtypes."""
    dtypes = [
        as_dtype(x) if isinstance(x, str | type | np.dtype) else as_operand(x).spec.dtype
        for x in arrays_and_dtypes
    ]
    return common_dtype(dtypes).strong.storage


def reshape(a: Operand, shape: ShapeLike, order: str = "C") -> Tensor:
    """The same elements in a new shape. One size may be -1, for whatever is left."""
    if order == "C":
        return shapes.reshape(a, shape)
    one_of("order", order, "C", "F")
    return transpose(shapes.reshape(transpose(a), as_shape(shape)[::-1]))


def ravel(a: Operand, order: str = "C") -> Tensor:
    """All the elements along one axis."""
    return reshape(a, -1, order)


def squeeze(a: Operand, axis: AxisLike = None) -> Tensor:
    """Removes axes of size 1: those in `axis`, or by default all of them."""
    x = as_tensor(a)
    axes = as_axes(axis, x.ndim)
    if axis is not None and any(x.shape[i] != 1 for i in axes):
        raise located(ValueError, f"Cannot squeeze axis {axis} of shape {x.shape}: it is not 1.")
    return reshape(x, [n for i, n in enumerate(x.shape) if n != 1 or i not in axes])


def swapaxes(a: Operand, axis1: int, axis2: int) -> Tensor:
    """Exchanges two axes."""
    x = as_tensor(a)
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    return transpose(x, [{first: second, second: first}.get(i, i) for i in range(x.ndim)])


def rollaxis(a: Operand, axis: int, start: int = 0) -> Tensor:
    """Moves `axis` to just before axis `start`."""
    x = as_tensor(a)
    axis, start = as_axis(axis, x.ndim), start if start == x.ndim else as_axis(start, x.ndim)
    return moveaxis(x, axis, start - (axis < start))


def _at_least(arrays: tuple[Operand, ...], padded: Callable[[Shape], Shape]) -> Any:
    results = tuple(reshape(x, padded(x.shape)) for x in map(as_tensor, arrays))
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: Operand) -> Any:
    """Makes a scalar a vector."""
    return _at_least(arys, lambda sizes: sizes or (1,))


def atleast_2d(*arys: Operand) -> Any:
    """Makes a scalar or a vector a matrix with one row."""
    return _at_least(arys, lambda sizes: (1,) * (2 - len(sizes)) + sizes)


def atleast_3d(*arys: Operand) -> Any:
    """Like `atleast_2d`, and then gives a matrix a last axis of size 1."""
    return _at_least(arys, lambda s: s if len(s) > 2 else (1,) * (2 - len(s)) + s + (1,))


def broadcast_shapes(*args: ShapeLike) -> Shape:
    """The shape that these shapes broadcast to."""
    return common_shape("broadcast", *map(as_shape, args))


def broadcast_arrays(*args: Operand) -> tuple[Tensor, ...]:
    """The tensors, broadcast to one shape."""
    tensors = [as_tensor(x) for x in args]
    common = broadcast_shapes(*[x.shape for x in tensors])
    return tuple(broadcast_to(x, common) for x in tensors)


def flip(m: Operand, axis: AxisLike = None) -> Tensor:
    """Reverses the order along `axis`, or by default along all axes."""
    x = as_tensor(m)
    axes = as_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def flipud(m: Operand) -> Tensor:
    """Reverses the rows."""
    return flip(m, 0)


def fliplr(m: Operand) -> Tensor:
    """Reverses the columns."""
    return flip(m, 1)


def rot90(m: Operand, k: int = 1, axes: AxisLike = (0, 1)) -> Tensor:
    """Turns by `k` right angles, from the first of `axes` towards the second."""
    x = with_axes("rot90", m, 2)
    first, second = as_axes(axes, x.ndim)
    x = flip(x, ((), second, (first, second), first)[k % 4])
    return swapaxes(x, first, second) if k % 2 else x


permute_dims = transpose

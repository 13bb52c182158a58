"""Making tensors"""

import operator
from typing import Any

import numpy as np

from autograd_lab.base.arguments import one_of
from autograd_lab.base.location import located
from autograd_lab.dtypes import FLOAT32, FLOAT64, INT64, DType, DTypeLike, Shape, Spec, as_dtype
from autograd_lab.engine.convert import as_tensor, cast, constant, placed
from autograd_lab.engine.placement import DEVICE, device_for
from autograd_lab.engine.tensor import Operand, Tensor, TensorLike, as_operand, filled, with_dtype
from autograd_lab.numpy._shared import flat, positions, widened, with_axes
from autograd_lab.ops.arithmetic import floor, sign, stop_gradient, where
from autograd_lab.ops.axes import ShapeLike, as_shape
from autograd_lab.ops.elementary import log10, power
from autograd_lab.ops.shapes import broadcast_to, stack, with_axis_at, with_shape

__all__ = [
    "arange", "array", "asarray", "astype", "copy", "diag_indices", "empty", "empty_like", "eye",
    "full", "full_like", "geomspace", "identity", "indices", "linspace", "logspace", "meshgrid",
    "ones", "ones_like", "tri", "tril_indices", "triu_indices", "vander", "zeros", "zeros_like",
]  # fmt: skip


def array(
    object: Operand, dtype: DTypeLike | None = None, *, copy: bool | None = True, ndmin: int = 0
) -> Tensor:
    """A Tensor from numbers, arrays or nested lists of Tensors. Gradients flow to the Tensors."""
    x = constant(object, dtype) if copy else as_tensor(object, dtype)
    return with_shape(x, (1,) * (ndmin - x.ndim) + x.shape)


def asarray(a: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """Like `array`, but a Tensor that already fits is returned itself."""
    return as_tensor(a, dtype)


def copy(a: Operand) -> Tensor:
    """The same values as a new tensor. Gradients pass through."""
    return constant(a)


def astype(x: Operand, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
    """`x` rounded to `dtype`. No gradient flows through an integer."""
    return cast(x, dtype) if copy else as_tensor(x, dtype)


def _sizes(shape: ShapeLike) -> Shape:
    sizes = as_shape(shape)
    if min(sizes, default=0) < 0:
        raise located(ValueError, f"A shape cannot have negative sizes, but got {sizes}.")
    return sizes


def _spec(shape: ShapeLike, dtype: DTypeLike | None) -> Spec:
    return (FLOAT32 if dtype is None else as_dtype(dtype)).spec(_sizes(shape))


def _spec_like(a: Operand, dtype: DTypeLike | None, shape: ShapeLike | None) -> Spec:
    model = (a if isinstance(a, TensorLike) else as_operand(a)).spec
    dtype = model.dtype.strong if dtype is None else dtype
    return _spec(model.shape if shape is None else shape, dtype)


def zeros(shape: ShapeLike, dtype: DTypeLike | None = None) -> Tensor:
    """Zeros, float32 by default."""
    return placed(filled(_spec(shape, dtype), 0))


def ones(shape: ShapeLike, dtype: DTypeLike | None = None) -> Tensor:
    """Ones, float32 by default."""
    return placed(filled(_spec(shape, dtype), 1))


def full(shape: ShapeLike, fill_value: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """`fill_value` everywhere. Gradients flow to it."""
    return broadcast_to(as_tensor(fill_value, dtype), _sizes(shape))


def zeros_like(
    a: Operand, dtype: DTypeLike | None = None, *, shape: ShapeLike | None = None
) -> Tensor:
    """Zeros with the shape and dtype of `a`."""
    return placed(filled(_spec_like(a, dtype, shape), 0), like=a)


def ones_like(
    a: Operand, dtype: DTypeLike | None = None, *, shape: ShapeLike | None = None
) -> Tensor:
    """Ones with the shape and dtype of `a`."""
    return placed(filled(_spec_like(a, dtype, shape), 1), like=a)


def full_like(
    a: Operand,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *,
    shape: ShapeLike | None = None,
) -> Tensor:
    """`fill_value` everywhere, with the shape and dtype of `a`."""
    spec = _spec_like(a, dtype, shape)
    with DEVICE.using(device_for([a] if isinstance(a, TensorLike) else [])):
        return full(spec.shape, fill_value, spec.dtype)


empty, empty_like = zeros, zeros_like  # A tensor cannot be filled in later.


def eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """A matrix with ones on diagonal `k`."""
    return as_tensor(np.eye(N, M, k, dtype=bool), FLOAT32 if dtype is None else dtype)


def identity(n: int, dtype: DTypeLike | None = None) -> Tensor:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """A matrix with ones on and below diagonal `k`."""
    return as_tensor(np.tri(N, M, k, dtype=bool), FLOAT32 if dtype is None else dtype)


def arange(
    start: Operand, stop: Operand = None, step: Operand = 1, dtype: DTypeLike | None = None
) -> Tensor:
    """Evenly spaced values below `stop`. For ends that need a gradient, use `linspace`."""
    if stop is None:
        start, stop = 0, start
    values = np.arange(*[np.asarray(number).item() for number in (start, stop, step)])
    usual = {"f": FLOAT32, "i": INT64}.get(values.dtype.kind)
    return as_tensor(values, usual if dtype is None else dtype)


def _ends(start: Operand, stop: Operand, dtype: DTypeLike | None) -> tuple[Tensor, Tensor, DType]:
    """Both ends in float64, so that only the result is rounded, and the result's dtype."""
    dtype = widened(start, stop)[1] if dtype is None else as_dtype(dtype)
    return as_tensor(start, FLOAT64), as_tensor(stop, FLOAT64), dtype


def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`. Gradients flow to both."""
    (num,), (start, stop, dtype) = _sizes(operator.index(num)), _ends(start, stop, dtype)
    steps, span = num - bool(endpoint), stop - start
    turns = np.arange(num).reshape(-1, *(1,) * span.ndim)
    values = start + turns * (span / max(steps, 1))
    if endpoint and num > 1:
        values = where(turns == steps, stop, values)
    values = with_dtype(with_axis_at(values if dtype.is_float else floor(values), 0, axis), dtype)
    if not retstep:
        return values
    step = span / (steps if steps > 0 else np.nan)
    return values, with_dtype(step, dtype if dtype.is_float else FLOAT32)


def logspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    """`base ** linspace(start, stop, num)`, for one number `base`."""
    start, stop, dtype = _ends(start, stop, dtype)
    base = with_axes("The base of logspace", as_tensor(base, FLOAT64), 0, 0)
    return with_dtype(power(base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


def geomspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    """`num` values from `start` to `stop`, each a fixed multiple of the one before."""
    start, stop, dtype = _ends(start, stop, dtype)
    side = stop_gradient(sign(start))
    values = side * logspace(log10(start / side), log10(stop / side), num, endpoint)
    turns = np.arange(num).reshape(-1, *(1,) * (values.ndim - 1))
    values = where(turns == 0, start, where((turns == num - 1) & endpoint, stop, values))
    return with_dtype(with_axis_at(values, 0, axis), dtype)


def meshgrid(*xi: Operand, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    """The coordinates of every point of a grid, from the coordinates along each axis."""
    one_of("indexing", indexing, "xy", "ij")
    lines, places = [flat(x) for x in xi], list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        places[:2] = 1, 0
    grids = [
        with_shape(line, tuple(line.size if axis == place else 1 for axis in range(len(xi))))
        for line, place in zip(lines, places, strict=True)
    ]
    shape = tuple(lines[place].size for place in places)
    return tuple(grid if sparse else broadcast_to(grid, shape) for grid in grids)


def vander(x: Operand, N: int | None = None, increasing: bool = False) -> Tensor:
    """A matrix whose columns are the first `N` powers of `x`."""
    x = with_axes("vander", x, 1, 1)
    (count,) = _sizes(x.size if N is None else N)
    if not count:
        return zeros_like(x, shape=(x.size, 0))
    return stack([x**n for n in range(count)][:: 1 if increasing else -1], 1)


def indices(dimensions: ShapeLike, dtype: DTypeLike | None = int) -> Tensor:
    """The index along each axis, for every element of a grid."""
    return as_tensor(np.indices(_sizes(dimensions)), dtype)


def diag_indices(n: int, ndim: int = 2) -> tuple[Tensor, ...]:
    """The index of the main diagonal."""
    return tuple(map(positions, np.diag_indices(n, ndim)))


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The index of the elements on and below diagonal `k`."""
    return tuple(map(positions, np.tril_indices(n, k, m)))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The index of the elements on and above diagonal `k`."""
    return tuple(map(positions, np.triu_indices(n, k, m)))

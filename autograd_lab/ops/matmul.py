"""The matrix product, from which `dot`, `tensordot`, `einsum` and convolution are composed."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from autograd_lab.base.cores import BLAS_SHARES_FROM, with_blas_threads
from autograd_lab.base.location import located
from autograd_lab.base.settings import Setting, setting
from autograd_lab.dtypes import FLOAT32, Array, DType, Spec
from autograd_lab.dtypes.summation import LONG_PRODUCT, product_in_pieces
from autograd_lab.engine import AUTOCAST, Op, Operand, Tensor, as_tensor, bind, promote, widen
from autograd_lab.engine.op import Flags, broadcast_shapes
from autograd_lab.engine.tensor import as_operand
from autograd_lab.ops.shapes import RESHAPE, align_examples, matrix_transpose, with_shape

_WAITS_FOR_MEMORY = 48
"""A product with a shorter side is no quicker for that: it must still move its largest matrix."""


class TensorCores(Protocol):
    """`precision.tensor_cores` provides them."""

    def product(self, x: Tensor, y: Tensor, wide: bool = False) -> Tensor: ...
    def scaled_product(self, x: Tensor, y: Tensor, dtype: DType) -> Tensor: ...


TENSOR_CORES: Setting[TensorCores | None] = setting(None, changes_ops=True)


def _result(x: Spec, y: Spec) -> Spec:
    if not x.ndim or not y.ndim:
        raise located(
            ValueError,
            f"matmul: shapes {x.shape} and {y.shape} include a scalar. Use `*` to scale.",
        )
    inner = y.shape[-2] if y.ndim > 1 else y.shape[0]
    if x.shape[-1] != inner:
        raise located(
            ValueError,
            f"matmul: shapes {x.shape} and {y.shape} do not fit: the left has {x.shape[-1]} "
            f"columns and the right has {inner} rows. Transpose or reshape one of them.",
        )
    stacks = broadcast_shapes("matmul", x.shape[:-2], y.shape[:-2])
    return x.dtype.spec((*stacks, *x.shape[-2:-1], *(y.shape[-1:] if y.ndim > 1 else ())))


def _kernel(x: Array, y: Array) -> Array:
    inner = x.shape[-1]
    if inner > LONG_PRODUCT or x.size * y.size > BLAS_SHARES_FROM * inner:
        return large_product(x, y)
    return _product(x, y)


def _product(x: Array, y: Array) -> Array:
    # `dot` costs half as much to call as `@`, but given a single element it makes 0 * inf zero.
    if x.ndim < 3 and y.ndim < 3 and x.size > 1 and y.size > 1:
        return x.dot(y)
    if x.ndim > 2 and y.ndim == 2 and x.size:  # One large product is faster than a stack of them.
        return (x.reshape(-1, x.shape[-1]) @ y).reshape(*x.shape[:-1], y.shape[1])
    return _for_blas(x) @ _for_blas(y)


def large_product(x: Array, y: Array) -> Array:
    """On as many threads as it is worth, and accurate however long its sums are."""
    x, y = _aligned(x), _aligned(y)
    inner, columns = x.shape[-1], y.shape[-1] if y.ndim > 1 else 1
    rows = math.prod(x.shape[:-1] if y.ndim < 3 else x.shape[-2:-1])  # Of one call of BLAS.
    thinnest, *others = sorted([rows, inner, columns])
    work = max(thinnest, _WAITS_FOR_MEMORY) * math.prod(others)
    if inner <= LONG_PRODUCT or x.dtype != np.float32:
        return with_blas_threads(work, _product, x, y)
    shape = _result(FLOAT32.spec(x.shape), FLOAT32.spec(y.shape)).shape
    x, y = _for_blas(np.atleast_2d(x)), _for_blas(y[:, None] if y.ndim == 1 else y)
    x = x.reshape(-1, inner) if y.ndim == 2 else x
    return with_blas_threads(work, product_in_pieces, x, y).reshape(shape)[()]


def _aligned(x: Array) -> Array:
    """Weights that are mapped from a file may start at an odd byte. NumPy's own copy is slow."""
    if x.flags.aligned or not x.flags.forc:
        return x
    copy = np.empty_like(x)
    copy.ravel("K").view(np.uint8)[:] = x.ravel("K").view(np.uint8)
    return copy


def _for_blas(x: Array) -> Array:
    """NumPy cannot hand BLAS a broadcast view, such as the gradient of a sum, and crawls."""
    is_broadcast = 0 in x.strides and not x.flags.c_contiguous
    return x.copy() if is_broadcast else x


def _column(x: Tensor) -> Tensor:
    return bind(RESHAPE, x, shape=(*x.shape, 1))


def _row(x: Tensor) -> Tensor:
    return x if x.ndim < 2 else bind(RESHAPE, x, shape=(*x.shape[:-1], 1, x.shape[-1]))


def _rows(x: Tensor) -> Tensor:
    """A stack of matrices as one tall matrix."""
    return with_shape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _outer_by_ops(x: Tensor, y: Tensor) -> Tensor:
    return _column(x) * _row(y)


OUTER = Op(
    "outer",
    lambda x, y: _kernel(x[:, None], y[None]),  # BLAS is twice as fast as broadcasting.
    lambda x, y: x.dtype.spec(x.shape + y.shape),
    rules=[
        lambda g, out, x, y: ordinary_product(g, y),
        lambda g, out, x, y: ordinary_product(x, g),
    ],
    batch=lambda op, inputs, mapped: _outer_by_ops(*inputs),
    family="bilinear",
    expand=_outer_by_ops,
)
"""Of two vectors. It is the gradient of a matrix that was multiplied by a vector."""


def _left_rule(g: Tensor, out: Spec, x: Spec, y: Tensor) -> Tensor:
    ndim = y.spec.ndim
    if ndim == 1:
        if x.ndim == 2:
            return bind(OUTER, g, y)
        return g * y if x.ndim == 1 else _column(g) * y
    if x.ndim == 2 and ndim > 2:  # Shared weights: sum over the stack inside one product.
        g, y = (matrix_transpose(_rows(matrix_transpose(z))) for z in (g, y))
    if x.ndim > 1:
        return ordinary_product(g, matrix_transpose(y))
    return ordinary_product(y, g) if ndim == 2 else ordinary_product(y, _column(g))[..., 0]


def _right_rule(g: Tensor, out: Spec, x: Tensor, y: Spec) -> Tensor:
    if x.spec.ndim == 1:
        if y.ndim == 2:
            return bind(OUTER, x, g)
        return g * x if y.ndim == 1 else _column(x) * _row(g)
    if y.ndim == 1:
        return (
            ordinary_product(g, x)
            if x.ndim == 2
            else ordinary_product(with_shape(g, (g.size,)), _rows(x))
        )
    if y.ndim == 2 and x.ndim > 2:  # Shared weights again.
        x, g = _rows(x), _rows(g)
    return ordinary_product(matrix_transpose(x), g)


def _batch(op: Op, inputs: Sequence[Tensor], mapped: Flags) -> Tensor:
    x, y = inputs
    if not mapped[1] and y.ndim <= 2:  # The examples are just more rows.
        return ordinary_product(x, y)
    x_is_vector, y_is_vector = x.ndim - mapped[0] == 1, y.ndim - mapped[1] == 1
    if y_is_vector and not mapped[0] and x.ndim <= 2:
        return ordinary_product(y, x if x_is_vector else matrix_transpose(x))
    if x_is_vector:
        x = with_shape(x, (*x.shape[:-1], 1, x.shape[-1]))
    out = ordinary_product(*align_examples([x, _column(y) if y_is_vector else y], mapped))
    *stacks, rows, columns = out.shape
    return with_shape(out, (*stacks, *[rows][x_is_vector:], *[columns][y_is_vector:]))


MATMUL = Op(
    "matmul", _kernel, _result, rules=[_left_rule, _right_rule], batch=_batch, family="bilinear"
)


def product(x: Operand, y: Operand) -> Tensor:
    """`matmul` in the operands' own precision, whatever autocast says."""
    if (cores := TENSOR_CORES.value) is not None:
        return cores.product(as_operand(x), as_operand(y))
    return ordinary_product(x, y)


def ordinary_product(x: Operand, y: Operand) -> Tensor:
    """Never on emulated tensor cores: a product's gradients are computed as it was."""
    if type(x) is Tensor and type(y) is Tensor and x.spec.dtype is y.spec.dtype:
        return bind(MATMUL, x, y)
    return bind(MATMUL, *promote(x, y))


def wide_product(x: Tensor, y: Tensor) -> Tensor:
    """`product` before its float32 total is rounded to a narrow dtype."""
    cores = TENSOR_CORES.value
    return product(widen(x), widen(y)) if cores is None else cores.product(x, y, wide=True)


def matmul(x: Operand, y: Operand) -> Tensor:
    """The matrix product `x @ y`, with NumPy's rules for vectors and stacks of matrices."""
    if (autocast := AUTOCAST.value) is not None:
        return autocast.matmul(as_tensor(x), as_tensor(y))
    return product(x, y)

"""Linear algebra

Each function works on stacks of matrices, in float32 or float64, and rounds narrow floats once.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from autograd_lab.base.arguments import one_of
from autograd_lab.base.location import located
from autograd_lab.dtypes import DType, DTypeLike
from autograd_lab.engine import Operand, Tensor, as_tensor, bind, filled, promote, with_dtype
from autograd_lab.numpy import _products, _reducing, _selecting, _shared
from autograd_lab.numpy._einsum import einsum
from autograd_lab.numpy._products import vecdot
from autograd_lab.numpy._shared import fresh, rounded_once, widened, with_axes
from autograd_lab.ops import decompositions, matrices, reductions
from autograd_lab.ops.arithmetic import square, where
from autograd_lab.ops.autocasting import full_precision
from autograd_lab.ops.axes import AxisLike, as_axes, sorted_axes
from autograd_lab.ops.decompositions import SPARE_VECTORS, mirror_lower
from autograd_lab.ops.matmul import matmul, product
from autograd_lab.ops.norms import NORM
from autograd_lab.ops.shapes import concatenate, matrix_transpose, moveaxis, with_shape

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eigh", "eigvalsh", "inv",
    "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose",
    "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot",
    "trace", "vecdot", "vector_norm",
]  # fmt: skip

__getattr__ = _shared.lacking_attribute(__name__, np.linalg)


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _check(name: str, x: Tensor, square: bool) -> None:
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        kind = "a square matrix" if square else "a matrix"
        raise located(LinAlgError, f"{name} needs {kind} or a stack of them, not shape {x.shape}.")


def _matrix(name: str, a: Operand, square: bool = True) -> tuple[Tensor, DType]:
    (x,), dtype = widened(a)
    _check(name, x, square)
    return x, dtype


def _rounded(parts: Iterable[Tensor], dtype: DType) -> list[Tensor]:
    return [with_dtype(part, dtype) for part in parts]


def solve(a: Operand, b: Operand) -> Tensor:
    """The `x` for which `a @ x` is `b`. `b` is one vector, or else a stack of matrices."""
    (x, y), dtype = widened(a, b)
    _check("solve", x, square=True)
    if with_axes("solve", y, 1).ndim == 1:
        return with_dtype(matrices.solve(x, y[:, None])[..., 0], dtype)
    return with_dtype(matrices.solve(x, y), dtype)


def inv(a: Operand) -> Tensor:
    """The inverse."""
    x, dtype = _matrix("inv", a)
    return with_dtype(bind(matrices.INV, x), dtype)


def pinv(a: Operand, rcond: float | None = None, *, rtol: float | None = None) -> Tensor:
    """The pseudo-inverse. Its derivative holds for changes that keep the rank.

    Singular values below `rtol` times the largest count as zero, by default their rounding error.
    """
    if rcond is not None and rtol is not None:
        raise located(ValueError, "`rcond` is another name for `rtol`. Give only one.")
    rtol = rtol if rcond is None else rcond
    x, dtype = _matrix("pinv", a, square=False)
    tall = x.shape[-2] >= x.shape[-1]
    out = bind(matrices.PINV, x if tall else x.mT, rtol=None if rtol is None else float(rtol))
    return with_dtype(out if tall else out.mT, dtype)


def lstsq(
    a: Operand, b: Operand, rcond: float | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The least-squares solution, its squared residuals (never empty), the rank and `svdvals`."""
    rcond = None if rcond is None or rcond < 0 else rcond  # -1 is NumPy's old "machine precision".
    (x, y), dtype = widened(a, b)
    solution = product(pinv(with_axes("lstsq", x, 2, 2), rcond), with_axes("lstsq", y, 1, 2))
    residuals = reductions.sum(square(y - product(x, solution)), 0, keepdims=y.ndim == 1)
    solution, residuals, values = _rounded([solution, residuals, svdvals(x)], dtype)
    return solution, residuals, matrix_rank(x, rtol=rcond), values


def det(a: Operand) -> Tensor:
    """The determinant. Its derivatives are right for singular matrices too."""
    x, dtype = _matrix("det", a)
    return with_dtype(bind(matrices.DET, x), dtype)


def slogdet(a: Operand) -> SlogdetResult:
    """The determinant's sign, and the log of its size."""
    x, dtype = _matrix("slogdet", a)
    return SlogdetResult(*_rounded(bind(matrices.SLOGDET, x), dtype))


def cholesky(a: Operand, *, upper: bool = False) -> Tensor:
    """The triangular `L` for which `L @ L.T` is `a`. It reads one triangle of `a`."""
    x, dtype = _matrix("cholesky", a)
    lower = bind(decompositions.CHOLESKY, mirror_lower(x.mT if upper else x))
    return with_dtype(lower.mT if upper else lower, dtype)


def eigh(a: Operand, UPLO: str = "L") -> EighResult:
    """The rising eigenvalues and the eigenvectors of a symmetric matrix, from one triangle."""
    one_of("UPLO", UPLO, "L", "U")
    x, dtype = _matrix("eigh", a)
    parts = bind(decompositions.EIGH, mirror_lower(x if UPLO == "L" else x.mT))
    return EighResult(*_rounded(parts, dtype))


def eigvalsh(a: Operand, UPLO: str = "L") -> Tensor:
    """The rising eigenvalues of a symmetric matrix, from one triangle."""
    return eigh(a, UPLO).eigenvalues


def svd(a: Operand, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """The singular value decomposition `U @ diag(S) @ Vh`."""
    x, dtype = _matrix("svd", a, square=False)
    u, s, vh = bind(decompositions.SVD, x)
    if not compute_uv:
        return with_dtype(s, dtype)
    if full_matrices and x.shape[-2] > x.shape[-1]:
        u = concatenate([u, bind(SPARE_VECTORS, x, of="svd")], -1)
    elif full_matrices and x.shape[-2] < x.shape[-1]:
        vh = concatenate([vh, bind(SPARE_VECTORS, x, of="svd").mT], -2)
    return SVDResult(*_rounded([u, s, vh], dtype))


def svdvals(x: Operand) -> Tensor:
    """The singular values, falling."""
    return svd(x, compute_uv=False)


def qr(a: Operand, mode: str = "reduced") -> Any:
    """Orthonormal columns `Q` and an upper triangle `R` whose product is `a`."""
    one_of("mode", mode, "reduced", "complete", "r")
    x, dtype = _matrix("qr", a, square=False)
    *stacks, m, n = x.shape
    q, r = bind(decompositions.QR, x if m >= n else x[..., :m])
    if m < n:
        r = concatenate([r, product(q.mT, x[..., m:])], -1)
    elif m > n and mode == "complete":
        q = concatenate([q, bind(SPARE_VECTORS, x, of="qr")], -1)
        r = concatenate([r, filled(r.spec.dtype.spec((*stacks, m - n, n)), 0)], -2)
    return with_dtype(r, dtype) if mode == "r" else QRResult(*_rounded([q, r], dtype))


def vector_norm(
    x: Operand, *, axis: AxisLike = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """The `ord`-norm over `axis`. Its gradient at the origin is 0."""
    if isinstance(ord, str):
        raise located(ValueError, f"ord={ord!r} is for matrices. For vectors it is a number.")

    def steps(x: Tensor) -> Tensor:
        axes = sorted_axes(axis, x.ndim)
        if ord == math.inf:
            return _reducing.max(abs(x), axes, keepdims=keepdims, initial=None if x.size else 0)
        if ord == -math.inf:
            return reductions.min(abs(x), axes, keepdims)
        if ord in (0, 1):
            return reductions.sum(abs(x) if ord else x != 0, axes, keepdims)
        return bind(NORM, x, axes=axes, keepdims=bool(keepdims), order=float(ord))

    return rounded_once(steps, full_precision(x))


def matrix_norm(x: Operand, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The `ord`-norm of the last two axes. Its gradient at the zero matrix is 0."""
    one_of("ord", ord, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
    x, dtype = _matrix("matrix_norm", full_precision(x), square=False)
    if ord == "fro":
        out = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        out = vector_norm(svdvals(x), axis=-1, ord=1)
    else:
        sizes = svdvals(x) if abs(ord) == 2 else reductions.sum(abs(x), -2 if abs(ord) == 1 else -1)
        out = vector_norm(sizes, axis=-1, ord=math.copysign(math.inf, ord))
    return with_dtype(out[..., None, None] if keepdims else out, dtype)


def norm(x: Operand, ord: Any = None, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    """A vector norm over one axis, or a matrix norm over two. By default, the Euclidean of all."""
    x = as_tensor(x)
    axes = as_axes(axis, x.ndim)
    if (ord is None and (axis is None or len(axes) == 2)) or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise located(ValueError, f"norm works over one axis or two, but got {len(axes)}.")
    out = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return with_shape(out, reductions.reduced_shape(x.shape, axes, keepdims))


def cond(x: Operand, p: Operand = None) -> Tensor:
    """The condition number: by default, the largest singular value over the smallest."""
    x, dtype = _matrix("cond", x, square=p not in (None, 2, -2))
    if p not in (None, 2, -2):
        return with_dtype(matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p), dtype)
    s = svdvals(x)
    return with_dtype(s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1], dtype)


def matrix_rank(A: Operand, tol: Operand = None, *, rtol: float | None = None) -> Tensor:
    """How many singular values exceed `tol`, or `rtol` times the largest, or their rounding."""
    if tol is not None and rtol is not None:
        raise located(ValueError, "matrix_rank takes `tol` or `rtol`, but got both.")
    (x,), _ = widened(A)
    if x.ndim < 2:
        return as_tensor(reductions.any(x), int)
    s = svdvals(x)
    if tol is None:
        rtol = max(x.shape[-2:]) * float(np.finfo(x.dtype).eps) if rtol is None else rtol
        tol = _reducing.max(s, -1, initial=0) * rtol
    return reductions.sum(s > as_tensor(tol, s.spec.dtype)[..., None], -1)


def matrix_power(a: Operand, n: int) -> Tensor:
    """The matrix times itself `n` times, by repeated squaring. A negative `n` inverts it."""
    x, n = as_tensor(a), operator.index(n)
    _check("matrix_power", x, square=True)

    def steps(x: Tensor) -> Tensor:
        if n == 0:
            return where(np.eye(x.shape[-1], dtype=bool), 1, where(False, x, 0))
        out = base = x if n > 0 else inv(x)
        for digit in f"{abs(n):b}"[1:]:
            out = matmul(matmul(out, out), base) if digit == "1" else matmul(out, out)
        return out

    return fresh(rounded_once(steps, x) if x.spec.dtype.narrow else steps(x), a)


def multi_dot(arrays: Iterable[Operand]) -> Tensor:
    """The product of several matrices, in a cheap order. The first and last may be vectors."""
    arrays = list(arrays)
    if not 2 <= len(arrays) <= 51:
        raise located(ValueError, f"multi_dot needs 2 to 51 matrices, but got {len(arrays)}.")
    factors, last = promote(*arrays), len(arrays) - 1
    labels = [[i, i + 1] for i in range(len(factors))]
    labels[0], labels[last] = labels[0][-factors[0].ndim :], labels[last][: factors[last].ndim]
    for left, right in itertools.pairwise(factors):
        if left.shape[-1:] != right.shape[:1]:
            raise located(
                ValueError, f"multi_dot: shapes {left.shape} and {right.shape} do not fit."
            )
    return einsum(*[item for pair in zip(factors, labels, strict=True) for item in pair])


def cross(x1: Operand, x2: Operand, *, axis: int = -1) -> Tensor:
    """The cross product of vectors with three elements along `axis`."""
    return _products.cross(x1, x2, axis=axis)


def outer(x1: Operand, x2: Operand) -> Tensor:
    """The outer product of two vectors."""
    return _products.outer(*[with_axes("linalg.outer", x, 1, 1) for x in promote(x1, x2)])


def tensordot(x1: Operand, x2: Operand, *, axes: int | Sequence[AxisLike] = 2) -> Tensor:
    """Sums over pairs of axes."""
    return _products.tensordot(x1, x2, axes)


def diagonal(x: Operand, *, offset: int = 0) -> Tensor:
    """A diagonal of the last two axes."""
    return _selecting.diagonal(x, offset, -2, -1)


def trace(x: Operand, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of a diagonal of the last two axes."""
    return _reducing.trace(x, offset, -2, -1, dtype)

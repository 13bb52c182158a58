"""Solving, inverting and determinants, on stacks of float32 or float64 matrices."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.dtypes import Array, Spec
from autograd_lab.engine import Flags, JointRule, Op, Tensor, as_tensor, bind
from autograd_lab.engine.op import broadcast_shapes
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.elementwise import batch_elementwise
from autograd_lab.ops.matmul import product
from autograd_lab.ops.shapes import align_examples, batch_all, moveaxis, with_shape


def lapack(name: str, routine: Function) -> Function:
    """A kernel for which a matrix with inf or NaN gives NaN: an overflow is data, not an error."""

    def kernel(a: Array, *others: Array, **params: Any) -> Array:
        broken = ~np.isfinite(a).all((-2, -1))
        if broken.any():
            a = np.where(broken[..., None, None], np.eye(*a.shape[-2:], dtype=a.dtype), a)
        try:
            result = routine(a, *others, **params)
        except np.linalg.LinAlgError as error:
            raise located(np.linalg.LinAlgError, f"{name}: {error}.") from None
        if not broken.any():
            return result

        def spoiled(part: Array) -> Array:
            own_axes = 2 if others else part.ndim - broken.ndim
            return np.where(broken.reshape(broken.shape + (1,) * own_axes), np.nan, part)

        return [spoiled(part) for part in result] if isinstance(result, tuple) else spoiled(result)

    return kernel


def matrix_op(name: str, routine: Function, result: Function, **options: Any) -> Op:
    """An op on the last two axes. To vmap, the examples are one more axis of the stack."""
    options.setdefault("batch", batch_elementwise)
    return Op(name, lapack(name, routine), result, **options)


def chain(*factors: Tensor) -> Tensor:
    """The product of several matrices."""
    return functools.reduce(product, factors)


def _per_matrix(g: Tensor) -> Tensor:
    return with_shape(g, (*g.shape, 1, 1)) if g.ndim else g


def _solve_result(a: Spec, b: Spec) -> Spec:
    if a.shape[-1] != b.shape[-2]:
        raise located(
            ValueError,
            f"solve: a matrix of shape {a.shape} needs a right-hand side with {a.shape[-1]} rows, "
            f"but it has {b.shape[-2]}.",
        )
    return a.dtype.spec((*broadcast_shapes("solve", a.shape[:-2], b.shape[:-2]), *b.shape[-2:]))


def _solve_backward(
    g: Tensor, out: Tensor, inputs: Sequence[Tensor], needed: Flags
) -> list[Tensor | None]:
    for_b = bind(SOLVE, inputs[0].mT, g)
    return [-product(for_b, out.mT) if needed[0] else None, for_b]


def solve(a: Tensor, b: Tensor) -> Tensor:
    if a.ndim > 2 or b.ndim == 2:
        return bind(SOLVE, a, b)
    # One matrix for a whole stack: factor it once, with all the right-hand sides as columns.
    columns = moveaxis(b, -2, 0)
    found = bind(SOLVE, a, with_shape(columns, (len(columns), math.prod(columns.shape[1:]))))
    return moveaxis(with_shape(found, columns.shape), 0, -2)


SOLVE: Op = matrix_op(
    "solve",
    np.linalg.solve,
    _solve_result,
    joint_rule=JointRule(_solve_backward, keeps_outputs=True, keeps_inputs=True),
    batch=lambda op, inputs, mapped: solve(*align_examples(inputs, mapped)),
)
INV = matrix_op(
    "inv", np.linalg.inv, lambda a: a, rules=[lambda g, out, a: -chain(out.mT, g, out.mT)]
)


def _pinv_rule(g: Tensor, out: Tensor, a: Tensor, rtol: float | None) -> Tensor:
    # Golub and Pereyra's formula, grouped so that a tall matrix makes no large square one.
    outside_columns = g.mT - product(a, product(out, g.mT))
    outside_rows = g.mT - product(g.mT, product(out, a))
    return (
        product(outside_columns, product(out, out.mT))
        + product(out.mT, product(out, outside_rows))
        - product(out.mT, product(g, out.mT))
    )


PINV = matrix_op(
    "pinv",
    np.linalg.pinv,
    lambda a, rtol: a.dtype.spec((*a.shape[:-2], a.shape[-1], a.shape[-2])),
    rules=[_pinv_rule],
    formulas=["-out.mT @ g @ out.mT, plus the parts of g outside the rows and columns of a"],
)
"""For a matrix that is square or tall."""


def _one_per_matrix(a: Spec) -> Spec:
    return a.dtype.spec(a.shape[:-2])


def _slogdet_backward(
    g: Sequence[Tensor | None], out: Spec, inputs: Sequence[Tensor], needed: Flags
) -> list[Tensor]:
    (a,) = inputs
    return [where(False, a, 0) if g[1] is None else _per_matrix(g[1]) * bind(INV, a).mT]


SLOGDET = matrix_op(
    "slogdet",
    np.linalg.slogdet,
    lambda a: [_one_per_matrix(a)] * 2,
    joint_rule=JointRule(_slogdet_backward, keeps_inputs=True),
    formulas=["g_logabsdet * inv(x0).mT, matrix by matrix"],
    multiple=True,
)

# The textbook rule for det is det(a) * inv(a).T, which fails on a singular matrix although det is
# a polynomial. So its derivatives are ops of their own, computed from the singular values.

DET = matrix_op(
    "det",
    np.linalg.det,
    _one_per_matrix,
    rules=[lambda g, out, a: _per_matrix(g) * bind(COFACTORS, a)],
)


def _products_of_others(values: Array) -> Array:
    ones = np.ones_like(values[..., :1])
    before = np.cumprod(np.concatenate([ones, values[..., :-1]], -1), -1)
    after = np.cumprod(np.concatenate([ones, values[..., :0:-1]], -1), -1)
    return before * after[..., ::-1]


def _signed_svd(a: Array) -> tuple[Array, Array, Array, Array]:
    u, s, vh = np.linalg.svd(a.astype(np.float64))
    return np.sign(np.linalg.det(u) * np.linalg.det(vh))[..., None, None], u, s, vh


def _cofactors(a: Array) -> Array:
    wide = a.astype(np.float64)
    determinant = np.linalg.det(wide)[..., None, None]
    if np.all((np.abs(determinant) > 1e-150) & (np.abs(determinant) < 1e150)):
        return (determinant * np.linalg.inv(wide).mT).astype(a.dtype)
    sign, u, s, vh = _signed_svd(a)
    return (sign * (u * _products_of_others(s)[..., None, :]) @ vh).astype(a.dtype)


def _cofactor_change(a: Array, change: Array) -> Array:
    sign, u, s, vh = _signed_svd(a)
    turned, diagonal = u.mT @ change @ vh.mT, np.eye(a.shape[-1], dtype=bool)
    without_two = np.where(diagonal, 0, _products_of_others(np.where(diagonal, 1, s[..., None, :])))
    on_diagonal = without_two @ np.diagonal(turned, 0, -2, -1)[..., None]
    inner = np.where(diagonal, on_diagonal, -without_two * turned.mT)
    return (sign * u @ inner @ vh).astype(a.dtype)


def _through_minors(g: Tensor, out: Spec, a: Tensor, change: Tensor) -> Tensor:
    """A cofactor is a smaller determinant, so third derivatives are second ones of the minors."""
    n = a.shape[-1]
    if n < 3:
        return where(False, g, 0)
    # drop[i] @ a @ drop[j].T is `a` without row i and column j.
    drop = as_tensor(np.stack([np.delete(np.eye(n), i, 0) for i in range(n)]), a.spec.dtype)
    rows, columns = drop[:, None], drop[None]
    minors = [chain(rows, x[..., None, None, :, :], columns.mT) for x in (a, change)]
    signs = as_tensor((-1.0) ** np.indices((n, n)).sum(0), a.spec.dtype)
    parts = _per_matrix(g * signs) * bind(COFACTOR_CHANGE, *minors)
    return reductions.sum(chain(rows.mT, parts, columns), (-4, -3))


COFACTORS: Op = matrix_op(
    "cofactors",
    _cofactors,
    lambda a: a,
    rules=[lambda g, out, a: bind(COFACTOR_CHANGE, a, g)],
    formulas=["the Hessian of det, times g"],
)
COFACTOR_CHANGE: Op = matrix_op(
    "cofactor_change",
    _cofactor_change,
    lambda a, change: a,
    rules=[_through_minors, lambda g, out, a, change: bind(COFACTOR_CHANGE, a, g)],
    formulas=["the third derivative of det, times change and g", "the Hessian of det, times g"],
    batch=batch_all,
)

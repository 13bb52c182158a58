"""Cholesky, eigenvalue, singular value and QR decompositions.

Where eigenvalues or singular values repeat, their vectors are not unique and have no derivative.
A gradient that needs one is NaN, never a plausible number.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from autograd_lab.dtypes import Array, Spec
from autograd_lab.engine import Flags, JointRule, Op, Tensor, as_tensor, bind, filled
from autograd_lab.engine.op import elementwise_op
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import add_n, where
from autograd_lab.ops.matmul import product
from autograd_lab.ops.matrices import SOLVE, matrix_op
from autograd_lab.ops.shapes import spread_to

Factors = Sequence[Tensor]
Gradients = Sequence[Tensor | None]


def _eye(n: int) -> np.ndarray:
    return np.eye(n, dtype=bool)


def mirror_lower(a: Tensor) -> Tensor:
    """The symmetric matrix that has the lower triangle of `a`."""
    return where(np.tri(a.shape[-1], dtype=bool), a, a.mT)


def _cholesky_rule(g: Tensor, out: Tensor, a: Spec) -> Tensor:
    inner = mirror_lower(product(out.mT, g)) / 2
    return bind(SOLVE, out.mT, bind(SOLVE, out.mT, inner).mT)


CHOLESKY = matrix_op(
    "cholesky",
    np.linalg.cholesky,
    lambda a: a,
    rules=[_cholesky_rule],
    formulas=["inv(out).mT @ mirror_lower(out.mT @ g) @ inv(out) / 2"],
)

NO_DERIVATIVE: Op = elementwise_op(
    "no_derivative",
    lambda undefined, x: np.where(undefined & (x != 0), np.nan, x),
    None,
    lambda g, out, undefined, x: bind(NO_DERIVATIVE, undefined, g),
    formulas=["where(undefined & (g != 0), nan, g)"],
    expand=lambda undefined, x: where(undefined & (x != 0), np.nan, x),
)
"""Makes a gradient NaN where `undefined`, unless it is 0 there: a vector that nobody used."""


def _rounding_noise(values: Tensor) -> Tensor:
    """Eigenvalues closer than this cannot be told from equal ones."""
    largest = reductions.max(abs(values), -1, keepdims=True)
    return largest[..., None] * (16 * np.finfo(values.dtype).eps)


def _over_gaps(matrix: Tensor, values: Tensor) -> Tensor:
    """Element (i, j) divided by `values[j] - values[i]`, with zeros on the diagonal."""
    diagonal = _eye(values.shape[-1])
    gaps = values[..., None, :] - values[..., :, None]
    repeated = (abs(gaps) <= _rounding_noise(values)) & ~diagonal
    return bind(NO_DERIVATIVE, repeated, where(diagonal, 0, matrix)) / where(diagonal, 1, gaps)


def _eigh_backward(g: Gradients, out: Factors, inputs: object, needed: Flags) -> list[Tensor]:
    (g_values, g_vectors), (values, vectors) = g, out
    if not values.size:
        return [filled(vectors.spec, 0)]
    terms = [] if g_values is None else [vectors * g_values[..., None, :]]
    if g_vectors is not None:
        terms.append(product(vectors, _over_gaps(product(vectors.mT, g_vectors), values)))
    total = product(add_n(terms), vectors.mT)
    return [(total + total.mT) / 2]


EIGH = matrix_op(
    "eigh",
    np.linalg.eigh,
    lambda a: [a.dtype.spec(a.shape[:-1]), a],
    joint_rule=JointRule(_eigh_backward, keeps_outputs=True),
    formulas=["symmetric(V @ (diag(g_w) + (V.mT @ g_V) / gaps(w)) @ V.mT)"],
    multiple=True,
)


def _through_vectors(g: Tensor, vectors: Tensor, s: Tensor) -> Tensor:
    """What the left singular vectors pass back, but for the final factor `vh`."""
    row, overlap = s[..., None, :], product(vectors.mT, g)
    turn = _over_gaps(overlap, s) / where(_eye(s.shape[-1]), 1, row + row.mT)
    inside = product(vectors, (turn + turn.mT) * row)
    if vectors.shape[-2] == vectors.shape[-1]:
        return inside
    outside = bind(NO_DERIVATIVE, row <= _rounding_noise(s), g - product(vectors, overlap))
    return inside + outside / row


def _svd_backward(g: Gradients, out: Factors, inputs: object, needed: Flags) -> list[Tensor]:
    (g_u, g_s, g_vh), (u, s, vh) = g, out
    if not s.size:
        return [product(u, vh)]
    terms = [] if g_s is None else [product(u * g_s[..., None, :], vh)]
    if g_u is not None:
        terms.append(product(_through_vectors(g_u, u, s), vh))
    if g_vh is not None:
        terms.append(product(u, _through_vectors(g_vh.mT, vh.mT, s).mT))
    return [add_n(terms)]


def _svd_result(a: Spec) -> list[Spec]:
    *stacks, m, n = a.shape
    k = min(m, n)
    return [a.dtype.spec((*stacks, *shape)) for shape in ((m, k), (k,), (k, n))]


SVD = matrix_op(
    "svd",
    lambda a: np.linalg.svd(a, full_matrices=False),
    _svd_result,
    joint_rule=JointRule(_svd_backward, keeps_outputs=True),
    formulas=["U @ diag(g_s) @ Vh, plus what comes through U and Vh"],
    multiple=True,
)


def _qr_backward(g: Gradients, out: Factors, inputs: object, needed: Flags) -> list[Tensor]:
    q, r = out
    g_q, g_r = (filled(x.spec, 0) if part is None else part for part, x in zip(g, out, strict=True))
    inner = mirror_lower(product(r, g_r.mT) - product(g_q.mT, q))
    return [bind(SOLVE, r, (g_q + product(q, inner)).mT).mT]


QR = matrix_op(
    "qr",
    np.linalg.qr,
    lambda a: [a, a.dtype.spec((*a.shape[:-2], a.shape[-1], a.shape[-1]))],
    joint_rule=JointRule(_qr_backward, keeps_outputs=True),
    formulas=["(g_Q + Q @ mirror_lower(R @ g_R.mT - g_Q.mT @ Q)) @ inv(R).mT"],
    multiple=True,
)
"""For a matrix that is square or tall."""


def _spare_vectors(a: Array, of: str) -> Array:
    m, n = a.shape[-2:]
    if of == "qr":
        return np.linalg.qr(a, "complete")[0][..., n:]
    u, _, vh = np.linalg.svd(a)
    return u[..., n:] if m > n else vh.mT[..., m:]


def _spare_result(a: Spec, of: str) -> Spec:
    short, long = sorted(a.shape[-2:])
    return a.dtype.spec((*a.shape[:-2], long, long - short))


def _spare_rule(g: Tensor, out: Spec, a: Spec, of: str) -> Tensor:
    def refused(x: Tensor) -> Tensor:
        return bind(NO_DERIVATIVE, as_tensor(True), x)

    return refused(spread_to(reductions.sum(refused(g), (-2, -1), keepdims=True), a.shape))


SPARE_VECTORS = matrix_op(
    "spare_vectors",
    _spare_vectors,
    _spare_result,
    rules=[_spare_rule],
    formulas=["NaN if they are used: any rotation of them would do as well"],
)
"""The columns that make the basis from `svd` or `qr` of an oblong matrix square."""

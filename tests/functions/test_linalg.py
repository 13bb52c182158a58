"""Matrices at the edge: singular, with repeated eigenvalues, or holding inf and NaN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.numpy import linalg
from autograd_lab.testing.check_grads import check_grads

SYMMETRIC = np.array([[2.0, 0.5], [0.5, 1.0]])
TALL = np.array([[1.0, 2.0], [0.5, -1.0], [3.0, 0.25], [-2.0, 1.0]])


@pytest.mark.parametrize("bad", [np.inf, np.nan])
@pytest.mark.parametrize(
    "f",
    [
        *(linalg.cholesky, linalg.det, linalg.eigvalsh, linalg.inv, linalg.pinv, linalg.svdvals),
        lambda a: linalg.qr(a).R,
        lambda a: linalg.slogdet(a).logabsdet,
        lambda a: linalg.solve(a, np.ones(2)),
    ],
)
def test_an_overflowed_matrix_gives_nan_and_spares_its_neighbours(f, bad):
    stack = np.stack([SYMMETRIC, [[bad, 0], [0, 1]]])
    gradient = al.grad(lambda a: f(a).sum())
    assert_allclose(f(stack)[0], f(SYMMETRIC))
    assert_allclose(gradient(stack)[0], gradient(SYMMETRIC))
    assert np.isnan(f(stack)[1]).all()
    assert np.isnan(gradient(stack)[1]).any()


@pytest.mark.parametrize("f", [linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, [1, 2])])
def test_a_singular_matrix_raises_numpys_error(f):
    with pytest.raises(np.linalg.LinAlgError, match=r"Singular|positive definite"):
        f(anp.ones((2, 2)))


def test_repeated_eigenvalues_still_have_a_gradient_but_their_vectors_do_not():
    assert_allclose(al.grad(lambda a: (linalg.eigvalsh(a) ** 2).sum())(np.eye(3)), 2 * np.eye(3))
    turned = np.linalg.qr(TALL[:3] @ TALL[1:].T + np.eye(3))[0]
    for a in np.eye(3), turned @ np.diag([1.0, 1.0, 2.0]) @ turned.T:
        assert np.isnan(al.grad(lambda a: linalg.eigh(a)[1][:, 0].sum())(a)).any()


def test_the_gradient_goes_to_the_triangle_that_was_read():
    for f in linalg.cholesky, linalg.eigvalsh:
        assert al.grad(lambda a, f=f: (f(a) ** 3).sum())(SYMMETRIC)[0, 1] == 0


@pytest.mark.parametrize("a", [TALL, TALL.T])
def test_the_full_svd_is_differentiable_unless_its_spare_vectors_are_used(a):
    def rebuilt(a):
        u, s, vh = linalg.svd(a)
        return (u[:, :2] * s) @ vh[:2]

    for ours, numpys in zip(linalg.svd(a), np.linalg.svd(a), strict=True):
        assert_allclose(ours, numpys, atol=1e-14)
    check_grads(rebuilt, (a,))
    assert np.isnan(al.grad(lambda a: sum(part.sum() for part in linalg.svd(a)))(a)).all()


def test_the_complete_qr_is_differentiable_unless_its_spare_vectors_are_used():
    for ours, numpys in zip(*[m.qr(TALL, "complete") for m in (linalg, np.linalg)], strict=True):
        assert_allclose(ours, numpys, atol=1e-14)
    check_grads(lambda a: linalg.qr(a, "complete").Q[:, :2], (TALL,))
    spare = al.vmap(al.grad(lambda a: linalg.qr(a, "complete").Q[:, 3].sum()))
    assert np.isnan(spare(np.stack([TALL, TALL]))).all()


def test_pinv_is_right_along_matrices_of_one_low_rank():
    check_grads(lambda u, v: linalg.pinv(anp.outer(u, v), rtol=1e-9), (TALL[:, 0], TALL[:3, 1]))


def test_a_cutoff_drops_small_singular_values():
    a = np.diag([1.0, 1e-4])
    assert_array_equal(linalg.pinv(a, rcond=1e-3), np.diag([1.0, 0.0]))
    solution, _, rank, _ = linalg.lstsq(a, np.ones(2), rcond=1e-3)
    assert (solution.tolist(), rank.item()) == ([1, 0], 1)

"""Where a function has no derivative, the gradient is a convention. These are ours."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.nn import relu

FLAT_AT_ZERO = {
    "abs": anp.abs,
    "relu": relu,
    "norm": anp.linalg.norm,
    "3-norm": lambda x: anp.linalg.norm(x, 3),
    "inf-norm": lambda x: anp.linalg.norm(x, np.inf),
    "nuclear norm": lambda x: anp.linalg.norm(x.reshape(2, 2), "nuc"),
    "hypot": lambda x: anp.hypot(x[:2], x[2:]),
    "arctan2": lambda x: anp.arctan2(x[:2], x[2:]),
    "power of the number 0": lambda x: x**0,
    "power of a tensor of 0": lambda x: x ** np.zeros(4),
    "floor": anp.floor,
    "floor_divide": lambda x: x // 2,
}


@pytest.mark.parametrize("name", FLAT_AT_ZERO)
def test_the_gradient_at_zero_is_zero(name, derivative):
    assert_array_equal(derivative(lambda x: FLAT_AT_ZERO[name](x).sum())(np.zeros(4)), np.zeros(4))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("value", [0.1, 3.3])
def test_std_of_equal_elements_has_a_zero_gradient(derivative, dtype, value):
    assert_array_equal(derivative(anp.std)(np.full(7, value, dtype)), np.zeros(7))


@pytest.mark.parametrize("f", [anp.max, anp.nanmax, lambda x: -anp.min(-x)])
def test_ties_in_max_split_evenly(derivative, f):
    assert_allclose(derivative(f)([2, 1, 2, 2]), [1 / 3, 0, 1 / 3, 1 / 3])


def test_ties_are_counted_along_each_line(derivative):
    gradient = derivative(lambda x: x.max(1) @ np.array([1.0, 10.0]))([[1, 1], [0, 1]])
    assert_array_equal(gradient, [[0.5, 0.5], [0, 10]])


@pytest.mark.parametrize("f", [anp.maximum, anp.minimum, anp.fmax, anp.fmin])
def test_ties_in_maximum_split_evenly(derivative, f):
    assert_array_equal(derivative(lambda x: f(x[0], x[1]))([3, 3]), [0.5, 0.5])
    assert derivative(lambda x: f(x, x))(3) == 1


def test_clip_gives_one_at_its_edges(derivative):
    gradient = derivative(lambda x: anp.clip(x, -1, 1).sum())([-2, -1, 0, 1, 2])
    assert_array_equal(gradient, [0, 1, 1, 1, 0])
    assert_array_equal(derivative(lambda x: anp.clip(*x))([1, 1, 1]), [1, 0, 0])


def test_sort_keeps_tied_elements_in_order(derivative):
    gradient = derivative(lambda x: anp.sort(x) @ np.array([1.0, 2.0, 3.0]))([5, 0, 5])
    assert_array_equal(gradient, [2, 1, 3])


def test_sqrt_gives_inf_at_zero(derivative):
    assert derivative(anp.sqrt)(0) == np.inf
    assert derivative(lambda x: x**0.5)(0) == np.inf


@pytest.mark.parametrize("x", [-1.0, 0.0])
@pytest.mark.parametrize("transform", [lambda f: f, al.jit], ids=["eager", "jit"])
def test_where_does_not_hide_the_nan_of_its_unused_branch(transform, x):
    def naive(x):
        return anp.where(x > 0, anp.sqrt(x), 0)

    def guarded(x):
        return anp.where(x > 0, anp.sqrt(anp.where(x > 0, x, 1)), 0)

    assert np.isnan(transform(al.grad(naive))(x))
    assert transform(al.grad(guarded))(x) == 0


def test_the_curvature_at_the_tip_of_a_cone_is_nan_and_not_a_wrong_number():
    assert np.isnan(al.hessian(lambda x: anp.linalg.norm(x) ** 2)(np.zeros(2))).all()

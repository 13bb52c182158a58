"""The kinds of wrong gradient that users of differentiation engines have met again and again."""

import math

import numpy as np
import pytest
from numpy import inf
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.nn import gelu, log_sigmoid, log_softmax, logsumexp, sigmoid, softmax, softplus
from autograd_lab.testing.check_grads import check_grads


def test_a_broadcast_element_collects_all_its_uses(derivative):
    assert_array_equal(derivative(lambda x: anp.broadcast_to(x, (4, 2)).sum())([1, 2]), [4, 4])


def test_a_repeated_einsum_label_means_the_diagonal(derivative):
    assert_array_equal(derivative(lambda x: anp.einsum("ii->", x))(np.ones((3, 3))), np.eye(3))


@pytest.mark.parametrize("index", [[0, 0, 1], [0, -2, -1]])
def test_repeated_indices_add_up(derivative, index):
    assert_array_equal(derivative(lambda x: x[index].sum())([5, 6]), [2, 1])


def test_of_repeated_writes_only_the_last_gets_the_gradient(derivative):
    gradient = derivative(lambda v: anp.zeros(2, v.dtype).at[[0, -2, 1]].set(v).sum())([1, 2, 3])
    assert_array_equal(gradient, [0, 1, 1])


def test_broadcasting_into_an_empty_array_gives_zeros(derivative):
    gradient = derivative(lambda b: anp.sum(anp.zeros((4, 0)) + b[:, None]))(np.ones(4))
    assert_array_equal(gradient, np.zeros(4), strict=True)


@pytest.mark.parametrize(
    ("f", "x", "gradient"),
    [
        (anp.prod, [0, 2, 5], [10, 0, 0]),
        (anp.prod, [0, 0, 5], [0, 0, 0]),
        (anp.prod, [1e-200, 1e-200, 1e200], [1, 1, 0]),
        (lambda x: anp.cumprod(x).sum(), [2, 0, 5], [1, 12, 0]),
        (lambda x: anp.linalg.norm(x) ** 2, [0, 0], [0, 0]),
        (anp.linalg.det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        (lambda x: anp.polyval([3, 2, 1], x), 0, 2),
        (lambda x: anp.sum(x ** np.arange(3)), 0, 1),
        (anp.sinc, 0, 0),
    ],
)
def test_no_rule_divides_by_its_input(derivative, f, x, gradient):
    assert_allclose(derivative(f)(x), gradient, atol=1e-14)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (anp.prod, [0, 0, 5]),
        (anp.cumprod, [2, 0, 0, 5, 1]),
        (anp.linalg.det, [[1, 2, 3], [2, 4, 6], [3, 6, 9]]),
        (anp.linalg.det, np.zeros((3, 3))),
        (anp.var, [1, 1, 1]),
        (anp.sinc, [0, 1]),
        (anp.vander, [0, 1, 0]),
        (lambda x: x ** np.arange(4), [0, 0, 0, 0]),
        (lambda x: anp.logaddexp(x[0], x[1]), [1, 1]),
        (logsumexp, [1, 1, 1]),
        (softplus, 0),
        (log_sigmoid, 0),
        (gelu, 0),
    ],
)
def test_smooth_functions_stay_right_to_third_order_at_zeros_and_ties(f, x):
    check_grads(f, (np.array(x, float),), order=3)


def test_singular_points_at_second_order(derivative):
    assert derivative(al.grad(lambda y: 0.0**y))(2) == 0
    assert derivative(softplus)(0) == 0.5
    assert derivative(al.grad(softplus))(0) == 0.25
    assert_allclose(derivative(al.grad(anp.sinc))(0), -(math.pi**2) / 3)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: anp.logaddexp(anp.logaddexp(x[0], x[1]), x[2]),
        lambda x: anp.logaddexp2(anp.logaddexp2(x[0], x[1]), x[2]),
        lambda x: anp.logaddexp(logsumexp(x[:2]), x[2]),
        logsumexp,
    ],
)
def test_masks_of_minus_inf_get_no_gradient(derivative, f):
    assert_allclose(derivative(f)([-inf, -inf, 1]), [0, 0, 1])
    assert_array_equal(al.hessian(f)(np.array([-inf, -inf, 1])), np.zeros((3, 3)))


def test_softmax_ignores_masked_logits(derivative):
    assert_allclose(derivative(lambda x: softmax(x)[1])([-inf, 0, 0]), [0, 0.25, -0.25])
    assert_allclose(derivative(lambda x: log_softmax(x)[1])([-inf, 0, 0]), [0, 0.5, -0.5])


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (sigmoid, 40, 4.248354255291589e-18),
        (sigmoid, -40, math.exp(-40)),
        (sigmoid, -1000, 0),
        (anp.tanh, 20, 4 * math.exp(-40)),
        (anp.expm1, -40, math.exp(-40)),
        (softplus, -40, math.exp(-40)),
        (softplus, 1000, 1),
        (log_sigmoid, 40, math.exp(-40)),
        (lambda x: anp.logaddexp(x, 40), 0, math.exp(-40)),
        (lambda x: anp.logaddexp(x, 1e18), 1e18, 0.5),
        (gelu, -10, math.erfc(10 / 2**0.5) / 2 - 10 * math.exp(-50) / math.sqrt(2 * math.pi)),
        (anp.arcsinh, 1e200, 1e-200),
        (anp.arccosh, 1e200, 1e-200),
        (anp.arctanh, 1 - 2**-40, 1 / (2**-39 - 2**-80)),
        (lambda x: anp.hypot(x, 3e200), 4e200, 0.8),
        (lambda x: anp.arctan2(x, 1e-200), 1e-200, 5e199),
        (lambda y: 1e200 / y, 1e200, -1e-200),
    ],
)
def test_tails_keep_their_digits(derivative, f, x, slope):
    assert_allclose(derivative(f)(x), slope, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_stable_functions_do_not_overflow(dtype):
    x = al.constant([-1000, 1000], dtype)
    assert_array_equal(sigmoid(x), [0, 1])
    assert_array_equal(softplus(x), [0, 1000])
    assert_array_equal(log_sigmoid(x), [-1000, 0])
    assert_array_equal(gelu(x), [0, 1000])
    assert_array_equal(gelu(x, approximate=True), [0, 1000])
    assert_array_equal(softmax(x), [0, 1])
    assert_array_equal(log_softmax(x), [-2000, 0])
    assert logsumexp(x) == 1000


def test_an_array_that_changes_later_is_recorded_as_it_was(derivative):
    def f(x):
        buffer, y = np.zeros(2), 0
        for values in [1, 0], [0, 2]:
            buffer[:] = values
            y += anp.sum(x * buffer)
        return y

    assert_array_equal(derivative(f)([1, 1]), [1, 2])


def test_an_index_or_mask_that_changes_later_is_recorded_as_it_was(derivative):
    def f(x):
        index, mask = np.array([0]), np.array([True, False])
        y = x[index].sum() + anp.where(mask, x, 0).sum() + x[mask].sum()
        index[:], mask[:] = 1, [False, True]
        return y

    assert_array_equal(derivative(f)([1, 1]), [3, 0])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_gradient_has_the_dtype_of_its_source(derivative, dtype):
    x = anp.ones(4, dtype)
    assert derivative(anp.mean)(x).dtype == x.dtype
    assert al.grad(lambda x: anp.mean(x * np.ones(4)))(x).dtype == x.dtype


def test_no_gradient_passes_through_an_integer():
    x = al.Variable(2.5)
    with al.GradientTape() as tape:
        y = x.astype(int).astype("float32") * 3
    assert tape.gradient(y, x) is None


@pytest.mark.parametrize("transform", [lambda f: f, al.jit], ids=["eager", "jit"])
def test_narrow_sums_do_not_stall(transform):
    many = np.ones(70_000, np.float16)
    thousand = al.constant(np.ones((1000, 2)), "bfloat16")
    assert transform(anp.mean)(many) == 1
    assert transform(anp.average)(many) == 1
    assert transform(anp.var)(many * np.resize(np.float16([1, -1]), many.shape)) == 1
    assert transform(anp.sum)(thousand[:, 0]) == 1000
    assert transform(lambda x: x.sum(0)[0])(thousand) == 1000
    assert transform(anp.cumsum)(thousand[:, 0])[-1] == 1000
    assert transform(anp.dot)(thousand[:, 0], thousand[:, 1]) == 1000


@pytest.mark.parametrize(
    "read",
    [
        lambda x: al.gather(x, np.zeros(5000, int)),
        lambda x: x[np.zeros(5000, int)],
        lambda x: anp.broadcast_to(x[0], (5000, 2)),
        lambda x: anp.repeat(x[:1], 5000, 0),
    ],
)
def test_a_narrow_row_that_is_read_many_times_gets_the_whole_sum(derivative, read):
    gradient = derivative(lambda x: read(x).sum())(np.ones((2, 2), np.float16))
    assert_array_equal(gradient, np.float16([[5000, 5000], [0, 0]]), strict=True)


def test_a_narrow_row_that_a_loop_reads_many_times_gets_the_whole_sum():
    gradient = al.grad(lambda x: anp.stack([x[0] for _ in range(5000)]).sum())(
        anp.ones(1, "float16")
    )
    assert gradient == 5000


def test_a_sparse_gradient_names_each_row_in_one_way():
    table = al.Variable(np.ones((3, 2)))
    with al.GradientTape() as tape:
        rows = al.gather(table, [2, -1])
    assert tape.gradient(rows, table).indices.tolist() == [2, 2]


def test_rows_that_nobody_uses_get_zeros(derivative):
    assert_array_equal(derivative(lambda x: anp.unstack(x)[1] * 3)([1, 2, 3]), [0, 3, 0])


@pytest.mark.parametrize(
    "f",
    [
        lambda w, stack: w @ stack,
        lambda w, stack: stack.mT @ w,
        lambda w, stack: anp.linalg.solve(w, stack),
        lambda w, stack: al.vmap(lambda b: anp.linalg.solve(w, b))(stack),
    ],
)
def test_a_shared_matrix_gets_no_gradient_for_each_member_of_a_stack(f):
    sizes, stack = [], np.ones((50, 20, 1))
    with al.op_callback(lambda event: sizes.extend(out.size for out in event.outputs)):
        al.grad(lambda w: f(w, stack).sum())(np.eye(20))
    assert max(sizes) == stack.size


def test_a_loop_over_labelled_elements_makes_one_whole_gradient():
    shapes, labels = [], anp.array([2, 0, 1, 1])
    with al.op_callback(lambda event: shapes.extend(out.shape for out in event.outputs)):
        gradient = al.grad(lambda x: sum(x[i, labels[i]] for i in range(4)))(np.ones((4, 3)))
    assert_array_equal(gradient, np.eye(3)[labels])
    assert shapes.count((4, 3)) == 1

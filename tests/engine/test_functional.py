import collections
import gc
import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lab as al
import autograd_lab.numpy as anp


@pytest.mark.parametrize("wrap", [lambda f: f, al.remat])
def test_grad_agrees_with_the_tape(staged, wrap):
    @wrap
    def f(a, b):
        return anp.sum(anp.sqrt(anp.exp(a)) + b)

    a, b = al.constant([0.0, 2.0]), al.constant([5.0, 7.0])
    with al.GradientTape() as tape:
        tape.watch(a)
        y = staged(f)(a, b)
    for found in tape.gradient(y, a), staged(al.grad(f))(a, b), al.grad(staged(f))(a, b):
        assert_allclose(found, [0.5, 1.359141], rtol=1e-6)


def test_python_float_result_is_refused(staged):
    with pytest.raises(ValueError, match=r"result .* must be an ndarray"):
        staged(al.grad(lambda x: 1.0))(1.0)


def test_vector_result_is_refused_after_a_good_call(staged):
    gradient = staged(al.grad(lambda x: x * x))
    assert gradient(3.0) == 6
    with pytest.raises(ValueError, match=r"result .* must be a scalar"):
        gradient(anp.ones(2))


def test_gradients_are_nested_as_the_parameters_are(staged):
    x, t = al.constant([1.0, 2.0]), al.constant([3.0, 5.0])
    line = collections.namedtuple("line", "w b")

    def loss(w, b):
        return anp.mean((w * x + b - t) ** 2)

    assert staged(al.grad(lambda p: loss(*p)))(line(0, 0))._asdict() == {"w": -13, "b": -8}
    assert staged(al.grad(lambda p: loss(**p)))({"w": 0.0, "b": 0.0}) == {"w": -13, "b": -8}
    assert staged(al.grad(loss, argnums=(0, 1)))(0.0, 0.0) == (-13, -8)
    assert staged(al.grad(loss, argnums=1))(0.0, 0.0) == -8


def forward(f):
    return lambda x: al.jvp(f, (x,), (1.0,))[1]


@pytest.mark.parametrize(("outer", "inner"), [*itertools.product([al.grad, forward], repeat=2)])
@pytest.mark.parametrize("at_the_same_tensor", [False, True])
def test_nested_derivatives_do_not_confuse_their_variables(
    staged, outer, inner, at_the_same_tensor
):
    def f(x):
        return x * inner(lambda y: x + y)(x if at_the_same_tensor else 1.0)

    assert staged(outer(f))(1.0) == 1


def test_aux_value_and_vjp(staged):
    assert staged(al.value_and_grad(lambda x: (x * x, [x]), has_aux=True))(3.0) == ((9, [3]), 6)

    @staged
    def pulled(x, y):
        _, pullback = al.vjp(lambda x, y: {"sum": x + y, "product": x * y}, x, y)
        return pullback({"product": 1.0, "sum": 10.0}), pullback({"sum": 1.0, "product": 0.0})

    assert pulled(2.0, 3.0) == ((13, 12), (1, 1))


def test_functional_results_are_dense_with_zeros_where_unconnected(staged):
    f = staged(al.grad(lambda x, y: anp.sum(al.gather(x, [0, 0])), (0, 1)))
    assert [g.tolist() for g in f(anp.ones(2), anp.ones(1))] == [[2, 0], [0]]


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_jacobian_of_a_matrix_product(staged, mode):
    a, x = np.arange(6.0).reshape(2, 3), np.array([1.0, -2.0, 3.0])
    for_a, for_x = staged(al.jacobian(lambda a, x: a @ x, (0, 1), mode))(a, x)
    assert_array_equal(for_x, a)
    assert_array_equal(for_a, np.eye(2)[:, :, None] * x)


def test_hessian_of_a_quadratic_form(staged):
    a = np.array([[1.0, 2.0], [5.0, 3.0]])
    assert_array_equal(staged(al.hessian(lambda x: x @ a @ x))(np.ones(2)), a + a.T)


def test_vmap_axes(staged):
    x, y = np.arange(6.0).reshape(2, 3), np.array([1.0, 10.0])
    f = al.vmap(lambda p, y: (p["x"] * y, y.sum()), in_axes=({"x": 1}, None), out_axes=(1, None))
    scaled, total = staged(f)({"x": x}, y)
    assert_array_equal(scaled, x * y[:, None])
    assert total == 11


def test_vmap_errors_name_the_cause():
    v = al.Variable(0.0)
    with pytest.raises(ValueError, match=r"sizes \[2, 3\]"):
        al.vmap(anp.add)(anp.ones(2), anp.ones(3))
    with pytest.raises(TypeError, match="one for each example"):
        al.vmap(lambda x: x if x > 0 else -x)(anp.ones(2))
    for wrap in (lambda f: f), al.jit:
        with pytest.raises(ValueError, match="each example would assign"):
            al.vmap(wrap(lambda x: v.assign(x).read_value()))(anp.ones(2))
    assert v == 0


def test_a_chain_of_100000_ops_needs_no_recursion():
    def chain(y):
        for _ in range(100_000):
            y = y + 1
        return y

    assert al.grad(chain)(0.0) == 1


def test_repeated_fan_in_is_summed_at_each_node(staged):
    def doubled(y):
        for _ in range(60):
            y = y + y
        return y

    assert staged(al.grad(doubled))(1.0) == 2.0**60


@al.custom_gradient
def square(x):
    return x * x, lambda g: 2 * g * x


@pytest.mark.parametrize("f", [anp.square, square, al.remat(anp.square), al.jit(anp.square)])
def test_tapes_free_everything_without_the_garbage_collector(f):
    v = al.Variable(anp.ones(1000))

    def run(count):
        for _ in range(count):
            with al.GradientTape() as tape:
                y = f(v * 2)
            tape.gradient(y, v)
        return tracemalloc.get_traced_memory()[0]

    run(2)
    gc.disable()
    tracemalloc.start()
    try:
        before, after = run(50), run(200)
    finally:
        tracemalloc.stop()
        gc.enable()
    assert after - before < 20_000


def test_thread_state_survives_an_interrupt():
    def interrupted(x):
        raise KeyboardInterrupt

    for transform in al.grad, al.vmap, al.jit, al.remat, lambda f: al.jit(al.vmap(al.grad(f))):
        with pytest.raises(KeyboardInterrupt):
            transform(interrupted)(anp.ones(2))
        assert float(al.grad(anp.sin)(0.0) * 2) == 2

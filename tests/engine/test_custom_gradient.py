import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import testing


@pytest.fixture(params=["inside", "outside"])
def gradient_of(request, staged):
    """`grad` with `staged` on either side of it."""
    if request.param == "inside":
        return lambda f, **options: al.grad(staged(f), **options)
    return lambda f, **options: staged(al.grad(f, **options))


@al.custom_gradient
def clip_gradient(x):
    return x, lambda g: anp.clip(g, -1, 1)


def test_rule_replaces_the_real_derivative(gradient_of):
    @al.custom_gradient
    def log1pexp(x):
        e = anp.exp(x)
        return anp.log(1 + e), lambda g: g * (1 - 1 / (1 + e))

    assert gradient_of(log1pexp)(100.0) == 1
    assert_allclose(gradient_of(al.grad(log1pexp))(0.0), 0.25)


def test_rule_applies_to_each_example_under_vmap(gradient_of):
    weights = al.constant([0.5, 3.0, -7.0])

    def total(x, shared):
        return anp.sum(al.vmap(lambda x, w: w * clip_gradient(x + shared))(x, weights))

    for_x, for_shared = gradient_of(total, argnums=(0, 1))(anp.ones(3), 0.0)
    assert_array_equal(for_x, [0.5, 1, -1])
    assert for_shared == 0.5


def test_several_arguments_results_and_options(gradient_of):
    @al.custom_gradient
    def pair(x, label, y, *, factor):
        return (x + y, x * y), lambda a, b: (a * factor, None, b * 100)

    assert gradient_of(lambda x, y: pair(x, "a", y, factor=7)[0], argnums=(0, 1))(1.0, 2.0) == (
        7,
        0,
    )


def test_method_and_nested_argument(gradient_of):
    class Model:
        @al.custom_gradient
        def apply(self, p):
            return p["a"] + p["b"], lambda g: {"b": 3 * g, "a": None}

    assert gradient_of(Model().apply)({"a": 1.0, "b": 1.0}) == {"a": 0, "b": 3}


@pytest.mark.parametrize(
    ("rule", "error", "sides"),
    [
        (lambda g: anp.ones(3), ValueError, r"\(3,\).*\(2,\)"),
        (lambda g: g.astype("float16"), TypeError, "float16.*float32"),
        (lambda g: (g, g), ValueError, "2 gradient.*1 argument"),
    ],
)
def test_wrong_result_of_a_rule_names_both_sides(gradient_of, rule, error, sides):
    f = al.custom_gradient(lambda x: (x, rule))
    with pytest.raises(error, match=sides):
        gradient_of(lambda x: anp.sum(f(x)))(anp.ones(2))


def test_function_that_forgets_its_rule():
    with pytest.raises(TypeError, match=r"must return \(value, backward\)"):
        al.custom_gradient(lambda x: x)(1.0)


def test_closure_over_a_differentiated_tensor_is_an_error_not_a_zero(gradient_of):
    def f(x, w):
        return al.custom_gradient(lambda y: (y * w, lambda g: g * w))(x)

    assert gradient_of(f)(2.0, 3.0) == 3
    with pytest.raises(TypeError, match="without taking it as a positional argument"):
        gradient_of(f, argnums=1)(2.0, 3.0)
    with pytest.raises(TypeError, match="without taking it as a positional argument"):
        gradient_of(lambda x: f(x, x))(2.0)


def test_variables_get_their_gradients_from_the_rule(staged):
    v = al.Variable(3.0)

    @al.custom_gradient
    def scaled(x):
        return v * x, lambda g, variables: (g * v, [g * x * 10 for _ in variables])

    assert al.implicit_grad(staged(scaled))(al.constant(2.0))[0][0] == 20
    forgetful = al.custom_gradient(lambda x: (v * x, lambda g: g * v))
    with pytest.raises(TypeError, match="`variables`"):
        al.implicit_grad(staged(forgetful))(al.constant(2.0))


@al.custom_gradient
def opaque_exp(x):
    return anp.exp(al.stop_gradient(x)), lambda g: g * opaque_exp(x) * 2


def test_rule_may_call_its_own_function(gradient_of):
    assert_allclose(gradient_of(al.grad(al.grad(opaque_exp)))(0.5), 8 * np.exp(0.5), rtol=1e-6)


def test_eager_rule_sees_real_numbers_and_a_staged_one_complains_only_when_used():
    @al.custom_gradient
    def f(x):
        return x * 2, lambda g: al.constant(g.item() * 5)

    assert al.grad(f)(1.0) == 5
    assert_array_equal(al.jacobian(lambda x: f(x) * anp.arange(2.0))(1.0), [0, 5])
    assert al.jit(f)(al.constant(1.0)) == 2
    with pytest.raises(TypeError, match=r"\.item\(\) needs a value"):
        al.jit(al.grad(f))(1.0)


def test_rule_reads_and_assigns_variables_at_backward_time(staged):
    factor, seen = al.Variable(2.0, trainable=False), al.Variable(0.0, trainable=False)

    @al.custom_gradient
    def tap(x):
        def backward(g):
            seen.assign_add(g)
            return g * factor

        return x, backward

    _, pullback = al.vjp(
        staged(lambda x: al.scan(lambda c, _: (tap(c), None), x, length=3)[0]), 1.0
    )
    assert seen == 0
    factor.assign(10.0)
    assert pullback(1.0) == (1000,)
    assert seen == 111


def test_rule_may_return_a_sparse_gradient(staged):
    v = al.Variable([1.0, 2.0, 3.0])
    second = al.custom_gradient(lambda x: (x[1], lambda g: al.IndexedSlices(g[None], [1], (3,))))
    assert al.implicit_grad(staged(lambda: second(v)))()[0][0].indices.tolist() == [1]


def test_expect_gradient_passes_and_fails(gradient_of):
    expected = al.Variable(3.0)
    probe = testing.expect_gradient(expected, "float32")
    gradient = gradient_of(lambda x: 3 * probe(x))
    assert gradient(1.0) == 3
    expected.assign(4.0)
    with pytest.raises(AssertionError, match=r"gradient 4\.0, but got 3\.0"):
        gradient(1.0)
    with pytest.raises(AssertionError, match=r"float16.*float32"):
        gradient_of(testing.expect_gradient(1.0, "float16"))(1.0)


def test_nan_gradients_follows_its_flag(gradient_of):
    flag = al.Variable(False)
    gradient = gradient_of(testing.nan_gradients(flag))
    assert gradient(1.0) == 1
    flag.assign(True)
    assert np.isnan(gradient(1.0))


@pytest.mark.parametrize("rest", [(), (None,), (al.constant(1, "float16"),)])
def test_number_passed_through_jit_is_still_an_option(staged, rest):
    @al.custom_gradient
    def scaled(x, factor):
        return x * factor, lambda g: (g * factor * 3, *rest) if rest else g * factor * 3

    y, gradient = staged(al.value_and_grad(scaled))(al.constant(1, "float16"), 0.5)
    assert (y, y.dtype, gradient) == (0.5, "float16", 1.5)


def test_rule_under_remat_keeps_no_array_waiting_for_the_garbage_collector():
    square = al.custom_gradient(lambda x: (x * x, lambda g: 2 * g * x))
    x = anp.ones(3)
    alive = weakref.ref(x)
    gc.disable()
    try:
        al.remat(square)(x)
        del x
        assert alive() is None
    finally:
        gc.enable()

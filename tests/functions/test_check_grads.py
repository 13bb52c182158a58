"""`check_grads` must accept right derivatives, and above all reject wrong ones."""

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.testing.check_grads import check_grads

X = np.array([[0.5, -1.25, 2.0], [1.5, 0.75, -0.25]])


def sine_with(rule):
    @al.custom_gradient
    def sine(x):
        return anp.sin(x), lambda g: rule(g, x)

    return sine


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (anp.sin, (1,)),
        (anp.sin, [X.astype(np.float32)]),
        (anp.sin, (al.Variable(X, "float16"),)),
        (anp.log, (1e-6,)),
        (anp.exp, (50.0,)),
        (anp.sin, (1e4,)),
        (lambda x: anp.sin(300 * x), (X,)),
        (lambda x: 1e6 + x**2, (X,)),
        (lambda x: anp.sin(x) ** 2 + anp.cos(x) ** 2, (X,)),
        (lambda x: anp.sin(x) ** 2 + anp.cos(x) ** 2 - 1, (np.linspace(0, 9, 2000),)),
        (anp.abs, (1e-4,)),
        (lambda x: anp.maximum(x.astype("float32"), 0) + 1, (2e-4,)),
        (anp.sum, (np.zeros(0),)),
        (lambda x: anp.tanh(x.astype("float32")).astype("float64"), (X,)),
        (lambda x: anp.tanh(x.astype("float16")), (X,)),
        (
            lambda p, i, how: {how: p["w"][i] * p["b"], "at": anp.argmax(p["w"])},
            ({"w": X, "b": 2.0}, np.array([1]), "y"),
        ),
    ],
)
def test_right_derivatives_pass(f, args):
    assert check_grads(f, args) is None


def test_a_function_that_insists_on_float32_is_checked_in_float32():
    def strict(rule):
        def f(x):
            if x.dtype != np.float32:
                raise TypeError("float32 only")
            return sine_with(rule)(x)

        return f

    check_grads(strict(lambda g, x: g * anp.cos(x)), (X.astype(np.float32),))
    with pytest.raises(AssertionError):
        check_grads(strict(lambda g, x: 1.01 * g * anp.cos(x)), (X.astype(np.float32),))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize(
    "rule",
    [
        lambda g, x: g * anp.cos(x) * 1.0001,
        lambda g, x: -g * anp.cos(x),
        lambda g, x: 0 * g,
        lambda g, x: g * np.nan,
        lambda g, x: g[::-1] * anp.cos(x),
        lambda g, x: (g * anp.cos(x)).at[1, 2].set(0),
    ],
)
def test_a_wrong_rule_fails_in_each_mode(rule, mode):
    with pytest.raises(AssertionError, match=f"first derivative .* {mode} mode gives"):
        check_grads(sine_with(rule), (X,), order=1, modes=[mode])


def test_one_wrong_element_among_thousands_is_found_and_named():
    def f(params):
        w = params["w"]
        return anp.sum(w.at[31, 7].set(al.stop_gradient(w[31, 7])) ** 2) + params["b"]

    message = r"args\[0\]\['w'\]\[31, 7\] is wrong: .* gives -?0, but finite differences give 3\b"
    with pytest.raises(AssertionError, match=message):
        check_grads(f, ({"b": 1.0, "w": np.full((100, 50), 1.5)},))


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_size_of_the_result_does_not_hide_a_wrong_rule(scale):
    check_grads(lambda x: scale * anp.sin(x), (X,))
    with pytest.raises(AssertionError):
        check_grads(lambda x: scale * x * al.stop_gradient(x), (X,))


@pytest.mark.parametrize(
    ("rule", "culprit"),
    [
        (lambda g, x: g * al.stop_gradient(anp.cos(x)), r"args\[0\]"),
        (lambda g, x: al.stop_gradient(g) * anp.cos(x), "the incoming gradient"),
    ],
)
def test_a_rule_that_leaves_the_tape_fails_at_second_order(rule, culprit):
    check_grads(sine_with(rule), (X,), order=1, modes=["reverse"])
    with pytest.raises(AssertionError, match=f"second derivative for {culprit}"):
        check_grads(sine_with(rule), (X,), modes=["reverse"])


def test_looser_tolerances_are_honoured():
    nearly = sine_with(lambda g, x: g * anp.cos(x) * 1.0001)
    assert check_grads(nearly, (X,), order=1, rtol=1e-2) is None


@pytest.mark.parametrize(
    ("f", "args", "error", "message"),
    [
        (anp.floor, (1.0,), AssertionError, "kinks and jumps"),
        (anp.log, (-1.0,), AssertionError, "inf or NaN"),
        (lambda x: x * al.random.normal(), (1.0,), AssertionError, "different results"),
        (anp.sin, X, TypeError, "as a tuple"),
        (anp.sin, (np.arange(3),), ValueError, "no float among the arguments"),
        (anp.argmax, (X,), ValueError, "no float among the function's results"),
    ],
)
def test_what_cannot_be_checked_never_passes(f, args, error, message):
    with pytest.raises(error, match=message):
        check_grads(f, args)


@pytest.mark.parametrize("options", [{"order": 0}, {"modes": []}, {"modes": ["sideways"]}])
def test_a_check_of_nothing_is_refused(options):
    with pytest.raises(ValueError, match="order from 1 up"):
        check_grads(anp.sin, (X,), **options)

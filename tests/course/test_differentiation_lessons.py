"""The checkers of notebooks 01 to 07 name each classic mistake, and accept other right answers."""

import tracemalloc

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.course import (
    backward_rules,
    finite_differences,
    forward_or_reverse,
    jit_and_scan,
    memory,
    nan_and_none,
    tape,
)
from tests.course.support import assert_names_the_mistake, attempt


def mistakes(*rows):
    return pytest.mark.parametrize(("old", "new", "words"), rows)


@mistakes(
    ("eps ** (1 / 3)", "eps ** 0.5", "one-sided"),
    ("eps ** (1 / 3)", "eps", "too small"),
    ("eps ** (1 / 3)", "eps ** (2 / 3)", "too small"),
    ("eps ** (1 / 3)", "eps ** 0.25", "too large"),
    ("eps ** (1 / 3)", "1e-5", "same for every dtype"),
    ("eps ** (1 / 3)", "-eps", "positive number"),
)
def test_best_step(old, new, words):
    assert_names_the_mistake(finite_differences.exercise, old, new, words)


@mistakes(
    ("gradients.get(x, 0.0) + part", "part", "`=` where `+=`"),
    ("rule(gradients[output])", "rule(1.0)", "dropped the upstream gradient"),
    ("reversed(tape)", "tape", "newest entry first"),
    ("{loss: 1.0}", "{loss: loss.value}", "for itself is 1.0"),
    ("{loss: 1.0}", "{}", "for itself: 1.0"),
    ("if output not in gradients", "if False", "never used"),
    ("continue", "break", "never used"),
    (
        "zip(inputs, rule(gradients[output]))",
        "dict(zip(inputs, rule(gradients[output]))).items()",
        "both inputs",
    ),
    ("zip(inputs,", "zip(inputs[::-1],", "should be [15, 10, 6]"),
    ("return gradients", "return list(gradients)", "should return the dict"),
)
def test_backward_pass(old, new, words):
    assert_names_the_mistake(tape.exercise, old, new, words)


def test_following_each_path_is_right_but_too_slow():
    source = """
def backward(tape, loss):
    makers, gradients = {output: rest for output, *rest in tape}, {}
    def send(x, g):
        gradients[x] = gradients.get(x, 0.0) + g
        if x in makers:
            for pair in zip(makers[x][0], makers[x][1](g)):
                send(*pair)
    send(loss, 1.0)
    return gradients
"""
    assert "each path on its own" in attempt(tape.exercise, source).message


@mistakes(
    ("unbroadcast(g, x.shape), unbroadcast(g, y.shape)", "g, g", "unbroadcast is missing"),
    ("unbroadcast(g, x.shape),", "g,", "gradient of `x` has shape"),
    ("g.sum(axis=stretched, keepdims=True)", "g", "not (4, 1): an unbroadcast is missing"),
    ("keepdims=True", "keepdims=False", "right numbers in shape (4,)"),
    (".sum(", ".mean(", "mean over the copies"),
    ("unbroadcast(g, y.shape)", "unbroadcast(g * 0 + 1, y.shape)", "dropped the upstream"),
    ("unbroadcast(g, y.shape)", "unbroadcast(g * x, y.shape)", "`g` itself"),
    ("g.sum(axis=0)", "g.sum(axis=-1)", "lines shapes up from the right"),
    ("unbroadcast(g, x.shape), ", "", "returns a pair"),
)
def test_add_rule(old, new, words):
    assert_names_the_mistake(backward_rules.add_exercise, old, new, words)


@mistakes(
    ("g @ w.T", "g @ w", "`x` lacks a transpose"),
    ("x.T @ g", "x @ g", "`w` lacks a transpose"),
    ("x.T @ g", "g.T @ x", "`w` is transposed"),
    ("x.T @ g", "g @ x.T", "wrong order"),
    ("g @ w.T, x.T @ g", "w.T, x.T", "dropped the upstream"),
    ("g @ w.T", "np.ones_like(g) @ w.T", "dropped the upstream"),
    ("g @ w.T", "g * w", "uses `*`"),
    ("g @ w.T", "g @ x.T", "the other factor"),
    ("g @ w.T, x.T @ g", "x.T @ g, g @ w.T", "swapped"),
    ("g @ w.T", "2 * g @ w.T", "`x` is wrong"),
)
def test_matmul_rule(old, new, words):
    assert_names_the_mistake(backward_rules.matmul_exercise, old, new, words)


@mistakes(
    ("return product", "return gradient, product", "returns a pair"),
    ("return product", "return gradient", "gradient itself"),
    ("al.grad(f)", "f", "slope of `f` along `v`"),
    ("(x,), (v,)", "(v,), (x,)", "swapped"),
    ("(v,)", "(v * 0 + 1,)", "never use `v`"),
    ("return product", "return al.hessian(f)(x) @ v", "whole Hessian"),
    ("return product", "return (al.grad(f)(x + 1e-6 * v) - gradient) / 1e-6", "finite difference"),
    ("return product", "return gradient * v", "not the Hessian times `v`"),
)
def test_hessian_vector_product(old, new, words):
    assert_names_the_mistake(forward_or_reverse.exercise, old, new, words)


@mistakes(
    (
        "anp.maximum(x, 0) + anp.log1p(anp.exp(-anp.abs(x)))",
        "anp.log1p(anp.exp(x))",
        "x = 100 the value is inf",
    ),
    (
        "anp.maximum(x, 0) + anp.log1p(anp.exp(-anp.abs(x)))",
        "x + anp.log1p(anp.exp(-x))",
        "x = -100 the value is inf",
    ),
    ("anp.log1p(", "anp.log(1 + ", "log1p"),
    ("anp.maximum(x, 0)", "x", "At x = -2 the value"),
    ("g / (1", "1 / (1", "dropped the upstream"),
    ("g / (1 + anp.exp(-x))", "g * anp.exp(x) / (1 + anp.exp(x))", "x = 100 the gradient is nan"),
    ("anp.exp(-x))", "anp.exp(x))", "At x = -2 the gradient"),
    ("@al.custom_gradient", "", "Keep `@al.custom_gradient`"),
)
def test_softplus(old, new, words):
    assert_names_the_mistake(nan_and_none.exercise, old, new, words)


@mistakes(
    ("fast_step(w, rate)", "al.jit(step)(w, rate)", "makes a new function"),
    ("al.jit(step)", "al.jit(step, static_argnums=1)", "constant in the graph"),
    ("def step(w, rate)", "def step(w, _)", "constant in the graph"),
    ("al.jit(step)", "step", "outside `jit`"),
    ("fast_step(w, rate)", "fast_step(w, rates[0])", "same rate"),
    ("in rates", "in rates[1:]", "come out wrong"),
)
def test_retrace(old, new, words):
    assert_names_the_mistake(jit_and_scan.exercise, old, new, words)


@mistakes(
    ("@al.remat", "", "Nothing is recomputed"),
    ("k = 10", "k = 100", "too long"),
    ("k = 10", "k = 25", "too long"),
    ("k = 10", "k = 2", "too many blocks"),
    ("start + k]", "start + k - 1]", "gradients have changed"),
    ("def network", "@al.remat\ndef network", "inside a `remat`"),
)
def test_memory_budget(old, new, words):
    assert_names_the_mistake(memory.exercise, old, new, words)


@pytest.mark.parametrize(
    ("exercise", "source"),
    [
        (finite_differences.exercise, "best_step = lambda eps: np.cbrt(3 * eps)"),
        (finite_differences.exercise, "best_step = lambda eps: anp.cbrt(eps / 2)"),
        (
            tape.exercise,
            "from collections import defaultdict\n"
            "def backward(tape, loss):\n"
            "    found = defaultdict(float, {loss: 1})\n"
            "    while tape:\n"
            "        output, (x, y), rule = tape.pop()\n"
            "        for_x, for_y = rule(found[output])\n"
            "        found[x] += for_x\n"
            "        found[y] += for_y\n"
            "    return found",
        ),
        (
            backward_rules.matmul_exercise,
            "matmul_backward = lambda g, x, w: [(w @ g.T).T, anp.einsum('ik,ij->kj', x, g)]",
        ),
        (
            forward_or_reverse.exercise,
            "hvp = lambda f, x, v: al.grad(lambda x: al.grad(f)(x) @ v)(x)",
        ),
        (
            nan_and_none.exercise,
            "softplus = al.custom_gradient(\n"
            "    lambda x: (anp.logaddexp(0, x), lambda g: g * nn.sigmoid(x)))",
        ),
        (
            jit_and_scan.exercise,
            "def train(loss, w, rates):\n"
            "    step = lambda w, rate: (w - rate * al.grad(loss)(w), None)\n"
            "    return al.jit(lambda w: al.scan(step, w, anp.array(rates))[0])(w)",
        ),
        (memory.exercise, memory.exercise.solution.replace("k = 10", "k = 7")),
    ],
    ids=lambda value: "" if isinstance(value, str) else value.answers[0],
)
def test_another_right_answer_passes(exercise, source):
    verdict = attempt(exercise, source)
    assert verdict, verdict


def test_the_v_has_the_slopes_that_the_notebook_derives():
    def error(step):
        return finite_differences.typical_error(lambda f, x, h: (f(x + h) - f(x)) / h, "f8", step)

    assert error(1e-3) == pytest.approx(1e-3 / 1.5, rel=0.01)  # h·f″ / 2f′ at the median x.
    assert 0.1 < error(1e-12) / (np.finfo("f8").eps / 1e-12) < 1


@pytest.mark.parametrize("wrap", [lambda f: f, al.remat], ids=["plain", "remat"])
def test_the_measured_peak_is_what_python_allocates(wrap):
    @wrap
    def block(weights, h):
        for w in weights:
            h = anp.tanh(h @ w)
        return h

    def network(weights, h):
        return block(weights[8:], block(weights[:8], h))

    weights, x = memory.weights_and_batch(16)
    tracemalloc.start()
    try:
        al.grad(lambda weights: network(weights, x).sum())(weights)
        allocated = tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()
    # A kernel's own temporaries come and go between two counts.
    assert 0 <= allocated - memory.measure(network, weights, x).peak < 2.5

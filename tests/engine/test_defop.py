"""An op made by `defop` must work wherever a built-in one does."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import testing
from autograd_lab.compiler import native_is_installed

softsign = al.defop(
    "softsign", lambda x: x / (1 + np.abs(x)), lambda g, out, x: g / (1 + abs(x)) ** 2
)
scaled_dot = al.defop(
    "scaled_dot",
    lambda x, y, by: by * (x * y).sum(-1),
    lambda g, out, x, y, by: by * g[..., None] * y,
    lambda g, out, x, y, by: by * g[..., None] * x,
)
X = np.array([[-2.0, 0.5, 3.0], [1.0, -0.25, 4.0]])
BACKENDS = ["numpy", *["native"] * native_is_installed()]


def test_derivatives_are_the_closed_forms():
    slope, bend = 1 / (1 + abs(X)) ** 2, -2 * np.sign(X) / (1 + abs(X)) ** 3
    each = lambda f: al.vmap(al.vmap(f))(X)  # noqa: E731
    np.testing.assert_allclose(each(al.grad(softsign)), slope)
    np.testing.assert_allclose(each(al.grad(al.grad(softsign))), bend)
    np.testing.assert_allclose(al.jvp(softsign, (X,), (2 * X,))[1], 2 * X * slope)
    np.testing.assert_allclose(al.hessian(lambda x: softsign(x).sum())(X[0]), np.diag(bend[0]))


@pytest.mark.parametrize("wrap", [lambda f: f, al.remat, lambda f: al.vmap(f, (0, None))])
def test_an_op_that_broadcasts_and_reduces_agrees_with_finite_differences(wrap):
    dot = al.defop(
        "dot",
        lambda x, y: x @ y,
        lambda g, out, x, y: g[..., None] * y,
        lambda g, out, x, y: (g[..., None] * x).reshape(-1, y.size).sum(0),
    )
    testing.check_grads(wrap(dot), (X, X[0] + 1))
    testing.check_grads(
        lambda x, y: wrap(lambda a, b: scaled_dot(a, b + 0 * a, by=3))(x, y), (X, X[0])
    )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_it_rounds_once_and_compiles_to_the_same_bits(backend, dtype):
    x = al.constant(X, dtype)
    wide = x.numpy().astype(np.float64 if dtype == "float64" else np.float32)
    expected = (wide / (1 + abs(wide))).astype(x.dtype)
    for f in (
        softsign,
        al.jit(softsign, backend=backend),
        al.jit(al.vmap(softsign), backend=backend),
    ):
        assert f(x).dtype == x.dtype
        assert f(x).numpy().tobytes() == expected.tobytes()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["sin", "add", "scan", "np", "if", 'a "b"\nimport os'])
def test_any_name_may_be_taken_and_taken_again(backend, name):
    for factor in 2.0, 3.0:
        op = al.defop(name, lambda x, k=factor: k * x, lambda g, out, x, k=factor: k * g)
        f = al.jit(al.value_and_grad(lambda x, op=op: op(x) + anp.sin(x)), backend=backend)
        np.testing.assert_allclose(f(1.0), [factor + np.sin(1), factor + np.cos(1)], rtol=1e-6)


def test_a_ufunc_needs_no_loop_over_examples():
    cube_root = al.defop("sqrt", np.cbrt, lambda g, out, x: g / (3 * out**2))
    f = al.jit(al.vmap(al.value_and_grad(cube_root)))
    np.testing.assert_allclose(f(np.array([8.0, -27.0])), [[2, -3], [1 / 12, 1 / 27]])


def test_indices_stay_integers_and_numbers_adapt():
    pick = al.defop(
        "pick", lambda x, i: x[i], lambda g, out, x, i: anp.zeros(x.shape).at[i].add(g), None
    )
    assert al.grad(lambda x: pick(x, [2, 2, 0]).sum())(anp.ones(3)).tolist() == [1, 0, 2]
    assert softsign(3).item() == 0.75
    assert scaled_dot(anp.ones(2, "float16"), [1, 2], by=1).dtype == np.float16
    assert al.defop("top", lambda x: x.argmax())(X).item() == 5
    assert al.vmap(softsign)(anp.zeros((0, 2))).shape == (0, 2)


def test_result_spares_the_trial():
    seen = []

    def kernel(x):
        seen.append(x.tolist())
        return x[:1]

    first = al.defop("first", kernel, result=lambda x: ((1,), x.dtype))
    assert al.jit(first)(anp.arange(3.0)).tolist() == [0]
    assert seen == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        (lambda g, out, x: g * x, {"x"}),
        (lambda g, out, x: g * out, {"out"}),
        (lambda g, out, x: anp.broadcast_to(g, x.shape) * out.ndim, set()),
        (lambda g, out, x: sum(g * x for _ in range(2)), {"x"}),
        (lambda *args: args[0], {"x", "out"}),
    ],
)
def test_the_tape_keeps_what_the_rule_uses(rule, kept):
    op, v = al.defop("op", lambda x: x + 1, rule), al.Variable([1.0, 2.0])
    with al.GradientTape() as tape:
        x = v + 1
        out = op(x)
        y = out + 1
    alive = {"x": weakref.ref(x), "out": weakref.ref(out)}
    del x, out
    gc.collect()
    assert {name for name, ref in alive.items() if ref() is not None} == kept
    assert tape.gradient(y, v).shape == (2,)


def test_a_trace_shows_the_rule():
    x = al.Variable(3.0)
    with al.trace() as traced:
        y = softsign(x)
    assert y == traced["y"].value == 0.75
    assert traced["x"].grad == 1 / 16
    assert "g / (1 + abs(x))**2" in traced.to_html()


def test_diagnose_blames_it_by_name():
    cube = al.defop("cube", lambda x: x**3, lambda g, out, x: 3 * g * x * x)
    (finding,) = al.diagnose(lambda x: cube(x).sum(), al.constant([50, 1], "float16")).findings
    assert (finding.kind, finding.op, finding.expression) == ("overflow", "cube", "cube(x)")
    assert not al.diagnose(lambda x: softsign(x).sum(), al.constant(X, "float16")).findings


def test_its_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(softsign)) is softsign


def test_a_ufunc_leaves_integers_alone_and_its_rule_may_be_a_number():
    assert al.defop("odd", np.fmod, None, None)(np.array([2**24 + 1]), 2).tolist() == [1]
    assert al.grad(al.defop("stairs", np.floor, lambda g, out, x: 0))(1.5) == 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_parameters_may_have_any_name_and_keep_their_sign_and_type(backend):
    signed = al.defop("signed", lambda x, op: np.copysign(x, op))
    both = al.jit(al.vmap(lambda x: (signed(x, op=0.0), signed(x, op=-0.0))), backend=backend)
    assert [y.tolist() for y in both(anp.ones(1))] == [[1], [-1]]


def test_diagnose_tells_a_missing_rule_and_an_overflow_inside_the_kernel():
    w = al.Variable(100.0)
    (finding,) = al.diagnose(lambda: al.defop("bare", lambda x: 2 * x)(w)).findings
    assert "no backward rule" in finding.message
    naive = al.defop("naive", lambda x: np.log1p(np.exp(x)), lambda g, out, x: g * al.nn.sigmoid(x))
    (finding,) = al.diagnose(lambda: naive(w)).findings
    assert "should give 100, but something inside its kernel overflows" in finding.message


in_numpy = al.defop(
    "in_numpy", lambda x: np.sin(x), lambda g, out, x: g.numpy() * np.cos(x.numpy())
)


def _in_place(x):
    x += 1
    return x


@pytest.mark.parametrize(
    ("use", "error", "words"),
    [
        (lambda: al.defop(np.sin, np.cos), TypeError, "name first"),
        (lambda: al.defop("f", np.abs, 1.0), TypeError, "must be a function"),
        (lambda: al.defop("f", np.sin, lambda g, x: g), TypeError, "must take 3 arguments"),
        (
            lambda: al.grad(al.defop("f", np.sin, lambda g, out, x: None))(1.0),
            TypeError,
            "returned None",
        ),
        (
            lambda: al.vjp(al.defop("f", np.sin, lambda g, out, x: g[:, None] * x), X[0])[1](X[0]),
            ValueError,
            r"shape \(3, 3\) for an input of shape \(3,\)",
        ),
        (lambda: al.grad(al.grad(in_numpy))(1.0), TypeError, "itself being differentiated"),
        (lambda: al.jvp(in_numpy, (1.0,), (1.0,)), TypeError, "itself being differentiated"),
        (lambda: softsign(X, X), TypeError, "1 rule.*2 input"),
        (lambda: scaled_dot(X, X, by=X), TypeError, "arrays by position"),
        (lambda: al.defop("f", lambda x: (x, x))(X), TypeError, "one array"),
        (lambda: al.defop("f", lambda x: x[x > 0])(X), ValueError, "not on their values"),
        (lambda: al.defop("f", _in_place)(X), ValueError, "read-only"),
        (
            lambda: al.defop("f", np.abs, result=lambda x: x.shape)(X),
            TypeError,
            r"\(shape, dtype\)",
        ),
        (
            lambda: al.vjp(al.defop("f", lambda x: x.T, lambda g, out, x: g), X)[1](X.T),
            ValueError,
            r"shape \(3, 2\) for an input of shape \(2, 3\)",
        ),
    ],
)
def test_a_mistake_is_named(use, error, words):
    with pytest.raises(error, match=words):
        use()

"""`autocast`, and the float8 matrix products of "mixed_float8"."""

import ml_dtypes
import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn
from autograd_lab.precision import autocast

RNG = np.random.default_rng(0)
X, W, G = (RNG.normal(size=shape).astype(np.float32) for shape in [(5, 4), (4, 3), (5, 3)])


def through(values, dtype):
    return values.astype(dtype).astype(np.float32)


@pytest.mark.parametrize(
    "product",
    [
        lambda x, w: x @ w,
        anp.matmul,
        anp.dot,
        lambda x, w: anp.tensordot(x, w, 1),
        lambda x, w: anp.einsum("ij,jk->ik", x, w),
    ],
)
def test_products_run_in_the_narrow_dtype(product):
    w = al.Variable(W)
    with al.GradientTape() as tape, autocast("float16"):
        y = product(al.constant(X), w)
    expected = (through(X, np.float16) @ through(W, np.float16)).astype(np.float16)
    np.testing.assert_array_equal(y.numpy(), expected, strict=True)
    gradient = tape.gradient(y, w, G.astype(np.float16))
    expected = through(through(X, np.float16).T @ through(G, np.float16), np.float16)
    np.testing.assert_array_equal(gradient.numpy(), expected, strict=True)


def test_convolutions_run_in_the_narrow_dtype():
    image, layer = np.ones((1, 4, 4, 1), np.float32), nn.Conv2D(2, 3, use_bias=False)
    with autocast("bfloat16"):
        assert layer(image).dtype == ml_dtypes.bfloat16
        assert anp.convolve(X[0], W[0]).dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize(
    "fn",
    [
        nn.softmax,
        nn.log_softmax,
        nn.logsumexp,
        anp.linalg.norm,
        lambda y: nn.LayerNormalization()(y),
        lambda y: nn.losses.mean_squared_error(G, y),
    ],
)
def test_softmax_norms_and_losses_stay_float32(fn):
    with autocast("float16"):
        assert fn(anp.matmul(X, W)).dtype == np.float32


def test_float64_integers_and_other_ops_are_left_alone():
    with autocast("float16"):
        assert anp.matmul(X.astype(float), W).dtype == np.float64
        assert anp.matmul([[4097]], [[1]]).item() == 4097
        assert anp.exp(X).dtype == np.float32
        with autocast(None):
            assert anp.matmul(X, W).dtype == np.float32


@pytest.mark.parametrize("jitted", [False, True])
def test_a_cast_weight_never_goes_stale(jitted):
    w, x = al.Variable([[1.0]]), al.constant([[1.0]])

    def step():
        with autocast("float16"):
            before = x @ w
            w.assign_add(1.0)
            return before, x @ w

    assert [y.item() for y in (al.jit(step) if jitted else step)()] == [1, 2]


def test_jit_traces_again_under_autocast():
    product = al.jit(anp.matmul)
    assert product(X, W).dtype == np.float32
    with autocast("float16"):
        assert product(X, W).dtype == np.float16
    assert product(X, W).dtype == np.float32


def test_autocast_needs_a_float():
    with pytest.raises(TypeError, match="float dtype"), autocast("int8"):
        pass


def scaled_through(values, dtype):
    scale = np.abs(values).max() / np.float32(ml_dtypes.finfo(dtype).max)
    return through(values / scale, dtype) * scale


def float8_dense(kernel):
    layer = nn.Dense(3, use_bias=False, dtype="mixed_float8")
    layer(X)
    layer.set_weights([kernel])
    return layer


@pytest.mark.parametrize("jitted", [False, True])
@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
def test_float8_uses_e4m3_forward_and_e5m2_backward_at_any_size(size, jitted):
    x, w, g = (
        through(a, ml_dtypes.bfloat16) for a in (X * np.float32(size), W, G / np.float32(size))
    )
    layer = float8_dense(w)

    def step(x):
        with al.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return y, *tape.gradient(y, [x, layer.kernel], al.cast(g, "bfloat16"))

    found = (al.jit(step) if jitted else step)(al.constant(x))
    x, w = (scaled_through(a, ml_dtypes.float8_e4m3fn) for a in (x, w))
    g = scaled_through(g, ml_dtypes.float8_e5m2)
    assert found[0].dtype == ml_dtypes.bfloat16
    for actual, expected in zip(found, [x @ w, g @ w.T, x.T @ g], strict=True):
        # bfloat16's rounding of the result is 2**-8. float8's own would be 2**-4.
        np.testing.assert_allclose(al.cast(actual, "float32"), expected, rtol=2**-7)


def test_float8_keeps_zeros_and_does_not_hide_an_overflow():
    layer = float8_dense(W)
    assert not anp.any(layer(np.zeros_like(X)))
    assert layer(X[:0]).shape == (0, 3)
    assert not anp.all(anp.isfinite(layer(np.where(X > 1, np.inf, X))))

"""The policies that train in 8 and 4 bits, against the same recipes written in NumPy."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lab as al
from autograd_lab import data, distribute, nn, optimizers, precision
from autograd_lab.precision.recipes import HADAMARD

DELAYED, NVFP4 = "mixed_float8_delayed", "mixed_nvfp4"
RECIPES = [DELAYED, "mixed_float8_blockwise", "mixed_mxfp8", NVFP4]
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
RNG = np.random.default_rng(0)


def through(x, dtype):
    return x.astype(dtype).astype(np.float32)


def uneven(*shape):
    """So far apart in size that blocks along the wrong axis lose other values."""
    sizes = [2.0 ** RNG.integers(-12, 12, n) for n in shape]
    return through(RNG.normal(size=shape) * np.outer(*sizes), ml_dtypes.bfloat16)


X, W, G = uneven(144, 160), uneven(160, 136), uneven(144, 136)


def dense(policy, w=W):
    layer = nn.Dense(w.shape[1], use_bias=False, dtype=policy)
    layer.build((None, len(w)))
    layer.kernel.assign(w)
    return layer


def products(layer, x=X, g=G, training=True, wrap=lambda f: f):
    def step(x):
        with al.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=training)
        return y, *tape.gradient(y, [x, layer.kernel], al.cast(g, "bfloat16"))

    return [np.asarray(z, np.float32) for z in wrap(step)(al.constant(x))]


def assert_product(found, left, right):
    """Up to the rounding of the result to bfloat16, and the order of the float32 sum."""
    exact = left.astype(float) @ right
    assert np.all(abs(found - exact) <= 2**-8 * abs(exact) + 1e-6 * (abs(left) @ abs(right)))


def by_blocks(x, rows, columns, rounder):
    result = np.empty_like(x)
    for i in range(0, len(x), rows):
        for j in range(0, x.shape[1], columns):
            result[i : i + rows, j : j + columns] = rounder(x[i : i + rows, j : j + columns])
    return result


def float8_block(block):
    scale = 2 ** np.ceil(np.log2(float(abs(block).max()) / 448))
    return through(block / scale, E4M3) * scale


def nvfp4(x, rows, columns):
    outer = abs(x).max() / np.float32(448 * 6)

    def rounder(block):
        inner = through(np.clip(abs(block).max() / 6 / outer, 2**-6, 448), E4M3)
        return through(block * (1 / outer / inner), ml_dtypes.float4_e2m1fn) * (outer * inner)

    return by_blocks(x, rows, columns, rounder)


@pytest.mark.parametrize("wrap", [lambda f: f, al.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("policy", "n", "tile"), [(RECIPES[1], 128, 128), (RECIPES[2], 32, 1)])
def test_each_product_has_blocks_along_its_own_inner_axis(policy, n, tile, wrap):
    y, dx, dw = products(dense(policy), wrap=wrap)
    assert_product(y, by_blocks(X, 1, n, float8_block), by_blocks(W, n, tile, float8_block))
    assert_product(dx, by_blocks(G, 1, n, float8_block), by_blocks(W, tile, n, float8_block).T)
    assert_product(dw, by_blocks(X, n, 1, float8_block).T, by_blocks(G, n, 1, float8_block))


def test_nvfp4_has_weight_tiles_a_rotation_and_unbiased_gradients():
    al.random.seed(0)
    x, w, g = (through(RNG.normal(size=(32, 32)), ml_dtypes.bfloat16) for _ in range(3))
    layer, rotation = dense(NVFP4, w), np.kron(np.eye(2, dtype="f"), HADAMARD)
    assert_array_equal(rotation.T @ rotation, np.eye(32))
    runs = [products(layer, x, g, training=bool(i % 2)) for i in range(100)]
    assert_product(runs[0][0], nvfp4(x, 1, 16), nvfp4(w, 16, 16))
    expected = g @ nvfp4(w, 16, 16).T, nvfp4(rotation @ x, 16, 1).T @ (rotation @ g)
    for place, wanted in enumerate(expected, 1):
        errors = np.array([run[place] - wanted for run in runs])
        assert errors.mean(0).std() < 0.2 * errors[0].std()  # 0.1, were no maximum clipped.


@pytest.mark.parametrize("wrap", [lambda f: f, al.jit], ids=["eager", "jit"])
def test_a_delayed_scale_clips_a_rise_and_then_follows_it(wrap):
    def scaled(x, dtype, amax):
        top = np.float32(ml_dtypes.finfo(dtype).max)
        return through(np.clip(x / (amax / top), -top, top), dtype) * (amax / top)

    layer = dense(DELAYED)
    for size, expected in (1, 1), (4, 1), (2, 4):
        y, dx, dw = products(layer, size * X, size * G, wrap=wrap)
        x = scaled(size * X, E4M3, expected * abs(X).max())
        g = scaled(size * G, E5M2, expected * abs(G).max())
        w = scaled(W, E4M3, abs(W).max())
        assert_product(y, x, w), assert_product(dx, g, w.T), assert_product(dw, x.T, g)
    products(layer, training=False)
    history = layer.named_weights()["kernel_gradient_amax_history"].numpy()
    assert_array_equal(history[-4:], abs(G).max() * np.array([0, 1, 4, 2]))


@pytest.mark.parametrize("policy", RECIPES)
def test_an_overflow_shows_and_leaves_no_trace(policy):
    layer = dense(policy)
    before = products(layer)[0]
    spoiled = products(layer, *(np.where(z == z.max(), np.inf, z) for z in (X, G)))
    assert not any(np.isfinite(z).all() for z in spoiled)
    assert_array_equal(products(layer)[0], before)
    assert not np.any(products(layer, 0 * X, 0 * G)[2])


@pytest.mark.parametrize("policy", RECIPES)
def test_per_example_gradients(policy):
    layer, x = dense(policy, np.eye(4, dtype="f")), np.float32([[6, 3, 1, 2], [1, 2, 3, 6]])
    found = al.vmap(al.grad(lambda x: (layer(x, training=True) ** 2).sum()))(x)
    assert_allclose(found, 2 * x, rtol=0.2)


def classifier(policy, seed=0, width=32):
    al.random.seed(seed)
    with precision.policy_scope(policy):
        model = nn.Sequential([nn.Dense(width, "relu"), nn.Dense(width, "relu"), nn.Dense(10)])
    loss = nn.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizers.Adam(3e-3), loss, ["accuracy"])
    return model


@pytest.mark.parametrize("policy", [DELAYED, NVFP4])
def test_a_saved_run_resumes_exactly(policy, tmp_path):
    x, y = (part[:64] for part in data.load_digits()[0])
    model = classifier(policy)
    model.fit(x, y, verbose=0)
    model.save(tmp_path / "model.safetensors")
    loaded = nn.load_model(tmp_path / "model.safetensors")
    for each in model, loaded:
        each.fit(x, y, verbose=0)
    for ours, theirs in zip(model.get_weights(), loaded.get_weights(), strict=True):
        assert_array_equal(ours, theirs)


def test_weights_load_across_policies(tmp_path):
    x, path = data.load_digits()[0][0][:8], tmp_path / "weights.safetensors"
    plain, delayed, fresh = classifier("float32"), classifier(DELAYED, 1), classifier(DELAYED, 2)
    plain(x), delayed(x / 100, training=True)
    plain.save_weights(path)
    delayed.load_weights(path)  # Its old histories would clip this input.
    assert abs(delayed(x, training=True) - plain(x)).max() < 0.2 * abs(plain(x)).max()
    delayed.layers[0].kernel.assign_add(np.ones((64, 32), "f"))
    delayed.save_weights(path)
    plain.load_weights(path)
    assert_array_equal(plain.layers[0].kernel, delayed.layers[0].kernel)
    for layer, width in zip(fresh.layers, [64, 32, 32], strict=True):
        layer.build((None, width))
    fresh.load_weights(path)
    for ours, theirs in zip(fresh.get_weights(), delayed.get_weights(), strict=True):
        assert_array_equal(ours, theirs)


def test_weights_are_set_across_policies():
    called, uncalled, plain = dense(DELAYED), dense(DELAYED, 0 * W), dense("float32", 0 * W)
    called(X, training=True)
    with pytest.warns(UserWarning, match="left out the amax histories"):
        uncalled.set_weights(called.get_weights())
    plain.set_weights(called.get_weights())
    assert_array_equal(uncalled.kernel, W), assert_array_equal(plain.kernel, W)
    called.set_weights([2 * W])
    assert_array_equal(called.kernel, 2 * W)
    assert not np.any(called.get_weights()[1:])


def test_set_weights_does_not_take_a_history_for_a_vector_of_its_length():
    def model(policy):
        with precision.policy_scope(policy):
            return nn.Sequential([nn.Input((1,)), nn.Dense(2048), nn.LayerNormalization()])

    with pytest.raises(ValueError, match="has 4 weights, but got 7"):
        model("float32").set_weights(model(DELAYED).get_weights())


def test_replicas_record_the_largest_magnitude_of_any(mode):
    layer = dense(DELAYED, np.eye(2, dtype="f"))

    def step():
        size = 1.0 + distribute.get_replica_context().replica_id_in_sync_group
        return al.grad(lambda x: 3 * size * layer(x, training=True).sum())(np.float32([[size, 0]]))

    mode.results(step)
    latest = [history.numpy()[-1] for history in layer.non_trainable_weights]
    assert latest == [mode.count, 1, 3 * mode.count]


@pytest.mark.parametrize("wrap", [lambda f: f, al.jit], ids=["eager", "jit"])
def test_each_kernel_has_its_own_histories(wrap):
    with precision.policy_scope(DELAYED):
        attention, recurrent = nn.MultiHeadAttention(2, 4), nn.GRU(4)
    x = RNG.normal(size=(2, 3, 8)).astype("f")
    wrap(al.grad(lambda x: recurrent(attention(x, x, training=True), training=True).sum()))(x)
    for layer, count in (attention, 4), (recurrent, 2):
        weights = layer.named_weights()
        kernels = [name for name in weights if name.endswith("kernel")]
        assert len(kernels) == count and len(layer.non_trainable_weights) == 3 * count
        for name in kernels:
            amax = abs(through(weights[name].numpy(), ml_dtypes.bfloat16)).max()
            assert weights[f"{name}_amax_history"].numpy().max() == amax
            assert weights[f"{name}_gradient_amax_history"].numpy().max() > 0


class TwoKernels(nn.Layer):
    def __init__(self, compute):
        super().__init__(dtype=DELAYED)
        self.compute = compute
        self.a = self.add_weight("a", (2, 2), "ones")
        self.b = self.add_weight("b", (2, 2), nn.initializers.Constant(1000))

    def call(self, x):
        return self.compute(self, x)


def by_each(x, *matrices):
    return [x @ w for w in matrices]


def in_a_loop(s, x):
    return al.scan(lambda h, _: (h, by_each(h, s.a.T, s.b.T)), x, np.zeros(3))[1]


WAYS = {
    "transposed": (lambda s, x: by_each(x, s.a.T, s.b.T), ["a", "b"]),
    "scaled": (lambda s, x: by_each(x, s.a * 1, s.a * 1000, s.a * 1)[:2], ["a", "a_use_2"]),
    "sliced": (lambda s, x: by_each(x, *al.numpy.stack([s.a, s.b])), ["a", "a_use_2"]),
    "no weights": (lambda s, x: by_each(x, x, 1000 * x), ["product", "product_use_2"]),
    "in a loop": (in_a_loop, ["a", "b"]),
    "recomputed": (lambda s, x: al.remat(lambda x: by_each(x, s.a.T, s.b.T))(x), ["a", "b"]),
}


@pytest.mark.parametrize("wrap", [lambda f: f, al.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("way", WAYS)
def test_products_by_different_matrices_share_no_history(way, wrap):
    compute, names = WAYS[way]
    layer, x = TwoKernels(compute), np.ones((2, 2), "f")
    wrap(al.grad(lambda x: sum(y.sum() for y in layer(x, training=True))))(x)
    small, large = wrap(layer)(x)
    assert np.all(small.numpy() == 2) and np.all(large.numpy() == 2000)
    assert list(layer.named_weights())[3::3] == [f"{name}_amax_history" for name in names]


def test_a_kernel_keeps_its_history_whichever_a_call_chooses():
    layer, x = TwoKernels(lambda s, x: x @ [s.a.T, s.b.T][choice]), np.ones((1, 2), "f")
    for choice in 0, 1, 0:
        assert layer(x, training=True).numpy()[0, 0] == [2, 2000][choice]


@pytest.mark.slow
@pytest.mark.parametrize("policy", RECIPES)
def test_replicas_train_together(policy):
    x, y = data.load_digits()[0]
    with distribute.MirroredStrategy(2).scope():
        model = classifier(policy)
    assert model.fit(x, y, epochs=5, verbose=0).history["accuracy"][-1] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_recipes_come_close_to_float32_on_the_digits(seed):
    def accuracy(policy):
        model = classifier(policy, seed, width=128)
        model.fit(*training, epochs=30, verbose=0)
        return model.evaluate(*test, verbose=0)[1]

    training, test = data.load_digits()
    baseline = accuracy("float32")
    assert baseline > 0.95
    for policy in RECIPES:
        assert accuracy(policy) >= baseline - (0.03 if policy == NVFP4 else 0.01), policy

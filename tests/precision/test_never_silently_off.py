"""Mixed precision runs where it was asked for, or says why not."""

import warnings

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision

RNG = np.random.default_rng(0)
IMAGES, SEQUENCES = RNG.normal(size=(2, 4, 4, 3)), RNG.normal(size=(2, 4, 3))
X, Y = RNG.normal(size=(8, 3)).astype("float32"), RNG.normal(size=(8, 2)).astype("float32")


@pytest.mark.parametrize("rules", ["default", "cuda"])
@pytest.mark.parametrize(
    "make, inputs",
    [
        (lambda: nn.Dense(2, "relu"), [SEQUENCES]),
        (lambda: nn.Conv2D(2, 3), [IMAGES]),
        (lambda: nn.MultiHeadAttention(2, 2), [SEQUENCES] * 2),
        (lambda: nn.SimpleRNN(2, "softplus"), [SEQUENCES]),
        (lambda: nn.GRU(2), [SEQUENCES]),
        (lambda: nn.LSTM(2), [SEQUENCES]),
    ],
)
def test_a_bias_does_not_undo_autocast(make, inputs, rules):
    layer, inputs = make(), [x.astype("float32") for x in inputs]
    wide = layer(*inputs)
    with precision.autocast("float16", rules=rules), al.GradientTape() as tape:
        narrow = layer(*inputs)
    assert narrow.dtype == np.float16
    np.testing.assert_allclose(narrow, wide, atol=2e-2)
    assert {g.dtype for g in tape.gradient(narrow, layer.weights)} == {np.dtype("float32")}


# As PyTorch gave them from float16 inputs on an H200.
IN_FLOAT32 = [
    *[nn.softmax, nn.log_softmax, nn.logsumexp, nn.softplus, anp.linalg.norm, anp.cumsum],
    *[anp.sum, anp.prod, anp.exp, anp.expm1, anp.log, anp.log1p, anp.reciprocal, anp.square],
    *[lambda x: x**2, lambda x: x**x, lambda x: 2**x, lambda x: x.sum(0), np.exp],
    *[lambda x: nn.LayerNormalization()(x), lambda x: nn.losses.get("mse")(x, x)],
]
IN_FLOAT16 = [
    *[
        nn.gelu,
        nn.activations.silu,
        nn.sigmoid,
        nn.relu,
        anp.mean,
        anp.var,
        anp.sqrt,
        anp.tanh,
        anp.sin,
    ],
    *[lambda x: x * x, lambda x: anp.einsum("ij,kj->ik", x, x)],
    *[lambda x: nn.BatchNormalization()(x), lambda x: nn.Activation("relu")(x)],
]


@pytest.mark.parametrize("f", IN_FLOAT32 + IN_FLOAT16)
def test_the_cuda_rules(f):
    x = al.constant([[0.5, 2.0], [1.5, 0.25]], "float16")
    with precision.autocast("float16", rules="cuda"):
        eager, compiled = f(x), al.jit(f, backend="numpy")(x)
    assert eager.dtype == compiled.dtype == (np.float32 if f in IN_FLOAT32 else np.float16)
    np.testing.assert_allclose(eager, f(x.astype("float32")), rtol=2e-3, atol=1e-3)


def test_what_overflows_by_default_is_finite_under_the_cuda_rules():
    twelve, large = al.constant(12, "float16"), al.constant([6e4, 6e4], "float16")
    f = al.jit(lambda: [anp.exp(twelve), (25 * twelve) ** 2, anp.sum(large)])
    with precision.autocast("float16"):
        assert np.isinf(f()).all()
    with precision.autocast("float16", rules="cuda"):
        np.testing.assert_allclose(f(), [np.exp(12), 9e4, 12e4], rtol=1e-6)
        assert anp.sum(large, dtype="float16").dtype == np.float16
    with pytest.raises(ValueError, match="cuda"), precision.autocast("float16", rules="gpu"):
        pass


class Tied(nn.Model):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5, 4)

    def call(self, ids):
        return self.embedding(ids) @ self.embedding.embeddings.T


def test_a_head_tied_to_an_embedding_computes_in_16_bits():
    with precision.policy_scope("mixed_float16"):
        model = Tied()
    with al.GradientTape() as tape:
        logits = model(np.array([1]))
    (table,) = model.get_weights()
    assert (logits.dtype, table.dtype) == (np.float16, np.float32)
    want = np.tile(table[1], (5, 1))
    want[1] += table.sum(0)
    np.testing.assert_allclose(tape.gradient(logits, model.weights[0]), want, atol=2e-4)


def test_a_float32_operand_in_a_mixed_layer_is_reported():
    class Projection(nn.Layer):
        def call(self, x):
            return x @ al.constant(np.eye(3, dtype="float32"))

    with pytest.warns(UserWarning, match="runs in float32"):
        Projection(dtype="mixed_bfloat16")(X)


def plain_tape(optimizer, loss_fn, weights):
    with al.GradientTape() as tape:
        loss = loss_fn()
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


def by_grad(optimizer, loss_fn, weights):
    gradients = optimizer.get_gradients(loss_fn, weights)
    optimizer.apply_gradients(zip(gradients, weights, strict=True))


def scaled_by_hand(optimizer, loss_fn, weights):
    with al.GradientTape() as tape:
        loss = loss_fn() * (scale := optimizer.loss_scale())
    gradients = [g / scale for g in tape.gradient(loss, weights)]
    optimizer.apply_gradients(zip(gradients, weights, strict=True))


@pytest.mark.parametrize("wrap", [lambda x: x, optimizers.LossScaleOptimizer])
@pytest.mark.parametrize("step", [plain_tape, by_grad, scaled_by_hand])
def test_a_train_step_that_does_not_scale_is_told(step, wrap):
    class Own(nn.Sequential):
        def train_step(self, data):
            def loss():
                return 1e-8 * anp.mean((self(data[0]).astype("float32") - data[1]) ** 2)

            step(self.optimizer, loss, self.trainable_variables)
            return {}

    with precision.policy_scope("mixed_float16"):
        model = Own([nn.Input((3,)), nn.Dense(2)])
    model.compile(wrap(optimizers.SGD(1e7)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, Y, verbose=0)
    told = any("get_scaled_loss" in str(warning.message) for warning in caught)
    assert (told, model.get_weights()[1].any()) == (step is plain_tape, step is not plain_tape)


def test_a_float64_operand_in_a_mixed_layer_is_reported():
    with pytest.warns(UserWarning, match="runs in float64"):
        nn.Lambda(lambda x: x @ np.eye(3), dtype="mixed_float16")(X)


ONE, RATE = np.ones((1, 1)), 2.0**29


def tiny(y_true, y_pred):
    """Its gradient is 2**-30: with RATE, a weight of 1 goes to 0.5, or if unscaled stays at 1."""
    return y_pred.astype("float32").sum() * 2.0**-30


def one_weight(policy, kind=nn.Sequential):
    layer = nn.Dense(1, use_bias=False, kernel_initializer="ones", dtype=policy)
    return kind([nn.Input((1,)), layer])


def weight_and_warnings(model, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(ONE, ONE, verbose=0, **options)
    return model.weights[0].item(), ["loss scale" in str(each.message) for each in caught]


def minimize(optimizer, loss_fn, weights):
    optimizer.minimize(loss_fn, weights)


def scaled_tape(optimizer, loss_fn, weights):
    with precision.LossScaleGradientTape(precision.FixedLossScale(1024)) as tape:
        loss = loss_fn()
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize("policy", ["mixed_float16", "float32"])
@pytest.mark.parametrize(
    "step, is_wrapped, is_scaled",
    [
        (minimize, False, False),
        (plain_tape, False, False),
        (plain_tape, True, False),
        (minimize, True, True),
        (scaled_by_hand, True, True),
        (scaled_tape, False, True),
    ],
)
def test_a_step_with_an_optimizer_of_its_own(step, is_wrapped, is_scaled, policy, run_eagerly):
    optimizer = optimizers.SGD(RATE)
    optimizer = optimizers.LossScaleOptimizer(optimizer) if is_wrapped else optimizer

    class Own(nn.Sequential):
        def train_step(self, data):
            def loss():
                with precision.autocast("float16" if policy == "float32" else None):
                    return tiny(None, self(data[0]))

            step(optimizer, loss, self.trainable_variables)
            return {}

    model = one_weight(policy, Own)
    model.compile(run_eagerly=run_eagerly)
    assert weight_and_warnings(model, epochs=2) == ((0, []) if is_scaled else (1, [True]))


def test_a_scaled_tape_beside_the_compiled_optimizer_is_not_called_unscaled():
    class Own(nn.Sequential):
        def train_step(self, data):
            scaled_tape(self.optimizer, lambda: tiny(None, self(data[0])), self.weights)
            return {}

    model = one_weight("mixed_float16", Own)
    model.compile(optimizers.SGD(RATE))
    assert weight_and_warnings(model) == (0.5, [])


def test_float16_that_begins_after_the_first_fit():
    model = one_weight("float32")
    model.compile(optimizers.SGD(RATE), tiny)
    assert weight_and_warnings(model) == (0.5, [])
    with precision.autocast("float16"):
        assert weight_and_warnings(model) == (0.5, [True])
    model.layers[0].dtype_policy = precision.Policy("mixed_float16")
    assert weight_and_warnings(model) == (0, [])


def test_a_callback_that_brings_a_bare_optimizer_is_told():
    def replace(epoch, logs):
        model.optimizer = optimizers.SGD(RATE)

    model = one_weight("mixed_float16")
    model.compile(optimizers.SGD(RATE), tiny)
    assert weight_and_warnings(model, epochs=3, callbacks=[replace]) == (0.5, [True])

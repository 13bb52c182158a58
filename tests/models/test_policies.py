import warnings

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optimizers, precision
from autograd_lab.precision import Policy, policy_scope
from autograd_lab.testing.layers import AddLayer, MultiplyLayer
from tests.models.support import chain, mean_prediction


@pytest.mark.parametrize("use_operator", [False, True])
def test_a_weight_reads_narrow_only_inside_call(use_operator):
    seen = []

    class Watching(MultiplyLayer):
        def call(self, x):
            seen.extend([self.v.dtype, self.v.read_value().dtype])
            return super().call(x)

    layer = Watching(dtype="mixed_float16", use_operator=use_operator)
    with al.GradientTape() as tape:
        y = layer(al.constant([3.0]))
    gradient = tape.gradient(y, layer.v)
    assert seen == [np.float16, np.float16]
    assert (y.dtype, layer.v.dtype, gradient.dtype) == (np.float16, np.float32, np.float32)
    assert gradient.item() == 3
    assert (layer.dtype, layer.compute_dtype) == (np.float32, np.float16)


def test_assert_type_can_fail():
    with pytest.raises(AssertionError, match="expected float16"):
        AddLayer(assert_type="float16")([1.0])


def test_only_floats_in_the_first_argument_are_cast():
    class Pass(nn.Layer):
        def call(self, first, second):
            return first, second

    x, i = al.constant(1.0), al.constant(1)
    first, second = Pass(dtype="mixed_bfloat16")({"x": x, "i": i}, x)
    assert [str(t.dtype) for t in (first["x"], first["i"], second)] == [
        "bfloat16",
        "int64",
        "float32",
    ]
    assert Pass(dtype="mixed_float16", autocast=False)(x, x)[0].dtype == np.float32


def test_layers_keep_the_policy_that_they_were_made_under():
    class Late(nn.Layer):
        def build(self, input_shape):
            self.inner = nn.Dense(1)

        def call(self, x):
            return self.inner(x)

    with policy_scope("mixed_float16"):
        narrow = Late()
    wide = Late()
    assert narrow(np.ones((1, 2))).dtype == np.float16
    with policy_scope("mixed_float16"):
        assert wide(np.ones((1, 2))).dtype == np.float32


def test_a_container_does_not_round_the_inputs_of_a_float32_layer():
    with policy_scope("mixed_float16"):
        model = nn.Sequential([AddLayer(dtype="float32")])
    assert model([[1e5]]).item() == 100001


@pytest.mark.parametrize(
    "policy, scaled",
    [
        ("mixed_float16", True),
        ("mixed_bfloat16", False),
        ("float32", False),
        (Policy("mixed_float16", loss_scale=None), False),
    ],
)
def test_compile_wraps_a_bare_optimizer_with_the_layers_scale(policy, scaled):
    layer = AddLayer(dtype=policy)
    with policy_scope(Policy("mixed_float16", loss_scale=4)):  # Not the layer's, so it has no say.
        model = nn.Sequential([layer])
        model.compile("sgd", "mse")
    assert isinstance(model.optimizer, optimizers.LossScaleOptimizer) == scaled
    assert getattr(model.optimizer, "loss_scale", None) is layer.dtype_policy.loss_scale


def test_a_wrapped_optimizer_wins():
    model = chain(AddLayer(dtype="mixed_float16"))
    model.compile(optimizers.LossScaleOptimizer(optimizers.SGD(), 4), "mse")
    assert model.optimizer.loss_scale().item() == 4


def test_a_layer_added_after_compile_brings_its_scale():
    model = nn.Sequential()
    model.compile("sgd", "mse")
    model.add(AddLayer(dtype=Policy("mixed_float16", loss_scale=4)))
    model.fit([[1.0]], [[1.0]], verbose=0)
    assert model.optimizer.loss_scale().item() == 4


def test_layers_that_ask_for_different_scales_are_refused():
    model = chain(*(AddLayer(dtype=Policy("mixed_float16", scale)) for scale in (2, 4)))
    with pytest.raises(ValueError, match="two scales"):
        model.compile("sgd", "mse")


@pytest.mark.parametrize(
    "policy, count",
    [
        (Policy("mixed_float16", loss_scale=None), 1),
        ("float16", 1),
        ("infer_float32_vars", 1),
        ("mixed_float16", 0),
        ("mixed_bfloat16", 0),
    ],
)
def test_float16_without_a_loss_scale_warns_once(policy, count):
    model = nn.Sequential([AddLayer(dtype=policy)])
    model.compile("sgd", mean_prediction)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            model.fit(np.ones((4, 1), np.float16), batch_size=2, epochs=2, verbose=0)
    assert ["no loss scale" in str(warning.message) for warning in caught] == [True] * count
    assert all(warning.filename == __file__ for warning in caught)


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_cross_entropy_comes_from_the_logits(digits, activation):
    (x, y), _ = digits
    x, y = 16 * x[:320], y[:320] if activation == "softmax" else np.eye(10)[y[:320]]
    kind = nn.losses.SparseCategoricalCrossentropy if y.ndim == 1 else nn.losses.BinaryCrossentropy
    runs = []
    for from_logits in False, True:
        al.random.seed(0)
        with policy_scope("mixed_float16"):
            model = nn.Sequential(
                [nn.Dense(64, "relu"), nn.Dense(10, None if from_logits else activation)]
            )
        model.compile("adam", kind(from_logits=from_logits))
        runs.append((model.fit(x, y, verbose=0)["loss"], model.optimizer.skipped_steps.item()))
    assert runs[0] == runs[1]


def test_a_probability_that_underflows_still_has_its_loss_and_gradient():
    logits = al.constant([[0.0, 40.0]])
    with al.GradientTape() as tape:
        tape.watch(logits)
        probabilities = nn.Activation("softmax", dtype="mixed_float16")(logits)
        loss = nn.losses.SparseCategoricalCrossentropy()([0], probabilities)
    assert probabilities[0, 0].item() == 0
    assert (loss.item(), loss.dtype) == (40, np.float32)
    assert tape.gradient(loss, logits).tolist() == [[-1, 1]]


@pytest.mark.parametrize("policy", ["float16", "mixed_float16"])
def test_norms_do_not_overflow_in_float16(policy):
    x = al.constant([[-300, 300]], "float16")
    y = nn.LayerNormalization(dtype=policy)(x)
    assert (y.tolist(), y.dtype) == ([[-1, 1]], np.float16)
    layer = nn.BatchNormalization(momentum=0, dtype=policy)
    assert layer(x.T, training=True).tolist() == layer(x.T).tolist() == [[-1], [1]]
    assert layer.moving_variance.item() == 90000


def test_a_python_number_is_not_rounded_to_float16_first():
    assert (al.constant(1e-3, "float16") * 65536.0).item() == pytest.approx(65.56, abs=0.01)


def test_a_batch_that_overflows_leaves_the_moving_statistics_alone():
    layer = nn.BatchNormalization()
    layer([[np.inf], [1.0]], training=True)
    assert (layer.moving_mean.item(), layer.moving_variance.item()) == (0, 1)


def test_embedding_indices_are_not_rounded():
    layer = nn.Embedding(3000, 1, lambda shape: np.eye(3000)[:, 2049:2050], dtype="mixed_float16")
    y = layer(np.array([2048, 2049], np.float32))
    assert (y.tolist(), y.dtype) == ([[0], [1]], np.float16)


def with_every_layer(policy):
    al.random.seed(0)
    with policy_scope(policy):
        tokens = nn.Input((4,), dtype="int32")
        x = nn.Embedding(5, 4, "glorot_uniform")(tokens)
        x = nn.LayerNormalization()(x + nn.MultiHeadAttention(2, 2, dropout=0.1)(x, x))
        x = nn.Concatenate()([kind(2, return_sequences=True)(x) for kind in (nn.GRU, nn.LSTM)])
        x = nn.Conv2D(2, 3, padding="same")(nn.Reshape((4, 4, 1))(x))
        x = nn.Flatten()(nn.MaxPooling2D()(nn.BatchNormalization()(x)))
        return nn.Model(tokens, nn.Dense(1)(nn.Dropout(0.1)(x)))


def loss_and_gradient(model):
    tokens = np.random.default_rng(0).integers(0, 5, (16, 4))
    al.random.seed(0)
    with al.GradientTape() as tape:
        loss = nn.losses.MeanSquaredError()(tokens[:, 0] * 1.0, model(tokens, training=True))
    gradients = tape.gradient(loss, model.trainable_variables)
    return loss.item(), [np.asarray(gradient).astype(float) for gradient in gradients]


def test_every_weights_gradient_matches_finite_differences():
    model = with_every_layer("float64")
    for weight, gradient in zip(
        model.trainable_variables, loss_and_gradient(model)[1], strict=True
    ):
        start, nudge = weight.numpy(), 1e-6 * np.random.default_rng(0).normal(size=weight.shape)
        ends = []
        for value in start + nudge, start - nudge:
            weight.assign(value)
            ends.append(loss_and_gradient(model)[0])
        weight.assign(start)
        assert (ends[0] - ends[1]) / 2 == pytest.approx(np.sum(gradient * nudge), 1e-5, 1e-13)


@pytest.mark.parametrize(
    "policy, error",
    [
        ("mixed_float16", 0.02),
        ("bfloat16", 0.2),
        (precision.Format(6, 12), 0.01),
        ("mixed_float8", 0.6),
    ],
    ids=str,
)
def test_every_layer_keeps_to_the_policy_and_near_the_wide_gradient(policy, error):
    policy, model = Policy(policy), with_every_layer(policy)
    assert {layer.output._dtype for layer in model.layers} == {policy._compute}
    assert {weight.dtype for weight in model.trainable_variables} == {policy.variable_dtype}
    narrow, wide = (
        np.concatenate(loss_and_gradient(each)[1], None)
        for each in (model, with_every_layer("float64"))
    )
    assert 0 < np.linalg.norm(narrow - wide) < error * np.linalg.norm(wide)

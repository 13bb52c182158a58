"""The layers of today's models, with all that a model does: policies, replicas, files, reports."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import distribute, nn, optimizers, precision
from tests.models.support import assert_same_weights, random_array

X, Y = 3 * random_array(6, 4, 2) + 5, random_array(6, 2, seed=1)


def made(policy="float32"):
    al.random.seed(0)
    with precision.policy_scope(policy):
        inputs, standard = nn.Input((4, 2)), nn.Normalization()
        standard.adapt(X)
        x = nn.Conv1D(4, 2, padding="causal", groups=2, lora_rank=1)(standard(inputs))
        x = nn.RMSNormalization()(x + nn.GroupQueryAttention(2, 4, 2, sliding_window=2)(x, x))
        x = nn.EinsumDense("btd,dhk->bthk", (None, 3, 2), bias_axes="hk", name="heads")(x)
        x = nn.Normalization(mean=[0, 1], variance=2)(nn.AveragePooling2D(2, padding="same")(x))
        model = nn.Model(inputs, nn.GlobalAveragePooling2D()(x))
    model.compile(optimizers.SGD(0.1, use_ema=True, ema_momentum=0.5), "mse", run_eagerly=True)
    return model


@pytest.mark.parametrize(
    "policy, dtype, tolerance",
    [("mixed_float16", "float16", 0.01), ("mixed_float8", "bfloat16", 0.2)],
)
def test_a_policy_changes_only_the_rounding(policy, dtype, tolerance):
    narrow, wide = made(policy), made()
    assert narrow(X).dtype == dtype
    np.testing.assert_allclose(narrow(X).astype("float32"), wide(X), atol=tolerance)
    assert {w.dtype.name for w in narrow.weights} == {"float32", "int64"}
    lines = []
    narrow.summary(lines.append)
    assert lines[0].count(dtype) == len(narrow.layers)
    for model in narrow, wide:
        model.train_on_batch(X, Y)
    assert_same_weights(narrow, wide, tolerance / 10)


def test_compiled_and_on_replicas_they_train_alike():
    alone, compiled = made(), made()
    with distribute.MirroredStrategy(2).scope():
        mirrored = made()
    compiled.run_eagerly = False
    for model in alone, compiled, mirrored:
        model.fit(X, Y, epochs=2, verbose=0)
    assert_same_weights(alone, compiled, 1e-5)
    assert_same_weights(alone, mirrored, 1e-5)


def test_a_saved_model_goes_on_alike(tmp_path):
    model = made("mixed_float16")
    for _ in range(2):
        model.train_on_batch(X, Y)
    model.save(tmp_path / "model")
    again = nn.load_model(tmp_path / "model")
    assert repr(again.optimizer) == repr(model.optimizer)
    for each in model, again:
        each.fit(X, Y, verbose=0)
    assert_same_weights(model, again)
    np.testing.assert_array_equal(model(X), again(X))


def test_diagnose_names_the_layer_that_overflows():
    model = made("mixed_float16")

    def report():
        return al.diagnose(lambda: nn.losses.MeanSquaredError()(Y, model(X)), loss_scale=1024)

    assert not report().findings
    model.get_layer("heads").kernel.assign(np.full((4, 3, 2), 6e4))
    assert (report().findings[0].kind, report().findings[0].layer) == ("overflow", "heads")


def test_a_config_has_every_argument():
    assert nn.Conv2D(1, 1).get_config()["groups"] == 1
    assert optimizers.SGD().get_config()["use_ema"] is False
    assert nn.Dense.from_config(nn.Dense(1, lora_rank=2).get_config()).lora_alpha == 2

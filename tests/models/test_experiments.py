"""Whole runs on the digits. Rounding noise moves accuracies by a point, so these assert bounds."""

import math

import pytest

import autograd_lab as al
from autograd_lab import nn, optimizers
from autograd_lab.precision import DynamicLossScale, Policy, policy_scope

pytestmark = pytest.mark.filterwarnings("ignore:This model trains in float16")
slow = pytest.mark.slow
UNSCALED = Policy("mixed_float16", loss_scale=None)


def classify(digits, policy, make, optimizer=None, epochs=30, batch_size=32, seed=0):
    """The test accuracy, and the model."""
    al.random.seed(seed)
    with policy_scope(policy):
        model = make()
    loss = nn.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer or optimizers.Adam(), loss, ["accuracy"])
    model.fit(*digits[0], batch_size, epochs, verbose=0)
    return model.evaluate(*digits[1], batch_size=360)[1], model


def small():
    return nn.Sequential([nn.Input((64,)), nn.Dense(64, "relu"), nn.Dense(10)])


@pytest.mark.parametrize(
    "policy, least",
    [
        ("mixed_float16", 0.96),
        pytest.param("float32", 0.96, marks=slow),
        pytest.param("mixed_bfloat16", 0.96, marks=slow),
        pytest.param(UNSCALED, 0.96, marks=slow),
        pytest.param("mixed_float8", 0.95, marks=slow),
    ],
)
def test_a_healthy_network_learns(digits, policy, least):
    assert classify(digits, policy, small)[0] >= least


@slow
def test_an_autoencoder_stalls_without_a_loss_scale(digits):
    (x, _), (x_test, _) = digits

    def error(policy):
        al.random.seed(0)
        with policy_scope(policy):
            model = nn.Sequential([*(nn.Dense(32, "sigmoid") for _ in range(5)), nn.Dense(64)])
        model.compile(optimizers.Adam(1e-2), "mse")
        model.fit(x, x, len(x), 300, verbose=0)
        return model.evaluate(x_test, x_test)

    wide = error("float32")
    assert error("mixed_float16") < 1.1 * wide < 0.06
    assert error(UNSCALED) > 1.3 * wide


@slow
def test_a_deep_sigmoid_network_learns_nothing_without_a_loss_scale(digits):
    def deep():
        start = nn.initializers.RandomUniform(-1 / math.sqrt(64), 1 / math.sqrt(64))
        hidden = [nn.Dense(64, "sigmoid", kernel_initializer=start) for _ in range(6)]
        return nn.Sequential([nn.Input((64,)), *hidden, nn.Dense(10, kernel_initializer=start)])

    def accuracy(policy):
        return classify(digits, policy, deep, optimizers.Adam(5e-3, epsilon=1e-8), 400, 1437)[0]

    assert min(accuracy("float32"), accuracy("mixed_float16")) > 0.6
    assert accuracy(UNSCALED) < 0.15


@slow
def test_a_scale_that_is_too_high_skips_every_step_unless_it_is_dynamic(digits):
    with pytest.warns(UserWarning, match="steps in a row were skipped"):
        _, model = classify(digits, Policy("mixed_float16", 2**24), small, epochs=2)
    assert (model.optimizer.skipped_steps.item(), model.optimizer.iterations.item()) == (90, 0)
    accuracy, model = classify(digits, Policy("mixed_float16", DynamicLossScale(2**24)), small)
    assert accuracy >= 0.96
    assert 5 <= model.optimizer.skipped_steps <= 10


@slow
def test_bfloat16_weights_lose_small_updates(digits):
    def accuracy(policy, **options):
        return classify(digits, policy, small, optimizers.Adam(1e-4, **options), 40)[0]

    assert accuracy("bfloat16") < 0.35
    assert min(accuracy("mixed_bfloat16"), accuracy("bfloat16", rounding="stochastic")) > 0.88


def convolutional():
    features = [nn.Conv2D(16, 3, padding="same", activation="relu"), nn.MaxPooling2D()]
    return nn.Sequential([nn.Reshape((8, 8, 1)), *features, nn.Flatten(), nn.Dense(10)])


def recurrent():
    return nn.Sequential([nn.Reshape((8, 8)), nn.GRU(32), nn.Dense(10)])


def attentive():
    pixels = nn.Input((64,))
    x = nn.Dense(32)(nn.Reshape((8, 8))(pixels))
    x = nn.LayerNormalization()(x + nn.MultiHeadAttention(4, 8)(x, x))
    x = nn.LayerNormalization()(x + nn.Dense(32)(nn.Dense(64, "gelu")(x)))
    return nn.Model(pixels, nn.Dense(10)(nn.Flatten()(x)))


@slow
@pytest.mark.parametrize("make", [convolutional, recurrent, attentive])
def test_other_architectures_learn_in_float16(digits, make):
    assert classify(digits, "mixed_float16", make, optimizers.Adam(5e-3), epochs=20)[0] >= 0.93

"""Training steps whose every number can be worked out by hand. They also run under mpiexec."""

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import data, nn, optimizers, precision, testing
from autograd_lab.testing.layers import AddLayer, MultiplyLayer
from tests.models.support import chain, mean_prediction

by_operator = pytest.mark.parametrize("use_operator", [False, True], ids=["function", "operator"])


def ones(rows):
    return data.Dataset.from_tensor_slices((np.ones((rows, 1)), np.ones((rows, 1)))).batch(rows)


@by_operator
@pytest.mark.parametrize("kind", [AddLayer, MultiplyLayer])
def test_fit_scales_the_backward_pass_and_unscales_the_step(
    strategy, run_eagerly, kind, use_operator
):
    layer = kind(use_operator=use_operator)
    model = chain(layer, nn.Lambda(testing.expect_gradient(2.0)))
    optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(1.0), 8)
    model.compile(optimizer, mean_prediction, run_eagerly=run_eagerly)
    model.fit(ones(4), verbose=0)
    assert layer.v.item() == 0


def test_a_probe_in_fit_can_fail(run_eagerly):
    layer = AddLayer()
    model = chain(layer, nn.Lambda(testing.expect_gradient(3.0)))
    optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(1.0), 8)
    model.compile(optimizer, mean_prediction, run_eagerly=run_eagerly)
    with pytest.raises(AssertionError, match="Expected the gradient 3"):
        model.fit(ones(4), verbose=0)
    assert layer.v.item() == 1


@pytest.mark.parametrize("name", ["mixed_float16", "infer_float32_vars"])
@pytest.mark.parametrize("scale_on", ["optimizer", "policy", "policy_from_config"])
def test_a_dynamic_scale_grows_and_skips(strategy, run_eagerly, name, scale_on):
    expected, spoil = al.Variable(0.5), al.Variable(False)
    scale = precision.DynamicLossScale(2, increment_period=2)
    policy = precision.Policy(name, loss_scale=None if scale_on == "optimizer" else scale)
    with precision.policy_scope(policy):
        model = chain(
            MultiplyLayer(assert_type="float16", use_operator=scale_on == "policy"),
            nn.Lambda(testing.nan_gradients(spoil)),
            nn.Lambda(testing.expect_gradient(expected, "float16")),
            dtype="float16" if name == "infer_float32_vars" else None,
        )
    if scale_on == "policy_from_config":
        model = nn.Model.from_config(model.get_config(), {"MultiplyLayer": MultiplyLayer})
    optimizer = optimizers.SGD(1.0)
    if scale_on == "optimizer":
        optimizer = optimizers.LossScaleOptimizer(optimizer, scale)
    model.compile(optimizer, mean_prediction, run_eagerly=run_eagerly)

    seen = []
    for number, gradient in enumerate([0.5, 0.5, 1, 1, 0.5]):
        expected.assign(gradient)
        spoil.assign(number == 3)
        model.fit(ones(4), verbose=0)
        seen.append((model.layers[0].v.item(), model.optimizer.loss_scale().item()))
    assert seen == [(0, 2), (-1, 4), (-2, 4), (-2, 2), (-3, 2)]


@pytest.mark.filterwarnings("ignore:This model trains in float16")
@pytest.mark.parametrize("scale, gradient", [(8, 4.0), (None, 0.5)])
def test_tiny_updates_and_penalties_reach_float32_weights(strategy, run_eagerly, scale, gradient):
    def penalty(v):
        assert v.dtype == np.float32
        return v

    def loss(y_true, y_pred):
        assert y_true.dtype == y_pred.dtype == np.float32
        return anp.mean(y_pred)

    with precision.policy_scope(precision.Policy("mixed_float16", loss_scale=scale)):
        layers = [
            AddLayer(penalty, assert_type="float16", use_operator=True),
            AddLayer(assert_type="float16", autocast_weight=False, use_operator=True),
            AddLayer(assert_type="float16"),
            AddLayer(penalty, assert_type="float16", autocast_weight=False),
        ]
        model = chain(*layers, nn.Lambda(testing.expect_gradient(gradient, "float16")))
    model.compile(optimizers.SGD(2**-14), loss, run_eagerly=run_eagerly)
    model.fit(ones(2), verbose=0)
    assert [1 - layer.v.item() for layer in layers] == [2**-13, 2**-14, 2**-14, 2**-13]
    assert [len(layer.losses) for layer in layers] == [1, 0, 0, 1]


@pytest.mark.parametrize("policy", ["float32", precision.Policy("mixed_float16", loss_scale=8)])
def test_an_activity_penalty_is_a_mean_over_the_batch(strategy, run_eagerly, policy):
    def penalty(y):
        assert y.dtype == np.float32
        return anp.sum(y)

    layer = MultiplyLayer(activity_regularizer=penalty, dtype=policy)
    model = chain(layer)
    model.compile(optimizers.SGD(0.25), mean_prediction, run_eagerly=run_eagerly)
    assert model.fit(ones(4), verbose=0)["loss"] == [2]
    assert layer.v.item() == 0.5


@pytest.mark.parametrize("values, mean", [([1, 2, 6], 3), ([5], 5)], ids=["uneven", "one_row"])
def test_shards_count_by_their_size(strategy, run_eagerly, values, mean):
    layer = MultiplyLayer()
    model = chain(layer)
    model.compile(optimizers.SGD(1.0), mean_prediction, ["mae"], run_eagerly=run_eagerly)
    x, y = np.array(values, np.float32), np.zeros(len(values))
    assert model.evaluate(x, y) == pytest.approx([mean, mean])
    history = model.fit(x, y, verbose=0)
    assert history.history == {"loss": [pytest.approx(mean)], "mae": [pytest.approx(mean)]}
    assert layer.v.item() == pytest.approx(1 - mean)


@pytest.mark.parametrize("values", [[1, 2, 6], [5]], ids=["uneven", "one_row"])
def test_a_summed_loss_and_a_weight_penalty_count_once(strategy, values):
    layer = MultiplyLayer(regularizer=lambda v: 10 * v)
    model = chain(layer)
    model.compile(optimizers.SGD(1.0), nn.losses.MeanAbsoluteError(reduction="sum"))
    history = model.fit(values, [0] * len(values), verbose=0)
    assert history["loss"] == [pytest.approx(sum(values) + 10)]
    assert layer.v.item() == pytest.approx(1 - sum(values) - 10)


@pytest.mark.parametrize("values", [[1, 2, 6], [5]], ids=["uneven", "one_row"])
def test_batch_statistics_are_those_of_the_whole_batch(strategy, run_eagerly, values):
    layer = nn.BatchNormalization(momentum=0)
    model = chain(layer)
    model.compile("sgd", "mse", run_eagerly=run_eagerly)
    model.fit(values, values, verbose=0)
    assert layer.moving_mean.item() == pytest.approx(np.mean(values))
    assert layer.moving_variance.item() == pytest.approx(np.var(values))


def test_an_overflow_on_one_shard_skips_the_step_on_all(strategy, run_eagerly):
    policy = precision.Policy("mixed_float16", precision.DynamicLossScale(1024))
    layer = MultiplyLayer(dtype=policy)
    model = chain(layer)
    model.compile(optimizers.SGD(2**-10), mean_prediction, run_eagerly=run_eagerly)
    model.fit([0, 256], shuffle=False, epochs=2, verbose=0)  # 256 * scale / 2 must be below 65520.
    assert (layer.v.item(), policy.loss_scale().item()) == (1, 256)
    model.fit([0, 256], shuffle=False, verbose=0)
    assert layer.v.item() == 1 - 128 / 1024
    assert model.optimizer.skipped_steps == 2


def test_a_train_step_of_your_own_weights_its_shard(strategy, run_eagerly):
    class ByHand(nn.Model):
        def train_step(self, x):
            with al.GradientTape() as tape:
                loss = anp.mean(self(x)) * self.batch_share
            gradients = tape.gradient(loss, self.trainable_variables)
            self.optimizer.apply_gradients(zip(gradients, self.trainable_variables, strict=True))
            return {}

    layer, x = MultiplyLayer(), nn.Input((1,))
    model = ByHand(x, layer(x))
    model.compile(optimizers.SGD(1.0), run_eagerly=run_eagerly)
    model.fit([1, 2, 6], verbose=0)
    assert layer.v.item() == pytest.approx(-2)

"""Keras's keywords, against closed forms. `tests/comparisons/` runs them against Keras itself."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optimizers, precision
from tests.models.support import assert_same_weights, chain, random_array

X = np.float32([[-2, 0.5, 1.5, 7]])


def reloaded(model, folder):
    model.save(filepath=folder / "model.safetensors")
    return nn.load_model(filepath=folder / "model.safetensors")


@pytest.mark.parametrize(
    ("name", "arguments", "values", "slopes"),
    [
        ("leaky_relu", {"negative_slope": 0.1}, [-0.2, 0.5, 1.5, 7], [0.1, 1, 1, 1]),
        ("relu", {"negative_slope": 0.1}, [-0.2, 0.5, 1.5, 7], [0.1, 1, 1, 1]),
        ("relu", {"max_value": 6}, [0, 0.5, 1.5, 6], [0, 1, 1, 0]),
        ("relu", {"threshold": 1}, [0, 0, 1.5, 7], [0, 0, 1, 1]),
        ("relu", {"threshold": 1, "negative_slope": 2}, [-6, -1, 1.5, 7], [2, 2, 1, 1]),
        ("elu", {"alpha": 2}, [2 * np.expm1(-2), 0.5, 1.5, 7], [2 * np.exp(-2), 1, 1, 1]),
    ],
)
def test_an_activations_keywords(name, arguments, values, slopes, tmp_path):
    layer = nn.Lambda(getattr(nn.activations, name), arguments=arguments)
    model = reloaded(chain(layer, shape=(4,)), tmp_path)
    np.testing.assert_allclose(model.predict(X, verbose=0), [values], rtol=1e-6)
    np.testing.assert_allclose(al.grad(lambda x: model(x).sum())(X), [slopes], rtol=1e-6)
    assert np.isnan(layer(np.float32([np.nan])).item())


def test_a_leaky_layer_keeps_its_slope(tmp_path):
    model = reloaded(chain(nn.LeakyReLU(negative_slope=0.25), shape=(4,)), tmp_path)
    assert model.predict(X, verbose=0).tolist() == [[-0.5, 0.5, 1.5, 7]]


@pytest.mark.parametrize("keepdims", [False, True])
def test_pooling_leaves_out_masked_steps(keepdims, tmp_path):
    steps, mask = nn.Input((3, 1)), nn.Input((3,), dtype="bool")
    pooled = nn.GlobalAveragePooling1D(keepdims=keepdims)(steps, mask=mask)
    model = reloaded(nn.Model([steps, mask], pooled), tmp_path)
    x = np.float32([[1, 3, np.nan], [5, 6, 7]])[..., None]
    counted = np.array([[True, True, False], [False, False, False]])
    found = model.predict([x, counted], verbose=0, check_finite=False)
    assert found.tolist() == ([[[2]], [[0]]] if keepdims else [[2], [0]])
    slopes = al.grad(lambda x: model([x, counted]).sum())(x)
    assert slopes.numpy()[..., 0].tolist() == [[0.5, 0.5, 0], [0, 0, 0]]


def test_a_masked_mean_does_not_overflow_in_float16():
    pool = nn.GlobalAveragePooling1D(dtype="mixed_float16")
    mean = pool(np.full((1, 3000, 1), 1000, "float32"), mask=np.ones((1, 3000)))
    assert (mean.item(), mean.dtype) == (1000, np.float16)
    with pytest.raises(ValueError, match="one value for each step"):
        pool(np.ones((2, 3, 1)), mask=np.ones(3))


def test_pooled_images_keep_their_axes(tmp_path):
    x = random_array(2, 3, 4, 5)
    model = reloaded(chain(nn.GlobalAveragePooling2D(keepdims=True), shape=(3, 4, 5)), tmp_path)
    np.testing.assert_allclose(model(x), x.mean((1, 2), keepdims=True), atol=1e-6, strict=True)


@pytest.mark.parametrize(("layer", "join"), [(nn.Add, np.add), (nn.Multiply, np.multiply)])
def test_unequal_ranks_line_up_by_example(layer, join, tmp_path):
    inputs = [nn.Input((3,)), nn.Input((3, 3))]  # With equal sizes, a wrong axis would also fit.
    model = reloaded(nn.Model(inputs, layer()(inputs)), tmp_path)
    row, steps = random_array(3, 3), random_array(3, 3, 3, seed=1)
    np.testing.assert_array_equal(model([row, steps]), join(row[:, None], steps))


def test_a_dynamic_scale_by_keras_names(tmp_path):
    model = chain(nn.Dense(1))
    optimizer = optimizers.LossScaleOptimizer(
        inner_optimizer=optimizers.SGD(), initial_scale=8, dynamic_growth_steps=2
    )
    model.compile(optimizer, "mse")
    model.train_on_batch([[1.0]], [0.0])
    again = reloaded(model, tmp_path)
    assert (again.optimizer.initial_scale, again.optimizer.dynamic_growth_steps) == (8, 2)
    assert again.optimizer.loss_scale() == 8
    again.train_on_batch([[1.0]], [0.0])
    assert again.optimizer.loss_scale() == 16
    with pytest.raises(AttributeError, match="cannot be set"):
        optimizer.initial_scale = 4


def test_the_other_keyword_keeps_the_default_of_a_dynamic_scale():
    default = precision.DynamicLossScale().get_config()
    first = optimizers.LossScaleOptimizer(optimizers.SGD(), initial_scale=4).loss_scale
    second = optimizers.LossScaleOptimizer(optimizers.SGD(), dynamic_growth_steps=4).loss_scale
    assert first.get_config() == default | {"initial_loss_scale": 4}
    assert second.get_config() == default | {"increment_period": 4}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"loss_scale": 8, "initial_scale": 8}, ValueError, "either them or it"),
        ({"initial_scale": 0}, ValueError, "`initial_scale` must be"),
        ({"dynamic_growth_steps": 0}, ValueError, "`dynamic_growth_steps` must be"),
        ({"inner_optimizer": optimizers.SGD()}, TypeError, "`optimizer` once"),
    ],
)
def test_a_scale_that_makes_no_sense_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        optimizers.LossScaleOptimizer(optimizers.SGD(), **arguments)


def test_a_file_is_named_once(tmp_path):
    model, other, path = chain(nn.Dense(2)), chain(nn.Dense(2)), tmp_path / "model.safetensors"
    model.save(path=path)
    other.load_weights(filepath=path)
    assert_same_weights(model, other)
    for act in model.save, model.load_weights, nn.load_model:
        for names in {}, {"path": path, "filepath": path}:
            with pytest.raises(TypeError, match="`path` once"):
                act(**names)


def test_a_metric_smooths_its_labels(tmp_path):
    model = chain(nn.Activation("linear"), shape=(2,))
    kinds = nn.metrics.BinaryCrossentropy, nn.metrics.CategoricalCrossentropy
    model.compile(loss="mse", metrics=[kind(label_smoothing=0.2) for kind in kinds])
    _, *found = reloaded(model, tmp_path).evaluate([[0.25, 0.75]], [[0, 1]], verbose=0)
    assert found == pytest.approx([-0.1 * np.log(0.25) - 0.9 * np.log(0.75)] * 2)


def test_one_batch_takes_class_weights():
    model = chain(nn.Dense(1, use_bias=False, kernel_initializer="zeros"))
    model.compile(optimizers.SGD(0.5), "mse")
    assert model.train_on_batch([[1.0], [1.0]], [0, 1], class_weight={0: 1, 1: 3}) == 1.5
    assert model.weights[0].item() == 1.5


def fit_with_scores(scores, callback):
    model = chain(nn.Dense(1))
    model.compile("sgd", "mse")
    report = nn.callbacks.LambdaCallback(on_epoch_end=lambda i, logs: logs.update(cost=scores[i]))
    return model.fit([1.0], [1.0], epochs=len(scores), callbacks=[report, callback], verbose=0)


@pytest.mark.parametrize(("baseline", "epochs"), [(None, 5), (10, 5), (1, 3)])
def test_only_beating_the_baseline_wins_patience(baseline, epochs):
    stop = nn.callbacks.EarlyStopping("cost", patience=3, baseline=baseline)
    assert len(fit_with_scores([5, 4, 6, 6, 6, 6], stop)["loss"]) == epochs


def test_a_checkpoint_must_beat_its_threshold(tmp_path):
    keep = nn.callbacks.ModelCheckpoint(
        tmp_path / "{epoch}", "cost", save_best_only=True, initial_value_threshold=3
    )
    fit_with_scores([5, 4, 2], keep)
    assert [path.name for path in tmp_path.iterdir()] == ["3"]


def test_a_scheduler_can_say_the_rate(capsys):
    fit_with_scores([1], nn.callbacks.LearningRateScheduler(lambda epoch: 0.25, verbose=1))
    assert capsys.readouterr().out == "Epoch 1: the learning rate is now 0.25.\n"

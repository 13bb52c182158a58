import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn
from autograd_lab.nn import initializers, losses, metrics, regularizers
from tests.models.support import random_array

rng = np.random.default_rng(0)
scores, wanted = random_array(6, 4), random_array(6, 4, seed=1)
p = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
labels = rng.integers(0, 4, 6)
hot, error = np.eye(4)[labels], scores - wanted
q = 1 / (1 + np.exp(-scores))


def binary(y):
    return -(y * np.log(q) + (1 - y) * np.log(1 - q)).mean(-1)


LOSSES = [
    (losses.MeanSquaredError, {}, wanted, scores, (error**2).mean(-1)),
    (losses.MeanAbsoluteError, {}, wanted, scores, abs(error).mean(-1)),
    (losses.MeanAbsolutePercentageError, {}, wanted, scores, 100 * abs(error / wanted).mean(-1)),
    (losses.LogCosh, {}, wanted, scores, np.log(np.cosh(error)).mean(-1)),
    (
        losses.Huber,
        {"delta": 0.5},
        wanted,
        scores,
        np.where(abs(error) < 0.5, error**2 / 2, abs(error) / 2 - 0.125).mean(-1),
    ),
    (losses.Hinge, {}, hot, scores, np.maximum(1 - (2 * hot - 1) * scores, 0).mean(-1)),
    (losses.KLDivergence, {}, p[::-1], p, (p[::-1] * np.log(p[::-1] / p)).sum(-1)),
    (losses.BinaryCrossentropy, {}, hot, q, binary(hot)),
    (
        losses.BinaryCrossentropy,
        {"from_logits": True, "label_smoothing": 0.2},
        hot,
        scores,
        binary(0.8 * hot + 0.1),
    ),
    (losses.CategoricalCrossentropy, {}, hot, p, -(hot * np.log(p)).sum(-1)),
    (
        losses.CategoricalCrossentropy,
        {"from_logits": True, "label_smoothing": 0.2},
        hot,
        scores,
        -((0.8 * hot + 0.05) * np.log(p)).sum(-1),
    ),
    (losses.SparseCategoricalCrossentropy, {}, labels, p, -np.log(p[range(6), labels])),
    (
        losses.SparseCategoricalCrossentropy,
        {"from_logits": True},
        labels[:, None] * 1.0,
        scores,
        -np.log(p[range(6), labels]),
    ),
]


@pytest.mark.parametrize("kind, options, y_true, y_pred, each", LOSSES)
def test_a_loss_matches_its_formula(kind, options, y_true, y_pred, each):
    weights = np.arange(6)
    loss = kind.from_config(kind(**options).get_config())
    np.testing.assert_allclose(kind(reduction="none", **options)(y_true, y_pred), each, rtol=1e-4)
    assert kind(reduction="sum", **options)(y_true, y_pred).item() == pytest.approx(
        each.sum(), 1e-4
    )
    weighted = al.jit(loss, backend="numpy")(y_true, y_pred, weights)
    assert weighted.item() == pytest.approx((weights * each).mean(), 1e-4)
    assert loss(y_true, al.constant(y_pred, "float16")).dtype == np.float32


def test_a_loss_is_not_computed_in_the_predictions_narrow_type():
    assert losses.MeanSquaredError()([0.0], al.constant([300.0], "float16")).item() == 90000
    assert losses.mean_absolute_error([[1e5]], al.constant([[0.0]], "float16")).item() == 1e5


@pytest.mark.parametrize("shapes", [((3,), (3, 1)), ((3, 1), (3,)), ((3,), (3,))])
@pytest.mark.parametrize("make", [losses.MeanSquaredError, metrics.MeanSquaredError])
def test_a_column_and_a_vector_are_not_broadcast(make, shapes):
    y_true, y_pred = np.reshape([1, 2, 3], shapes[0]), np.reshape([1.0, 2, 6], shapes[1])
    assert make()(y_true, y_pred).item() == 3


ranks = (scores > scores[range(6), labels][:, None]).sum(-1)


@pytest.mark.parametrize(
    "metric, y_true, y_pred, expected",
    [
        (metrics.SparseCategoricalAccuracy(), labels, scores, np.mean(ranks == 0)),
        (metrics.CategoricalAccuracy(), hot, scores, np.mean(ranks == 0)),
        (metrics.SparseTopKCategoricalAccuracy(2), labels, scores, np.mean(ranks < 2)),
        (metrics.TopKCategoricalAccuracy(3), hot, scores, np.mean(ranks < 3)),
        (metrics.BinaryAccuracy(threshold=0.4), hot, q, np.mean((q > 0.4) == hot)),
        (metrics.Accuracy(), labels, labels[::-1], np.mean(labels == labels[::-1])),
        (metrics.RootMeanSquaredError(), wanted, scores, np.sqrt(np.mean(error**2))),
        (metrics.get("mae"), wanted, scores, np.mean(abs(error))),
        (metrics.BinaryCrossentropy(), hot, q, binary(hot).mean()),
        (metrics.Precision(), hot, q, hot[q > 0.5].mean()),
        (metrics.Recall(0.3), hot, q, np.mean(q[hot == 1] > 0.3)),
        (metrics.AUC(5000), hot, q, np.mean(q[hot == 1][:, None] > q[hot == 0])),
        (metrics.get(lambda y, y_pred: y_pred.mean()), wanted, scores, scores.mean()),
    ],
)
def test_a_metric_over_uneven_batches_is_that_of_all_the_data(metric, y_true, y_pred, expected):
    metric.update_state(y_true[::-1], y_pred)
    metric.reset_state()
    for rows in slice(0, 5), slice(5, 6):
        metric.update_state(y_true[rows], y_pred[rows])
    assert metric.result().item() == pytest.approx(expected, rel=1e-4)


def test_a_prediction_of_nan_is_never_accurate():
    assert metrics.sparse_categorical_accuracy([0], [[np.nan, 1.0]]).item() == 0
    assert metrics.binary_accuracy([[0]], [[np.nan]]).item() == 0


def test_a_mean_keeps_counting_past_float32():
    mean = metrics.Mean()
    mean.update_state(0.0, 2**24)
    for _ in range(4):
        mean.update_state(2.0**22)
    assert mean.result().item() == pytest.approx(2**24 / (2**24 + 4), abs=1e-7) != 1


def test_regularizers():
    x = al.constant([-300, 400], "float16")
    assert regularizers.L1(2)(x).item() == 1400
    assert regularizers.get("l2")(x).item() == pytest.approx(2500)
    assert regularizers.L1L2(1, 1)(x).item() == 250700


@pytest.mark.parametrize(
    "name, variance",
    [
        ("glorot_uniform", 2 / 1260),
        ("glorot_normal", 2 / 1260),
        ("he_uniform", 2 / 360),
        ("he_normal", 2 / 360),
        ("lecun_uniform", 1 / 360),
        ("lecun_normal", 1 / 360),
        ("random_normal", 0.05**2),
        ("random_uniform", 0.1**2 / 12),
    ],
)
def test_an_initializer_has_its_variance(name, variance):
    values = initializers.get(name)((3, 3, 40, 100)).numpy()
    assert values.dtype == np.float32
    assert np.mean(values**2) == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal(shape):
    values = initializers.Orthogonal(gain=2)(shape).numpy()
    np.testing.assert_allclose(np.linalg.svd(values)[1], 2, rtol=1e-5)


def test_initializers_follow_the_seed_and_differ_between_layers():
    def kernels():
        al.random.seed(5)
        model = nn.Sequential([nn.Input((2,)), nn.Dense(2), nn.Dense(2)])
        return [layer.kernel.tolist() for layer in model.layers]

    first, second = kernels()
    assert [first, second] == kernels()
    assert first != second

"""Losses that divide by what counts: `ignore_class` and "mean_with_sample_weight"."""

import functools

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import distribute, nn, optimizers
from autograd_lab.nn.losses import SparseCategoricalCrossentropy, sparse_categorical_crossentropy
from tests.models.support import assert_same_weights, chain, random_array

LOGITS = random_array(5, 2, 3)
LABELS = np.array([[0, 2], [1, -100], [-100, -100], [2, -100], [1, 1]])
WEIGHTS = np.float32([1, 2, 3, 0.5, 0])
COUNTED = LABELS >= 0
PICKED = np.take_along_axis(LOGITS, LABELS.clip(0)[..., None], -1)[..., 0]
ERRORS = (np.log(np.exp(LOGITS).sum(-1)) - PICKED) * COUNTED
WEIGHTED = ERRORS * WEIGHTS[:, None]


@pytest.mark.parametrize(
    "reduction, weights, expected",
    [
        ("none", None, ERRORS),
        ("sum", WEIGHTS, WEIGHTED.sum()),
        ("mean", None, ERRORS.sum() / 6),
        ("mean", WEIGHTS, WEIGHTED.sum() / 6),
        ("mean_with_sample_weight", None, ERRORS.sum() / 6),
        ("mean_with_sample_weight", WEIGHTS, WEIGHTED.sum() / 4.5),
        ("mean_with_sample_weight", -WEIGHTS, WEIGHTED.sum() / 4.5),
        ("mean_with_sample_weight", 0 * WEIGHTS, 0),
    ],
)
def test_each_reduction(reduction, weights, expected):
    loss = SparseCategoricalCrossentropy(True, -100, reduction=reduction)
    np.testing.assert_allclose(loss(LABELS, LOGITS, weights), expected, rtol=1e-5)


def test_an_ignored_row_has_no_gradient_even_if_it_overflowed():
    loss, logits = SparseCategoricalCrossentropy(True, -100), LOGITS.copy()
    logits[2] = np.inf
    gradient = al.grad(lambda x: loss(LABELS, x))(logits).numpy()
    expected = (nn.softmax(LOGITS).numpy() - np.eye(3)[LABELS.clip(0)]) * COUNTED[..., None] / 6
    np.testing.assert_allclose(gradient, expected, atol=1e-6)
    value, gradient = al.value_and_grad(lambda x: loss(LABELS[2], x))(logits[2])
    assert value == 0 == abs(gradient).max()


def test_metrics_leave_the_class_out_of_all_batches(run_eagerly, tmp_path):
    model = chain(nn.Activation("softmax"), shape=(2, 3))
    metrics = ["accuracy", nn.metrics.SparseCategoricalCrossentropy(ignore_class=-100)]
    model.compile(None, SparseCategoricalCrossentropy(ignore_class=-100), metrics, run_eagerly)
    model.save(tmp_path / "model")
    model = nn.load_model(tmp_path / "model")
    hits = (LOGITS.argmax(-1) == LABELS).sum()
    found = model.evaluate(LOGITS, LABELS, 3, verbose=0)
    assert found[1:] == pytest.approx([hits / 6, ERRORS.sum() / 6])
    with pytest.raises(ValueError, match="label -1 is out of range"):
        model.evaluate(LOGITS[:3], np.full((3, 2), -1), verbose=0)


LOSSES = {
    "ignoring": SparseCategoricalCrossentropy(True, -100),
    "weighing": SparseCategoricalCrossentropy(True, reduction="mean_with_sample_weight"),
    "both": SparseCategoricalCrossentropy(True, -100, reduction="mean_with_sample_weight"),
    "function": functools.partial(
        sparse_categorical_crossentropy, from_logits=True, ignore_class=-100
    ),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("dtype", ["int64", "float32"])
@pytest.mark.parametrize("replicas, period", [(1, 5), (2, None), (2, 2)])
def test_pieces_of_a_batch_take_the_step_of_the_whole(name, dtype, replicas, period):
    def trained(replicas, period):
        al.random.seed(0)
        with distribute.MirroredStrategy(replicas).scope():
            model = chain(nn.Dense(3), shape=(2, 3))
            model.compile(optimizers.SGD(1, gradient_accumulation_steps=period), LOSSES[name])
        model.run_eagerly = (name, dtype) != ("both", "int64")
        labels = (LABELS.clip(0) if name == "weighing" else LABELS).astype(dtype)
        size = -(-5 // (period or 1))
        model.fit(LOGITS, labels, size, verbose=0, shuffle=False, sample_weight=WEIGHTS)
        return model

    assert_same_weights(trained(1, None), trained(replicas, period), 1e-6)


@pytest.mark.parametrize("finish", [lambda values: values, lambda values: 1.0 * values])
def test_the_class_decides_what_counts_and_not_the_tensor_that_call_returns(finish):
    class Plain(nn.losses.Loss):
        def call(self, y_true, y_pred):
            return finish(LOSSES["function"](y_true, y_pred))

    class Ignoring(SparseCategoricalCrossentropy):
        def call(self, y_true, y_pred):
            return finish(super().call(y_true, y_pred))

    assert Plain()(LABELS, LOGITS).item() == pytest.approx(ERRORS.sum() / 10)
    for labels in LABELS, LABELS[..., None]:
        assert Ignoring(True, -100)(labels, LOGITS).item() == pytest.approx(ERRORS.sum() / 6)

"""Accumulated batches and replicas' shards give the step of one large batch."""

import contextlib
import json
import warnings

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import distribute, nn, optimizers, precision
from tests.models.support import assert_same_weights, random_array

X, Y = random_array(7, 3), random_array(7, 2, seed=1)
Y[[0, 1, 3, 3, 4], [0, 0, 0, 1, 1]] = -9  # To be ignored. Row 3 has no other target.
WEIGHTS = np.array([1, 0, 2, 0.5, 1, 3, 0])
PIECES = slice(0, 3), slice(3, 4), slice(4, 7)


def masked(divide):
    def loss(y_true, y_pred):
        mask = (y_true != -9).astype("float32")
        return divide((y_true - y_pred) ** 2 * mask, mask)

    return loss


class Summed(nn.losses.Loss):
    def call(self, y_true, y_pred):
        return anp.sum(abs(y_true - y_pred), -1)


LOSSES = {
    "mse": "mse",
    "built_in_sum": nn.losses.Huber(reduction="sum"),
    "own_class_sum": Summed("sum"),
    "mean": lambda y, p: 3 * anp.mean((y - p) ** 2),
    "sum": lambda y, p: anp.sum((y - p) ** 2),
    "sum_over_3": lambda y, p: anp.sum((y - p) ** 2) / 3,
    "sum_over_rows": lambda y, p: anp.sum((y - p) ** 2) / len(y),
    "sum_over_ones": lambda y, p: anp.sum((y - p) ** 2) / anp.ones(len(y)).sum(),
    "mean_times_rows": lambda y, p: anp.mean((y - p) ** 2) * len(y),
    "two_sums": lambda y, p: anp.sum((y - p) ** 2) + 0.1 * anp.sum(abs(p)),
    "squeezed": lambda y, p: anp.sum((y.squeeze() - p.squeeze()) ** 2, -1),
    "masked": masked(lambda errors, mask: errors.sum() / anp.maximum(mask.sum(), 1)),
    "masked_rows": masked(lambda errors, mask: errors.mean(-1) / (mask.mean() + 1e-9)),
    "masked_weights": masked(lambda errors, mask: anp.sum(errors * (mask / (mask.sum() + 1e-9)))),
}


def made(loss, period=None, replicas=1, run_eagerly=False, optimizer=optimizers.SGD, **dense):
    al.random.seed(0)
    with (
        distribute.MirroredStrategy(replicas).scope() if replicas > 1 else contextlib.nullcontext()
    ):
        model = nn.Sequential([nn.Input((3,)), nn.Dense(2, kernel_regularizer="l2", **dense)])
        model.compile(optimizer(0.1, gradient_accumulation_steps=period), loss, (), run_eagerly)
    return model


def test_batches_of_three_and_one_by_hand(run_eagerly):
    model = nn.Sequential([nn.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(optimizers.SGD(0.5, gradient_accumulation_steps=2), "mse", (), run_eagerly)
    model.fit(np.ones(4), [0, 0, 0, 4], 3, shuffle=False, verbose=0)
    assert model.weights[0].item() == pytest.approx(0.5 * 2 * 4 / 4)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("replicas, run_eagerly", [(1, False), (1, True), (2, True)])
def test_accumulating_unequal_batches(name, replicas, run_eagerly):
    whole, pieces = made(LOSSES[name], None, 1, True), made(LOSSES[name], 3, replicas, run_eagerly)
    for _ in range(2):
        whole.train_on_batch(X, Y)
        for rows in PIECES:
            pieces.train_on_batch(X[rows], Y[rows])
    assert_same_weights(whole, pieces, atol=2e-5)


@pytest.mark.parametrize("name", [*LOSSES, "root"])
def test_replicas(name, run_eagerly):
    loss = LOSSES.get(name, lambda y, p: anp.sqrt(anp.mean((y - p) ** 2)))
    alone, three = made(loss, run_eagerly=True), made(loss, None, 3, run_eagerly)
    losses = [model.fit(X, Y, 5, shuffle=False, verbose=0)["loss"] for model in (alone, three)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)
    assert three.evaluate(X, Y) == pytest.approx(alone.evaluate(X, Y), rel=1e-5)
    assert_same_weights(alone, three, atol=2e-5)


def test_a_loss_that_sums_over_the_replicas_itself():
    def loss(y, p):
        return distribute.get_replica_context().all_reduce("sum", anp.sum((y - p) ** 2))

    models = made(LOSSES["sum"]), made(loss, replicas=2)
    for model in models:
        model.train_on_batch(X, Y)
    assert_same_weights(*models, atol=1e-5)


def test_targets_picked_by_a_boolean_index():
    def loss(y, p):
        return anp.mean(((y - p) ** 2)[y != -9])

    whole, pieces = made(loss, run_eagerly=True), made(loss, 2, 2, True)
    whole.train_on_batch(X, Y)
    pieces.fit(X, Y, 4, shuffle=False, verbose=0)
    assert_same_weights(whole, pieces, atol=1e-5)


def test_an_ignored_class_with_loss_scaling_and_replicas():
    def loss(y, p):
        counts = y != -1
        each = nn.losses.sparse_categorical_crossentropy(anp.where(counts, y, 0), p)
        return anp.sum(each * counts) / anp.sum(counts)

    def scaled(*args, **options):
        return optimizers.LossScaleOptimizer(optimizers.SGD(*args, **options), 256)

    labels = np.array([-1, -1, -1, 1, 0, 1, 1])
    whole = made(loss, activation="softmax")
    pieces = made(loss, 2, 2, optimizer=scaled, activation="softmax")
    whole.train_on_batch(X, labels)
    pieces.fit(X, labels, 4, shuffle=False, verbose=0)
    assert_same_weights(whole, pieces, atol=1e-6)


def test_sample_weights_and_a_skipped_batch():
    def scaled(*args, **options):
        scale = precision.DynamicLossScale(4)
        return optimizers.LossScaleOptimizer(optimizers.Adam(*args, **options), scale)

    whole, pieces = made("mse", optimizer=scaled), made("mse", 3, optimizer=scaled)
    whole.train_on_batch(X, Y, WEIGHTS)
    for rows in PIECES:
        pieces.train_on_batch(1e30 * X, Y, WEIGHTS + 1)
        pieces.train_on_batch(X[rows], Y[rows], WEIGHTS[rows])
    assert pieces.optimizer.skipped_steps.item() == 3
    assert_same_weights(whole, pieces, atol=1e-6)
    for a, b in zip(whole.weights, pieces.weights, strict=True):
        first, second = whole.optimizer, pieces.optimizer
        name = first.slot_names()[0]
        np.testing.assert_allclose(first.get_slot(a, name), second.get_slot(b, name), rtol=1e-5)


def test_sequences_of_unequal_length_count_by_their_steps():
    model = nn.Sequential([nn.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(optimizers.SGD(0.5, gradient_accumulation_steps=2), "mse")
    model.fit([(np.ones((1, n, 1)), np.full((1, n), y)) for n, y in [(3, 0), (1, 4)]], verbose=0)
    assert model.weights[0].item() == pytest.approx(1)


@pytest.mark.parametrize("has_counts", [True, False], ids=["now", "older_file"])
def test_saving_between_accumulated_batches(tmp_path, has_counts):
    cut, path = 2 if has_counts else 3, tmp_path / "model"
    whole, pieces = made("mse"), made("mse", 2)
    whole.train_on_batch(X[:6], Y[:6])
    pieces.train_on_batch(X[:cut], Y[:cut])
    pieces.save(path)
    if not has_counts:
        with safe_open(path, "numpy") as file:
            names, metadata = set(file.keys()) - {"optimizer/accumulated_counts"}, file.metadata()
            arrays = {name: file.get_tensor(name) for name in names}
        description = json.loads(metadata["description"])
        del description["other_columns"]
        save_file(arrays, path, metadata | {"description": json.dumps(description)})
    again = nn.load_model(path)
    again.train_on_batch(X[cut:6], Y[cut:6])
    assert_same_weights(whole, again, atol=1e-6)


def two_heads(second_loss, period):
    al.random.seed(0)
    x = nn.Input((3,))
    model = nn.Model(x, [nn.Dense(2, activity_regularizer="l2")(x), nn.Dense(2)(x)])
    model.compile(optimizers.SGD(0.1, gradient_accumulation_steps=period), ["mae", second_loss])
    return model


def test_several_outputs_and_an_activity_penalty():
    whole, pieces = two_heads("mse", None), two_heads("mse", 2)
    whole.train_on_batch(X, [Y, Y])
    pieces.fit(X, [Y, Y], 5, verbose=0)
    assert_same_weights(whole, pieces, atol=1e-6)


def test_terms_that_need_different_weights_are_pointed_out():
    with pytest.warns(UserWarning, match="differs from that of one large batch"):
        two_heads(LOSSES["masked"], 2).fit(X, [Y, Y], 4, shuffle=False, verbose=0)
    both = made(lambda y, p: LOSSES["masked"](y, p) + LOSSES["mean"](y, p), 2)
    with pytest.warns(UserWarning, match="differs from that of one large batch"):
        both.fit(X, Y, 4, shuffle=False, verbose=0)


@pytest.mark.parametrize("period, replicas", [(2, 1), (None, 2)])
@pytest.mark.parametrize("reduce", [anp.sum, anp.mean])
def test_a_sum_that_cannot_be_corrected_is_pointed_out(period, replicas, reduce, recwarn):
    class Own(nn.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight):
            return reduce((y - y_pred) ** 2)

    class Penalized(nn.Dense):
        def call(self, x):
            self.add_loss(reduce(super().call(x) ** 2))
            return super().call(x)

    for kind, layer in (Own, nn.Dense), (nn.Sequential, Penalized):
        with distribute.MirroredStrategy(replicas).scope():
            model = kind([layer(2)])
            model.compile(optimizers.SGD(gradient_accumulation_steps=period), "mse", (), True)
        recwarn.clear()
        warnings.simplefilter("always")
        model.fit(X, Y, verbose=0)
        told = ["a sum over the batch" in str(warning.message) for warning in recwarn]
        assert told == [True] * (reduce is anp.sum)


ACROSS_EXAMPLES = {
    "centred": lambda y, p: anp.mean((p - p.mean() - y) ** 2),
    "centred_targets": lambda y, p: anp.mean(p * (y - y.mean(0))),
    "matched_means": lambda y, p: anp.mean((p.mean(0) - y.mean(0)) ** 2),
    "scaled_by_targets": lambda y, p: anp.mean(p**2) * anp.mean(abs(y)),
    "sorted": lambda y, p: anp.mean((anp.sort(p, 0) - anp.sort(y, 0)) ** 2),
    "reversed": lambda y, p: anp.mean(p[::-1] * y),
    "running": lambda y, p: anp.mean(anp.cumsum(p, 0) * y),
    "pairs": lambda y, p: anp.mean(abs(p[:, :1] - y[:, 0])),
    "contrastive": lambda y, p: -anp.diag(nn.log_softmax(p @ y.T)),
    "by_position": lambda y, p: anp.mean(p**2, -1) * anp.arange(len(y)),
}


@pytest.mark.parametrize("name", ACROSS_EXAMPLES)
def test_replicas_with_a_loss_that_relates_the_examples(name):
    alone, two = (made(ACROSS_EXAMPLES[name], None, replicas, True) for replicas in (1, 2))
    assert two.train_on_batch(X, Y) == pytest.approx(alone.train_on_batch(X, Y), rel=1e-5)
    assert_same_weights(alone, two, atol=2e-5)


def test_a_mean_of_separate_examples_stays_on_its_replica():
    rows_seen = []

    def loss(y, p):
        errors = anp.where(y > 0, 2, 1) * (y - nn.log_softmax(p)) ** 2
        al.callback(lambda errors: rows_seen.append(len(errors)), errors)
        return errors[:, 0] + errors.sum(-1)

    made(loss, None, 2, True).evaluate(X, Y, verbose=0)
    assert sorted(rows_seen) == [3, 4]


@pytest.mark.parametrize("period, replicas", [(2, 1), (None, 2)])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_count_inside_compute_loss_is_pointed_out(period, replicas, is_compiled, recwarn):
    class Own(nn.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight):
            if is_compiled:
                return 2 * super().compute_loss(x, y, y_pred, sample_weight)
            return LOSSES["masked"](y, y_pred)

    with distribute.MirroredStrategy(replicas).scope():
        model = Own([nn.Dense(2)])
        optimizer = optimizers.SGD(gradient_accumulation_steps=period)
        model.compile(optimizer, LOSSES["masked"] if is_compiled else None, (), True)
    model.fit(X, Y, verbose=0)
    told = ["masked mean" in str(warning.message) for warning in recwarn]
    assert told == [True] * (not is_compiled)

"""`fit` on two replicas. `test_mpi.py` runs this file again under mpiexec."""

import contextlib

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import data, distribute, nn, optimizers, precision, testing
from autograd_lab.distribute import ReplicaError
from autograd_lab.optimizers import SGD, LossScaleOptimizer
from tests.replicas import digits
from tests.replicas.support import on_each, replica_id, two_replicas


@pytest.fixture(params=[False, True], ids=["compiled", "run_eagerly"])
def eagerly(request):
    return request.param


def mean_prediction(y_true, y_pred):
    assert y_pred.dtype == np.float32
    return anp.mean(y_pred)


def ones(rows):
    return data.Dataset.from_tensor_slices((np.ones((rows, 1), "f"),) * 2).batch(rows)


def chain(*layers):
    return nn.Sequential([nn.Input((1,)), *layers])


@pytest.mark.parametrize("use_operator", [False, True])
def test_each_replicas_backward_pass_carries_the_scale(strategy, eagerly, use_operator):
    layer = testing.MultiplyLayer(use_operator=use_operator)
    model = chain(layer, nn.Lambda(testing.expect_gradient(2.0)))
    model.compile(LossScaleOptimizer(SGD(1), 8), mean_prediction, run_eagerly=eagerly)
    model.fit(ones(4), verbose=0)
    assert layer.v == 0


@pytest.mark.parametrize("policy", ["mixed_float16", "infer_float32_vars"])
@pytest.mark.parametrize("scale_on", ["optimizer", "policy", "policy, from a config"])
def test_a_dynamic_scale_grows_and_skips(strategy, eagerly, policy, scale_on):
    scale = precision.DynamicLossScale(2, increment_period=2)
    expected, spoil = al.Variable(0.5, trainable=False), al.Variable(False)
    with precision.policy_scope(
        precision.Policy(policy, None if scale_on == "optimizer" else scale)
    ):
        model = nn.Sequential(
            [
                nn.Input((1,), dtype="float16"),
                testing.MultiplyLayer(assert_type="float16"),
                nn.Lambda(testing.nan_gradients(spoil)),
                nn.Lambda(testing.expect_gradient(expected, "float16")),
            ]
        )
    if scale_on.endswith("config"):
        model = nn.Sequential.from_config(model.get_config())
    optimizer = LossScaleOptimizer(SGD(1), scale) if scale_on == "optimizer" else SGD(1)
    model.compile(optimizer, mean_prediction, run_eagerly=eagerly)
    seen = []
    for step, gradient in enumerate([0.5, 0.5, 1, 1, 0.5]):
        expected.assign(gradient)
        spoil.assign(step == 3)
        model.fit(ones(4), verbose=0)
        seen.append((model.weights[0].item(), model.optimizer.loss_scale().item()))
    assert seen == [(0, 2), (-1, 4), (-2, 4), (-2, 2), (-3, 2)]


@pytest.mark.parametrize("scale", [8, None])
def test_weight_penalties_count_once_and_updates_stay_float32(strategy, eagerly, scale):
    def penalty(v):
        assert v.dtype == np.float32
        return v

    with precision.policy_scope(precision.Policy("mixed_float16", scale)):
        layers = [
            testing.AddLayer(penalty, assert_type="float16", use_operator=True),
            testing.AddLayer(assert_type="float16", autocast_weight=False, use_operator=True),
            testing.AddLayer(assert_type="float16"),
            testing.AddLayer(penalty, assert_type="float16", autocast_weight=False),
        ]
        model = chain(*layers, nn.Lambda(testing.expect_gradient((scale or 1) / 2, "float16")))
    model.compile(SGD(2**-14), mean_prediction, run_eagerly=eagerly)
    with contextlib.nullcontext() if scale or not strategy.is_chief else pytest.warns(match="scal"):
        model.fit(ones(2), verbose=0)
    assert [1 - layer.v.item() for layer in layers] == [2**-13, 2**-14, 2**-14, 2**-13]
    assert [len(layer.losses) for layer in layers] == [1, 0, 0, 1]


@pytest.mark.parametrize("rows", [4, 3, 1])
def test_an_activity_penalty_is_divided_by_the_whole_batch(strategy, eagerly, rows):
    layer = testing.MultiplyLayer(activity_regularizer=anp.sum)
    model = chain(layer)
    model.compile(SGD(0.25), mean_prediction, run_eagerly=eagerly)
    assert model.fit(ones(rows), verbose=0).history["loss"] == pytest.approx([2])
    assert layer.v.item() == pytest.approx(0.5)


def test_shards_count_by_their_size(strategy, eagerly):
    layer, x = testing.MultiplyLayer(), np.float32([[1], [2], [6]])
    model = chain(layer)
    model.compile(SGD(1), mean_prediction, metrics=["mae"], run_eagerly=eagerly)
    assert model.evaluate(x, 0 * x, verbose=0) == pytest.approx([3, 3])
    model.fit(x, x, shuffle=False, verbose=0)
    assert layer.v.item() == pytest.approx(-2)


@pytest.mark.parametrize("rows", [digits.UNEVEN_LAST_BATCH, digits.TINY_LAST_BATCH])
def test_digits_train_as_on_one_replica(eagerly, rows):
    digits.assert_same(digits.train(two_replicas(), rows, eagerly), digits.train(None, rows))


def test_an_embedding_trains_as_on_one_replica(eagerly):
    def train(strategy):
        al.random.seed(0)
        with strategy.scope():
            model = nn.Sequential([nn.Embedding(9, 4), nn.Flatten(), nn.Dense(1)])
            model.compile(optimizers.Adam(0.1, clipnorm=1), "mse", run_eagerly=eagerly)
        tokens = np.arange(21).reshape(7, 3) % 8
        model.fit(tokens, np.arange(7.0), batch_size=3, epochs=2, shuffle=False, verbose=0)
        return model.get_weights()

    for pair in zip(train(two_replicas()), train(distribute.get_strategy()), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_float16_stays_bit_for_bit_equal_through_an_overflow_on_one(strategy, eagerly):
    al.random.seed(0)
    (x, y), _ = data.load_digits()
    x, y, weights = x[:48], y[:48], np.ones(48, "f")
    weights[31] = 1e6  # The last row of the second batch, so it falls to replica 1.
    with precision.policy_scope("mixed_float16"):
        model = nn.Sequential([nn.Dense(16, "relu"), nn.Dropout(0.1), nn.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", run_eagerly=eagerly)
    states = []

    class Compare(nn.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            for variable in [*model.weights, *model.optimizer.variables]:
                first, second = on_each(strategy, strategy.run(variable.read_value))
                assert first == second
            states.append([w.tobytes() for w in model.get_weights()])

    options = {"batch_size": 16, "shuffle": False, "verbose": 0}
    model.fit(x, y, sample_weight=weights, callbacks=[Compare()], **options)
    history = model.optimizer.loss_scale.history
    assert [(u.scale, u.outcome, u.replicas) for u in history] == [
        (2**15, "fine", ()),
        (2**15, "skipped", (1,)),
        (2**14, "fine", ()),
    ]
    assert states[0] == states[1] != states[2]


def test_each_replica_has_its_own_dropout_mask(strategy, eagerly):
    masks = {}

    def note(y):
        al.callback(lambda y: masks.update({replica_id(): y}), y)
        return y

    model = nn.Sequential([nn.Dropout(0.5), nn.Lambda(note), nn.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=eagerly)
    model.fit(np.ones((2, 64), "f"), np.ones(2), verbose=0)
    first, second = on_each(strategy, strategy.run(lambda: masks[replica_id()]))
    assert first != second


def test_a_bad_label_on_one_replica_names_it_and_leaves_a_whole_step(strategy, eagerly):
    def build():
        al.random.seed(0)
        layers = [nn.Dense(4), nn.BatchNormalization(), nn.Dense(3, "softmax")]
        model = nn.Sequential([nn.Input((2,)), *layers])
        model.compile("adam", "sparse_categorical_crossentropy", run_eagerly=eagerly)
        return model

    x, y = np.arange(16, dtype="f").reshape(8, 2), np.array([0, 1, 2, 0, 1, 2, 0, 7])
    broken, whole = build(), build()
    with pytest.raises((ValueError, IndexError, ReplicaError), match="replica 1"):
        broken.fit(data.Dataset.from_tensor_slices((x, y)).batch(4), verbose=0)
    whole.fit(x[:4], y[:4], shuffle=False, verbose=0)
    for model in broken, whole:
        assert model.optimizer.iterations == 1
    assert [w.tolist() for w in broken.weights] == [w.tolist() for w in whole.weights]


def test_a_layer_that_skips_a_collective_is_named(strategy, eagerly):
    class OnlyOnTheFirst(nn.Layer):
        def call(self, x):
            return distribute.get_replica_context().all_reduce("sum", x) if not replica_id() else x

    model = nn.Sequential([nn.Dense(1), OnlyOnTheFirst()])
    model.compile("sgd", "mse", run_eagerly=eagerly)
    with pytest.raises(ReplicaError, match=r"(?s)replica 0 all-reduces.*replica 1"):
        model.fit(ones(4), verbose=0)
    assert model.optimizer.iterations == 0


def test_a_layer_that_only_one_process_has_made_does_no_harm(strategy):
    if strategy.is_chief:
        testing.MultiplyLayer()  # The next layer's name now differs between the processes.
    model = chain(testing.MultiplyLayer())
    model.compile(SGD(1, momentum=0.5), mean_prediction)
    model.fit(ones(2), verbose=0)
    assert model.weights[0] == 0


def test_one_process_prints_and_saves_and_all_load(strategy, tmp_path, capsys):
    model, path = chain(nn.Dense(2)), tmp_path / "model.safetensors"
    model.compile("adam", "mse")
    x, y = np.arange(5, dtype="f")[:, None], np.ones((5, 2), "f")
    model.fit(x, y, verbose=2)
    model.save(path)  # Each process has its own `tmp_path`.
    assert path.exists() == ("loss" in "".join(capsys.readouterr())) == strategy.is_chief
    loaded = nn.load_model(path)
    for each in model, loaded:
        each.fit(x, y, batch_size=2, verbose=0)
    assert [w.tolist() for w in loaded.weights] == [w.tolist() for w in model.weights]

"""Integers never pass through a dtype that cannot hold them."""

import gc

import numpy as np
import pandas as pd
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision
from autograd_lab.engine.unrounded import BEFORE_ROUNDING
from tests.models.support import chain, random_array

IDS = np.array([[2909, 257], [4999, 2049], [3, 4097]])


def table(size=5000):
    """Row i is (i // 100, i % 100), which every narrow float here holds exactly."""
    rows = np.stack(np.divmod(np.arange(size), 100), 1)
    return nn.Embedding(size, 2, nn.initializers.Constant(rows))


def ids_read(rows):
    rows = np.asarray(rows).astype(int)
    return (100 * rows[..., 0] + rows[..., 1]).reshape(len(rows), -1).tolist()


class Around(nn.Model):
    def __init__(self, before=lambda x: x):
        super().__init__()
        self.before, self.table = before, table()

    def call(self, x):
        return self.table(self.before(x))


def joined_and_cut():
    ids, other = nn.Input((2,)), nn.Input((2,))
    return nn.Model([ids, other], table()(nn.Concatenate()([nn.Dense(1)(other), ids])[:, 1:]))


MODELS = {
    "subclass": Around,
    "reshaped": lambda: nn.Sequential([nn.Input((2,)), nn.Reshape((2, 1)), nn.Flatten(), table()]),
    "sliced": lambda: Around(lambda x: anp.stack([x[:, 0], x.T[1]], 1)),
    "split": lambda: Around(lambda x: anp.concatenate(anp.split(x, 2, 1), 1)),
    "shifted": lambda: chain(
        nn.Lambda(lambda x: x - 1), nn.Lambda(lambda x: x + 1), table(), shape=(2,)
    ),
    "clipped": lambda: Around(lambda x: anp.where(x >= 5000, 0, anp.clip(x, 0, 4999))),
    "replaced": lambda: Around(lambda x: anp.where(x == 4999, 4999, x)),
    "cast": lambda: chain(nn.Lambda(lambda x: x.astype("int32")), table(), shape=(2,)),
    "cast_by_function": lambda: Around(lambda x: al.cast(x.astype("float32"), "int64")),
    "nested": lambda: chain(nn.Flatten(), chain(table(), dtype="int32", shape=(2,)), shape=(2,)),
    "narrow_input": lambda: chain(table(), dtype="float16", shape=(2,)),
    "one_hot": lambda: Around(lambda x: nn.one_hot(x, 5000).argmax(-1)),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_ids_reach_their_rows(name, policy):
    with precision.policy_scope(policy):
        model = MODELS[name]()
    for ids in IDS, IDS.astype("float32"), pd.DataFrame(IDS.astype(float)):
        assert ids_read(model(ids).numpy()) == IDS.tolist()
    assert ids_read(model.predict(IDS.astype(float))) == IDS.tolist()


def test_ids_beside_measurements(run_eagerly):
    with precision.policy_scope("mixed_bfloat16"):
        joined, by_name = joined_and_cut(), Around(lambda x: x["ids"] + np.array([-3, 0]))
    joined.run_eagerly = by_name.run_eagerly = run_eagerly
    assert ids_read(joined.predict([IDS, random_array(3, 2)])) == IDS.tolist()
    assert ids_read(by_name.predict({"ids": 1.0 * IDS})) == (IDS - [3, 0]).tolist()


def test_training_moves_the_rows_that_were_named(run_eagerly, strategy):
    with precision.policy_scope("mixed_bfloat16"):
        model = nn.Sequential([nn.Input((2,)), nn.Flatten(), nn.Embedding(5000, 1, "zeros")])
    model.compile(optimizers.SGD(1.0), "mse", run_eagerly=run_eagerly)
    model.fit(IDS, np.ones((3, 2, 1)), verbose=0)
    assert np.flatnonzero(model.get_weights()[0]).tolist() == sorted(IDS.ravel())


def test_a_padding_id_is_found():
    layer = nn.Lambda(lambda x: x != 4999, dtype="mixed_float16")
    assert layer([[4998.0, 4999.0, 5000.0]]).tolist() == [[True, False, True]]


def test_ids_too_large_for_float32_can_be_hashed():
    model = chain(nn.Lambda(lambda x: x % 5000), table(), shape=(2,))
    assert ids_read(model.predict(IDS + 5000 * 10**6)) == IDS.tolist()


def test_measurements_are_still_rounded():
    layer = nn.Lambda(lambda x: (x, (10 * x).astype("int32")), dtype="mixed_float16")
    x = np.array([2909.0, 0.69999], "float32")
    rounded, tenths = layer(x)
    assert rounded.tolist() == x.astype("float16").tolist()
    assert tenths[1].item() == int(10 * np.float16(x[1])) == 7


@pytest.mark.parametrize(
    "before", [lambda x: x[..., None].sum(-1).astype("int32"), lambda x: x.at[0, 0].set(2909)]
)
def test_ids_with_no_way_back_are_pointed_out(before, run_eagerly):
    with precision.policy_scope("mixed_bfloat16"):
        model = Around(before)
    model.run_eagerly = run_eagerly
    with pytest.warns(UserWarning, match="uses bfloat16 values as integers"):
        model.predict(IDS % 4000 * 1.0)


def test_nothing_outlives_its_tensor():
    before = set(BEFORE_ROUNDING)
    with precision.policy_scope("mixed_float16"):
        MODELS["shifted"]()(IDS)
    gc.collect()
    assert set(BEFORE_ROUNDING) <= before


def test_ids_that_may_have_been_rounded_are_refused(run_eagerly):
    model = nn.Sequential([table()])
    model.run_eagerly = run_eagerly
    assert ids_read(model.predict(np.array([[2047]], "float16"))) == [[2047]]
    with pytest.raises(ValueError, match="held in float16, which rounds those above 2048"):
        model.predict(np.array([[2909]], "float16"))


@pytest.mark.parametrize("dtype, value", [("uint8", 256), ("uint8", -1), ("int16", 4e4)])
def test_an_input_refuses_integers_that_would_wrap(dtype, value):
    with pytest.raises(ValueError, match=f"{dtype}, which cannot hold the integer {value:g}"):
        chain(nn.Flatten(), dtype=dtype).predict([[1], [value]])


@pytest.mark.parametrize("dtype, classes", [("uint8", 256), ("int8", 300), ("bool", 2)])
def test_labels_of_a_small_dtype(dtype, classes, run_eagerly):
    x, labels = random_array(4, 3), np.array([0, 1, 127, 100]).astype(dtype)
    model = nn.Sequential([nn.Dense(classes, "softmax")])
    metrics = ["accuracy", nn.metrics.SparseTopKCategoricalAccuracy(classes)]
    model.compile("sgd", "sparse_categorical_crossentropy", metrics, run_eagerly)
    p = model.predict(x)
    expected = [-np.log(p[range(4), labels.astype(int)]).mean(), np.mean(p.argmax(1) == labels), 1]
    assert model.evaluate(x, labels) == pytest.approx(expected, rel=1e-5)
    assert model.fit(x, labels, verbose=0)["loss"] == pytest.approx(expected[:1], rel=1e-5)


@pytest.mark.parametrize("dtype, value", [("uint8", 200), ("int8", -100), ("int32", 50_000)])
def test_your_own_code_gets_targets_that_do_not_wrap(dtype, value, run_eagerly):
    def squares(y_true, y_pred):
        return y_true * y_true + 0 * y_pred

    class Own(nn.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight):
            return anp.mean(squares(y, y_pred))

    x, y = np.ones((2, 1)), np.full((2, 1), value, dtype)
    for model in nn.Sequential([nn.Dense(1)]), Own([nn.Dense(1)]):
        model.compile("sgd", squares, [squares], run_eagerly)
        assert model.evaluate(x, y) == pytest.approx([value**2] * 2)
        assert model.train_on_batch(x, y) == pytest.approx([value**2] * 2)
    assert nn.metrics.MeanMetricWrapper(squares)(y, x).item() == pytest.approx(value**2)


def test_labels_that_a_layer_was_given_as_floats():
    class Scored(nn.Layer):
        def call(self, inputs):
            return nn.losses.SparseCategoricalCrossentropy(from_logits=True)(*inputs)

    logits = np.where(np.arange(3000) == 2909, 50.0, 0.0)[None]
    assert Scored(dtype="mixed_bfloat16")((np.array([2909.0]), logits)).item() < 1e-6


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize(
    "compare",
    [
        lambda x: np.isin(x, [2908, 256, 2049]),
        lambda x: np.searchsorted(np.arange(5000), x),
        lambda x: x == [2908, 2049],
        lambda x: x[:, :1] == x[:, 1:],
    ],
)
def test_ids_are_looked_up_and_compared_unrounded(compare, policy):
    ids = np.array([[2909, 2908], [257, 2049]])
    model = chain(nn.Lambda(compare, dtype=policy), shape=(2,))
    for got in model(ids), model.predict(ids):
        np.testing.assert_array_equal(got, compare(ids))

"""The three ways to put a model together, and their configs."""

import copy
import json
import pickle

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, precision
from autograd_lab.testing.layers import AddLayer, MultiplyLayer
from tests.models.support import chain, random_array


class Block(nn.Layer):
    def __init__(self, width, rate=0.5):
        super().__init__()
        self.parts = [nn.Dense(width, "relu"), {"drop": nn.Dropout(rate)}]

    def build(self, input_shape):
        self.gain = self.add_weight("gain", (), "ones")

    def call(self, x):
        return self.gain * self.parts[1]["drop"](self.parts[0](x))


class Net(nn.Model):
    def __init__(self, width, **kwargs):
        super().__init__(**kwargs)
        self.block, self.head = Block(width), nn.Dense(1)

    def call(self, x):
        return self.head(self.block(x))


def twin(model, **custom_objects):
    other = type(model).from_config(model.get_config(), custom_objects)
    other.build((None, 3)) if not other.built else None
    other.set_weights(model.get_weights())
    return other


def test_a_subclass_finds_the_weights_in_its_lists_and_dicts():
    model = Net(4)
    assert model.weights == []
    model.build((None, 3))
    assert [w.shape for w in model.weights] == [(), (3, 4), (4,), (4, 1), (1,)]
    assert model.layers == [model.block, model.head]
    assert model.count_params() == 22


@pytest.mark.parametrize("wrap", [lambda f: f, al.jit], ids=["eager", "jit"])
def test_training_reaches_layers_that_are_not_told(wrap):
    dropout = wrap(nn.Dropout(0.5))
    outer = nn.Sequential([nn.Lambda(lambda x: dropout(x))])
    x = anp.ones((1, 50))
    assert (outer(x) == 1).all()
    assert (outer(x, training=True) != 1).all()
    assert (outer(x, True) != 1).all()
    assert (outer(x) == 1).all()


def test_training_given_in_the_graph_stays_fixed():
    x = nn.Input((50,))
    model = nn.Model(x, nn.Dropout(0.5)(x, training=True))
    assert (twin(model).predict(np.ones((1, 50))) != 1).all()


def test_weights_can_be_made_inside_a_transform():
    layer = nn.Dense(1, kernel_initializer="ones")
    gradient = al.jit(al.vmap(al.grad(lambda x: layer(x)[0])))(np.ones((2, 3), np.float32))
    assert gradient.tolist() == [[1, 1, 1]] * 2
    assert layer.kernel.tolist() == [[1]] * 3


def test_a_graph_with_a_shared_layer_operators_and_named_inputs():
    a, b = nn.Input((3,), name="a"), nn.Input((3,), name="b")
    shared = nn.Dense(2)
    model = nn.Model([a, b], {"sum": 1 - shared(a) * 2 + shared(b), "first": -a[:, ::2]})
    x, y = random_array(4, 3), random_array(4, 3, seed=1)
    assert len(model.weights) == 2
    for each in model, twin(model):
        for data in [x, y], (x, y), {"b": y, "a": x}:
            found = each.predict(data, batch_size=3)
            np.testing.assert_allclose(found["sum"], 1 - 2 * shared(x) + shared(y), atol=1e-6)
            np.testing.assert_array_equal(found["first"], -x[:, ::2])


def test_symbols_know_which_sizes_vary():
    x = nn.Conv2D(4, 3, strides=2)(nn.Input((None, 9, 1)))
    assert x.shape == (None, None, 4, 4)
    assert nn.GRU(5)(nn.Input((None, 2))).shape == (None, 5)


def test_a_model_can_end_at_a_layer_of_another():
    model = nn.Sequential([nn.Dense(2, "relu", input_shape=(3,), name="hidden"), nn.Dense(1)])
    part, x = nn.Model(model.inputs, model.get_layer("hidden").output), random_array(4, 3)
    np.testing.assert_array_equal(part(x), model.layers[0](x))


def test_each_pass_has_its_own_penalties():
    model = chain(MultiplyLayer(regularizer=lambda v: 7 * v, activity_regularizer=anp.sum))
    model([[1.0], [3.0]])
    model([[2.0], [6.0]])
    assert [loss.item() for loss in model.losses] == [4, 7]


def test_set_weights_assigns_all_or_nothing():
    layer = nn.Dense(2, kernel_initializer="zeros")
    layer(np.ones((1, 1)))
    with pytest.raises(ValueError, match="shape"):
        layer.set_weights([np.ones((1, 2)), np.ones(3)])
    assert layer.kernel.tolist() == [[0, 0]]


def test_a_config_keeps_names_regularizers_policy_and_one_shared_scale():
    scale = precision.DynamicLossScale(64, increment_period=7)
    with precision.policy_scope(precision.Policy("mixed_float16", scale)):
        first = AddLayer(nn.regularizers.L2(3.0), var_name="w", name="first")
        model = chain(first, nn.Lambda(lambda x: 2 * x), nn.Dense(1, trainable=False))
    other = twin(model)
    assert [layer.name for layer in other.layers] == [layer.name for layer in model.layers]
    assert [w.name for w in other.trainable_variables] == ["first/w"]
    assert [loss.item() for loss in other.losses] == [3]
    assert other([[1.0]]).tolist() == model([[1.0]]).tolist()
    assert {layer.dtype_policy.name for layer in other.layers} == {"mixed_float16"}
    (shared,) = {layer.dtype_policy.loss_scale for layer in other.layers}
    assert shared is not scale
    assert (shared().item(), shared.increment_period) == (64, 7)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Dense(3, "relu", False, kernel_initializer="he_normal", bias_regularizer="l1"),
        nn.Activation("tanh", dtype="mixed_bfloat16"),
        nn.Dropout(0.1, seed=2),
        nn.Embedding(4, 2),
        nn.Conv2D(2, (3, 1), 2, "same"),
        nn.MaxPooling2D(3),
        nn.Reshape((2, 2)),
        nn.Concatenate(1),
        nn.BatchNormalization(momentum=0.5, center=False),
        nn.LayerNormalization([1, 2], epsilon=0.5),
        nn.GRU(2, return_state=True),
        nn.LSTM(2, "relu", unit_forget_bias=False, go_backwards=True),
        nn.MultiHeadAttention(2, 3, 4, 0.1),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_layer_comes_back_from_its_config_as_json(layer):
    other = type(layer).from_config(json.loads(json.dumps(layer.get_config())))
    plain = {k: v for k, v in vars(layer).items() if isinstance(v, int | float | str | list)}
    assert {name: vars(other)[name] for name in plain} == plain
    assert json.dumps(other.get_config()) == json.dumps(layer.get_config())


def test_a_subclass_needs_no_get_config():
    with precision.policy_scope("mixed_float16"):
        model = Net(4, name="net")
    x = random_array(2, 3)
    y, other = model(x), twin(model)
    assert (other.name, other.block.parts[0].compute_dtype) == ("net", np.float16)
    np.testing.assert_array_equal(other(x), y)


def test_a_subclass_may_write_get_config_as_for_keras():
    class Scale(nn.Layer):
        def __init__(self, factor, **kwargs):
            super().__init__(**kwargs)
            self.factor = factor

        def call(self, x):
            return self.factor * x

        def get_config(self):
            return super().get_config() | {"factor": self.factor}

        @classmethod
        def from_config(cls, config):
            return cls(**config)

    class Stack(nn.Model):
        def __init__(self, factor):
            x = nn.Input((3,))
            super().__init__(x, Scale(factor)(x))
            self.factor = factor

        def get_config(self):
            return super().get_config() | {"factor": self.factor}

    model = nn.Sequential([Scale(3, dtype="mixed_float16"), Stack(2)])
    with pytest.raises(ValueError, match=r"custom_objects=\{'Scale': Scale\}"):
        twin(model)
    other = twin(model, Scale=Scale, Stack=Stack)
    assert other(np.ones((1, 3))).tolist() == [[6, 6, 6]]
    assert other.layers[0].compute_dtype == np.float16


def test_an_argument_called_dtype_need_not_be_the_policy():
    class To(nn.Layer):
        def __init__(self, dtype):
            super().__init__()
            self.target = dtype

        def call(self, x):
            return x.astype(self.target)

    assert To.from_config(To("int32").get_config())([1.5]).dtype == np.int32


@pytest.mark.parametrize("wrap", [al.remat, al.jit])
def test_a_wrapped_layer_is_still_trained(wrap):
    class Wrapping(nn.Model):
        def __init__(self):
            super().__init__()
            self.blocks = [wrap(MultiplyLayer())]

        def call(self, x):
            return self.blocks[0](x)

    model = Wrapping()
    model.compile(al.optimizers.SGD(1.0), "mae")
    model.fit([[3.0]], [0], verbose=0)
    assert model.get_weights() == [-2]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_on_its_own(duplicate):
    with precision.policy_scope("mixed_float16"):
        model, x = nn.Sequential([nn.Dense(4), nn.Dropout(0.5), nn.Dense(1)]), random_array(8, 3)
    model.compile("adam", "mse", ["accuracy"])
    model.fit(x, x[:, 0], verbose=0)
    before, other = model.get_weights(), duplicate(model)
    other.fit(x, x[:, 0], verbose=0)
    np.testing.assert_equal(model.get_weights(), before)
    model.fit(x, x[:, 0], verbose=0)
    np.testing.assert_equal(model.get_weights(), other.get_weights())


def test_summary(capsys):
    layers = [
        nn.Input((None, 3)),
        nn.GRU(4, return_sequences=True, name="gru", dtype="mixed_float16"),
        nn.Dense(1000, name="out", trainable=False),
    ]
    nn.Sequential(layers, name="tagger").summary()
    assert capsys.readouterr().out.splitlines() == [
        "Model 'tagger'",
        "Layer  Type   Output shape        Output dtype  Weights",
        "─" * 55,
        "gru    GRU    (None, None, 4)     float16           108",
        "out    Dense  (None, None, 1000)  float32         5,000",
        "─" * 55,
        "5,108 weights, 108 of them trainable: 20.0 KiB in float32",
    ]


def test_summary_of_a_subclass_before_and_after_its_first_call():
    model, texts = Net(4), []
    model.summary(texts.append)
    model(np.ones((2, 3)))
    model.summary(texts.append)
    assert "not made yet" in texts[0]
    assert "(None, 4)" in texts[1]


class Forgetful(nn.Layer):
    def __init__(self):
        pass


@pytest.mark.parametrize(
    "act, error, message",
    [
        (lambda: Forgetful()(1.0), RuntimeError, r"super\(\).__init__"),
        (lambda: nn.Sequential([nn.Dense]), TypeError, "by calling it"),
        (lambda: nn.Sequential(nn.Dense(1)), TypeError, "a list"),
        (lambda: anp.sin(nn.Input((1,))), TypeError, "nn.Lambda"),
        (lambda: nn.Model(nn.Input((1,)), nn.Input((1,)) + 1), ValueError, "not in `inputs`"),
        (lambda: nn.Model(nn.Input((1,)), np.ones(1)), TypeError, "must come from nn.Input"),
        (lambda: chain(nn.Dense(1), shape=(3,))(np.ones(3)), ValueError, r"x\[None\]"),
        (lambda: chain(nn.Dense(1)).fit([1], [1]), RuntimeError, "compile"),
        (lambda: chain(nn.Dense(1)).compile("adam", "mes"), ValueError, "not one of the losses"),
        (lambda: chain(nn.Dense(1)).get_layer("x"), ValueError, "no layer 'x'"),
    ],
)
def test_misuse_is_named(act, error, message):
    with pytest.raises(error, match=message):
        act()

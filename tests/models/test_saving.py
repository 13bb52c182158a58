import json
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision
from autograd_lab.data import Dataset
from tests.models.support import assert_same_weights, chain, random_array

X, Y = random_array(20, 3), random_array(20, seed=1)
FORMAT_1 = Path(__file__).with_name("format-1.safetensors")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def reloaded(model, path, **custom_objects):
    model.save(path)
    return nn.load_model(path, custom_objects)


def go_on_alike(first, second, *data):
    for model in first, second:
        model.fit(*data or (X, Y, 8), epochs=2, verbose=0)
    assert_same_weights(first, second)
    assert first.history.history == second.history.history


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_a_run_goes_on_in_a_new_process_bit_for_bit(digits, path, run_eagerly):
    def fresh():
        al.random.seed(0)
        scale = precision.DynamicLossScale(2**18, increment_period=4)
        with precision.policy_scope(precision.Policy("mixed_float16", scale)):
            layers = [nn.Dense(16, "relu"), nn.Dropout(0.2), nn.BatchNormalization()]
            model = nn.Sequential([*layers, nn.Dropout(0.1, seed=1), nn.Dense(10, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy", ["accuracy"], run_eagerly)
        return model

    x, y = (array[:200] for array in digits[0])
    unbroken = fresh()
    unbroken.fit(x, y, epochs=4, verbose=0)
    broken = fresh()
    broken.fit(x, y, epochs=2, verbose=0)
    broken.save(path)
    script = f"""
from autograd_lab import data, nn
model = nn.load_model({str(path)!r})
model.fit(*(array[:200] for array in data.load_digits()[0]), epochs=2, verbose=0)
model.save({str(path)!r})
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
    resumed = nn.load_model(path)
    assert_same_weights(unbroken, resumed)
    assert resumed.optimizer.skipped_steps == unbroken.optimizer.skipped_steps > 1
    assert resumed.optimizer.loss_scale() == unbroken.optimizer.loss_scale()
    assert resumed.optimizer.loss_scale is resumed.layers[0].dtype_policy.loss_scale


def test_a_file_of_format_1_still_loads_and_trains():
    """Never write this file again: it stands for the files that users already have."""
    arrays = safetensors.numpy.load_file(FORMAT_1)
    model = nn.load_model(FORMAT_1)
    names = [type(layer).__name__ for layer in model.layers]
    assert names == ["Dense", "Dropout", "Operation", "Operation", "Dense"]
    hidden = np.maximum(X @ arrays["weights/layers/0/kernel"] + arrays["weights/layers/0/bias"], 0)
    expected = (
        2 * hidden[:, 1:] @ arrays["weights/layers/4/kernel"] + arrays["weights/layers/4/bias"]
    )
    np.testing.assert_allclose(model.predict(X), expected, atol=0.02)
    assert model.predict(X).dtype == np.float16
    optimizer, kernel = model.optimizer, model.layers[0].kernel
    assert (optimizer.iterations.item(), optimizer.loss_scale().item()) == (6, 128)
    momentum = optimizer.get_slot(kernel, "momentum")
    np.testing.assert_array_equal(momentum, arrays["optimizer/slots/layers/0/kernel/momentum"])
    history = model.fit(X, Y, 10, verbose=0)  # Two more finite steps complete the period of four.
    assert (list(history.history), optimizer.loss_scale().item()) == (["loss", "mae"], 256)


def test_loading_leaves_the_global_random_state_alone(path):
    model = chain(nn.Dense(1), shape=(3,))
    model.compile("adam", "mse")
    model.save(path)
    al.random.seed(1)
    nn.load_model(path)
    assert al.random.normal().item() == al.random.Generator(1).normal().item()


def test_a_shuffled_dataset_and_your_own_noise_go_on_too(path):
    def noisy(x):
        return x + al.random.normal(x.shape)

    model = nn.Sequential([nn.Lambda(noisy), nn.Dense(1)])
    model.compile("rmsprop", "mse")
    batches = Dataset.from_tensor_slices((X, Y)).shuffle(20).batch(8)
    model.fit(batches, verbose=0)
    go_on_alike(model, reloaded(model, path, noisy=noisy), batches)


@pytest.mark.parametrize(
    "policy, optimizer",
    [
        ("float64", optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 10), momentum=0.9)),
        ("bfloat16", optimizers.AdamW(0.01, rounding="stochastic")),
        ("mixed_float8", optimizers.Adam(gradient_accumulation_steps=2, clipnorm=1.0)),
        (precision.Format(5, 5), optimizers.LossScaleOptimizer(optimizers.RMSprop(), 16)),
    ],
    ids=["float64", "bfloat16", "mixed_float8", "format"],
)
def test_policies_and_optimizers_go_on(path, policy, optimizer):
    with precision.policy_scope(policy):
        model = nn.Sequential([nn.Dense(4, "tanh"), nn.Dense(1)])
    model.compile(optimizer, nn.losses.Huber(0.5), [nn.metrics.RootMeanSquaredError()], True)
    model.fit(X, Y, 8, verbose=0)
    go_on_alike(model, reloaded(model, path))


def test_every_layer_comes_back(path):
    tokens, extra = nn.Input((4,), dtype="int32", name="tokens"), nn.Input((2,), name="extra")
    x = nn.Embedding(5, 4)(tokens)
    x = nn.LayerNormalization()(
        nn.Add()([x, nn.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True)])
    )
    x, *states = nn.LSTM(4, return_sequences=True, return_state=True)(x)
    last = nn.GRU(4)(x, initial_state=states[1])[..., ::2] * np.array([1, 2], np.float32)
    inner = nn.Sequential([nn.Reshape((4, 4, 1)), nn.Conv2D(2, 2), nn.MaxPooling2D(), nn.Flatten()])
    shared = nn.Dense(2, kernel_initializer=nn.initializers.Constant(np.eye(2)), trainable=False)
    joined = nn.Concatenate()([shared(inner(x)), shared(last), nn.Lambda(nn.relu)(extra)])
    model = nn.Model({"tokens": tokens, "extra": extra}, nn.Dense(1)(joined))
    model.compile("adam", "mse", run_eagerly=True)
    data = {"extra": X[:, :2], "tokens": np.arange(80).reshape(20, 4) % 5}
    other = reloaded(model, path)
    assert [(w.name, w.trainable) for w in other.weights] == [
        (w.name, w.trainable) for w in model.weights
    ]
    go_on_alike(model, other, data, Y)


class Net(nn.Model):
    def __init__(self, width):
        super().__init__()
        self.width, self.first = width, nn.Dense(width)
        self.offset = al.Variable(random_array(width, 2).T)  # Not contiguous.

    def build(self, input_shape):
        self.later = [nn.BatchNormalization(), nn.Dense(1)]

    def call(self, x, training=False):
        if not hasattr(self, "lazy"):
            self.lazy = self.add_weight("lazy", (x.shape[-1],))
        return self.later[1](self.later[0](self.first(x * self.lazy) + self.offset[1]))


def test_a_subclass_comes_back_with_what_was_done_to_its_layers(path):
    with precision.policy_scope("mixed_bfloat16"):
        model = Net(4)
    model(X)
    model.first.trainable = False
    model.compile("adam", "mse")
    model.fit(X, Y, verbose=0)
    model.save(path)
    with pytest.raises(ValueError, match=r"custom_objects=\{'Net': Net\}"):
        nn.load_model(path)
    other = nn.load_model(path, {"Net": Net})
    assert [layer.name for layer in other.layers] == [layer.name for layer in model.layers]
    go_on_alike(model, other)
    other.trainable = True
    assert len(other.non_trainable_variables) == 2


def test_functions_come_back_through_custom_objects(path):
    def times(factor):
        def scaled(x):
            return factor * x

        return scaled

    functions = {"scaled": times(2), "second": times(3), "third": lambda x: x + 1}
    functions["loss"] = lambda y_true, y_pred: anp.mean(y_pred)
    names = {"scaled": "first", "second": "second", "third": "third"}
    model = chain(*(nn.Lambda(functions[key], name=name) for key, name in names.items()))
    model.compile("sgd", functions["loss"])
    assert reloaded(model, path, **functions).evaluate([1]) == 7
    for key in functions:
        with pytest.raises(ValueError, match=f"custom_objects={{'{key}': "):
            nn.load_model(path, {name: f for name, f in functions.items() if name != key})
    del functions["loss"]
    assert nn.load_model(path, functions, compile=False).optimizer is None


def test_load_weights(path):
    model, other = (chain(nn.Dense(2), shape=(3,)) for _ in range(2))
    model.save(path)
    other.load_weights(path)
    assert_same_weights(model, other)
    with pytest.raises(
        ValueError, match=r"shape \(3, 5\), but the file holds one of shape \(3, 2\)"
    ):
        chain(nn.Dense(5), shape=(3,)).load_weights(path)


def edited(path, edit):
    with safetensors.safe_open(FORMAT_1, "numpy") as opened:
        metadata = opened.metadata()
    arrays, description = safetensors.numpy.load_file(FORMAT_1), json.loads(metadata["description"])
    edit(metadata, description, arrays)
    safetensors.numpy.save_file(arrays, path, metadata | {"description": json.dumps(description)})
    return path


def first_layer(description):
    return description["model"]["config"]["graph"]["layers"][0]


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda m, d, a: m.update(autograd_lab_format="3"), "format version 3.*Upgrade"),
        (lambda m, d, a: m.update(autograd_lab_format="one"), "not a version number"),
        (lambda m, d, a: m.clear(), "`Model.save` did not write it"),
        (lambda m, d, a: d.clear(), "description is damaged"),
        (lambda m, d, a: a.pop("weights/layers/0/bias"), "'weights/layers/0/bias'.*does not hold"),
        (lambda m, d, a: a.update({"weights/more": np.ones(1)}), "'weights/more'.*no place"),
        (lambda m, d, a: a.pop("optimizer/iterations"), "'iterations' is missing"),
        (lambda m, d, a: a.pop("fit/random_state"), "random_state' is missing"),
        (
            lambda m, d, a: first_layer(d)["config"].update(units=10**10),
            r"shape \(3, 10000000000\)",
        ),
        (lambda m, d, a: first_layer(d).update(class_name="Deep"), "no 'Deep' among its layers"),
        (lambda m, d, a: first_layer(d).update(class_name="print", family=None), "your own code"),
        (lambda m, d, a: d.update(model=first_layer(d)), "not a Model"),
    ],
)
def test_a_file_that_does_not_add_up_is_refused_without_using_memory(path, edit, message):
    edited(path, edit)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"Cannot load .*model.safetensors: .*{message}"):
            nn.load_model(path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_a_file_cut_anywhere_is_refused(path):
    content = FORMAT_1.read_bytes()
    for size in [*range(1, 12), *range(12, len(content), 97), len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match="cut short"):
            nn.load_model(path)


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "it is empty"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
        (b"\x89HDF\r\n\x1a\n" + bytes(40), "HDF5"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (pickle.dumps({"weights": [1.0, 2.0]}), "not a safetensors file"),
        (b"\xef\xbb\xbf" + FORMAT_1.read_bytes(), "changed as text"),
    ],
    ids=["empty", "zip", "hdf5", "lfs", "pickle", "marked_as_text"],
)
def test_another_kind_of_file_is_named(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        nn.load_model(path)


@pytest.mark.parametrize("error", [OSError("disk full"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_save_that_fails_leaves_the_old_file_whole(path, monkeypatch, step, error):
    def fail(*args):
        raise error

    chain(nn.Dense(1)).save(path)
    before = path.read_bytes()
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(type(error)):
        chain(nn.Dense(2)).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_what_cannot_be_saved_is_named(path):
    model = chain(nn.Lambda(lambda x, how: x, {"how": object()}, name="odd"))
    with pytest.raises(TypeError, match=r"Cannot save 'odd\.how': it is a object"):
        model.save(path)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        chain(nn.Dense(1)).save(path / "inside")
    with pytest.raises(IsADirectoryError, match="name a file"):
        chain(nn.Dense(1)).save(path.parent)
    assert not path.exists()


class Tied(nn.Layer):
    def __init__(self, other):
        super().__init__()
        self.other = other

    def call(self, x):
        return x @ self.other.kernel.T


def test_a_layer_shared_across_nested_models_stays_one_layer(path):
    shared = nn.Dense(3, name='naïve <b>\n"$')
    inner = chain(shared, shape=(3,))
    model = nn.Sequential([inner, nn.Sequential([shared]), Tied(shared), nn.Dense(1)])
    model.compile(optimizers.SGD(decay), "mse", run_eagerly=True)
    model.fit(X, Y, verbose=0)
    other = reloaded(model, path, Tied=Tied, decay=decay)
    assert other.layers[0].layers[0] is other.layers[1].layers[0] is other.layers[2].other
    assert other.layers[2].other.name == shared.name
    go_on_alike(model, other)


def decay(step):
    return 0.01 / (1 + step)

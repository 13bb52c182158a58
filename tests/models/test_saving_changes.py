"""What loads is the model as it is when it is saved, or else `save` refuses and writes nothing."""

import collections
import contextlib
import dataclasses
import datetime
import enum
import gc
import json
import logging
import os
import random
import threading
import time
import tracemalloc
import types
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision
from tests.models.support import assert_same_weights, chain, random_array

# A weight that was replaced stays in its layer, unused.
pytestmark = pytest.mark.filterwarnings("ignore:The gradient is None")

X, Y = random_array(12, 3), random_array(12, 3, seed=1)
FORMAT_2 = Path(__file__).with_name("format-2.safetensors")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def version_of(path):
    with safetensors.safe_open(path, "numpy") as opened:
        return opened.metadata()["autograd_lab_format"]


def survives(model, path, *own_code, **named):
    """It predicts alike, and if it is compiled, it goes on training alike."""
    model.save(path)
    other = nn.load_model(path, {thing.__name__: thing for thing in own_code} | named)
    assert [(w.name, w.trainable) for w in other.weights] == [
        (w.name, w.trainable) for w in model.weights
    ]
    np.testing.assert_array_equal(other(X), model(X))
    if model.optimizer is not None:
        y = np.resize(Y, model(X).shape)
        first, second = (each.fit(X, y, 6, verbose=0).history for each in (model, other))
        assert first == second
        assert_same_weights(model, other)
    return other


def refused(model, path, message):
    with pytest.raises(ValueError, match=f"(?s)Cannot save.*{message}.*save_weights"):
        model.save(path)
    assert not list(path.parent.iterdir())


@dataclasses.dataclass(frozen=True)
class Options:
    shift: float = 0.0


class Block(nn.Layer):
    def __init__(self, gain=1.0):
        super().__init__()
        self.gain, self.dense = gain, nn.Dense(3, "tanh", kernel_regularizer="l2")
        self.squash = lambda x: x / 2

    def call(self, x):
        return self.gain * self.squash(self.dense(x))


class Net(nn.Model):
    def __init__(self, settings=None):
        super().__init__()
        self.scale = (settings or {}).get("scale", 1.0)
        self.options, self.mask = Options(), None
        self.blocks = [Block(), nn.Dense(3, "relu"), Block(0.5)]
        self.extras = {"drop": nn.Dropout(0.1, seed=0), "norm": nn.BatchNormalization()}
        self.head = nn.Dense(3)

    def call(self, x):
        for layer in [*self.blocks, *self.extras.values()]:
            x = layer(x)
        x = x if self.mask is None else x * self.mask
        return self.head(self.scale * x + self.options.shift)


class Power(nn.losses.Loss):
    def __init__(self, power=2):
        super().__init__()
        self.power = power

    def call(self, y_true, y_pred):
        return anp.mean((y_true - y_pred) ** self.power, -1)


class Plain(optimizers.Optimizer):
    def __init__(self, learning_rate=0.05, damping=1.0, **kwargs):
        super().__init__(learning_rate, **kwargs)
        self.damping = damping

    def compute_update(self, g, slots, rate, step):
        return -rate * self.damping * g


def net(*args):
    model = Net(*args)
    model(X)
    return model


def functional():
    x = nn.Input((3,))
    inner = chain(nn.Dense(3, "tanh"), nn.LayerNormalization(), shape=(3,))
    return nn.Model(x, nn.Dense(3, kernel_regularizer="l1")(inner(x) + Block()(nn.Dense(3)(x))))


def sequential():
    return chain(nn.Dense(3), net(), nn.Dropout(0.2), Block(), nn.Dense(3), shape=(3,))


def edit_at_random(model, rng):
    def some(kind):
        found = [layer for layer in model._all_layers() if isinstance(layer, kind)]
        return rng.choice(found) if found else types.SimpleNamespace(blocks=[], extras={})

    a, b, inner, number = some(nn.Dense), some(nn.Dense), some(Net), rng.uniform(0.1, 0.9)
    new = rng.choice([nn.Dense(3, "elu"), Block(number), nn.LayerNormalization(), b])
    settings = [
        (a, "activation", rng.choice([nn.activations.gelu, anp.sin, anp.tanh])),
        (a, "kernel", b.kernel),
        (a, "kernel", al.Variable(random_array(3, 3, seed=rng.randrange(99)))),
        (a, "bias", None),
        (a, "use_bias", False),
        (a, "trainable", False),
        (a, "kernel_regularizer", nn.regularizers.L2(number)),
        (a, "activity_regularizer", nn.regularizers.L1(number)),
        (a, "dtype_policy", precision.Policy(rng.choice(["float64", "mixed_bfloat16"]))),
        (a.kernel_regularizer or types.SimpleNamespace(), "l2", number),
        (some(nn.Dropout), "rate", number),
        (some(nn.Dropout), "seed", 5),
        (some(nn.LayerNormalization), "epsilon", number),
        (some(Block), "gain", number),
        (some(Block), "squash", anp.cos),
        (some(Block), "dense", rng.choice([nn.Dense(3), b])),
        (inner, "head", new),
        (inner, "scale", number),
        (inner, "options", Options(number)),
        (inner, "mask", np.float32([1, 0, number])),
        (inner, "blocks", rng.sample(inner.blocks, len(inner.blocks))),
        (inner, "blocks", inner.blocks[1:]),
        (inner, "blocks", [new, *inner.blocks]),
        (inner, "extras", dict(reversed(inner.extras.items())) | {"more": new}),
        (model._objective.arguments["loss"], "power", 4),
        (model.optimizer, "damping", number),
        (model.optimizer, "clipnorm", number),
    ]
    setattr(*rng.choice(settings))
    model(X)


@pytest.mark.parametrize("seed", range(18))
def test_random_edits_survive(path, seed):
    rng = random.Random(seed)
    al.random.seed(seed)
    model = [net, functional, sequential][seed % 3]()
    model.compile(Plain(), Power(), ["mae"], run_eagerly=True)
    for _ in range(2):  # The second time, it is the loaded model that is edited.
        for _ in range(rng.randint(1, 6)):
            edit_at_random(model, rng)
        model = survives(model, path, Net, Block, Power, Plain)


@pytest.mark.parametrize("make", [net, functional, sequential])
def test_a_model_that_its_config_describes_keeps_version_1(path, make):
    model = make()
    schedule = optimizers.schedules.CosineDecay(0.1, 10)
    optimizer = optimizers.LossScaleOptimizer(optimizers.Adam(schedule))
    model.compile(optimizer, Power(), [nn.metrics.MeanAbsoluteError()])
    model.fit(X, Y, verbose=0)
    model.save(path)
    assert version_of(path) == "1"


def test_a_dict_that_is_reused_for_the_next_model(path):
    settings = {"scale": 2.0}
    model = net(settings)
    settings["scale"] = 7.0
    assert model.get_config()["settings"] == {"scale": 2.0}
    assert survives(model, path, Net).scale == 2


def test_a_head_of_another_size(path):
    model = net()
    model.head = nn.Dense(5, name="wider")
    model.save(path)  # It is not even built yet.
    assert nn.load_model(path, {"Net": Net})(X).shape == (12, 5)
    model(X)
    assert survives(model, path, Net).head.get_config()["units"] == 5
    assert version_of(path) == "2"


@pytest.mark.parametrize("source, target", [(0, 1), (1, 0)])
def test_tied_kernels_stay_one_variable(path, source, target):
    model = chain(nn.Dense(3, "tanh"), nn.Dense(3), shape=(3,))
    model.layers[target].kernel = model.layers[source].kernel
    model.compile("adam", "mse")
    model.fit(X, Y, verbose=0)
    other = survives(model, path)
    assert other.layers[0].kernel is other.layers[1].kernel


def test_a_checkpoint_holds_what_a_callback_had_set_by_then(path):
    class Anneal(nn.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs):
            self.model.scale = 1 / (1 + epoch)

    def run(*more):
        al.random.seed(0)
        model = net()
        model.compile("adam", "mse")
        model.fit(X, Y, 6, epochs=3, verbose=0, callbacks=[Anneal(), *more])
        return model

    model = run(nn.callbacks.ModelCheckpoint(path.parent / "{epoch}"))
    assert_same_weights(model, run())
    resumed = nn.load_model(path.parent / "2", {"Net": Net})
    assert resumed.scale == 0.5
    resumed.fit(X, Y, 6, epochs=3, verbose=0, callbacks=[Anneal()], initial_epoch=2)
    assert_same_weights(model, resumed)


class Busy(nn.Model):
    """Keeps much that has no bearing on its results."""

    def __init__(self):
        super().__init__()
        self.dense, self.calls, self.outputs_so_far = nn.Dense(3), 0, []
        self.recent, self.shapes = collections.deque(maxlen=2), set()
        self.lock, self.log = threading.Lock(), logging.getLogger("busy")
        self.born, self.rng = datetime.datetime.now(), np.random.default_rng()
        self.forward, self.report = al.jit(self.dense), print

    def call(self, x):
        with self.lock:
            self.calls += 1
        self.last = self.forward(x)
        self.outputs_so_far.append(self.last)
        self.recent.append(len(x))
        self.shapes.add(x.shape)
        return self.last


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_what_is_only_kept_is_no_obstacle(path, run_eagerly):
    model = Busy()
    model.compile("sgd", "mse", run_eagerly=run_eagerly)
    model.past = model.fit(X, Y, verbose=0)
    model.report, model.token, model.data = lambda text: None, object(), np.ones(10**6)
    model.second_optimizer, model.dense.kernel_initializer = optimizers.Adam(), lambda s: 0
    before = model.calls, len(model.outputs_so_far), list(model.recent)
    model.save(path)
    assert (model.calls, len(model.outputs_so_far), list(model.recent)) == before
    assert path.stat().st_size < 10**5
    survives(model, path, Busy)


SHARED_STREAM = np.random.default_rng(0)


class Projected(nn.Model):
    def __init__(self):
        super().__init__()
        self.fixed = SHARED_STREAM.normal(size=3) + np.random.rand(3) + random.random()
        self.noise, self.dense = al.random.normal((3,)), nn.Dense(2)

    def call(self, x):
        return self.dense(x * self.fixed + self.noise)


def test_a_save_leaves_random_streams_and_names_alone(path):
    def what_follows(act):
        SHARED_STREAM.bit_generator.state = start
        for module in random, np.random, al.random:
            module.seed(0)
        first = int(nn.Dense(1).name.removeprefix("dense_"))
        act()
        draws = SHARED_STREAM.random(), random.random(), np.random.rand(), al.random.normal().item()
        return draws, int(nn.Dense(1).name.removeprefix("dense_")) - first

    model, start = Projected(), SHARED_STREAM.bit_generator.state
    model(X)
    assert what_follows(lambda: model.save(path)) == what_follows(lambda: None)
    survives(model, path, Projected)  # With the random numbers that its constructor drew.


def test_a_save_makes_no_second_set_of_weights(path, monkeypatch):
    model = chain(nn.Dense(1000), nn.Dense(1000), shape=(1000,))
    model.layers[0].kernel = model.layers[1].kernel
    monkeypatch.setattr("autograd_lab.nn.saving.file.write", lambda *args: None)
    tracemalloc.start()
    try:
        model.save(path)
        assert tracemalloc.get_traced_memory()[1] < 10**6  # One kernel takes four times that.
    finally:
        tracemalloc.stop()


def test_a_save_does_not_touch_what_a_constructor_borrows(path):
    base, defaults = nn.Dense(3, dtype="mixed_float16"), types.SimpleNamespace(gain=1.0)

    class Borrower(nn.Model):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.options = base, base, defaults

        def call(self, x):
            return self.options.gain * self.second(self.first(x))

    model, policy = Borrower(), base.dtype_policy
    model.second, model.options = nn.Dense(3, "tanh"), types.SimpleNamespace(gain=3.0)
    model(X)
    model.save(path)
    assert base.dtype_policy is policy
    survives(model, path, Borrower)
    assert (base.activation, defaults.gain) == (nn.activations.linear, 1)


def test_a_save_while_fine_tuning_does_not_freeze_the_base_again(path):
    base = chain(nn.Dense(3), shape=(3,))
    pretrained = base.get_weights()

    class Transfer(nn.Model):
        def __init__(self):
            super().__init__()
            self.base, self.head = base, nn.Dense(3)
            base.set_weights(pretrained)
            base.trainable = False

        def call(self, x):
            return self.head(self.base(x))

    model = Transfer()
    model.trainable = True
    model.compile("sgd", "mse")
    model.fit(X, Y, verbose=0)
    tuned = model(X)
    model.save(path)
    assert len(model.trainable_variables) == 4
    np.testing.assert_array_equal(model(X), tuned)
    np.testing.assert_array_equal(nn.load_model(path, {"Transfer": Transfer})(X), tuned)


def test_a_function_that_was_put_in_later_is_asked_for(path):
    def cube(x):
        return x**3

    model = net()
    model.blocks[0].squash = cube
    survives(model, path, Net, cube)
    with pytest.raises(ValueError, match="'cube' is your own code"):
        nn.load_model(path, {"Net": Net})


def test_a_setting_that_only_a_train_step_reads(path):
    class Weighted(Net):
        def __init__(self):
            super().__init__()
            self.weight, self.penalty = 1.0, anp.abs

        def compute_loss(self, x, y, y_pred, sample_weight=None):
            return self.weight * anp.mean(self.penalty(y - y_pred))

    def quartic(x):
        return x**4

    model = Weighted()
    model(X)
    model.compile("sgd", run_eagerly=True)
    model.weight, model.penalty = 0.25, quartic
    survives(model, path, Weighted, quartic)


def test_what_compile_was_given_is_saved_as_training_uses_it(path):
    model, weights = chain(nn.Dense(3, "sigmoid"), shape=(3,)), [2.0]
    model.compile("sgd", "mse", ["binary_accuracy", nn.metrics.Precision], loss_weights=weights)
    model.evaluate(X, Y > 0, verbose=0)
    weights[0] = 9.0
    model.save(path)
    assert nn.load_model(path).evaluate(X, Y > 0, verbose=0) == model.evaluate(X, Y > 0, verbose=0)
    path.unlink()
    model.compile("sgd", "mse", [nn.metrics.BinaryAccuracy])
    model.evaluate(X, Y > 0, verbose=0)
    model.metrics[1].threshold = 0.9
    refused(model, path, "'binary_accuracy'.*Compile again")


def test_a_step_that_was_replaced_on_the_instance_is_refused(path):
    model = net()
    model.train_step = model.test_step
    refused(model, path, "`train_step`")


def test_an_argument_that_would_come_back_as_something_else_is_refused(path):
    Mode = enum.StrEnum("Mode", "UP DOWN")

    class Signed(nn.Layer):
        def __init__(self, mode):
            super().__init__()
            self.mode = mode

        def call(self, x):
            return x if self.mode is Mode.UP else -x

    refused(chain(Signed(Mode.UP), shape=(3,)), path, "mode`.*Mode")


def test_a_class_that_counts_its_instances(path):
    class Numbered(nn.Layer):
        count = 0

        def __init__(self):
            super().__init__()
            self.number = Numbered.count = Numbered.count + 1

        def call(self, x):
            return self.number * x

    model = chain(Numbered(), Numbered(), shape=(3,))
    model.save(path)
    assert Numbered.count == 2
    np.testing.assert_array_equal(nn.load_model(path, {"Numbered": Numbered})(X), 2 * X)


def test_what_matters_and_cannot_be_written_is_refused(path):
    class Shift:
        shift = 4.0

    model = net()
    model.options = Shift()
    refused(model, path, "`options`.*Shift")

    model = net()
    model.blocks[0].squash = lambda x: model.blocks[1](x)
    refused(model, path, r"`blocks\.0\.squash`.*holds a layer")

    model = net()
    model.head = al.remat(model.head)
    refused(model, path, "`head`.*transformed layer")


def test_weights_that_only_a_closure_holds_are_not_dropped(path):
    class Hidden(nn.Model):
        def __init__(self):
            super().__init__()
            dense = nn.Dense(3)
            self.apply = lambda x: dense(x)

        def call(self, x):
            return self.apply(x)

    model = Hidden()
    model(X)
    refused(model, path, "`apply`.*holds a layer")


def test_a_model_that_its_config_cannot_make_still_saves_its_weights(path):
    class Forgetful(nn.Model):
        def __init__(self, units):
            super().__init__()
            self.dense = nn.Dense(units)

        def call(self, x):
            return self.dense(x)

        def get_config(self):
            return {}

    model, other = Forgetful(2), Forgetful(2)
    model(X), other(X)
    refused(model, path, "units")
    model.compile("sgd", "mse")
    checkpoint = nn.callbacks.ModelCheckpoint(path, save_weights_only=True)
    model.fit(X, Y[:, :2], verbose=0, callbacks=[checkpoint])
    other.load_weights(path)
    assert_same_weights(model, other)
    with pytest.raises(ValueError, match="only weights"):
        nn.load_model(path)


def test_classes_of_one_name_must_be_alike(path):
    def applying(function):
        class Step(nn.Layer):
            def call(self, x):
                return function(x)

        return Step

    first = applying(anp.sin)
    refused(chain(first(), applying(anp.cos)(), shape=(3,)), path, "both called 'Step'")
    survives(chain(first(), applying(anp.sin)(), shape=(3,)), path, first)  # A cell run again.


def test_a_named_tuple_keeps_its_fields(path):
    Line = collections.namedtuple("Line", "slope intercept")

    class Straight(nn.Layer):
        def __init__(self, line):
            super().__init__()
            self.line = line

        def call(self, x):
            return self.line.slope * x + self.line.intercept

    survives(chain(Straight(Line(3.0, -1.0)), shape=(3,)), path, Straight, Line)


def test_array_functions_need_no_custom_objects(path):
    norm = nn.Lambda(anp.linalg.norm, {"axis": -1})
    survives(chain(nn.Dense(2, anp.abs), nn.Activation(anp.arctan), norm, shape=(3,)), path)


class Retriever(Net):
    def __init__(self):
        super().__init__()
        self.bank = self.names = None

    def search(self):
        return self.bank.sum(), self.names


def test_what_only_another_method_reads_is_saved_or_else_named(path):
    model = Retriever()
    model(X)
    model.bank, model.names, model.unread = np.ones(5000), {"a", "b"}, np.ones(10**6)
    with pytest.warns(UserWarning, match="`names` is not saved"):
        assert survives(model, path, Retriever).search() == (5000, None)
    assert path.stat().st_size < 10**5


def penalty_of(model):
    return model.penalty or anp.abs


class OwnLoss(Net):
    def __init__(self):
        super().__init__()
        self.penalty, self.log, self.table = None, None, pd.Series([1.0])

    def compute_loss(self, x, y, y_pred, sample_weight=None):
        if self.log:
            self.log.debug("A step")
        return self.table.iloc[0] * anp.mean(penalty_of(self)(y - y_pred))


def test_what_a_step_reads_through_a_helper_is_kept_and_its_table_is_watched(path):
    def quartic(x):
        return x**4

    model = OwnLoss()
    model(X)
    model.compile("sgd", run_eagerly=True)
    model.penalty, model.log = quartic, logging.getLogger("steps")
    survives(model, path, OwnLoss, quartic)
    path.unlink()
    model.table.iloc[0] = 2.0
    refused(model, path, "`table`.*Series")


def test_a_loss_that_was_given_one_of_the_layers_still_shares_it(path):
    class Decayed(Power):
        layer = None

        def call(self, y_true, y_pred):
            return super().call(y_true, y_pred) + anp.sum(self.layer.kernel**2)

    model, loss = net(), Decayed()
    loss.layer = model.head
    model.compile("sgd", loss, run_eagerly=True)
    survives(model, path, Net, Decayed)
    assert nn.load_model(path, {"Net": Net}, compile=False).optimizer is None


def test_the_number_of_trial_loads_does_not_grow_with_the_blocks(path):
    made = []

    class Masked(nn.Layer):
        def __init__(self):
            super().__init__()
            self.mask = np.ones(5000, "float32")

        def call(self, x):
            return x * self.mask[:3]

    class Deep(nn.Sequential):
        def __init__(self, depth):
            super().__init__([nn.Input((3,)), *(Masked() for _ in range(depth))])
            made.append(depth)

    for depth in 2, 12:
        model = Deep(depth)
        for layer in model.layers:
            layer.mask = 2 * layer.mask
        np.testing.assert_array_equal(survives(model, path, Deep)(X), 2**depth * X)
    assert made.count(2) == made.count(12)


# Files of version 2


class Pinned(nn.Model):
    """The class of format-2.safetensors, so it must stay as it is."""

    def __init__(self):
        super().__init__()
        self.gain, self.note = 1.0, "new"
        self.blocks, self.head = [nn.Dense(3, "tanh"), nn.Dense(3)], nn.Dense(3)

    def call(self, x):
        for block in self.blocks:
            x = block(x)
        return self.gain * self.head(x)


def test_a_file_of_format_2_still_loads_and_trains():
    """Never write this file again: it stands for the files that users already have."""
    arrays = safetensors.numpy.load_file(FORMAT_2)
    model = nn.load_model(FORMAT_2, {"Pinned": Pinned, "Power": Power})

    def dense(x, kernel, bias):
        return x @ arrays[f"weights/{kernel}"] + arrays[f"weights/{bias}"]

    hidden = np.tanh(dense(X, "blocks/0/kernel", "blocks/0/bias"))
    hidden = dense(hidden, "blocks/0/kernel", "blocks/1/bias")  # The kernels are tied.
    expected = 2.5 * dense(np.maximum(hidden, 0), "head/kernel", "head/bias")
    np.testing.assert_allclose(model(X), expected, atol=1e-5)
    assert model.blocks[1].kernel is model.blocks[0].kernel
    assert (model.offset.item(), hasattr(model, "note")) == (7, False)
    assert [name for name in vars(model) if name in ("head", "blocks")] == ["head", "blocks"]
    assert isinstance(model.stream, al.random.Generator)
    loss = model.fit(X, Y[:, :2], verbose=0).history["loss"]
    np.testing.assert_allclose(loss, np.mean((expected - Y[:, :2]) ** 4), rtol=1e-4)
    assert model.optimizer.iterations.item() == 3


Color = enum.Enum("Color", "RED")


def change(at, kind, value=None):
    return {"at": ["model", *at], "kind": kind, "value": value}


@pytest.mark.parametrize(
    "changes, is_refused",
    [
        ([change(["__class__", "call"], "set", 0)], True),
        ([change(["dense", "activation", "__globals__", "relu"], "set", 0)], True),
        ([change(["module", "gain"], "set", 0)], True),
        ([change(["module"], "build")], True),
        ([change(["color", "_value_"], "set", 0)], True),
        ([change(["options", "teacher", "units"], "set", 0)], True),
        ([change(["options", "teacher"], "build", [[[1, 3]], {}])], True),
        ([change(["shared"], "order", ["first"])], True),
        ([change(["dense", "activation"], "share", ["model", "run"])], True),
        ([change(["dense"], "set", {"class_name": "eval", "config": {}})], True),
        ([change(["dense", "call"], "set", {"$": "function", "value": "os.system"})], True),
        ([change(["dense"], "run", "print()")], True),
        ([change(["shared", "first"], "set", 0), change(["shared"], "keys", {"new": None})], False),
        ([change(["options", "gain"], "delete")], False),
    ],
)
def test_an_edited_change_runs_nothing_and_alters_only_the_model(path, changes, is_refused):
    module, teacher, calls = types.ModuleType("library"), nn.Dense(2), []
    shared, options = {"first": 1, "second": 2}, types.SimpleNamespace(gain=1, teacher=teacher)

    class Connected(nn.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.module, self.color = nn.Dense(3), module, Color.RED
            self.shared, self.options, self.run = shared, options, calls.append

    def outside():
        owners = vars(module), vars(teacher), vars(Color.RED), vars(options), shared
        return [list(each.items()) for each in owners], list(calls)

    Connected().save(path)
    with safetensors.safe_open(path, "numpy") as opened:
        metadata, before = opened.metadata(), outside()
    description = json.dumps(json.loads(metadata["description"]) | {"changes": changes})
    safetensors.numpy.save_file({}, path, metadata | {"description": description})
    with pytest.raises(ValueError, match="Cannot load") if is_refused else contextlib.nullcontext():
        nn.load_model(path, {"Connected": Connected})
    assert outside() == before


# Adding and removing layers


@pytest.mark.parametrize("start", [[nn.Input((3,))], []], ids=["input", "no_input"])
def test_pop_takes_off_the_last_layer(path, start):
    first, last = nn.Dense(4), nn.Dense(2)
    model = nn.Sequential([*start, first, last])
    model.predict(X, verbose=0)
    assert model.pop() is last
    kernel, bias = first.get_weights()
    np.testing.assert_allclose(model.predict(X, verbose=0), X @ kernel + bias, atol=1e-6)
    model.add(nn.Dense(3))
    model(X)
    model.compile("sgd", "mse")
    assert survives(model, path).layers[1].kernel.shape == (4, 3)
    model.pop(), model.pop()
    with pytest.raises(TypeError, match="no layer to pop"):
        model.pop()


def test_a_subclass_of_sequential_keeps_what_was_popped_and_added(path):
    class Stack(nn.Sequential):
        def __init__(self):
            super().__init__([nn.Input((3,)), nn.Dense(4), nn.Dense(2)])

    model = Stack()
    model.pop()
    assert survives(model, path, Stack).output.shape == (None, 4)
    model.add(nn.Dense(5))
    assert survives(model, path, Stack).output.shape == (None, 5)


@pytest.mark.parametrize(
    "change",
    [
        lambda layers: layers.pop(),
        lambda layers: layers.append(nn.Dense(1)),
        lambda layers: layers.insert(0, nn.Dense(1)),
        lambda layers: layers.reverse(),
        lambda layers: layers.__setitem__(0, nn.Dense(1)),
        lambda layers: layers.__delitem__(0),
    ],
)
def test_changing_the_list_of_layers_says_that_the_model_stays(change):
    model = chain(nn.Dense(2), nn.Dense(1))
    layers, expected = model.layers, list(model.layers)
    with pytest.warns(UserWarning, match="changes the list and not the model"):
        change(layers)
    assert layers != expected == model.layers


def test_a_class_of_layers_is_freed_with_its_last_instance(path):
    def use():
        class Negated(nn.Dense):
            def call(self, x):
                return -super().call(x)

        model = chain(Negated(3), shape=(3,))
        model.compile("sgd", "mse")
        model.fit(X, Y, verbose=0)
        survives(model, path, Negated)
        return weakref.ref(Negated)

    reference = use()
    gc.collect()
    assert reference() is None


# Paths


@pytest.mark.parametrize("ending", ["/", "/.", "/.."])
def test_a_path_that_names_a_folder_is_refused(tmp_path, ending):
    (tmp_path / "notes").write_text("mine")
    for name in "notes", "new":
        with pytest.raises(IsADirectoryError, match="name a file"):
            chain(nn.Dense(1)).save(f"{tmp_path / name}{ending}")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("notes", "mine")]


def test_a_save_clears_up_after_one_that_was_killed(path):
    abandoned = [".0123456789abcdef.part", ".saving-0a1b2c.tmp"]
    in_progress, users_own = ".fedcba9876543210.part", ".thesis.part"
    for name in *abandoned, in_progress, users_own:
        path.with_name(name).touch()
    for name in *abandoned, users_own:
        os.utime(path.with_name(name), (time.time() - 86400,) * 2)
    chain(nn.Dense(1)).save(path)
    assert {p.name for p in path.parent.iterdir()} == {path.name, in_progress, users_own}

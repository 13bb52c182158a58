"""Whatever is changed between steps, and however, a compiled `fit` gives what an eager one does."""

import argparse
import dataclasses
import os
import random
import sys
import sysconfig
import types

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import compiler, nn, optimizers

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(10, 3)).astype("float32"), RNG.integers(0, 2, (10, 1)).astype("float32")


@dataclasses.dataclass
class Config:
    by_asdict: float = 1.0


class Knobs(nn.Layer):
    of_the_class = 1.0

    def __init__(self):
        super().__init__()
        self._hidden, self.config = 1.0, Config()
        self.space, self.arguments = types.SimpleNamespace(k=1.0), argparse.Namespace(k1=1.0)
        self.nested, self.table, self.names = {"a": [1.0]}, np.ones(4, "float32"), set()

    def set_hidden(self, value):
        self._hidden = value

    def call(self, x):
        gain = self._hidden * self.of_the_class * dataclasses.asdict(self.config)["by_asdict"]
        gain *= vars(self.space)["k"] * getattr(self.arguments, f"k{1}") * self.nested["a"][-1]
        gain *= getattr(self, "new", 1.0) * (1 + len(self.names) / 8)
        return x * gain * self.table


class Run:
    def __init__(self, run_eagerly):
        al.random.seed(0)
        self.knobs = type("Knobs", (Knobs,), {"__module__": __name__})()
        self.penalty, self.dropout = nn.regularizers.L2(0.01), nn.Dropout(0.0)
        self.dense = nn.Dense(4, "tanh", kernel_regularizer=self.penalty)
        self.norm = nn.BatchNormalization()
        self.loss = nn.losses.BinaryCrossentropy()
        self.schedule = optimizers.schedules.ExponentialDecay(0.1, 100, 0.5)
        layers = [self.dense, self.norm, self.knobs, self.dropout, nn.Dense(1, "sigmoid")]
        self.model = nn.Sequential(layers)
        self.optimizer = optimizers.SGD(self.schedule, momentum=0.5)
        self.model.compile(self.optimizer, self.loss, run_eagerly=run_eagerly)


CHANGES = {
    "a setter": lambda run, k: run.knobs.set_hidden(k),
    "the class": lambda run, k: setattr(type(run.knobs), "of_the_class", k),
    "asdict": lambda run, k: setattr(run.knobs.config, "by_asdict", k),
    "a new config": lambda run, k: setattr(run.knobs, "config", Config(k)),
    "vars": lambda run, k: setattr(run.knobs.space, "k", k),
    "getattr": lambda run, k: setattr(run.knobs.arguments, "k1", k),
    "a new attribute": lambda run, k: setattr(run.knobs, "new", k),
    "an append": lambda run, k: run.knobs.nested["a"].append(k),
    "a set": lambda run, k: run.knobs.names.add(k),
    "an array": lambda run, k: run.knobs.table.fill(k),
    "the loss": lambda run, k: setattr(run.loss, "label_smoothing", k / 2),
    "the regularizer": lambda run, k: setattr(run.penalty, "l2", k),
    "the schedule": lambda run, k: setattr(run.schedule, "initial_learning_rate", k / 20),
    "the optimizer": lambda run, k: setattr(run.optimizer, "momentum", k / 2),
    "clipping": lambda run, k: setattr(run.optimizer, "clipvalue", k / 100),
    "dropout": lambda run, k: setattr(run.dropout, "rate", k / 4),
    "an epsilon": lambda run, k: setattr(run.norm, "epsilon", k),
    "an activation": lambda run, k: setattr(run.dense, "activation", lambda x: k * x),
    "trainable": lambda run, k: setattr(run.dense, "trainable", not run.dense.trainable),
}


@pytest.fixture(autouse=True)
def quick_to_compile(monkeypatch):
    monkeypatch.setenv("AUTOGRAD_LAB_BACKEND", "numpy")


def train(run_eagerly, plan):
    """`plan` has a change, or None, for each moment at which the user's code runs."""
    run, moments = Run(run_eagerly), iter(plan)

    def change(*_):
        if planned := next(moments, None):
            CHANGES[planned[0]](run, planned[1])

    def batches():
        for start in 0, 4, 8:
            change()
            yield X[start : start + 4], Y[start : start + 4]

    options = {"verbose": 0, "batch_size": 4, "shuffle": False}
    run.model.fit(X, Y, **options)
    change()
    run.model.fit(
        X, Y, epochs=2, callbacks=[nn.callbacks.LambdaCallback(on_epoch_end=change)], **options
    )
    run.model.fit(
        X, Y, callbacks=[nn.callbacks.LambdaCallback(on_train_batch_end=change)], **options
    )
    run.model.fit(batches(), verbose=0)
    change()
    return [run.model.evaluate(X, Y, verbose=0), *run.model.get_weights()]


def assert_as_eager(plan):
    for compiled, eager in zip(train(False, plan), train(True, plan), strict=True):
        np.testing.assert_allclose(compiled, eager, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", CHANGES)
def test_each_change_is_followed_and_matters(name):
    plan = [None, (name, 1.5)]
    assert_as_eager(plan)
    assert train(True, plan)[0] != pytest.approx(train(True, [])[0], rel=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_random_changes_between_steps(seed):
    rng = random.Random(seed)
    assert_as_eager(
        [rng.choice([None, (rng.choice(list(CHANGES)), rng.uniform(0.5, 1.5))]) for _ in range(10)]
    )


def test_a_change_that_makes_no_difference_compiles_nothing(monkeypatch):
    run, compiled = Run(run_eagerly=False), []
    run.model.fit(X, Y, verbose=0)
    monkeypatch.setattr(compiler, "NumpyExecutable", compiled.append)
    for note in range(3):
        run.knobs.note, run.penalty.l2 = note, float("0.01")
        run.model.fit(X, Y, epochs=2, verbose=0)
    assert not compiled


def test_jit_follows_the_environment_long_lists_and_tables(monkeypatch):
    pandas = pytest.importorskip("pandas")
    monkeypatch.setenv("GAIN", "1")
    long, table = [1.0] * 5000, pandas.DataFrame({"gain": [1.0]})
    amplify = al.jit(lambda x: x * float(os.environ["GAIN"]) * long[-1] * table["gain"][0])
    assert amplify(1.0) == 1
    monkeypatch.setenv("GAIN", "2")
    assert amplify(1.0) == 2
    long[-1] = 3.0
    assert amplify(1.0) == 6
    table.loc[0, "gain"] = 5.0
    assert amplify(1.0) == 30


def test_a_setting_of_an_installed_layer_that_matters_only_later(monkeypatch):
    package = types.ModuleType("gates")
    package.__file__ = os.path.join(sysconfig.get_path("purelib"), "gates.py")
    monkeypatch.setitem(sys.modules, "gates", package)
    source = "class Gate(Layer):\n def call(self, x): return x * (2 if self.age > 2 else 1)"
    package.Layer = nn.Layer
    exec(compile(source, package.__file__, "exec"), vars(package))
    gate = package.Gate()
    model = nn.Sequential([gate])
    for gate.age, factor in enumerate([1, 1, 1, 2]):
        np.testing.assert_array_equal(model.predict(X, verbose=0), factor * X)


def test_a_loss_may_read_the_history():
    model = nn.Sequential([nn.Input((1,)), nn.Dense(1)])
    model.compile("sgd", lambda y, p: 0 * p + len(model.history.epoch if model.history else ()))
    ones = np.ones((2, 1))
    assert model.fit(ones, ones, epochs=3, verbose=0).history["loss"] == [0, 1, 2]

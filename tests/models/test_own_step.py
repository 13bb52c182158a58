"""A user's copy of the default `train_step` behaves as the default does."""

import inspect
import re
import textwrap

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import distribute, nn, optimizers, precision, widgets

SOURCE = textwrap.dedent(inspect.getsource(nn.Model.train_step))
X, Y = np.split(np.random.default_rng(0).normal(size=(21, 4)).astype("float32"), [3], axis=1)


def copied():
    names = {"__name__": "users", "unpack_x_y_sample_weight": nn.unpack_x_y_sample_weight}
    exec("from __future__ import annotations\n" + SOURCE, names)
    return type("Copy", (nn.Sequential,), {"train_step": names["train_step"]})


class Recorder(nn.callbacks.Callback):
    def __init__(self):
        self.steps = []

    @staticmethod
    def summarize_gradients(pairs):
        return pairs[0][0]

    def on_train_step(self, step):
        self.steps.append(step)


def fitted(kind, *callbacks, replicas=1, eagerly=False):
    al.random.seed(0)
    strategy = distribute.MirroredStrategy(replicas) if replicas > 1 else distribute.get_strategy()
    with strategy.scope(), precision.policy_scope("mixed_float16"):
        model = kind([nn.Input((3,)), nn.Dense(4, "tanh"), nn.Dense(1)])
        scale = precision.DynamicLossScale(2**20)
        optimizer = optimizers.LossScaleOptimizer(optimizers.Adam(), scale)
        model.compile(optimizer, "mse", ["mae"], run_eagerly=eagerly)
    model.fit(X, Y, batch_size=8, epochs=4, callbacks=callbacks, verbose=0)
    return model


def test_the_default_step_uses_no_private_name():
    assert not re.search(r"\b_\w", SOURCE)


@pytest.mark.parametrize("options", [{}, {"eagerly": True}, {"replicas": 2}], ids=str)
def test_a_copy_scales_skips_and_reports_as_the_default_does(options):
    def run(kind):
        recorder = Recorder()
        model = fitted(kind, recorder, **options)
        steps = [(s.loss, s.scale, s.skipped, s.summary.numpy()) for s in recorder.steps]
        assert {skipped for _, _, skipped, _ in steps} == {True, False}
        return steps, model.history.history, model.get_weights()

    np.testing.assert_equal(run(copied()), run(nn.Sequential))


def test_the_monitor_sees_a_copys_overflows():
    monitor, recorder = widgets.TrainingMonitor(), Recorder()
    fitted(copied(), monitor, recorder)
    skipped = [number for number, step in enumerate(recorder.steps) if step.skipped]
    assert monitor.timeline.overflows == skipped != []
    assert list(monitor.timeline._overflows) == skipped


def test_a_step_that_minimizes_another_loss_is_not_offered_for_replay():
    class Other(nn.Sequential):
        def train_step(self, data):
            loss = self.optimizer.minimize(lambda: self(data[0]).sum(), self.trainable_variables)
            return {"loss": loss}

    recorder = Recorder()
    fitted(Other, recorder)
    assert {(step.summary, step.scale) for step in recorder.steps} == {(None, 1.0)}

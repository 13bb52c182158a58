import csv

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision
from autograd_lab.nn import callbacks
from autograd_lab.testing.layers import MultiplyLayer
from tests.models.support import chain, mean_prediction, random_array


def overshooting():
    """Training moves v from 1 by -0.25 each epoch. Validation wants 0.5."""
    model = chain(MultiplyLayer())
    model.compile(optimizers.SGD(0.25), "mae")
    return model, lambda *given, epochs=8, **options: model.fit(
        [1], [-9], None, epochs, 0, given, validation_data=([1], [0.5]), **options
    )


def test_hooks_come_in_order():
    events = []
    names = "train_begin epoch_begin train_batch_begin train_batch_end "
    names += "test_begin test_end epoch_end train_end"
    hooks = {f"on_{name}": lambda *_, name=name: events.append(name) for name in names.split()}
    overshooting()[1](callbacks.LambdaCallback(**hooks), epochs=1)
    assert events == names.split()


@pytest.mark.parametrize("restore, v", [(False, 0), (True, 0.5)])
def test_early_stopping(restore, v):
    model, fit = overshooting()
    history = fit(callbacks.EarlyStopping(patience=2, restore_best_weights=restore))
    assert history["val_loss"] == [0.25, 0, 0.25, 0.5]
    assert model.weights[0].item() == v


def test_epochs_without_validation_do_not_count_against_patience():
    assert overshooting()[1](callbacks.EarlyStopping(), validation_freq=2)["val_loss"] == [0, 0.5]


def test_learning_rates():
    plateau = callbacks.ReduceLROnPlateau(factor=0.5, patience=2, min_lr=0.1)
    assert overshooting()[1](plateau)["learning_rate"] == [0.25] * 4 + [0.125] * 2 + [0.1] * 2
    model, fit = overshooting()
    fit(callbacks.LearningRateScheduler(lambda epoch, rate: 2 * rate), epochs=2)
    assert model.weights[0].item() == 1 - 0.5 - 1
    model.compile(optimizers.SGD(lambda step: 0.1), "mae")
    with pytest.raises(ValueError, match="already follows a schedule"):
        fit(callbacks.LearningRateScheduler(lambda epoch: 1.0))


def test_checkpoints_and_a_csv_log(tmp_path):
    checkpoint = callbacks.ModelCheckpoint(
        tmp_path / "best" / "{epoch}.safetensors", save_best_only=True
    )
    overshooting()[1](
        checkpoint, callbacks.CSVLogger(tmp_path / "log.csv"), epochs=4, validation_freq=2
    )
    assert [path.name for path in (tmp_path / "best").iterdir()] == ["2.safetensors"]
    assert nn.load_model(tmp_path / "best" / "2.safetensors").weights[0].item() == 0.5
    rows = list(csv.reader((tmp_path / "log.csv").read_text().splitlines()))
    assert rows[:3] == [["epoch", "loss", "val_loss"], ["0", "10.0", ""], ["1", "9.75", "0.0"]]


def test_terminate_on_nan(capsys):
    model = chain(MultiplyLayer(), nn.Lambda(anp.sqrt))
    model.compile(optimizers.SGD(4.0), mean_prediction)
    history = model.fit([1] * 5, None, 1, 3, 0, [callbacks.TerminateOnNaN()])
    assert (history.epoch, model.optimizer.iterations.item()) == ([0], 2)
    assert "batch 1" in capsys.readouterr().out


def test_a_callback_may_evaluate_in_the_middle_of_an_epoch():
    model = chain(MultiplyLayer())
    model.compile(optimizers.SGD(0.0), "mae")
    peek = callbacks.LambdaCallback(on_batch_end=lambda *_: model.evaluate([100], [0]))
    assert model.fit([1, 3], [0, 0], 1, callbacks=[peek], verbose=0)["loss"] == [2]


class Steps(callbacks.Callback):
    def __init__(self):
        self.steps = []

    @staticmethod
    def summarize_gradients(pairs):
        return {variable.name: anp.sum(gradient) for gradient, variable in pairs}

    def on_train_step(self, step):
        self.steps.append(step)


def test_each_step_reports_its_unscaled_gradients_and_whether_it_was_skipped(strategy, run_eagerly):
    policy = precision.Policy("mixed_float16", precision.DynamicLossScale(1024))
    model, watcher = chain(MultiplyLayer(dtype=policy, name="m")), Steps()
    model.compile(optimizers.SGD(0.0, clipvalue=1), mean_prediction, run_eagerly=run_eagerly)
    model.fit([0, 128], epochs=2, callbacks=[watcher], verbose=0)
    found = [(s.loss, s.scale, s.skipped, s.summary["m/v"].item()) for s in watcher.steps]
    assert found == [(64, 1024, True, np.inf), (64, 512, False, 64)]


def test_a_step_can_be_replayed_later_without_a_trace(run_eagerly):
    model, watcher = (
        nn.Sequential([nn.Dense(8), nn.BatchNormalization(), nn.Dropout(0.5), nn.Dense(1)]),
        Steps(),
    )
    model.compile(optimizers.Adam(0.1), "mse", run_eagerly=run_eagerly)
    model.fit(random_array(12, 3), random_array(12), 4, callbacks=[watcher], verbose=0)
    weights = model.get_weights()
    al.random.seed(1)
    for step in watcher.steps:
        with step.rewound():
            assert step.loss_fn().item() == pytest.approx(step.loss, rel=1e-5)
    np.testing.assert_equal(model.get_weights(), weights)
    assert al.random.normal().item() == al.random.Generator(1).normal().item()

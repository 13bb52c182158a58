"""The loops of `fit`, `evaluate` and `predict`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.base.settings import SETTINGS, using
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.data.dataset import whole_number
from autograd_lab.engine import LEVEL
from autograd_lab.engine.journal import swap_in
from autograd_lab.nn.callback import Callback, CallbackList, Logs, Step, as_numbers
from autograd_lab.nn.config import Identifier
from autograd_lab.nn.context import IN_LAYER
from autograd_lab.nn.history import History
from autograd_lab.nn.training.feeding import Feed, count_rows, unpack_x_y_sample_weight
from autograd_lab.nn.training.progress import progress_for
from autograd_lab.nn.training.running import Runner, replayed_variables, step_scalars
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.optimizers.base import STEP_REPORTS


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Ctrl-C can land inside the exit of a `with` block, and leave a setting or a tape on."""
    level, listeners = LEVEL.value, LEVEL.value.listeners
    before = {each: each.value for each in (*SETTINGS, LEVEL, IN_LAYER, STEP_REPORTS)}
    try:
        with using({}):  # It exits for any inner block that could not.
            yield
    except KeyboardInterrupt:
        level.listeners = listeners
        for each, value in before.items():
            each.value = value
        raise


@_interruptible()
def fit(
    runner: Runner,
    feed: Feed,
    validation: Feed | None,
    validation_freq: int,
    initial_epoch: int,
    epochs: int,
    given: Sequence[Callback | Identifier] | None,
    verbose: int | str,
) -> History:
    numbers = range(whole_number("initial_epoch", initial_epoch), whole_number("epochs", epochs))
    whole_number("validation_freq", validation_freq, least=1)
    model, history = runner.model, History()
    params = {"epochs": epochs, "steps": feed.steps, "verbose": verbose}
    params["validates"] = validation is not None
    callbacks = CallbackList(given, history)
    progress = progress_for(model, "fit", verbose, feed.steps, numbers)
    runner.prepare(feed)
    model.history, model.stop_training, logs = history, False, {}

    with model._randomness.in_use(model.distribute_strategy), callbacks, progress:
        callbacks.begin(model, params)
        train = _train_function(runner, callbacks.overriding("on_train_step"))
        before_batch = callbacks.hooks("on_train_batch_begin")
        after_batch = callbacks.hooks("on_train_batch_end")
        callbacks.tell("on_train_begin", {})
        for epoch in numbers:
            _reset_metrics(model)
            callbacks.tell("on_epoch_begin", epoch, {})
            for batch, data in enumerate(feed.epoch()):
                for hook in before_batch:
                    hook(batch, {})
                logs = train(data)
                for hook in after_batch:
                    hook(batch, as_numbers(logs))
                progress.step(logs)
                if model.stop_training:
                    break
            logs = as_numbers(logs)
            if validation is not None and (epoch + 1) % validation_freq == 0:
                callbacks.tell("on_test_begin", {})
                results = evaluate(runner, validation, verbose=0)
                callbacks.tell("on_test_end", results)
                logs |= {f"val_{name}": value for name, value in results.items()}
            callbacks.tell("on_epoch_end", epoch, logs)
            progress.end_epoch(logs)
            if model.stop_training:
                break
        callbacks.tell("on_train_end", logs)
    return history


def _train_function(runner: Runner, watchers: list[Callback]) -> Callable[[PyTree], Logs]:
    """Takes a step, and shows it to the callbacks that want to see each one."""
    model = runner.model
    if not watchers:
        return lambda data: runner.train(data)[0]
    summarizers = tuple(watcher.summarize_gradients for watcher in watchers)
    variables = replayed_variables(model)

    def train(data: PyTree) -> Logs:
        before = variables, [variable.array for variable in variables]
        logs, extras = runner.train(data, summarizers)
        if extras is None:  # The user's own `train_step` does not show its gradients.
            extras = step_scalars(logs.get("loss", math.nan), 1.0, True), *[None] * len(watchers)
        batch = unpack_x_y_sample_weight(data)
        for place, watcher in enumerate(watchers, 1):
            watcher.on_train_step(Step(model, batch, before, extras[0], extras[place]))
        return logs

    return train


@_interruptible()
def train_once(runner: Runner, feed: Feed) -> Logs:
    model = runner.model
    runner.prepare(feed)
    _reset_metrics(model)
    with model._randomness.in_use(model.distribute_strategy):
        return as_numbers(runner.train(feed.sample())[0])


@_interruptible()
def evaluate(runner: Runner, feed: Feed, verbose: int | str) -> Logs:
    model = runner.model
    with progress_for(model, "evaluate", verbose, feed.steps) as progress, _separate_metrics(model):
        for data in feed.epoch():
            logs = runner.test(data)
            progress.step(logs)
        logs = as_numbers(logs)
        progress.end_epoch(logs)
    return logs


@_interruptible()
def predict(runner: Runner, feed: Feed, verbose: int | str) -> PyTree:
    batches = []
    with progress_for(runner.model, "predict", verbose, feed.steps) as progress:
        for data in feed.epoch():
            outputs, structure = flatten(runner.predict(data))
            for output in outputs:
                if output.shape[:1] != (count_rows(data),):
                    raise located(
                        ValueError,
                        f"`predict` joins outputs that have a row for each example, but a batch "
                        f"of {count_rows(data)} gave shape {output.shape}. Call model(x) instead.",
                    )
            batches.append([output.numpy() for output in outputs])
            progress.step({})
    return structure.build(np.concatenate(column) for column in zip(*batches, strict=True))


def _reset_metrics(model: Trainer) -> None:
    for metric in model.metrics:
        metric.reset_state()


@contextlib.contextmanager
def _separate_metrics(model: Trainer) -> Iterator[None]:
    """A callback may evaluate in the middle of an epoch, whose own sums must then go on."""
    training = model._randomness._in_use
    sums = {v: v.array for metric in model.metrics for v in metric.variables} if training else {}
    _reset_metrics(model)
    try:
        yield
    finally:
        swap_in(sums)

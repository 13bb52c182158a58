"""`Model`: a layer that can train itself. What it does with one batch is in training/trainer.py."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from autograd_lab import optimizers
from autograd_lab.base.arguments import flag, under_either_name, whole_number
from autograd_lab.base.config import Config
from autograd_lab.base.location import located
from autograd_lab.base.settings import using
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.engine import LEVEL, STRATEGY
from autograd_lab.engine.journal import swap_in
from autograd_lab.nn.callback import Callback, CallbackList, Logs, as_numbers
from autograd_lab.nn.config import Identifier
from autograd_lab.nn.history import History
from autograd_lab.nn.saving import matching, writing
from autograd_lab.nn.summary import summary_lines
from autograd_lab.nn.training.ahead import running_ahead
from autograd_lab.nn.training.batches import count_rows
from autograd_lab.nn.training.class_weights import ClassWeights
from autograd_lab.nn.training.feeding import Feed
from autograd_lab.nn.training.objective import Objective
from autograd_lab.nn.training.preparing import with_loss_scale
from autograd_lab.nn.training.progress import progress_for
from autograd_lab.nn.training.randomness import RandomStream
from autograd_lab.nn.training.running import Runner
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.optimizers import Optimizer

FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Ctrl-C can land inside the exit of a `with` block, and leave a setting or a tape on."""
    level, listeners = LEVEL.value, LEVEL.value.listeners
    try:
        with using({}):  # It exits for any inner block that could not.
            yield
    except KeyboardInterrupt:
        level.listeners = listeners
        raise


class Model(Trainer):
    """Layers with `compile`, `fit`, `evaluate`, `predict` and `save`.

    Make one from symbols, as `Model(inputs, outputs)`, or subclass it and define `call`.
    """

    def __init__(self, inputs: PyTree = None, outputs: PyTree = None, **kwargs: Any) -> None:
        super().__init__(inputs, outputs, **kwargs)
        self._runner = Runner(self)

    def compile(
        self,
        optimizer: Optimizer | str | Config | None = "rmsprop",
        loss: PyTree = None,
        metrics: PyTree = (),
        run_eagerly: bool = False,
        *,
        loss_weights: PyTree = None,
        weighted_metrics: PyTree = (),
    ) -> None:
        """Chooses how to train. Each part is a name, an instance or a function.

        For several outputs, `loss`, `metrics` and `loss_weights` may be lists, or dicts by name.
        If the layers' policy has a loss scale, a bare optimizer is wrapped with it. With
        `run_eagerly` the step is plain Python: slower, but `print` and the debugger work.
        """
        optimizer = None if optimizer is None else with_loss_scale(optimizers.get(optimizer), self)
        self._objective = Objective(loss, metrics, loss_weights, weighted_metrics)
        self.optimizer, self.run_eagerly = optimizer, bool(run_eagerly)
        self._strategy = self._strategy or STRATEGY.value
        self._runner, self._randomness = Runner(self), RandomStream()

    @_interruptible()
    def fit(
        self,
        x: PyTree = None,
        y: PyTree = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Sequence[Callback | Identifier] | None = None,
        validation_split: float = 0.0,
        validation_data: PyTree = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: PyTree = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int = 1,
        *,
        check_finite: bool = True,
    ) -> History:
        """Trains on arrays, lists or pandas tables, or on a `Dataset` of batches.

        The arguments are Keras's. `verbose` is 0 for silence, 1 for a bar and 2 for a line each
        epoch. NaN or inf in the data is an error, unless `check_finite` is false. If you
        interrupt it, the model is left at a whole step, with `model.history` so far.
        """
        self._get_objective()
        feed = Feed.of(
            self, x, y, sample_weight, batch_size, steps_per_epoch, check_finite, training=True
        )
        feed.shuffle = bool(shuffle)
        feed.class_weights = None if class_weight is None else ClassWeights(self, class_weight)
        validation = feed.validation(
            validation_data, validation_split, validation_batch_size, validation_steps
        )
        numbers = range(
            whole_number("initial_epoch", initial_epoch), whole_number("epochs", epochs)
        )
        whole_number("validation_freq", validation_freq, least=1)
        history = History()
        params = {"epochs": epochs, "steps": feed.steps, "verbose": verbose}
        params["validates"] = validation is not None
        hooks = CallbackList(callbacks, history)
        progress = progress_for(self, "fit", verbose, feed.steps, numbers)
        self._runner.prepare(feed)
        self.history, self.stop_training, logs = history, False, {}

        own_random_stream = self._randomness.in_use(self.distribute_strategy)
        with own_random_stream, hooks.attached(self, params), progress:
            observing = hooks.overriding("on_train_step")
            train = self._runner.train_function(observing)
            before_batch = hooks.named("on_train_batch_begin")
            after_batch = hooks.named("on_train_batch_end")
            hooks.tell("on_train_begin", {})
            for epoch in numbers:
                _reset_metrics(self)
                hooks.tell("on_epoch_begin", epoch, {})
                period = feed.quiet_period(*before_batch, *after_batch, *observing)
                is_watched = bool(before_batch or after_batch or observing)
                with running_ahead(train, allowed=not is_watched) as step:
                    for batch, data in enumerate(feed.epoch()):
                        for hook in before_batch:
                            hook(batch, {})
                        logs = step(data, period)
                        for hook in after_batch:
                            hook(batch, as_numbers(logs))
                        progress.step(logs)
                        if self.stop_training:
                            break
                logs = as_numbers(logs)
                if validation is not None and (epoch + 1) % validation_freq == 0:
                    hooks.tell("on_test_begin", {})
                    results = self._evaluate(validation, verbose=0)
                    hooks.tell("on_test_end", results)
                    logs |= {f"val_{name}": value for name, value in results.items()}
                hooks.tell("on_epoch_end", epoch, logs)
                progress.end_epoch(logs)
                if self.stop_training:
                    break
            optimizer = self.optimizer
            if numbers and isinstance(optimizer, Optimizer) and optimizer._ema_settings.use_ema:
                optimizer.finalize_variable_values(self.trainable_variables)
            hooks.tell("on_train_end", logs)
        return history

    @_interruptible()
    def evaluate(
        self,
        x: PyTree = None,
        y: PyTree = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: PyTree = None,
        steps: int | None = None,
        *,
        return_dict: bool = False,
        check_finite: bool = True,
    ) -> Any:
        """The loss over all the data, or with metrics the list `[loss, *metrics]`."""
        self._get_objective()
        feed = Feed.of(self, x, y, sample_weight, batch_size, steps, check_finite)
        return _as_asked(self._evaluate(feed, verbose), return_dict)

    def _evaluate(self, feed: Feed, verbose: int | str) -> Logs:
        with (
            progress_for(self, "evaluate", verbose, feed.steps) as progress,
            _separate_metrics(self),
        ):
            period = feed.quiet_period()
            for data in feed.epoch():
                logs = self._runner.test(data, period)
                progress.step(logs)
            logs = as_numbers(logs)
            progress.end_epoch(logs)
        return logs

    @_interruptible()
    def predict(
        self,
        x: PyTree,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        *,
        check_finite: bool = True,
    ) -> Any:
        """The outputs as NumPy arrays, a batch at a time. For gradients, call the model."""
        feed = Feed.of(self, x, None, None, batch_size, steps, check_finite)
        batches = []
        with progress_for(self, "predict", verbose, feed.steps) as progress:
            period = feed.quiet_period()
            for data in feed.epoch():
                outputs, structure = flatten(self._runner.predict(data, period))
                for output in outputs:
                    if output.shape[:1] != (count_rows(data),):
                        raise located(
                            ValueError,
                            "`predict` joins outputs that have a row for each example, but a "
                            f"batch of {count_rows(data)} gave shape {output.shape}. Call "
                            "model(x) instead.",
                        )
                batches.append([output.numpy() for output in outputs])
                progress.step({})
        return structure.build(np.concatenate(column) for column in zip(*batches, strict=True))

    @_interruptible()
    def train_on_batch(
        self,
        x: PyTree,
        y: PyTree = None,
        sample_weight: PyTree = None,
        class_weight: Mapping[int, float] | None = None,
        *,
        return_dict: bool = False,
    ) -> Any:
        """Takes one step on all of `x`, and returns what `evaluate` would for that step."""
        self._get_objective()
        feed = Feed.of(self, x, y, sample_weight, 2**62, training=True)
        feed.class_weights = None if class_weight is None else ClassWeights(self, class_weight)
        self._runner.prepare(feed)
        _reset_metrics(self)
        with self._randomness.in_use(self.distribute_strategy):
            return _as_asked(as_numbers(self._runner.train(next(feed.epoch()))[0]), return_dict)

    def summary(
        self, print_fn: Callable[[str], object] = print, *, expand_nested: bool = False
    ) -> None:
        """Prints each layer's output shape, policy and number of weights.

        `expand_nested` also lists the layers inside those, by their dotted paths.
        """
        if self.distribute_strategy.is_chief:
            print_fn("\n".join(summary_lines(self, expand_nested)))

    def save(self, path: FilePath | None = None, *, filepath: FilePath | None = None) -> None:
        """Writes one safetensors file, from which `nn.load_model` can go on training.

        What loads is the model as it is now, or else this refuses and says why. If it fails, a
        file that was there stays whole. Under MPI only the first process writes.
        """
        writing.save_model(self, under_either_name(path=path, filepath=filepath))

    def save_weights(
        self, path: FilePath | None = None, *, filepath: FilePath | None = None
    ) -> None:
        """Writes only the weights, for `load_weights`. It works for any model."""
        writing.save_weights(self, under_either_name(path=path, filepath=filepath))

    def load_weights(
        self,
        path: FilePath | Sequence[FilePath] | None = None,
        skip_mismatch: bool = False,
        *,
        rename: matching.Rename | None = None,
        convert: matching.Convert | None = None,
        filepath: FilePath | None = None,
    ) -> None:
        """Takes the weights from a safetensors file: one of ours, or anyone's.

        For a sharded checkpoint, give its `*.safetensors.index.json` or a list of its files.
        `rename` is a dict or a function that gives a name in the file its path in
        `named_weights()`, or None to leave it out. `convert(name, array)` can transpose or reshape
        what the file holds under a name. If a weight is missing, extra or does not fit, the error
        names it and nothing is loaded. With `skip_mismatch` a warning does, and the rest is loaded.
        A warning also names a weight that holds NaN or inf, or whose dtype flushes values to 0.
        """
        path = under_either_name(path=path, filepath=filepath)
        matching.load_weights(self, path, flag("skip_mismatch", skip_mismatch), rename, convert)


def _as_asked(logs: Logs, return_dict: bool) -> Any:
    values = list(logs.values())
    return logs if return_dict else values[0] if len(values) == 1 else values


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

"""`Model`: a layer that can train itself. What it does with one batch is in training/trainer.py."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from autograd_lab import optimizers
from autograd_lab.base.tree import PyTree
from autograd_lab.engine import STRATEGY
from autograd_lab.nn.callback import Callback, Logs
from autograd_lab.nn.config import Identifier
from autograd_lab.nn.history import History
from autograd_lab.nn.saving import reading, writing
from autograd_lab.nn.summary import summary_lines
from autograd_lab.nn.training import loops
from autograd_lab.nn.training.feeding import Feed, column_names
from autograd_lab.nn.training.objective import Objective
from autograd_lab.nn.training.preparing import with_loss_scale
from autograd_lab.nn.training.randomness import RandomStream
from autograd_lab.nn.training.running import Runner
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.optimizers import Optimizer
from autograd_lab.precision.config import Config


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
        self._compiled()
        feed = Feed.of(
            self._layout(), x, y, sample_weight, batch_size, steps_per_epoch, check_finite
        )
        self._columns = column_names(x) or self._columns
        feed.shuffle, feed.class_weight = bool(shuffle), class_weight
        validation = feed.validation(
            self._layout(),
            validation_data,
            validation_split,
            validation_batch_size,
            validation_steps,
        )
        return loops.fit(
            self._runner,
            feed,
            validation,
            validation_freq,
            initial_epoch,
            epochs,
            callbacks,
            verbose,
        )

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
        self._compiled()
        feed = Feed.of(self._layout(), x, y, sample_weight, batch_size, steps, check_finite)
        return _as_asked(loops.evaluate(self._runner, feed, verbose), return_dict)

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
        feed = Feed.of(self._layout(), x, None, None, batch_size, steps, check_finite)
        return loops.predict(self._runner, feed, verbose)

    def train_on_batch(
        self,
        x: PyTree,
        y: PyTree = None,
        sample_weight: PyTree = None,
        *,
        return_dict: bool = False,
    ) -> Any:
        """Takes one step on all of `x`, and returns what `evaluate` would for that step."""
        self._compiled()
        feed = Feed.of(self._layout(), x, y, sample_weight, batch_size=2**62)
        return _as_asked(loops.train_once(self._runner, feed), return_dict)

    def summary(self, print_fn: Callable[[str], object] = print) -> None:
        """Prints each layer's output shape, policy and number of weights."""
        if self.distribute_strategy.is_chief:
            print_fn("\n".join(summary_lines(self)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file, from which `nn.load_model` can go on training.

        If it fails, a file that was there stays whole. Under MPI only the first process writes.
        """
        writing.save_model(self, path)

    def load_weights(self, path: str | os.PathLike[str]) -> None:
        """Takes only the weights from a file that `save` wrote for a model like this one."""
        reading.load_weights(self, path)


def _as_asked(logs: Logs, return_dict: bool) -> Any:
    values = list(logs.values())
    return logs if return_dict else values[0] if len(values) == 1 else values

"""`Model`: a layer that can train itself. `train_step` is the heart of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from autograd_lab import optimizers
from autograd_lab.base.location import located
from autograd_lab.base.tree import flatten, map_leaves
from autograd_lab.distribute.strategy import Strategy, get_strategy
from autograd_lab.dtypes import FLOAT32
from autograd_lab.engine import STRATEGY, Tensor, TensorLike, as_float, widen
from autograd_lab.nn.config import Config, session
from autograd_lab.nn.context import SHARE, TRAINING, context
from autograd_lab.nn.graph import Graph, Symbol, replay, symbols_in, trial_values
from autograd_lab.nn.history import History
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.layer_config import layer_config, restore_layer
from autograd_lab.nn.metrics import Metric
from autograd_lab.nn.rehearsal import rehearse
from autograd_lab.nn.saving import writing
from autograd_lab.nn.summary import summary_lines
from autograd_lab.nn.tracking import all_parts, own_parts
from autograd_lab.nn.training import loops
from autograd_lab.nn.training.feeding import Feed, column_names, count_rows, unpack
from autograd_lab.nn.training.objective import Objective
from autograd_lab.nn.training.preparing import with_loss_scale
from autograd_lab.nn.training.randomness import RandomStream
from autograd_lab.nn.training.running import Runner
from autograd_lab.ops.arithmetic import add_n
from autograd_lab.program.scopes import scope

Logs = dict[str, Any]


class Model(Layer):
    """Layers with `compile`, `fit`, `evaluate`, `predict` and `save`.

    Make one from symbols, as `Model(inputs, outputs)`, or subclass it and define `call`.
    """

    def __init__(self, inputs: Any = None, outputs: Any = None, **kwargs: Any) -> None:
        graph = None if inputs is None and outputs is None else Graph(inputs, outputs)
        # A graph leaves the casting to its layers, whose policies may differ.
        kwargs.setdefault("autocast", graph is None)
        super().__init__(**kwargs)
        self._graph, self._only_connects = graph, graph is not None
        self._input_symbols: Any = None
        self._output_symbols: Any = None
        if graph is not None:
            self._layers = tuple(dict.fromkeys(node.layer for node in graph.nodes))
            self._input_symbols, self._output_symbols = graph.inputs, graph.outputs
            self._build_for((), {})
        self.optimizer: Any = None
        self.history: History | None = None
        self.run_eagerly = self.stop_training = False
        self._objective: Objective | None = None
        self._columns: list[str] | None = None  # Those of the table that it was trained on.
        self._strategy = STRATEGY.value
        self._runner = Runner(self)
        self._randomness = RandomStream()

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if self._graph is None:
            return super().call(inputs)
        with TRAINING.using(TRAINING.value if training is None else training):
            return self._graph.run(inputs)

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        metrics: Any = (),
        run_eagerly: bool = False,
        *,
        loss_weights: Any = None,
        weighted_metrics: Any = (),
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

    # One step. A subclass may override each of these.

    def train_step(self, data: Any) -> Logs:
        """Trains on one batch, `(x, y)` or `(x, y, sample_weight)`, and returns the logs."""
        x, y, sample_weight = unpack(data)
        y_pred = loss = None

        def loss_fn() -> Tensor:
            nonlocal y_pred, loss
            y_pred = self(x, training=True)
            loss = self.compute_loss(x, y, y_pred, sample_weight)
            return loss if self.batch_share == 1 else loss * self.batch_share

        # This scales the backward pass, sums over replicas, unscales, and applies or skips.
        context.outcome = self.optimizer._minimize(loss_fn, self.trainable_variables)
        self._compiled().add_loss(loss, count_rows(data))
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def test_step(self, data: Any) -> Logs:
        """Evaluates one batch, and returns the logs."""
        x, y, sample_weight = unpack(data)
        y_pred = self(x, training=False)
        self._compiled().add_loss(self.compute_loss(x, y, y_pred, sample_weight), count_rows(data))
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def predict_step(self, data: Any) -> Any:
        """The outputs for one batch."""
        return self(unpack(data)[0], training=False)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None
    ) -> Tensor:
        """The compiled losses plus the layers' penalties, in float32 or wider."""
        terms = self._compiled().losses(self, y, y_pred, sample_weight) + self.losses
        if not terms:
            raise located(ValueError, "There is no loss to compute. Give `compile` a `loss`.")
        return widen(as_float(terms[0] if len(terms) == 1 else add_n(terms)))

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Logs:
        """Adds a batch to the compiled metrics, and returns every metric's result so far."""
        with scope("bookkeeping", "metrics"):
            self._compiled().update_metrics(self, y, y_pred, sample_weight)
            return {metric.name: metric.result() for metric in self.metrics}

    def _training_loss(self, x: Any, y: Any = None, sample_weight: Any = None) -> Tensor:
        """The scalar that `train_step` differentiates, for those who examine a step."""
        with context.apart():
            return self.compute_loss(x, y, self(x, training=True), sample_weight)

    @property
    def batch_share(self) -> float:
        """The part of the batch that this replica has: 1 without replicas.

        The optimizer sums the replicas' gradients, so a `train_step` multiplies its loss by this.
        """
        context.share_was_read = True
        return SHARE.value

    # Many steps.

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Sequence[Any] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Any = None,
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
        feed = Feed.of(self, x, y, sample_weight, batch_size, steps_per_epoch, check_finite)
        self._columns = column_names(x) or self._columns
        feed.shuffle, feed.class_weight = bool(shuffle), class_weight
        validation = feed.validation(
            self, validation_data, validation_split, validation_batch_size, validation_steps
        )
        return loops.fit(
            self, feed, validation, validation_freq, initial_epoch, epochs, callbacks, verbose
        )

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        *,
        return_dict: bool = False,
        check_finite: bool = True,
    ) -> Any:
        """The loss over all the data, or with metrics the list `[loss, *metrics]`."""
        self._compiled()
        feed = Feed.of(self, x, y, sample_weight, batch_size, steps, check_finite)
        return _as_asked(loops.evaluate(self, feed, verbose), return_dict)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        *,
        check_finite: bool = True,
    ) -> Any:
        """The outputs as NumPy arrays, a batch at a time. For gradients, call the model."""
        feed = Feed.of(self, x, None, None, batch_size, steps, check_finite)
        return loops.predict(self, feed, verbose)

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, *, return_dict: bool = False
    ) -> Any:
        """Takes one step on all of `x`, and returns what `evaluate` would for that step."""
        self._compiled()
        feed = Feed.of(self, x, y, sample_weight, batch_size=2**62)
        return _as_asked(loops.train_once(self, feed), return_dict)

    def _compiled(self) -> Objective:
        if self._objective is None:
            raise located(RuntimeError, "Call model.compile(optimizer, loss) first.")
        return self._objective

    @property
    def metrics(self) -> list[Metric]:
        """The running mean of the loss, the compiled metrics, and those that layers hold."""
        held = [part for part in all_parts(self).values() if isinstance(part, Metric)]
        return list(dict.fromkeys((self._objective.metrics if self._objective else []) + held))

    @property
    def distribute_strategy(self) -> Strategy:
        """The strategy in whose scope the model was made or compiled, or else the current one."""
        return self._strategy or get_strategy()

    # Its parts.

    @property
    def layers(self) -> list[Layer]:
        """The layers that the model holds directly."""
        return list(dict.fromkeys(part for _, part in own_parts(self) if isinstance(part, Layer)))

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """One of `layers`, by name or by place."""
        if index is not None:
            return self.layers[index]
        for layer in self.layers:
            if layer.name == name:
                return layer
        names = [layer.name for layer in self.layers]
        raise located(ValueError, f"There is no layer {name!r}. The layers are {names}.")

    @property
    def input(self) -> Any:
        """The symbols from `nn.Input` with which the model begins."""
        return super().input if self._output_symbols is None else self._input_symbols

    @property
    def output(self) -> Any:
        """The symbols with which the model ends."""
        return super().output if self._output_symbols is None else self._output_symbols

    @property
    def inputs(self) -> list[Symbol] | None:
        """`input` as a list, or None if the model did not start from `nn.Input`."""
        return None if self._output_symbols is None else symbols_in(self._input_symbols)

    @property
    def outputs(self) -> list[Symbol] | None:
        """`output` as a list, or None if the model did not start from `nn.Input`."""
        return None if self._output_symbols is None else symbols_in(self._output_symbols)

    def summary(self, print_fn: Callable[[str], object] = print) -> None:
        """Prints each layer's output shape, policy and number of weights."""
        if self.distribute_strategy.is_chief:
            print_fn("\n".join(summary_lines(self)))

    def _build_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super()._build_for(args, kwargs)
        leaves = flatten(args)[0]
        if len(args) == 1 and all(isinstance(x, TensorLike | Symbol) for x in leaves):
            self._input_symbols = map_leaves(Symbol.like, args[0])  # For `summary`.

    def _build_by_rehearsal(self, input_shape: Any) -> None:
        """Makes the weights of all the layers, for inputs of a shape such as (None, 64)."""
        if not self._building:  # Otherwise this is a subclass's `super().build`.
            rehearse(self, trial_values(Symbol(tuple(input_shape), FLOAT32, "input")))

    # Saving.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file, from which `nn.load_model` can go on training.

        If it fails, a file that was there stays whole. Under MPI only the first process writes.
        """
        writing.save_model(self, path)

    def load_weights(self, path: str | os.PathLike[str]) -> None:
        """Takes only the weights from a file that `save` wrote for a model like this one."""
        from autograd_lab.nn.saving.loading import load_weights  # It makes Models.

        load_weights(self, path)

    def get_config(self) -> Config:
        with session():
            arguments, given = self._arguments(), self._given
            if self._graph is not None and (given is None or symbols_in(dict(given.arguments))):
                arguments = {name: x for name, x in arguments.items() if not symbols_in(x)}
                arguments["graph"] = self._graph.get_config()
            for name in "inputs", "outputs":  # A subclass's `super().get_config()` lists these.
                if not self._was_given(name):
                    arguments.pop(name, None)
            return layer_config(self, arguments)

    @classmethod
    def from_config(cls, config: Config, custom_objects: Mapping[str, Any] | None = None) -> Self:
        with session(custom_objects):
            config = dict(config)
            if isinstance(config.get("graph"), dict) and "calls" in config["graph"]:
                config |= replay(config.pop("graph"))
            return restore_layer(cls, config)


# Set afterwards, so that `__call__` does not take it for a subclass's own `build`.
Model.build = Model._build_by_rehearsal  # type: ignore[method-assign, assignment]


def _as_asked(logs: Logs, return_dict: bool) -> Any:
    values = list(logs.values())
    return logs if return_dict else values[0] if len(values) == 1 else values

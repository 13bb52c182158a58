"""Runs a model's step: compiled, on every replica, and either whole or not at all."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable

from autograd_lab import random
from autograd_lab.base.config import is_ours
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.settings import using
from autograd_lab.base.tree import PyTree, map_leaves
from autograd_lab.distribute.replica import current_replica
from autograd_lab.distribute.values import PerReplica
from autograd_lab.engine.context import OBSERVERS, STRATEGY
from autograd_lab.engine.convert import as_tensor
from autograd_lab.engine.journal import undoing
from autograd_lab.engine.placement import DEVICE, GPUS, device_for
from autograd_lab.engine.tensor import LEVEL, Operand, Tensor
from autograd_lab.engine.traced import CannotStage, TracedValueError
from autograd_lab.engine.variable import Variable
from autograd_lab.nn.callback import Callback, Logs, Step
from autograd_lab.nn.context import (
    LAYER_OUTPUTS,
    SHARD,
    SHARE,
    STEP_NOTES,
    Shard,
    StepNotes,
    separate_pass,
)
from autograd_lab.nn.tracking import parts_of
from autograd_lab.nn.training.batches import count_rows, unpack_x_y_sample_weight, with_wide_targets
from autograd_lab.nn.training.feeding import Feed
from autograd_lab.nn.training.preparing import settle_loss_scale, try_forward_pass, warn_of_unscaled
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.ops.shapes import stack
from autograd_lab.optimizers.accumulation import BATCH, Batch
from autograd_lab.optimizers.base import STEP_REPORTS, StepReport
from autograd_lab.precision.usage import SCALE_USAGE, ScaleUsage
from autograd_lab.program.scopes import scope
from autograd_lab.transforms.staging import jit

Summarizers = tuple[Function, ...]


class Runner:
    """Keeps a model's compiled steps, from one `compile` to the next.

    A step looks for changed settings on each call, or once in each `period` that `Feed` gives.
    """

    def __init__(self, model: Trainer) -> None:
        self.model = model
        self._compiled: dict[object, Function] = {}
        self._prepared_for: object = None
        self._weights: list[Variable] = []

    def __reduce__(self) -> tuple[type[Runner], tuple[Trainer]]:
        return Runner, (self.model,)  # A copy of a model compiles for itself.

    def prepare(self, feed: Feed) -> None:
        """Makes the weights, and settles the loss scale, before the first step."""
        model, is_standard = self.model, is_ours(self.model.train_step)
        if is_standard and model.optimizer is None:
            raise located(ValueError, "There is no optimizer. Give one to `compile`.")
        if self._prepared_for != _what_decides_the_scale(model):
            saw_float16 = False
            if is_standard:
                trial = functools.partial(try_forward_pass, model)
                saw_float16 = self._on_replicas(trial, feed.sample())
            settle_loss_scale(model, saw_float16)
            self._compiled.clear()
            self._prepared_for = _what_decides_the_scale(model)
        if is_standard:
            if not model.trainable_variables:
                raise located(ValueError, "The model has no weights to train, or all are frozen.")
            model.optimizer.build(model.trainable_variables)

    def train(self, data: PyTree, summarizers: Summarizers = (), period: object = None) -> PyTree:
        """Returns the logs, and what `Step` needs if there are `summarizers`."""
        return self._on_replicas(self._step(period, _train, summarizers), data)

    def train_function(self, callbacks: list[Callback]) -> Callable[[PyTree, object], Logs]:
        """Takes a step, and shows it to the callbacks that want to see each one."""
        model = self.model
        if not callbacks:
            return lambda data, period: self.train(data, (), period)[0]
        summarizers = tuple(callback.summarize_gradients for callback in callbacks)
        generators = [*parts_of(model, random.Generator).values(), random._default]
        variables = model.weights + [each._state for each in generators]  # What a step depends on.
        if model.optimizer is not None:
            model.optimizer.build(model.trainable_variables)
            variables += model.optimizer.variables

        def train(data: PyTree, period: object) -> Logs:
            before = variables, [variable.array for variable in variables]
            logs, extras = self.train(data, summarizers, period)
            if extras is None:  # The user's own `train_step` does not show its gradients.
                figures = step_figures(logs.get("loss", math.nan), 1.0, True)
                extras = figures, [None] * len(callbacks)
            batch = unpack_x_y_sample_weight(data)
            for callback, summary in zip(callbacks, extras[1], strict=True):
                callback.on_train_step(Step(model, batch, before, extras[0], summary))
            return logs

        return train

    def test(self, data: PyTree, period: object) -> PyTree:
        return self._on_replicas(self._step(period, _test), data)

    def predict(self, data: PyTree, period: object) -> PyTree:
        """Every process predicts for itself, so one of them may do so alone."""
        with self._beside_the_weights(), self.model.distribute_strategy.scope():
            return self._step(period, _predict)(data)

    def _beside_the_weights(self) -> contextlib.AbstractContextManager[None]:
        """A model on a GPU steps as if in that GPU's block, so its replicas take a GPU each."""
        if not GPUS:
            return contextlib.nullcontext()
        weights = self._weights or self.model.weights  # Finding them takes as long as a step.
        if not self._weights and all(layer.built for layer in self.model._all_layers()):
            self._weights = weights
        return DEVICE.using(device_for(weights))

    def _step(self, period: object, function: Function, *options: object) -> Function:
        if self.model.run_eagerly:
            return functools.partial(_run_eagerly, function, self.model, *options)
        key = function, options
        if key not in self._compiled:
            if len(self._compiled) > 8:  # Each new summarizer would keep its callback alive.
                self._compiled.clear()
            self._compiled[key] = _Compiled(function, self.model, *options)
        return functools.partial(self._compiled[key], period)

    def _on_replicas(self, step: Callable[[PyTree], PyTree], data: PyTree) -> PyTree:
        """Gives each replica its shard. They all return the same, because the logs are global."""
        if self.model._strategy is None and STRATEGY.value is None:
            with self._beside_the_weights():
                return step(data)

        def on_replica(shard: PyTree, place: slice) -> PyTree:
            size = place.stop - place.start
            where = Shard(place.start, size, rows) if strategy.num_replicas_in_sync > 1 else None
            with using({SHARE: size / rows, SHARD: where}):
                return step(shard)

        strategy, rows = self.model.distribute_strategy, count_rows(data)
        slices = strategy._shards(rows)
        # A replica that gets no rows must still join the collectives. It borrows the first row,
        # and with a share of 0 adds nothing to any sum.
        shards = [_cut(data, each if each.start < each.stop else slice(1)) for each in slices]
        # One replica may fail when others have assigned.
        with self._beside_the_weights(), undoing(on_error_only=True):
            results = strategy.run(on_replica, (PerReplica(shards), PerReplica(slices)))
        return strategy.local_results(results)[0]


def _what_decides_the_scale(model: Trainer) -> object:
    return model.optimizer, [(layer, layer.dtype_policy) for layer in model._all_layers()]


def _cut(data: PyTree, rows: slice) -> PyTree:
    def cut(x: Tensor) -> Tensor:
        values = x.array[rows]
        return Tensor(values, x.spec.dtype.spec(values.shape))

    return map_leaves(cut, data)


def _run_eagerly(function: Function, *arguments: object) -> PyTree:
    with scope("call", f"{function.__name__[1:]}_step"):  # So that a trace can fold each step.
        return function(*arguments)


class _Compiled:
    def __init__(self, function: Function, *arguments: object) -> None:
        def step(data: PyTree) -> PyTree:
            try:
                return function(*arguments, data)
            except TracedValueError as error:
                error.add_note(
                    "The step is jitted. For plain Python, set model.run_eagerly = True."
                )
                raise

        step.__name__ = f"{function.__name__[1:]}_step"  # As a trace shows it.
        self.jitted, self.is_new = jit(step), True

    def __call__(self, period: object, data: PyTree) -> PyTree:
        if self.is_new and not OBSERVERS.value:
            # A trace that makes Variables is run once, by other code that may round otherwise.
            # Tracing ahead gives the first batch the very bits that a later one would get.
            with contextlib.suppress(CannotStage):
                self.jitted.inspect(data)
            self.is_new = False
        return self.jitted._call_in(period, (data,), {})


# After an error or Ctrl-C, weights, slots and scale stay at one whole step. Compiled code assigns
# them all at once, so only a step that runs as Python pays for a journal.
@undoing(on_error_only=True)
def _train(model: Trainer, summarizers: Summarizers, data: PyTree) -> PyTree:
    notes, replica = StepNotes(level=LEVEL.value), current_replica()
    reports: list[StepReport] = []
    batch = Batch(count_rows(data) if SHARD.value is None else SHARD.value.total)
    usage = ScaleUsage()
    outputs: dict[object, PyTree] = {}
    with (
        separate_pass(),
        using({STEP_NOTES: notes, STEP_REPORTS: reports, BATCH: batch}),
        using({SCALE_USAGE: usage, LAYER_OUTPUTS: outputs}),
    ):
        logs = _checked_logs(model.train_step(with_wide_targets(data)), "train_step")
        if replica.num_replicas_in_sync > 1 and not notes.read_batch_share:
            raise located(
                RuntimeError,
                "The optimizer sums the replicas' gradients, so your `train_step` must take the "
                "gradient of `loss * self.batch_share`. Otherwise the step is too large.",
            )
    if usage.unscaled:
        warn_of_unscaled(model, usage.unscaled, outputs)
    # The Tensors of a `jit` or a `cond` inside the step cannot be read out here.
    reports = [r for r in reports if r.optimizer is model.optimizer and r.level is LEVEL.value]
    # A callback replays `compute_loss`, which without `track_loss` may not be this step's loss.
    if not (summarizers and reports and notes.tracked_loss):
        return logs, None
    report = reports[-1]
    pairs = [(report.gradients.get(weight), weight) for weight in model.trainable_variables]
    summaries = [summarize(pairs) for summarize in summarizers]
    loss = replica.all_reduce("sum", report.loss)
    return logs, (step_figures(loss, report.scale, report.finite), summaries)


def step_figures(loss: Operand, scale: Operand, finite: Operand) -> Tensor:
    """As one Tensor, because each output of a compiled step costs time."""
    return stack([as_tensor(x, "float64").reshape(()) for x in (loss, scale, finite)])


def _test(model: Trainer, data: PyTree) -> dict[str, Tensor]:
    with separate_pass():
        return _checked_logs(model.test_step(with_wide_targets(data)), "test_step")


def _predict(model: Trainer, data: PyTree) -> PyTree:
    with separate_pass():
        return map_leaves(as_tensor, model.predict_step(data))


def _checked_logs(logs: object, method: str) -> dict[str, Tensor]:
    if not isinstance(logs, dict):
        raise located(TypeError, f"`{method}` must return a dict, such as {{'loss': loss}}.")
    return {name: as_tensor(value) for name, value in logs.items()}

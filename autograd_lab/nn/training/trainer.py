"""`Trainer`: the part of a `Model` that works on one batch. `train_step` is the heart of it."""

from __future__ import annotations

from typing import Any

from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree
from autograd_lab.distribute.strategy import Strategy, get_strategy
from autograd_lab.engine import LEVEL, STRATEGY, Operand, Tensor, as_float, widen
from autograd_lab.nn.callback import Logs
from autograd_lab.nn.context import SHARE, STEP_NOTES, added_losses, separate_pass
from autograd_lab.nn.history import History
from autograd_lab.nn.metrics import Metric
from autograd_lab.nn.network import Network
from autograd_lab.nn.tracking import parts_of
from autograd_lab.nn.training.batches import count_rows, unpack_x_y_sample_weight, with_wide_targets
from autograd_lab.nn.training.objective import Objective
from autograd_lab.nn.training.pieces import for_accumulation
from autograd_lab.nn.training.randomness import RandomStream
from autograd_lab.ops.arithmetic import add_n
from autograd_lab.program.scopes import scope


class Trainer(Network):
    """A subclass may override each step, `compute_loss` and `compute_metrics`."""

    _unguarded = ("history", "stop_training", "_runner", "_randomness", "_columns")

    def __init__(self, inputs: PyTree = None, outputs: PyTree = None, **kwargs: Any) -> None:
        super().__init__(inputs, outputs, **kwargs)
        self.optimizer: Any = None
        self.history: History | None = None
        self.run_eagerly = self.stop_training = False
        self._objective: Objective | None = None
        self._strategy = STRATEGY.value
        self._randomness = RandomStream()

    def train_step(self, data: PyTree) -> Logs:
        """Trains on one batch, `(x, y)` or `(x, y, sample_weight)`, and returns the logs."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y_pred = loss = None

        def loss_fn() -> Tensor:
            nonlocal y_pred, loss
            y_pred = self(x, training=True)
            loss = self.compute_loss(x, y, y_pred, sample_weight)
            return loss if self.batch_share == 1 else loss * self.batch_share

        # This scales the backward pass, sums over replicas, unscales, and applies or skips.
        self.optimizer.minimize(loss_fn, self.trainable_variables)
        self.track_loss(loss, data)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def test_step(self, data: PyTree) -> Logs:
        """Evaluates one batch, and returns the logs."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y_pred = self(x, training=False)
        self.track_loss(self.compute_loss(x, y, y_pred, sample_weight), data)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def predict_step(self, data: PyTree) -> PyTree:
        """The outputs for one batch."""
        return self(unpack_x_y_sample_weight(data)[0], training=False)

    def compute_loss(
        self,
        x: PyTree = None,
        y: PyTree = None,
        y_pred: PyTree = None,
        sample_weight: PyTree = None,
    ) -> Tensor:
        """The compiled losses plus the layers' penalties, in float32 or wider."""
        notes, period = STEP_NOTES.value, getattr(self.optimizer, "gradient_accumulation_steps", 0)
        counted = bool(period) and notes is not None and notes.level is LEVEL.value
        compiled = self._get_objective().losses(self.outputs, y, y_pred, sample_weight, counted)
        if counted and compiled:
            has_activity = any(layer in added_losses() for layer in self._all_layers())
            terms = for_accumulation(compiled, self.losses, has_activity, period)
        else:
            terms = [term.value for term in compiled] + self.losses
        if not terms:
            raise located(ValueError, "There is no loss to compute. Give `compile` a `loss`.")
        return widen(as_float(terms[0] if len(terms) == 1 else add_n(terms)))

    def track_loss(self, loss: Operand, data: PyTree) -> None:
        """Adds what `compute_loss` gave for the batch `data` to the metric "loss".

        A `train_step` that calls it also shows its `optimizer.minimize` to callbacks.
        """
        if STEP_NOTES.value is not None:
            STEP_NOTES.value.tracked_loss = True
        with scope("bookkeeping", "metrics"):  # A short last batch must not weigh too much.
            self._get_objective().loss_mean.update_state(loss, count_rows(data))

    def compute_metrics(
        self, x: PyTree, y: PyTree, y_pred: PyTree, sample_weight: PyTree = None
    ) -> Logs:
        """Adds a batch to the compiled metrics, and returns every metric's result so far."""
        with scope("bookkeeping", "metrics"):
            self._get_objective().update_metrics(self.outputs, y, y_pred, sample_weight)
            return {metric.name: metric.result() for metric in self.metrics}

    def _training_loss(self, x: PyTree, y: PyTree = None, sample_weight: PyTree = None) -> Tensor:
        """The scalar that `train_step` differentiates, for those who examine a step."""
        x, y, sample_weight = with_wide_targets((x, y, sample_weight))
        with separate_pass():
            return self.compute_loss(x, y, self(x, training=True), sample_weight)

    @property
    def batch_share(self) -> float:
        """The part of the batch that this replica has: 1 without replicas.

        The optimizer sums the replicas' gradients, so a `train_step` multiplies its loss by this.
        """
        if STEP_NOTES.value is not None:
            STEP_NOTES.value.read_batch_share = True
        return SHARE.value

    def _get_objective(self) -> Objective:
        if self._objective is None:
            raise located(RuntimeError, "Call model.compile(optimizer, loss) first.")
        return self._objective

    @property
    def metrics(self) -> list[Metric]:
        """The running mean of the loss, the compiled metrics, and those that layers hold."""
        held = list(parts_of(self, Metric).values())
        return list(dict.fromkeys((self._objective.metrics if self._objective else []) + held))

    @property
    def distribute_strategy(self) -> Strategy:
        """The strategy in whose scope the model was made or compiled, or else the current one."""
        return self._strategy or get_strategy()

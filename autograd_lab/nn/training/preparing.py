"""Before the first step: make the weights, choose the loss scale, and warn of known traps."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

import numpy as np

from autograd_lab.base.config import is_ours
from autograd_lab.base.location import located
from autograd_lab.base.settings import using
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.distribute.replica import current_replica
from autograd_lab.dtypes import FLOAT16
from autograd_lab.engine import AUTOCAST, MUTED, TensorLike, Variable, describe, eagerly
from autograd_lab.nn.context import (
    LAYER_OUTPUTS,
    SHARD,
    STEP_NOTES,
    StepNotes,
    added_losses,
    separate_pass,
)
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.training.batches import count_rows, unpack_x_y_sample_weight, with_wide_targets
from autograd_lab.nn.training.pieces import as_only_replica, with_averaging
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.optimizers import LossScaleOptimizer, Optimizer
from autograd_lab.precision.staged import warn
from autograd_lab.transforms.gradient_tape import GradientTape

_TOLD_OF_NO_SCALE: WeakSet[object] = WeakSet()  # Objectives, of which each `compile` makes one.


def with_loss_scale(optimizer: Optimizer, model: Trainer) -> Optimizer:
    """A bare optimizer, wrapped with the scale of the model's layers if they have one."""
    policies = [layer.dtype_policy for layer in _computing_layers(model)]
    scales = [policy.loss_scale for policy in policies if policy.loss_scale is not None]
    if isinstance(optimizer, LossScaleOptimizer) or not scales:
        return optimizer
    first = scales[0]
    for scale in scales:
        if type(scale) is not type(first) or scale.get_config() != first.get_config():
            raise located(
                ValueError,
                f"A model has one loss, but its layers ask for two scales: {first!r} and "
                f"{scale!r}. Choose one with optimizers.LossScaleOptimizer(optimizer, scale).",
            )
    wrapped = LossScaleOptimizer(optimizer, first)
    wrapped._expect_scaled_step()
    return wrapped


def _computing_layers(model: Trainer) -> list[Layer]:
    """A Sequential or a graph only passes values on, so its own policy has no say."""
    return [layer for layer in model._all_layers() if not layer._only_connects]


def try_forward_pass(model: Trainer, data: PyTree) -> bool:
    """Runs the model once, only to make its weights and metrics. True if it used float16."""
    outputs: dict[object, PyTree] = {}
    with (
        eagerly(),
        using({MUTED: True, LAYER_OUTPUTS: outputs}),
        separate_pass(),
        GradientTape() as tape,
    ):
        x, y, sample_weight = unpack_x_y_sample_weight(with_wide_targets(data))
        y_pred = model(x, training=True)
        model.compute_loss(x, y, y_pred, sample_weight)
        model.compute_metrics(x, y, y_pred, sample_weight)
        has_added_losses = bool(added_losses())
    is_cut = SHARD.value or getattr(model.optimizer, "gradient_accumulation_steps", None)
    if is_cut and (has_added_losses or not is_ours(model.compute_loss)):
        warn_of_sums(model, x, y, sample_weight)
    if is_cut and not is_ours(model.compute_loss):
        warn_of_own_count(model, x, y, sample_weight)
    own = set(model.weights)
    if strays := [describe(v) for v in tape.watched_variables() if v not in own]:
        warn(
            f"The model reads {', '.join(strays[:5])}, but no layer holds it, so `fit` will not "
            "train it and `save` will not keep it. Make it with `add_weight` in a subclass of "
            "nn.Layer, or if it is a setting, with trainable=False."
        )
    return _has_float16(list(outputs.values()))


def _has_float16(tree: PyTree) -> bool:
    return any(isinstance(x, TensorLike) and x.spec.dtype is FLOAT16 for x in flatten(tree)[0])


def warn_of_sums(model: Trainer, x: PyTree, y: PyTree, sample_weight: PyTree) -> None:
    """Where a batch is cut into pieces, `add_loss` and the user's `compute_loss` must give means.

    A sum gives itself away: it doubles when each example is there twice.
    """
    notes, sizes = StepNotes(), []
    for times in 1, 2:
        rows = np.tile(np.arange(min(count_rows(x), 8)), times)
        few = map_leaves(lambda part, rows=rows: part[rows], (x, y, sample_weight))  # type: ignore[misc]
        quietly = using({MUTED: True, STEP_NOTES: notes})
        # The model may work only on batches of the usual size.
        with contextlib.suppress(Exception), eagerly(), quietly, as_only_replica(), separate_pass():
            y_pred = model(few[0], training=True)
            terms = [term for each in model._all_layers() for term in added_losses().get(each, ())]
            heads = model._get_objective().heads
            has_known_sum = any(head.loss and head.loss.reduction == "sum" for head in heads)
            if not (is_ours(model.compute_loss) or has_known_sum):
                terms.append(model.compute_loss(few[0], few[1], y_pred, few[2]))
            sizes.append([abs(term.item()) for term in terms])
    doubles = len(sizes) == 2 and any(b > 1.8 * a > 0 for a, b in zip(*sizes, strict=False))
    if doubles and not notes.read_batch_share:
        warn(
            "Your `compute_loss`, or a term given to `add_loss`, seems to be a sum over the batch. "
            "With replicas or gradient_accumulation_steps it is averaged over the pieces of the "
            "batch, and so comes out too small. Make it a mean, or give it to `compile` as `loss`."
        )


def warn_of_own_count(model: Trainer, x: PyTree, y: PyTree, sample_weight: PyTree) -> None:
    """Pieces weigh by their counted targets only if the compiled loss does the counting."""
    notes, counts = StepNotes(), {}
    for kind in type(model), Trainer:
        quietly = using({MUTED: True, STEP_NOTES: notes})
        # There may be no compiled loss.
        with contextlib.suppress(Exception), eagerly(), quietly, as_only_replica(), separate_pass():
            loss = functools.partial(kind.compute_loss, model, x)
            averaging = with_averaging(loss, (y, model(x, training=True), sample_weight))[1]
            counts[kind] = averaging.divides_by_targets
    if counts.get(type(model)) and not counts.get(Trainer) and not notes.read_batch_share:
        warn(
            "Your `compute_loss` divides by a number that depends on the targets, as a masked mean "
            "does. With replicas or gradient_accumulation_steps it sees only a piece of the batch, "
            "so the step differs from that of the whole. Give it to `compile` as `loss` instead."
        )


def settle_loss_scale(model: Trainer, saw_float16: bool) -> None:
    """Layers that were made after `compile` may have brought a scale with them."""
    if model.optimizer is None:
        return
    model.optimizer = with_loss_scale(model.optimizer, model)
    policies = [layer.dtype_policy for layer in _computing_layers(model)]
    dtypes = [policy._compute for policy in policies] + [getattr(AUTOCAST.value, "dtype", None)]
    uses_float16 = saw_float16 or FLOAT16 in dtypes
    is_unscaled = not isinstance(model.optimizer, LossScaleOptimizer)
    if uses_float16 and not is_unscaled:
        model.optimizer._expect_scaled_step()
    if uses_float16 and is_unscaled and model.distribute_strategy.is_chief:
        _TOLD_OF_NO_SCALE.add(model._objective)
        warn(
            "This model trains in float16 with no loss scale, so gradients below 3e-8 become zero "
            'and training may stall. Use the policy "mixed_float16" with its own scale, or '
            "optimizers.LossScaleOptimizer(optimizer)."
        )


def warn_of_unscaled(model: Trainer, weights: set[Variable], outputs: Mapping[Any, PyTree]) -> None:
    """After a step that updated `weights` with no scale, and in which layers gave `outputs`.

    Only now can one see a second optimizer, or an `autocast` inside the step.
    """
    if model._objective in _TOLD_OF_NO_SCALE or current_replica().replica_id_in_sync_group:
        return
    narrow = (weight for layer, y in outputs.items() if _has_float16(y) for weight in layer.weights)
    if (weight := next((each for each in narrow if each in weights), None)) is not None:
        _TOLD_OF_NO_SCALE.add(model._objective)
        warn(
            f"This step trains {describe(weight)} in float16 with no loss scale, so gradients "
            "below 3e-8 become zero and training may stall. Wrap each optimizer in "
            "optimizers.LossScaleOptimizer, and take its steps with `minimize`."
        )

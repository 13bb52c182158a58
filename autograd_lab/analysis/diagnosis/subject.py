"""What to look at: a function with its arguments, or a compiled model with a batch."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.base.arguments import number_that
from autograd_lab.base.config import is_ours
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.distribute.values import PerReplica
from autograd_lab.engine import LEVEL, REPLICA, Tensor, TensorLike, Variable, eagerly
from autograd_lab.importers.torch_function import refuse_pytorch
from autograd_lab.nn.context import SHARE, separate_pass
from autograd_lab.nn.training.batches import unpack_x_y_sample_weight, with_wide_targets
from autograd_lab.nn.training.feeding import Feed
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.optimizers import Optimizer
from autograd_lab.precision.loss_scale import LossScale


class Subject(NamedTuple):
    """`f(*args, **kwargs)` is the loss. `loss_scale` is a number, or a `LossScale`."""

    f: Function
    args: Sequence[PyTree]
    loss_scale: Any
    optimizer: Optimizer | None
    kwargs: Mapping[str, PyTree] = MappingProxyType({})
    has_given_scale: bool = True

    @property
    def scale(self) -> float:
        return scale_value(self.loss_scale)


def scale_value(scale: Any) -> float:
    with eagerly():
        value = scale() if isinstance(scale, LossScale) else scale
        if isinstance(value, TensorLike | np.ndarray) and value.size == 1:
            value = value.item()
    wanted = "a LossScale or a finite number of 1 or more"
    return number_that("loss_scale", value, lambda x: 1 <= x < math.inf, wanted)


class Default(float):
    """The default loss scale: 1, unless the optimizer has its own. An explicit 1.0 stays 1."""


OWN_SCALE = Default(1.0)


def subject_of(
    f: Function,
    args: Sequence[PyTree],
    loss_scale: Any = OWN_SCALE,
    optimizer: Any = None,
    kwargs: Mapping[str, PyTree] | None = None,
) -> Subject:
    refuse_pytorch(f)
    if not callable(f):
        raise located(
            TypeError,
            f"Expected a function that computes the loss, but got {type(f).__name__}. Pass "
            "`lambda: loss_of(x)`, not `loss_of(x)`: the step has to be run again.",
        )
    if optimizer is not None and not isinstance(optimizer, Optimizer):
        raise located(
            TypeError,
            f"`optimizer` must be one of autograd_lab.optimizers, but got: {optimizer!r}",
        )
    if not isinstance(kwargs := kwargs or {}, Mapping):
        raise located(TypeError, f"`kwargs` must be a dict of keyword arguments, not {kwargs!r}.")
    if LEVEL.value.staged or REPLICA.value is not None:
        raise located(
            RuntimeError,
            "A step cannot be examined from inside jit or strategy.run. Do it in the loop around "
            "them, before the step.",
        )
    if isinstance(f, Trainer) and f._objective is not None:  # A compiled model.
        optimizer = f.optimizer if optimizer is None else optimizer
        f, args, kwargs = _model_loss(f, *args, **kwargs), (), {}
    is_given = loss_scale is not OWN_SCALE and loss_scale is not None
    loss_scale = loss_scale if is_given else getattr(optimizer, "loss_scale", None) or 1.0
    scale_value(loss_scale)  # A bad one is refused before the step runs.
    return Subject(f, args, loss_scale, optimizer, kwargs, is_given)


def _model_loss(
    model: Trainer, x: PyTree = None, y: PyTree = None, sample_weight: PyTree = None
) -> ModelLoss:
    feed = Feed.of(model, x, y, sample_weight, batch_size=None, check_finite=False)
    if feed.batch_size is not None:  # Arrays are one batch, and a Dataset gives its first.
        feed = Feed.of(model, x, y, sample_weight, batch_size=2**62, check_finite=False)
    batch = unpack_x_y_sample_weight(feed.sample())
    return ModelLoss(model, batch, model.trainable_variables, not is_ours(model.train_step))


@dataclass(frozen=True)
class ModelLoss:
    """A model's training loss on one batch, as a function of nothing, and the weights it trains."""

    model: Trainer
    batch: PyTree
    weights: Sequence[Variable]
    has_own_step: bool = False

    def __call__(self) -> Tensor:
        return self.model._training_loss(*self.batch)

    def run_own_step(self) -> PyTree:
        """Calls the model's `train_step` as `fit` would."""
        parts = [part for part in self.batch if part is not None]
        data = self.batch[0] if len(parts) == 1 else self.batch[: 2 + (self.batch[2] is not None)]
        with separate_pass():
            return self.model.train_step(with_wide_targets(data))

    def shares(self, replicas: int) -> tuple[PerReplica, PerReplica]:
        """Each replica's rows and their part of the batch, as `fit` deals them out."""
        count = len(flatten(self.batch)[0][0])
        rows = np.array_split(np.arange(count), replicas)
        picks = [mine if mine.size else [0] for mine in rows]  # An idle replica still joins in.
        shards = [map_leaves(operator.itemgetter(pick), self.batch) for pick in picks]
        return PerReplica(shards), PerReplica(mine.size / count for mine in rows)

    def on_share(self, shard: PyTree, share: float) -> Tensor:
        with SHARE.using(share):
            return self.model._training_loss(*shard) * share

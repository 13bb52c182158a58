"""What to look at: a function with its arguments, or a compiled model with a batch."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.core.levels import eagerly
from autograd_lab.core.location import located
from autograd_lab.core.tensor import TensorLike
from autograd_lab.precision.loss_scale import LossScale


class Subject(NamedTuple):
    """`f(*args)` is the loss. `loss_scale` is a number, or a `LossScale` whose value may move."""

    f: Callable[..., Any]
    args: Sequence[Any]
    loss_scale: Any
    optimizer: Any

    @property
    def scale(self) -> float:
        value = self.loss_scale
        with eagerly():
            value = value() if isinstance(value, LossScale) else value
            if isinstance(value, TensorLike | np.ndarray) and value.size == 1:
                value = value.item()
        if not isinstance(value, numbers.Real) or not 1 <= float(value) < math.inf:
            raise located(
                ValueError,
                f"`loss_scale` must be a LossScale or a finite number of 1 or more, but got: "
                f"{value!r}",
            )
        return float(value)


class Default(float):
    """The default loss scale: 1, unless the optimizer has its own. An explicit 1.0 stays 1."""


OWN_SCALE = Default(1.0)


def subject_of(
    f: Any, args: Sequence[Any], loss_scale: Any = OWN_SCALE, optimizer: Any = None
) -> Subject:
    if not callable(f):
        raise located(
            TypeError,
            f"Expected a function that computes the loss, but got {type(f).__name__}. Pass "
            "`lambda: loss_of(x)`, not `loss_of(x)`: the step has to be run again.",
        )
    if optimizer is not None and not hasattr(optimizer, "_preview"):
        raise located(
            TypeError,
            f"`optimizer` must be one of autograd_lab.optimizers, but got: {optimizer!r}",
        )
    if getattr(f, "optimizer", None) is not None and hasattr(f, "_training_loss"):
        optimizer = f.optimizer if optimizer is None else optimizer
        f, args = ModelLoss(f, args), ()
    if loss_scale is OWN_SCALE or loss_scale is None:
        loss_scale = getattr(optimizer, "loss_scale", None) or 1.0
    return Subject(f, args, loss_scale, optimizer)


class ModelLoss(NamedTuple):
    """A model's training loss on one batch, as a function of nothing."""

    model: Any
    batch: Any

    def __call__(self) -> Any:
        return self.model._training_loss(*self.batch)

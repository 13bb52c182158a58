"""Optimizers, with Keras's arguments and defaults. Their state is never narrower than float32."""

from autograd_lab.base.config import serialize
from autograd_lab.optimizers import schedules
from autograd_lab.optimizers.base import Optimizer
from autograd_lab.optimizers.loss_scaling import LossScaleOptimizer
from autograd_lab.optimizers.rules import SGD, Adam, AdamW, RMSprop, deserialize, get

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "LossScaleOptimizer",
    "Optimizer",
    "RMSprop",
    "deserialize",
    "get",
    "schedules",
    "serialize",
]

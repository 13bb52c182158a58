"""Layers and models in the manner of Keras. To read the source, start with `layer.py`."""

from autograd_lab.nn import (
    activations,
    callbacks,
    initializers,
    layers,
    losses,
    metrics,
    regularizers,
)
from autograd_lab.nn.graph import Input
from autograd_lab.nn.history import History
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.layers import *  # noqa: F403
from autograd_lab.nn.loading import load_model
from autograd_lab.nn.model import Model
from autograd_lab.nn.sequential import Sequential
from autograd_lab.nn.training.batches import unpack_x_y_sample_weight
from autograd_lab.numpy import erf, gammaln, rsqrt, top_k  # noqa: F401
from autograd_lab.ops.activations import (
    log_sigmoid,
    log_softmax,
    logsumexp,
    relu,
    softmax,
    softplus,
)
from autograd_lab.ops.cross_entropy import one_hot
from autograd_lab.ops.elementary import sigmoid
from autograd_lab.ops.gaussian import gelu

__all__ = [
    "History",
    "Input",
    "Layer",
    "Model",
    "Sequential",
    "activations",
    "callbacks",
    "gelu",
    "initializers",
    "layers",
    "load_model",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "losses",
    "metrics",
    "one_hot",
    "regularizers",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
    "unpack_x_y_sample_weight",
]
__all__ += layers.__all__

"""The layers. Each is also directly in `nn`."""

from autograd_lab.nn.layers import operators as _operators  # noqa: F401  (serves `Symbol`)
from autograd_lab.nn.layers.attention import MultiHeadAttention
from autograd_lab.nn.layers.basic import Activation, Dense, Dropout, Embedding, Lambda, LeakyReLU
from autograd_lab.nn.layers.images import Conv2D, MaxPooling2D
from autograd_lab.nn.layers.normalization import BatchNormalization, LayerNormalization
from autograd_lab.nn.layers.recurrent import GRU, LSTM, SimpleRNN
from autograd_lab.nn.layers.shaping import (
    Add,
    Concatenate,
    Flatten,
    GlobalAveragePooling1D,
    GlobalAveragePooling2D,
    Multiply,
    Reshape,
)

__all__ = [
    "GRU",
    "LSTM",
    "Activation",
    "Add",
    "BatchNormalization",
    "Concatenate",
    "Conv2D",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAveragePooling1D",
    "GlobalAveragePooling2D",
    "Lambda",
    "LayerNormalization",
    "LeakyReLU",
    "MaxPooling2D",
    "MultiHeadAttention",
    "Multiply",
    "Reshape",
    "SimpleRNN",
]

"""The layers. Each is also directly in `nn`."""

from autograd_lab.nn.layers import operators as _operators  # noqa: F401  (serves `Symbol`)
from autograd_lab.nn.layers.attention import GroupQueryAttention, MultiHeadAttention
from autograd_lab.nn.layers.basic import Activation, Dense, Dropout, Embedding, Lambda, LeakyReLU
from autograd_lab.nn.layers.einsum import EinsumDense
from autograd_lab.nn.layers.normalization import (
    BatchNormalization,
    LayerNormalization,
    RMSNormalization,
)
from autograd_lab.nn.layers.preprocessing import Normalization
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
from autograd_lab.nn.layers.windows import AveragePooling2D, Conv1D, Conv2D, MaxPooling2D

__all__ = [
    "GRU",
    "LSTM",
    "Activation",
    "Add",
    "AveragePooling2D",
    "BatchNormalization",
    "Concatenate",
    "Conv1D",
    "Conv2D",
    "Dense",
    "Dropout",
    "EinsumDense",
    "Embedding",
    "Flatten",
    "GlobalAveragePooling1D",
    "GlobalAveragePooling2D",
    "GroupQueryAttention",
    "Lambda",
    "LayerNormalization",
    "LeakyReLU",
    "MaxPooling2D",
    "MultiHeadAttention",
    "Multiply",
    "Normalization",
    "RMSNormalization",
    "Reshape",
    "SimpleRNN",
]

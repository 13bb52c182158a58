"""The layers that most models are made of."""

from collections.abc import Sequence
from typing import Any

from autograd_lab import random
from autograd_lab.base.arguments import fraction, non_negative, whole_number
from autograd_lab.base.functions import Function
from autograd_lab.base.tree import PyTree
from autograd_lab.engine import Operand, Tensor, as_float, with_dtype
from autograd_lab.nn import activations, initializers, regularizers
from autograd_lab.nn.checks import as_integers, refuse_values
from autograd_lab.nn.config import Identifier
from autograd_lab.nn.graph import OpenShape
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.layers.affine import _Affine, expect_input, expect_shape, with_bias
from autograd_lab.nn.layers.lora import AdaptedWeight, _LowRank
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.shapes import spread_to
from autograd_lab.ops.taking import gather
from autograd_lab.precision.weights import WEIGHT_DTYPE
from autograd_lab.random import Generator


class Dense(_Affine, _LowRank):
    """`activation(x @ kernel + bias)`, along the last axis of `x`.

    It also takes `kernel_initializer`, `bias_initializer`, `kernel_regularizer` and
    `bias_regularizer`, as do the other layers that have a kernel. For `lora_rank`, see
    `enable_lora`.
    """

    _needs_features = True
    kernel = AdaptedWeight()

    def __init__(
        self, units: int, activation: Identifier = None, use_bias: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(use_bias=use_bias, **kwargs)
        self.units = whole_number("units", units, least=1)
        self.activation = activations.get(activation)

    def build(self, input_shape: OpenShape) -> None:
        expect_shape(self, input_shape, "...", "features")
        self.kernel = self._add_kernel((input_shape[-1], self.units))
        self.bias = self._add_bias((self.units,))
        self._build_lora()

    def call(self, x: Tensor) -> Tensor:
        kernel = self.kernel
        expect_input(self, x, "...", "features", last=kernel.shape[0])
        return activations.activate(self.activation, with_bias(x @ kernel, self.bias))


class Activation(Layer):
    """Applies a function, or the one with a name such as "relu"."""

    def __init__(self, activation: Identifier, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def call(self, x: Tensor) -> Tensor:
        return activations.activate(self.activation, x)


class LeakyReLU(Layer):
    """`x` above 0, and `negative_slope * x` below."""

    def __init__(self, negative_slope: float = 0.3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.negative_slope = non_negative("negative_slope", negative_slope)

    def call(self, x: Tensor) -> Tensor:
        return activations.leaky_relu(x, self.negative_slope)


class Lambda(Layer):
    """`function(x, **arguments)` as a layer. For weights, subclass `Layer` instead."""

    def __init__(
        self, function: Function, arguments: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.function = activations.get(function)
        self.arguments = dict(arguments or {})

    def call(self, x: Operand) -> PyTree:
        if self.arguments:
            return self.function(x, **self.arguments)
        return activations.activate(self.function, x)


class Dropout(Layer):
    """In training, zeroes each element with probability `rate`, and scales the rest up to match.

    Along an axis where `noise_shape` has 1, elements are dropped together. None in it stands for
    the input's size. Without a `seed`, the draws follow `autograd_lab.random.seed`.
    """

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.rate, self.noise_shape, self.seed = fraction("rate", rate), noise_shape, seed
        self._generator = None if seed is None else random.Generator(seed)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        rate = self.rate
        return drop(x, rate, self._generator, self.noise_shape) if training else x


def drop(
    x: Tensor,
    rate: float,
    generator: Generator | None,
    noise_shape: Sequence[int | None] | None = None,
) -> Tensor:
    if not rate:
        return x
    x, shape = as_float(x), x.shape
    if noise_shape is not None:
        shape = tuple(x.shape[-i] if n is None else n for i, n in enumerate(noise_shape[::-1], 1))
        shape = shape[::-1]
    kept = (generator or random).bernoulli(1 - rate, shape)
    return where(spread_to(kept, x.shape), x / (1 - rate), 0)


class Embedding(_LowRank):
    """Looks up a vector of `output_dim` numbers for each integer below `input_dim`.

    The gradient is sparse: `IndexedSlices` of the rows that were read.
    """

    embeddings = AdaptedWeight()

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Identifier = "uniform",
        embeddings_regularizer: Identifier = None,
        **kwargs: Any,
    ) -> None:
        # float16 cannot tell the indices 2048 and 2049 apart.
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)
        self.input_dim = whole_number("input_dim", input_dim, least=1)
        self.output_dim = whole_number("output_dim", output_dim, least=1)
        self.embeddings_initializer = initializers.get(embeddings_initializer)
        self.embeddings_regularizer = regularizers.get(embeddings_regularizer)

    def build(self, input_shape: OpenShape | None = None) -> None:
        self.embeddings = self.add_weight(
            "embeddings",
            (self.input_dim, self.output_dim),
            self.embeddings_initializer,
            self.embeddings_regularizer,
        )
        self._build_lora()

    def call(self, indices: Tensor) -> Tensor:
        expect_input(self, indices, "...")
        indices = as_integers(indices, "An Embedding takes integers, not {}.")
        refuse_values(
            indices,
            lambda i: (i < 0) | (i >= self.input_dim),
            f"The index {{}} is out of range for an Embedding of the indices 0 to "
            f"{self.input_dim - 1}. Make `input_dim` one more than the largest index.",
        )
        if self._lora_factors():
            return self._with_change(rows=indices)
        with WEIGHT_DTYPE.using(None):  # Casting the rows is less work than casting the table.
            rows = gather(self.embeddings, indices)
        return with_dtype(rows, WEIGHT_DTYPE.value or rows.spec.dtype)

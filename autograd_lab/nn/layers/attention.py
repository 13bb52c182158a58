"""Attention: each query takes a mean of the values, weighted by how well their keys match it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autograd_lab import random
from autograd_lab.base.arguments import fraction, whole_number
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree
from autograd_lab.dtypes import DTypeLike, Shape, as_dtype
from autograd_lab.engine import Operand, Tensor, Variable, as_tensor
from autograd_lab.nn.building import initial_value
from autograd_lab.nn.layers.affine import _Affine, expect_shape, with_bias
from autograd_lab.nn.layers.basic import drop
from autograd_lab.ops import reductions
from autograd_lab.ops.activations import softmax
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.shapes import moveaxis, reshape, spread_to

Projection = tuple[Variable, Variable | None]
_AXES = "batch", "steps", "features"


class MultiHeadAttention(_Affine):
    """Scaled dot-product attention on (batch, steps, features). For self-attention: `layer(x, x)`.

    `attention_mask` has shape (batch, queries, keys), and is true where a query may look. A query
    that may look nowhere attends to nothing. `use_causal_mask` hides later steps.
    """

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        *,
        output_shape: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = whole_number("num_heads", num_heads, least=1)
        self.key_dim = whole_number("key_dim", key_dim, least=1)
        self.value_dim = whole_number("value_dim", key_dim if value_dim is None else value_dim, 1)
        self.dropout, self.seed = fraction("dropout", dropout), seed
        self.output_shape = output_shape and whole_number("output_shape", output_shape, least=1)
        self._generator = None if seed is None else random.Generator(seed)

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None) -> None:  # type: ignore[override]
        key_shape = key_shape or value_shape
        for shape in query_shape, value_shape, key_shape:
            expect_shape(self, shape, *_AXES)
        heads, width = self.num_heads, self.output_shape or query_shape[-1]
        self._query = self._add("query", query_shape[-1:], (heads, self.key_dim))
        self._key = self._add("key", key_shape[-1:], (heads, self.key_dim))
        self._value = self._add("value", value_shape[-1:], (heads, self.value_dim))
        self._output = self._add("output", (heads, self.value_dim), (width,))

    def _add(self, name: str, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Projection:
        def as_a_matrix(shape: Shape, dtype: DTypeLike) -> Tensor:
            """An initializer would take the heads' axis for the window of a convolution."""
            spec = as_dtype(dtype).spec((math.prod(inputs), math.prod(outputs)))
            return reshape(initial_value(self.kernel_initializer, spec, name), shape)

        shape = (*inputs, *outputs)
        kernel = self.add_weight(f"{name}_kernel", shape, as_a_matrix, self.kernel_regularizer)
        return kernel, self._add_bias(outputs, f"{name}_bias")

    def call(
        self,
        query: Tensor,
        value: Operand,
        key: Operand = None,
        attention_mask: Operand = None,
        return_attention_scores: bool = False,
        training: bool = False,
        use_causal_mask: bool = False,
    ) -> PyTree:
        # Scaling before the product keeps the scores further from float16's limit.
        queries = self._heads(query, self._query) / math.sqrt(self.key_dim)
        keys = self._heads(value if key is None else key, self._key)
        scores = queries @ keys.mT  # (batch, heads, queries, keys)
        allowed = _allowed(scores, attention_mask, use_causal_mask)
        if allowed is None:
            weights = softmax(scores)
        else:
            sees_any = reductions.any(allowed, -1, keepdims=True)
            weights = where(sees_any, softmax(where(allowed | ~sees_any, scores, -math.inf)), 0)
        kept = drop(weights, self.dropout, self._generator) if training else weights
        mixed = moveaxis(kept @ self._heads(value, self._value), 1, 2)
        kernel, bias = self._output
        joined = reshape(mixed, (*mixed.shape[:2], self.num_heads * self.value_dim))
        output = with_bias(joined @ reshape(kernel, (-1, kernel.shape[-1])), bias)
        return (output, weights) if return_attention_scores else output

    def _heads(self, x: Operand, projection: Projection) -> Tensor:
        """From (batch, steps, features) to (batch, heads, steps, size of a head)."""
        kernel, bias = as_tensor(projection[0]), projection[1]
        x = as_tensor(x, kernel.spec.dtype)  # `__call__` casts only the query.
        expect_shape(self, x.shape, *_AXES, last=len(kernel))
        y = reshape(x @ reshape(kernel, (len(kernel), -1)), (*x.shape[:2], *kernel.shape[1:]))
        return moveaxis(with_bias(y, bias), 2, 1)


def _allowed(scores: Tensor, mask: Operand, causal: bool) -> Tensor | None:
    queries, keys = (as_tensor(np.arange(size)) for size in scores.shape[-2:])
    earlier = queries[:, None] >= keys if causal else None
    if mask is None:
        return earlier
    mask = as_tensor(mask)
    if mask.spec.dtype.is_float:
        raise located(
            TypeError,
            "`attention_mask` must be bools or integers that are true where a query may look. "
            "Floats could as well be meant for adding to the scores, which is the opposite.",
        )
    mask = as_tensor(mask[:, None] if mask.ndim == 3 else mask, bool)
    mask = spread_to(mask, scores.shape)
    return mask if earlier is None else mask & earlier

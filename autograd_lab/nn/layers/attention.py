"""Attention: each query takes a mean of the values, weighted by how well their keys match it."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from autograd_lab import random
from autograd_lab.base.arguments import flag, fraction, whole_number
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree
from autograd_lab.dtypes import Shape
from autograd_lab.engine import Operand, Tensor, Variable, as_tensor
from autograd_lab.nn.layers.affine import _Affine, expect_shape, step_mask, with_bias
from autograd_lab.nn.layers.basic import drop
from autograd_lab.numpy import repeat
from autograd_lab.ops import reductions
from autograd_lab.ops.activations import softmax
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.elementary import sigmoid
from autograd_lab.ops.shapes import moveaxis, reshape, spread_to

Projection = tuple[Variable, Variable | None]
Heads = tuple[int, int]
"""How many heads there are, and the size of each."""
_AXES = "batch", "steps", "features"


class _Attention(_Affine):
    def __init__(
        self,
        dropout: float = 0.0,
        *,
        sliding_window: int | None = None,
        use_gate: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dropout, self.seed = fraction("dropout", dropout), seed
        if sliding_window is not None:
            sliding_window = whole_number("sliding_window", sliding_window, least=1)
        self.sliding_window, self.use_gate = sliding_window, flag("use_gate", use_gate)
        self._generator = None if seed is None else random.Generator(seed)

    def _layout(self) -> tuple[Heads, Heads, Heads, int | None]:
        """The heads of the queries, keys and values, and the output's width if not the query's."""
        raise NotImplementedError

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None) -> None:  # type: ignore[override]
        key_shape = key_shape or value_shape
        for shape in query_shape, value_shape, key_shape:
            expect_shape(self, shape, *_AXES)
        queries, keys, values, width = self._layout()
        mixed = queries[0], values[1]
        self._query = self._add("query", query_shape[-1:], queries)
        self._key = self._add("key", key_shape[-1:], keys)
        self._gate = self._add("gate", query_shape[-1:], mixed) if self.use_gate else None
        self._value = self._add("value", value_shape[-1:], values)
        self._output = self._add("output", mixed, (width or query_shape[-1],))

    def _add(self, name: str, inputs: Shape, outputs: Shape) -> Projection:
        kernel = self._add_kernel((*inputs, *outputs), f"{name}_kernel", range(len(inputs)))
        return kernel, self._add_bias(outputs, f"{name}_bias")

    def call(
        self,
        query: Tensor,
        value: Operand,
        key: Operand = None,
        query_mask: Operand = None,
        value_mask: Operand = None,
        key_mask: Operand = None,
        attention_mask: Operand = None,
        return_attention_scores: bool = False,
        training: bool = False,
        use_causal_mask: bool = False,
    ) -> PyTree:
        queries = self._heads(query, self._query)
        # Scaling before the product keeps the scores further from float16's limit.
        queries = queries / math.sqrt(queries.shape[-1])
        keys = self._heads(value if key is None else key, self._key, queries.shape[1])
        scores = queries @ keys.mT  # (batch, heads, queries, keys)
        masks = self._position_masks(scores, use_causal_mask)
        if attention_mask is not None:
            masks.append(_pair_mask(attention_mask, scores))
        if query_mask is not None:
            masks.append(step_mask(query_mask, query)[:, None])
        for mask in value_mask, key_mask:
            if mask is not None:
                masks.append(step_mask(mask, as_tensor(value))[:, None].mT)
        weights = _masked_softmax(scores, masks)
        kept = drop(weights, self.dropout, self._generator) if training else weights
        mixed = kept @ self._heads(value, self._value, queries.shape[1])
        if self._gate is not None:
            mixed = mixed * sigmoid(self._heads(query, self._gate))
        mixed, (kernel, bias) = moveaxis(mixed, 1, 2), self._output
        joined = reshape(mixed, (*mixed.shape[:2], math.prod(mixed.shape[2:])))
        output = with_bias(joined @ reshape(kernel, (-1, kernel.shape[-1])), bias)
        return (output, weights) if return_attention_scores else output

    def _heads(self, x: Operand, projection: Projection, count: int | None = None) -> Tensor:
        """From (batch, steps, features) to (batch, heads, steps, size of a head).

        To make up a `count` of heads, each is repeated.
        """
        kernel, bias = as_tensor(projection[0]), projection[1]
        x = as_tensor(x, kernel.spec.dtype)  # `__call__` casts only the query.
        expect_shape(self, x.shape, *_AXES, last=len(kernel))
        y = reshape(x @ reshape(kernel, (len(kernel), -1)), (*x.shape[:2], *kernel.shape[1:]))
        y = moveaxis(with_bias(y, bias), 2, 1)
        return y if count is None or count == y.shape[1] else repeat(y, count // y.shape[1], 1)

    def _position_masks(self, scores: Tensor, causal: bool) -> list[Tensor]:
        queries, keys = (as_tensor(np.arange(size)) for size in scores.shape[-2:])
        masks = [queries[:, None] >= keys] if causal else []
        if self.sliding_window is not None:
            masks.append(abs(queries[:, None] - keys) < self.sliding_window)
        return masks


def _pair_mask(mask: Operand, scores: Tensor) -> Tensor:
    mask = as_tensor(mask)
    if mask.spec.dtype.is_float:
        raise located(
            TypeError,
            "`attention_mask` must be bools or integers that are true where a query may look. "
            "Floats could as well be meant for adding to the scores, which is the opposite.",
        )
    return spread_to(as_tensor(mask[:, None] if mask.ndim == 3 else mask, bool), scores.shape)


def _masked_softmax(scores: Tensor, masks: list[Tensor]) -> Tensor:
    if not masks:
        return softmax(scores)
    allowed = functools.reduce(operator.and_, masks)
    sees_any = reductions.any(allowed, -1, keepdims=True)
    return where(sees_any, softmax(where(allowed | ~sees_any, scores, -math.inf)), 0)


class MultiHeadAttention(_Attention):
    """Scaled dot-product attention on (batch, steps, features). For self-attention: `layer(x, x)`.

    `attention_mask` has shape (batch, queries, keys), and is true where a query may look.
    `query_mask`, `value_mask` and `key_mask` have shape (batch, steps). `use_causal_mask` hides
    later steps, and `sliding_window` those that are so many steps away or more. A query that may
    look nowhere attends to nothing. `use_gate` multiplies the heads by a sigmoid of the query.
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
        super().__init__(dropout, seed=seed, **kwargs)
        self.num_heads = whole_number("num_heads", num_heads, least=1)
        self.key_dim = whole_number("key_dim", key_dim, least=1)
        self.value_dim = whole_number("value_dim", key_dim if value_dim is None else value_dim, 1)
        self.output_shape = output_shape and whole_number("output_shape", output_shape, least=1)

    def _layout(self) -> tuple[Heads, Heads, Heads, int | None]:
        keys = self.num_heads, self.key_dim
        return keys, keys, (self.num_heads, self.value_dim), self.output_shape

    def call(  # type: ignore[override]
        self,
        query: Tensor,
        value: Operand,
        key: Operand = None,
        attention_mask: Operand = None,
        return_attention_scores: bool = False,
        training: bool = False,
        use_causal_mask: bool = False,
        *,
        query_mask: Operand = None,
        value_mask: Operand = None,
        key_mask: Operand = None,
    ) -> PyTree:
        # Released calls may give `attention_mask` in fourth place, where Keras has `query_mask`.
        masks = query_mask, value_mask, key_mask, attention_mask
        options = return_attention_scores, training, use_causal_mask
        return super().call(query, value, key, *masks, *options)


class GroupQueryAttention(_Attention):
    """`MultiHeadAttention` in which each head of keys and values serves a group of query heads."""

    def __init__(
        self,
        head_dim: int,
        num_query_heads: int,
        num_key_value_heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        sliding_window: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dropout, use_bias=use_bias, sliding_window=sliding_window, **kwargs)
        self.head_dim = whole_number("head_dim", head_dim, least=1)
        self.num_query_heads = whole_number("num_query_heads", num_query_heads, least=1)
        self.num_key_value_heads = whole_number("num_key_value_heads", num_key_value_heads, least=1)
        if self.num_query_heads % self.num_key_value_heads:
            raise located(
                ValueError,
                f"The groups must be of one size, so `num_key_value_heads`, {num_key_value_heads}, "
                f"must divide `num_query_heads`, {num_query_heads}.",
            )

    def _layout(self) -> tuple[Heads, Heads, Heads, int | None]:
        shared = self.num_key_value_heads, self.head_dim
        return (self.num_query_heads, self.head_dim), shared, shared, None

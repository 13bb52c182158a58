"""Models and a training step, written once for every system.

A system brings its `Ops`. All else is spelled alike in autograd_lab, JAX and PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

Array = Any  # Of whichever system.


class Ops(NamedTuple):
    cast: Callable[[Array, str], Array]  # To the dtype of this name.
    relu: Callable[[Array], Array]
    softmax: Callable[[Array], Array]  # Along the last axis.
    cross_entropy: Callable[[Array, Array], Array]  # The mean, for rows of logits and their labels.


class Model(NamedTuple):
    loss: Callable[..., Array]  # loss(ops, dtype, weights, *data), whose products are in `dtype`.
    weights: list[np.ndarray]  # In float32.
    data: list[np.ndarray]


def lab_ops() -> Ops:
    import autograd_lab as al
    from autograd_lab import nn

    entropy = nn.losses.SparseCategoricalCrossentropy(from_logits=True)
    return Ops(al.cast, nn.relu, nn.softmax, lambda logits, labels: entropy(labels, logits))


def jax_ops() -> Ops:
    import jax

    def cross_entropy(logits: Array, labels: Array) -> Array:
        return -jax.numpy.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    return Ops(lambda x, dtype: x.astype(dtype), jax.nn.relu, jax.nn.softmax, cross_entropy)


def mlp(batch: int, widths: Sequence[int]) -> Model:
    """A classifier with ReLU between its layers. The weights are the matrices, then the biases."""
    rng, layers = np.random.default_rng(0), len(widths) - 1
    matrices = [rng.standard_normal(shape, "f4") * shape[0] ** -0.5 for shape in pairwise(widths)]
    biases = [np.zeros(width, "f4") for width in widths[1:]]
    data = [rng.standard_normal((batch, widths[0]), "f4"), rng.integers(0, widths[-1], batch)]

    def loss(ops: Ops, dtype: str, weights: list[Array], x: Array, labels: Array) -> Array:
        narrow, h = [ops.cast(w, dtype) for w in weights], ops.cast(x, dtype)
        for layer in range(layers):
            h = (ops.relu(h) if layer else h) @ narrow[layer] + narrow[layers + layer]
        return ops.cross_entropy(ops.cast(h, "float32"), labels)

    return Model(loss, matrices + biases, data)


def gpt(batch: int, length: int, width: int, heads: int, depth: int, vocabulary: int) -> Model:
    """A decoder of `depth` blocks. Its residual stream, norms and softmaxes stay in float32."""
    rng = np.random.default_rng(0)
    block = [(width, width)] * 4 + [(width, 4 * width), (4 * width, width)]
    shapes = [(vocabulary, width), (length, width), (width, vocabulary), *block * depth]
    weights = [rng.standard_normal(shape, "f4") * 0.02 for shape in shapes]
    tokens, following = (rng.integers(0, vocabulary, (batch, length)) for _ in range(2))
    causal = np.triu(np.full((length, length), -1e4, "f4"), 1)

    def loss(ops: Ops, dtype: str, weights: list[Array], x: Array, y: Array, mask: Array) -> Array:
        def normed(h: Array) -> Array:
            return ops.cast(h / ((h * h).mean(-1)[..., None] + 1e-5) ** 0.5, dtype)

        def widened(h: Array) -> Array:
            return ops.cast(h, "float32")

        embedding, positions, *others = weights
        readout, *matrices = [ops.cast(w, dtype) for w in others]
        h = embedding[x] + positions
        for first in range(0, len(matrices), len(block)):
            *into_heads, out, up, down = matrices[first : first + len(block)]
            n = normed(h)
            q, k, v = [(n @ w).reshape(batch, length, heads, -1).swapaxes(1, 2) for w in into_heads]
            scores = widened(q @ k.swapaxes(2, 3)) * (width / heads) ** -0.5 + mask
            mixed = (ops.cast(ops.softmax(scores), dtype) @ v).swapaxes(1, 2)
            h = h + widened(mixed.reshape(batch, length, width) @ out)
            h = h + widened(ops.relu(normed(h) @ up) @ down)
        logits = widened(normed(h) @ readout)
        return ops.cross_entropy(logits.reshape(-1, vocabulary), y.reshape(-1))

    return Model(loss, weights, [tokens, following, causal])


def adam_step(loss_and_gradients: Callable[..., tuple[Array, list[Array]]]) -> Callable[..., Any]:
    """`step(weights, means, squares, *data)` gives the next three, and then the loss."""

    def step(weights: list[Array], means: list[Array], squares: list[Array], *data: Array) -> Any:
        loss, gradients = loss_and_gradients(weights, *data)
        means = [0.9 * m + 0.1 * g for m, g in zip(means, gradients, strict=True)]
        squares = [0.999 * v + 0.001 * g * g for v, g in zip(squares, gradients, strict=True)]
        each = zip(weights, means, squares, strict=True)
        return [w - 1e-4 * m / (v**0.5 + 1e-8) for w, m, v in each], means, squares, loss

    return step

"""Always under `jax.jit`, on arrays that are on the device already."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from systems import LOSS_SCALE, ROUNDS


def chain(y: Any) -> Any:
    for _ in range(ROUNDS):
        y = y + 0.001 * jnp.sin(y)
    return y


def mlp32(weights: Any, x: Any, labels: Any) -> Any:
    w1, b1, w2, b2, w3, b3 = weights
    logits = jnp.tanh(jnp.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3
    log_odds = jax.nn.log_softmax(logits.astype(jnp.float32))
    return -jnp.mean(jnp.sum(jax.nn.one_hot(labels, 10) * log_odds, -1))


def mlp16(weights: Any, x: Any, labels: Any) -> Any:
    return LOSS_SCALE * mlp32([w.astype("float16") for w in weights], x.astype("float16"), labels)


def rnn(w: Any, xs: Any) -> Any:
    def step(h: Any, x: Any) -> Any:
        h = jnp.tanh(h @ w + x)
        return h, h

    return jnp.sum(jax.lax.scan(step, jnp.zeros(32), xs)[1] ** 2)


def fused(a: Any, b: Any) -> Any:
    return jnp.sum(jnp.sqrt(jnp.exp(a)) + b)


def adam_step(state: Any, x: Any, labels: Any) -> Any:
    weights, means, squares, t = state
    loss, grads = jax.value_and_grad(mlp32)(weights, x, labels)
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, grads)
    squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, grads)
    rate = 1e-3 * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
    weights = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), weights, means, squares
    )
    return (weights, means, squares, t + 1), loss


def prepare(workload: str, arrays: list[Any], variant: str) -> Callable[[], Any]:
    arrays = [jnp.array(array) for array in arrays]
    if workload == "wide":
        step = jax.jit(adam_step, donate_argnums=0)
        moments = [[jnp.zeros_like(w) for w in arrays[2:]] for _ in range(2)]
        state = (arrays[2:], *moments, jnp.float32(1))

        def train() -> Any:
            nonlocal state
            state, loss = step(state, *arrays[:2])
            return [loss.block_until_ready()]

        return train
    gradient = jax.jit(jax.grad(globals()[workload]))
    if workload.startswith("mlp"):
        return lambda: [g.block_until_ready() for g in gradient(arrays[2:], *arrays[:2])]
    return lambda: [gradient(*arrays).block_until_ready()]

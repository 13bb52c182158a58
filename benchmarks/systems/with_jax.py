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


def prepare(workload: str, arrays: list[Any], variant: str) -> Callable[[], Any]:
    arrays = [jnp.array(array) for array in arrays]
    gradient = jax.jit(jax.grad(globals()[workload]))
    if workload.startswith("mlp"):
        return lambda: [g.block_until_ready() for g in gradient(arrays[2:], *arrays[:2])]
    return lambda: [gradient(*arrays).block_until_ready()]

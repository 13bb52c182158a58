"""HIPS autograd, which differentiates plain NumPy code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import autograd.numpy as np
from autograd import grad

from systems import LOSS_SCALE, ROUNDS


def chain(y: Any) -> Any:
    for _ in range(ROUNDS):
        y = y + 0.001 * np.sin(y)
    return y


def mlp32(weights: Any, x: Any, labels: Any) -> Any:
    w1, b1, w2, b2, w3, b3 = weights
    logits = (np.tanh(np.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3).astype(np.float32)
    shifted = logits - np.max(logits, axis=1, keepdims=True)
    log_odds = shifted - np.log(np.sum(np.exp(shifted), axis=1, keepdims=True))
    return -np.sum(np.eye(10, dtype=np.float32)[labels] * log_odds) / len(labels)


def mlp16(weights: Any, x: Any, labels: Any) -> Any:
    return LOSS_SCALE * mlp32([w.astype("float16") for w in weights], x.astype("float16"), labels)


def rnn(w: Any, xs: Any) -> Any:
    h, states = np.zeros(32, np.float32), []
    for x in xs:
        h = np.tanh(h @ w + x)
        states.append(h)
    return np.sum(np.stack(states) ** 2)


def fused(a: Any, b: Any) -> Any:
    return np.sum(np.sqrt(np.exp(a)) + b)


def prepare(workload: str, arrays: list[Any], variant: str) -> Callable[[], Any]:
    gradient = grad(globals()[workload])
    if workload.startswith("mlp"):
        return lambda: gradient(arrays[2:], *arrays[:2])
    return lambda: [gradient(*arrays)]

"""The variant is "eager", or the back end for `jit`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn
from systems import LOSS_SCALE, ROUNDS


def chain(y: Any) -> Any:
    for _ in range(ROUNDS):
        y = y + 0.001 * anp.sin(y)
    return y


def mlp32(weights: Any, x: Any, labels: Any) -> Any:
    w1, b1, w2, b2, w3, b3 = weights
    logits = anp.tanh(anp.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3
    losses = nn.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)
    return anp.mean(losses)


def mlp16(weights: Any, x: Any, labels: Any) -> Any:
    return LOSS_SCALE * mlp32([w.astype("float16") for w in weights], x.astype("float16"), labels)


def rnn(w: Any, xs: Any) -> Any:
    def step(h: Any, x: Any) -> Any:
        h = anp.tanh(h @ w + x)
        return h, h

    return anp.sum(al.scan(step, anp.zeros(32), xs)[1] ** 2)


def fused(a: Any, b: Any) -> Any:
    return anp.sum(anp.sqrt(anp.exp(a)) + b)


def prepare(workload: str, arrays: list[Any], variant: str) -> Callable[[], Any]:
    compiled = (lambda f: f) if variant == "eager" else (lambda f: al.jit(f, backend=variant))
    tensors = [al.constant(array) for array in arrays]
    gradient = compiled(al.grad(globals()[workload]))
    if workload.startswith("mlp"):
        return lambda: gradient(tensors[2:], *tensors[:2])
    return lambda: [gradient(*tensors)]

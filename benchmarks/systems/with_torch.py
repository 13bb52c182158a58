"""PyTorch in its eager mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from systems import LOSS_SCALE, ROUNDS


def chain(y: Any) -> Any:
    for _ in range(ROUNDS):
        y = y + 0.001 * torch.sin(y)
    return y


def mlp32(weights: Any, x: Any, labels: Any) -> Any:
    w1, b1, w2, b2, w3, b3 = weights
    logits = torch.tanh(torch.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3
    return functional.cross_entropy(logits.float(), labels)


def mlp16(weights: Any, x: Any, labels: Any) -> Any:
    return LOSS_SCALE * mlp32([w.half() for w in weights], x.half(), labels)


def rnn(w: Any, xs: Any) -> Any:
    h, states = torch.zeros(32), []
    for x in xs:
        h = torch.tanh(h @ w + x)
        states.append(h)
    return torch.sum(torch.stack(states) ** 2)


def fused(a: Any, b: Any) -> Any:
    return torch.sum(torch.sqrt(torch.exp(a)) + b)


def prepare(workload: str, arrays: list[Any], variant: str) -> Callable[[], Any]:
    tensors = [torch.tensor(array) for array in arrays]
    if workload in ("chain", "rnn", "fused"):
        loss, source = globals()[workload], tensors[0].requires_grad_()
        return lambda: torch.autograd.grad(loss(*tensors), source)
    weights = [w.requires_grad_() for w in tensors[2:]]
    loss = globals()[workload]
    return lambda: torch.autograd.grad(loss(weights, *tensors[:2]), weights)

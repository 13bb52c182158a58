"""What storing 16-bit values in 16 bits saves, in memory and in time.

    python benchmarks/storage.py [memory] [models] [time]

Memory is what `tracemalloc` sees, which includes NumPy's arrays and the native workspace.
"""

from __future__ import annotations

import functools
import os
import sys
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
from common import best_seconds, figure, in_own_process, print_table, serve

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, precision
from autograd_lab.compiler import native_is_installed

DTYPES = ["float32", "float16", "bfloat16"]
WAYS = {"eager": "eager", "native": "`jit`", "numpy": "`jit` in NumPy alone"}
LAYERS: dict[str, Callable[..., Any]] = {
    "tanh(y @ w)": lambda y, w, b: anp.tanh(y @ w),
    "relu(y @ w + b)": lambda y, w, b: al.nn.relu(y @ w + b),
}


class TransformerBlock(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNormalization(), nn.LayerNormalization()
        self.attention = nn.MultiHeadAttention(4, width // 4, dropout=0.1)
        self.up, self.down = nn.Dense(4 * width, "gelu"), nn.Dense(width)
        self.drop = nn.Dropout(0.1)

    def call(self, x: al.Tensor, training: bool = False) -> al.Tensor:
        normed = self.first_norm(x)
        attended = self.attention(normed, normed, use_causal_mask=True, training=training)
        x = x + self.drop(attended, training=training)
        return x + self.drop(self.down(self.up(self.second_norm(x))), training=training)


# Each has its depth, the shape of its activations, and the layers that it repeats.
MODELS: dict[str, tuple[int, tuple[int, ...], Callable[[], list[nn.Layer]]]] = {
    "Dense, LayerNormalization": (
        60,
        (4096, 256),
        lambda: [nn.Dense(256), nn.LayerNormalization()],
    ),
    "Dense, RMSNormalization": (60, (4096, 256), lambda: [nn.Dense(256), nn.RMSNormalization()]),
    "Conv2D, BatchNormalization, relu": (
        60,
        (16, 32, 32, 32),
        lambda: [nn.Conv2D(32, 3, padding="same"), nn.BatchNormalization(), nn.Activation("relu")],
    ),
    "transformer block": (12, (32, 128, 256), lambda: [TransformerBlock(256)]),
}


def run_as(way: str, f: Callable[..., Any]) -> Any:
    os.environ["AUTOGRAD_LAB_BACKEND"] = "auto" if way == "eager" else way  # It also picks `pack`.
    return f if way == "eager" else al.jit(f)


def normal(shape: Any, dtype: str, scale: float = 1) -> Any:
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    return al.constant(values * np.float32(scale), dtype)


def peak_mib(name: str, way: str, dtype: str) -> float:
    return (peak_of_model if name in MODELS else peak_of_layers)(name, way, dtype)


def peak_of_model(name: str, way: str, dtype: str) -> float:
    depth, shape, layers = MODELS[name]
    x = normal(shape, dtype)

    def training_step(depth: int) -> Any:
        with precision.policy_scope(dtype if dtype == "float32" else f"mixed_{dtype}"):
            model = nn.Sequential([layer for _ in range(depth) for layer in layers()])
        model(x[:1])  # It makes the weights.

        def gradients(x: al.Tensor) -> Any:
            with al.GradientTape() as tape:
                loss = anp.mean(anp.square(model(x, training=True).astype("float32")))
            return tape.gradient(loss, model.trainable_variables)

        return run_as(way, gradients)

    training_step(1)(x)  # Imports are no part of the peak.
    step = training_step(depth)
    tracemalloc.start()
    step(x)
    return tracemalloc.get_traced_memory()[1] / 2**20


def peak_of_layers(layer: str, way: str, dtype: str) -> float:
    def loss(w: Any, b: Any, y: Any, depth: int) -> Any:
        for _ in range(depth):
            y = LAYERS[layer](y, w, b)
        return anp.sum(y.astype("float32"))

    def gradient(depth: int) -> Any:
        return run_as(way, al.grad(functools.partial(loss, depth=depth), (0, 1)))

    w, b, y = normal((256, 256), dtype, 1 / 16), normal(256, dtype), normal((4096, 256), dtype)
    gradient(1)(w, b, y)  # Imports are no part of the peak.
    tracemalloc.start()
    gradient(60)(w, b, y)
    return tracemalloc.get_traced_memory()[1] / 2**20


def milliseconds(way: str, power: int) -> list[float]:
    f = run_as(way, lambda a, b, c: a * b + c)
    calls = [functools.partial(f, *[normal(2**power, x) for _ in range(3)]) for x in DTYPES]
    # A shared machine's speed drifts, so the dtypes take turns.
    turns = [[1000 * best_seconds(call, 0.3) for call in calls] for _ in range(3)]
    return [*map(min, zip(*turns, strict=True))]


def peaks(name: str, way: str) -> list[str]:
    wide, *narrow = [in_own_process(__file__, name, way, dtype) for dtype in DTYPES]
    return [f"{wide:.0f}", *[f"{x:.0f} ({x / wide:.2f})" for x in narrow]]


def print_memory(ways: list[str]) -> None:
    rows = [[f"`{layer}`, {WAYS[way]}", *peaks(layer, way)] for layer in LAYERS for way in ways]
    print_table(["Peak of 60 layers and their gradient, MiB", *DTYPES], rows)


def print_models(ways: list[str]) -> None:
    rows = [
        [f"{depth} × ({name}), {WAYS[way]}", *peaks(name, way)]
        for name, (depth, _, _) in MODELS.items()
        for way in ways
    ]
    heads = ["Peak of a model's gradients, MiB", "float32", "mixed_float16", "mixed_bfloat16"]
    print_table(heads, rows)


def print_time(ways: list[str]) -> None:
    rows = []
    for way in ways:
        wide, *narrow = milliseconds(way, 25)
        cells = [f"{figure(x)} ({wide / x:#.2g}× the speed)" for x in narrow]
        rows.append([WAYS[way], figure(wide), *cells])
    print_table(["`a * b + c` on 2²⁵ elements, ms", *DTYPES], rows)


def main() -> None:
    tables = {"memory": print_memory, "models": print_models, "time": print_time}
    for name in sys.argv[1:] or tables:
        tables[name]([way for way in WAYS if way != "native" or native_is_installed()])


if __name__ == "__main__":
    serve(peak_mib, main)

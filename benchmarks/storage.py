"""What storing 16-bit values in 16 bits saves, in memory and in time.

    python benchmarks/storage.py [memory] [time]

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
from autograd_lab.compiler import native_is_installed

DTYPES = ["float32", "float16", "bfloat16"]
WAYS = {"eager": "eager", "native": "`jit`", "numpy": "`jit` in NumPy alone"}
LAYERS: dict[str, Callable[..., Any]] = {
    "tanh(y @ w)": lambda y, w, b: anp.tanh(y @ w),
    "relu(y @ w + b)": lambda y, w, b: al.nn.relu(y @ w + b),
}


def run_as(way: str, f: Callable[..., Any]) -> Any:
    os.environ["AUTOGRAD_LAB_BACKEND"] = "auto" if way == "eager" else way  # It also picks `pack`.
    return f if way == "eager" else al.jit(f)


def normal(shape: Any, dtype: str, scale: float = 1) -> Any:
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    return al.constant(values * np.float32(scale), dtype)


def peak_mib(layer: str, way: str, dtype: str) -> float:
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


def print_memory(ways: list[str]) -> None:
    rows = []
    for layer in LAYERS:
        for way in ways:
            wide, *narrow = [in_own_process(__file__, layer, way, dtype) for dtype in DTYPES]
            cells = [f"{x:.0f} ({x / wide:.2f})" for x in narrow]
            rows.append([f"`{layer}`, {WAYS[way]}", f"{wide:.0f}", *cells])
    print_table(["Peak of 60 layers and their gradient, MiB", *DTYPES], rows)


def print_time(ways: list[str]) -> None:
    rows = []
    for way in ways:
        wide, *narrow = milliseconds(way, 25)
        cells = [f"{figure(x)} ({wide / x:#.2g}× the speed)" for x in narrow]
        rows.append([WAYS[way], figure(wide), *cells])
    print_table(["`a * b + c` on 2²⁵ elements, ms", *DTYPES], rows)


def main() -> None:
    tables = {"memory": print_memory, "time": print_time}
    for name in sys.argv[1:] or tables:
        tables[name]([way for way in WAYS if way != "native" or native_is_installed()])


if __name__ == "__main__":
    serve(peak_mib, main)

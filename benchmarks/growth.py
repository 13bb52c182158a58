"""Checks that time and memory grow no faster than the work does.

    python benchmarks/growth.py

Times are processor time, and under `jit` they include tracing and compiling. Memory is what
`tracemalloc` sees, which includes NumPy's arrays and the native back end's workspace.
"""

from __future__ import annotations

import gc
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
from common import figure, in_own_process, print_table, serve

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.compiler import native_is_installed

WAYS = {"eager": "eager", "numpy": "jit, NumPy", "native": "jit, native"}
MIB = 2**20


def gradient(f: Callable[..., Any], way: str) -> Any:
    return al.grad(f) if way == "eager" else al.jit(al.grad(f), backend=way)


def chain(n: int) -> tuple[Callable[..., Any], Any]:
    def f(y: Any) -> Any:
        for _ in range(n // 3):
            y = y + 0.001 * anp.sin(y)
        return y

    return f, al.constant(0.5)


def summing(n: int) -> tuple[Callable[..., Any], Any]:
    return lambda x: sum(x[i] * x[i] for i in range(n)), anp.ones(n)


def slowdown(make: Callable[[int], Any], size: int, way: str) -> str:
    def seconds(n: int) -> float:
        f, x = make(n)
        gc.collect()
        start = time.process_time()
        gradient(f, way)(x)
        return time.process_time() - start

    # A shared machine's speed drifts. So the sizes take turns, and each turn lasts about as long.
    turns = [
        (sum(seconds(size // 10) for _ in range(10)) / 10, seconds(size))
        for _ in range(5 if way == "eager" else 2)
    ]
    small, large = map(min, zip(*turns, strict=True))
    return f"{figure(large / small)}× ({figure(large)} s)"


def leak(way: str) -> str:
    v = al.Variable(np.ones(100, np.float32))

    def step() -> Any:
        with al.GradientTape() as tape:
            loss = anp.sum(anp.tanh(v) * v)
        return tape.gradient(loss, v)

    run = step if way == "eager" else al.jit(step, backend=way)
    gc.disable()
    tracemalloc.start()
    sizes = []
    for count in 1000, 10_000:
        for _ in range(count):
            run()
        sizes.append(tracemalloc.get_traced_memory()[0])
    return f"{sizes[1] - sizes[0]:,} bytes"


def peak(way: str, wrap: Callable[..., Any]) -> str:
    def five_layers(y: Any, w: Any) -> Any:
        for _ in range(5):
            y = anp.tanh(y @ w)
        return y

    def loss(w: Any, y: Any) -> Any:
        for _ in range(10):
            y = wrap(five_layers)(y, w)
        return anp.sum(y)

    w, y = al.random.normal((256, 256)) / 16, al.random.normal((4096, 256))
    gradient(anp.sum, way)(w)  # Imports are no part of the peak.
    tracemalloc.start()
    gradient(loss, way)(w, y)
    return f"{tracemalloc.get_traced_memory()[1] / MIB:.0f} MiB"


def graph_sizes(way: str) -> str:
    def loss(w: Any, xs: Any) -> Any:
        return anp.sum(al.scan(lambda h, x: (anp.tanh(h @ w + x), h), xs[0], xs)[1] ** 2)

    if way == "eager":
        return ""
    graphs = [gradient(loss, way).inspect(anp.eye(4), anp.ones((n, 4))).graph for n in (10, 10_000)]
    return f"{len(graphs[0])} and {len(graphs[1])} ops"


ROWS: dict[str, tuple[str, Callable[[str], str]]] = {
    "A chain of 100,000 ops, against 10,000": ("15×", lambda way: slowdown(chain, 100_000, way)),
    "A loop over 10,000 `x[i]`, against 1,000": ("15×", lambda way: slowdown(summing, 10_000, way)),
    "Memory gained in 10,000 tapes, collector off": ("none", leak),
    "Peak of 50 layers, 4 MiB each": ("220 MiB", lambda way: peak(way, lambda f: f)),
    "The same, with `remat` on blocks of five": ("75 MiB", lambda way: peak(way, al.remat)),
    "The gradient of a `scan` of 10 and of 10,000 steps": ("equal", graph_sizes),
}


def main() -> None:
    ways = [way for way in WAYS if way != "native" or native_is_installed()]
    rows = [
        [name, limit, *[in_own_process(__file__, name, way) for way in ways]]
        for name, (limit, _) in ROWS.items()
    ]
    print_table(["Work", "Limit", *map(WAYS.__getitem__, ways)], rows)


if __name__ == "__main__":
    serve(lambda name, way: ROWS[name][1](way), main)

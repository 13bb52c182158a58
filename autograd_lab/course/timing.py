"""The measurements of notebook 16: work that waits for memory, and work that waits for sums."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.base.functions import Function
from autograd_lab.dtypes import CPU
from autograd_lab.engine.placement import GPUS

DTYPES = ("float32", "float16", "bfloat16")


class Timings(NamedTuple):
    """The least `seconds[dtype]` that one call took, for each of the `sizes`."""

    machine: str
    sizes: list[int]
    seconds: dict[str, list[float]]

    def speedups(self, dtype: str) -> list[float]:
        return [a / b for a, b in zip(self.seconds["float32"], self.seconds[dtype], strict=True)]


def best_seconds(f: Function, *args: al.Tensor, budget: float = 0.12) -> float:
    """The least time of one call of `f`, after it has been compiled."""

    def one_round(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = f(*args)
        if result.device != CPU:  # A call only joins the GPU's queue. Reading waits for it.
            result.reshape(-1)[0].item()
        return (time.perf_counter() - start) / calls

    quickest = min(one_round(1) for _ in range(3))
    calls = max(1, int(budget / 5 / quickest))
    return min(one_round(calls) for _ in range(5))


def _timings(
    f: Function, inputs: Callable[[int, str], list[al.Tensor]], sizes: Sequence[int], device: str
) -> Timings:
    compiled, rows = al.jit(f), []
    with al.device(device):
        best_seconds(compiled, *inputs(sizes[0], "float32"))  # An idle machine starts slowly.
        name = anp.zeros(1).device
        with contextlib.suppress(MemoryError):  # A small GPU's lines just end sooner.
            for size in sizes:
                rows.append([best_seconds(compiled, *inputs(size, dtype)) for dtype in DTYPES])
    machine = "this processor" if name == CPU else GPUS[name].model
    seconds = {dtype: [row[i] for row in rows] for i, dtype in enumerate(DTYPES)}
    return Timings(machine, list(sizes[: len(rows)]), seconds)


def _numbers(shape: tuple[int, ...], dtype: str, count: int) -> list[al.Tensor]:
    """Compiled, so that a large draw needs no more memory than its result."""
    source = al.random.Generator(0)
    draw = al.jit(lambda: source.uniform(shape, -1, 1).astype(dtype))
    return [draw() for _ in range(count)]


def time_elementwise(f: Function, device: str) -> Timings:
    """`f(a, b, c)`, compiled, on vectors of growing length."""
    sizes = [4**i for i in range(5, 13 if device == CPU else 15)]
    return _timings(f, lambda n, dtype: _numbers((n,), dtype, 3), sizes, device)


def time_product(f: Function, device: str) -> Timings:
    """`f(a, b)`, compiled, on square matrices of growing side."""
    sizes = [2**i for i in range(5, 11 if device == CPU else 14)]
    return _timings(f, lambda n, dtype: _numbers((n, n), dtype, 2), sizes, device)

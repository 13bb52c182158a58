"""What it costs to compute products as a tensor core does. In ms of processor time, at best."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable

import numpy as np
from common import figure, print_table

import autograd_lab as al
from autograd_lab import data, nn, optimizers, precision


def product(dtype: str) -> Callable[[], object]:
    a, b = al.constant(np.random.default_rng(0).standard_normal((2, 256, 256)), dtype)
    return lambda: a @ b


def epoch(policy: str) -> Callable[[], object]:
    train = data.load_digits()[0]
    with precision.policy_scope(policy):
        model = nn.Sequential([nn.Dense(64, "relu"), nn.Dense(10)])
    model.compile(optimizers.Adam(), nn.losses.SparseCategoricalCrossentropy(from_logits=True))
    return lambda: model.fit(*train, batch_size=32, verbose=0)


def milliseconds(make: Callable[[], Callable[[], object]], chip: str | None, backend: str) -> str:
    os.environ["AUTOGRAD_LAB_BACKEND"] = backend
    work, times = make(), []
    with precision.tensor_cores(chip, tf32=True):
        for _ in range(10):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
    return figure(1000 * min(times))


def main() -> None:
    jobs = {
        f"256 × 256 × 256 product, {dtype}": functools.partial(product, dtype)
        for dtype in ("float16", "float32", "float8_e4m3fn")
    } | {
        f"Epoch of the digits, 64-64-10, {policy}": functools.partial(epoch, policy)
        for policy in ("mixed_float16", "mixed_float8")
    }
    ways = [(None, "native"), ("hopper", "native"), ("hopper", "numpy")]
    print_table(
        ["ms", "Ordinary", "Tensor cores", "Tensor cores, in NumPy alone"],
        [[name, *(milliseconds(make, *way) for way in ways)] for name, make in jobs.items()],
    )


if __name__ == "__main__":
    main()

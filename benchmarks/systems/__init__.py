"""The same workloads, written for each system as its users would write them.

Each module has `prepare(workload, arrays, variant)`. That returns a function without arguments
which does one unit of the work, waits for it, and returns a list of arrays.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

ROUNDS = 1000  # Of the chain.
LOSS_SCALE = 1024.0


def arrays_for(workload: str) -> list[np.ndarray]:
    rng = np.random.default_rng(0)

    def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
        return (scale * rng.standard_normal(shape)).astype(np.float32)

    if workload == "chain":
        return [np.array(0.5, np.float32)]
    if workload == "rnn":
        return [normal(32, 32, scale=0.1), normal(200, 32)]
    if workload == "fused":
        return [normal(10**6), normal(10**6)]
    batch, width = 64, 128
    arrays = [normal(batch, 64), rng.integers(0, 10, batch)]
    for fan_in, fan_out in pairwise([64, width, width, 10]):
        arrays += [normal(fan_in, fan_out, scale=fan_in**-0.5), normal(fan_out, scale=0.1)]
    return arrays

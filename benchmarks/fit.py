"""Times `fit` on the digits, in each precision. Each row runs in a process of its own.

    python benchmarks/fit.py

"First epoch" includes tracing and compiling. The later times are the best of several runs.
"""

from __future__ import annotations

from typing import Any

from common import best_seconds, figure, in_own_process, print_table, seconds, serve

import autograd_lab as al
from autograd_lab import data, nn, precision

POLICIES = ["float32", "mixed_float16", "mixed_bfloat16"]
MODELS = {  # The hidden layers, the batch size and the epochs.
    "64-64-10": (lambda: [nn.Dense(64, "relu")], 32, 30),
    "Conv2D, pooling, dropout": (
        lambda: [
            nn.Reshape((8, 8, 1)),
            nn.Conv2D(16, 3, padding="same", activation="relu"),
            nn.MaxPooling2D(),
            nn.Flatten(),
            nn.Dropout(0.2),
        ],
        32,
        30,
    ),
    "GRU of 32": (lambda: [nn.Reshape((8, 8)), nn.GRU(32)], 32, 30),
    "64-1024-1024-10": (lambda: [nn.Dense(1024, "relu") for _ in range(2)], 256, 10),
}


def measure(name: str, policy: str) -> tuple[float, float, float]:
    hidden, batch, epochs = MODELS[name]
    (x, y), test = data.load_digits()
    al.random.seed(0)
    with precision.policy_scope(policy):
        model = nn.Sequential([nn.Input((64,)), *hidden(), nn.Dense(10, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy", ["accuracy"])

    def fit(epochs: int = epochs) -> Any:
        return model.fit(x, y, batch, epochs, verbose=0)

    first = seconds(lambda: fit(1))
    fit(epochs - 1)
    accuracy = model.evaluate(*test, verbose=0)[1]
    return first, best_seconds(fit, budget=1), accuracy


def main() -> None:
    rows = []
    for name, (_, batch, epochs) in MODELS.items():
        # A shared machine's speed drifts for seconds at a time, so the policies take turns.
        turns = [[in_own_process(__file__, name, policy) for policy in POLICIES] for _ in range(3)]
        runs = [min(tries, key=lambda run: run[1]) for tries in zip(*turns, strict=True)]
        for policy, (first, later, accuracy) in zip(POLICIES, runs, strict=True):
            title = f"{name}; {epochs} epochs, batch {batch}" if policy == "float32" else ""
            times = figure(first), figure(later), f"{later / runs[0][1]:.2f}"
            rows.append([title, policy, *times, f"{accuracy:.1%}"])
    heads = ["First epoch with compiling, s", "All epochs once compiled, s"]
    heads += ["Against float32", "Test accuracy"]
    print_table(["Model", "Policy", *heads], rows)


if __name__ == "__main__":
    serve(measure, main)

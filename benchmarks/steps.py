"""Times whole training steps beside `jax.jit`, and checks that both give the same numbers.

    python benchmarks/steps.py [--systems native jax] [--models wide] [--dtypes float32]

A step is forward, backward and an Adam update of float32 weights. Each system runs each step in a
process of its own. JAX may overwrite the old weights and moments, as its users would let it.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import itertools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from common import best_seconds, figure, in_own_process, print_table, serve
from step_models import Model, adam_step, gpt, jax_ops, lab_ops, mlp

MODELS = {
    "wide": lambda: mlp(batch=256, widths=(1024, 1024, 1024, 16)),
    "gpt": lambda: gpt(batch=8, length=96, width=192, heads=6, depth=3, vocabulary=500),
}
SYSTEMS = {"native": ("autograd_lab", "jit, native"), "jax": ("jax", "jax.jit")}
# In bfloat16, either system's gradients for gpt are up to 7% from those in float32.
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}


def trainer(system: str, model: Model, dtype: str) -> Callable[[], Any]:
    """A function that takes one step and waits for it. It returns Adam's means and the loss."""
    if system == "jax":
        import jax

        gradients = jax.value_and_grad(functools.partial(model.loss, jax_ops(), dtype))
        step = jax.jit(adam_step(gradients), donate_argnums=(0, 1, 2))
        place, wait = jax.numpy.array, jax.block_until_ready
    else:
        import autograd_lab as al

        gradients = al.value_and_grad(functools.partial(model.loss, lab_ops(), dtype))
        step = al.jit(adam_step(gradients), backend="native")
        place, wait = al.constant, lambda results: results
    zeros = [np.zeros_like(w) for w in model.weights]
    *state, data = [list(map(place, group)) for group in (model.weights, zeros, zeros, model.data)]

    def train() -> Any:
        *state[:], loss = wait(step(*state, *data))
        return state[1], loss

    return train


def measure(system: str, name: str, dtype: str, budget: str) -> dict[str, Any]:
    train = trainer(system, MODELS[name](), dtype)
    start = time.perf_counter()
    means, loss = train()
    first = time.perf_counter() - start
    numbers = [np.array(mean) for mean in means]  # So far, a tenth of each gradient.
    losses = np.array([float(loss), *[float(train()[1]) for _ in range(2)]])
    numbers += [losses, np.diff(losses)]  # The later losses show that it has updated.
    return {"first": first, "best": best_seconds(train, float(budget)), "numbers": numbers}


def disagreement(one: dict[str, Any], other: dict[str, Any]) -> float:
    """By each result's norm: a ReLU that rounding tips over changes a few elements by much."""
    pairs = zip(one["numbers"], other["numbers"], strict=True)
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--dtypes", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--seconds", default="1", help="how long to time each (default: 1)")
    parser.add_argument("--turns", type=int, default=3, help="processes for each (default: 3)")
    options = parser.parse_args()
    systems = [name for name in options.systems if importlib.util.find_spec(SYSTEMS[name][0])]
    for name in sorted(set(options.systems) - set(systems)):
        print(f"{name} is not installed, and is left out.\n")
    rows, ratios = [], []
    for name, dtype in itertools.product(options.models, options.dtypes):
        turns = [
            [in_own_process(__file__, system, name, dtype, options.seconds) for system in systems]
            for _ in range(options.turns)
        ]
        runs = list(zip(*turns, strict=True))
        best = [min(run["best"] for run in own) for own in runs]
        first = [statistics.median(run["first"] for run in own) for own in runs]
        rows.append([name, dtype, *[figure(1000 * time) for time in best + first]])
        if len(systems) == 2:
            if not (gap := disagreement(*turns[0])) <= TOLERANCES[dtype]:
                sys.exit(f"On {name} in {dtype}, the systems differ by {gap:.1e}.")
            ratios.append(best[0] / best[1])
    names = [SYSTEMS[system][1] for system in systems]
    heads = [f"{kind}, ms: {name}" for kind in ("Best", "First call") for name in names]
    print_table(["Step", "Products in", *heads], rows)
    if ratios:
        print(
            f"A step takes **{statistics.geometric_mean(ratios):.2f}** of jax.jit's time, as a "
            f"geometric mean (from {min(ratios):.2f} to {max(ratios):.2f})."
        )


if __name__ == "__main__":
    serve(measure, main)

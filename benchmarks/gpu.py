"""Times whole training steps on a GPU, beside JAX and PyTorch, and checks that all agree.

    python benchmarks/gpu.py [--systems lab jax] [--models small] [--dtypes bfloat16]

A step is forward, backward and an Adam update of float32 weights, called from Python. A round is
twenty of them and one wait. Each system runs in a process of its own, and none may use TF32.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from common import in_own_process, print_table, seconds, serve
from step_models import Model, Ops, adam_step, gpt, jax_ops, lab_ops, mlp

MODELS = {
    "small": lambda: mlp(batch=128, widths=(64, 256, 256, 16)),
    "wide": lambda: mlp(batch=8192, widths=(4096, 4096, 4096, 4096, 16)),
    "gpt": lambda: gpt(batch=32, length=256, width=512, heads=8, depth=4, vocabulary=4096),
}
SYSTEMS = {
    "lab": ("autograd_lab", "autograd_lab"),
    "jax": ("jax", "jax.jit"),
    "torch": ("torch", "PyTorch, eager"),
    "compile": ("torch", "torch.compile, CUDA graphs"),
}
TOLERANCES = {"float32": 1e-4, "bfloat16": 1e-2, "float16": 1e-2}  # For the first three losses.
STEPS, ROUNDS = 20, 10


def with_lab(model: Model, dtype: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    import autograd_lab as al

    gradients = al.value_and_grad(functools.partial(model.loss, lab_ops(), dtype))
    return al.jit(adam_step(gradients)), lambda x: al.constant(x).to("gpu")


def with_jax(model: Model, dtype: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    import jax

    if dtype == "float32":
        jax.config.update("jax_default_matmul_precision", "highest")
    gradients = jax.value_and_grad(functools.partial(model.loss, jax_ops(), dtype))
    on_gpu = functools.partial(jax.device_put, device=jax.devices("gpu")[0])
    return jax.jit(adam_step(gradients), donate_argnums=(0, 1, 2)), on_gpu


def with_torch(model: Model, dtype: str, compiled: bool) -> tuple[Callable[..., Any], ...]:
    """With PyTorch's own fused Adam, which updates in place, as its users would write it."""
    import torch

    cast = lambda x, dtype: x.to(getattr(torch, dtype))  # noqa: E731
    ops = Ops(cast, torch.relu, lambda x: x.softmax(-1), torch.nn.functional.cross_entropy)
    loss_of = functools.partial(model.loss, ops, dtype)
    loss_of = torch.compile(loss_of, mode="reduce-overhead") if compiled else loss_of
    count = torch.tensor(1e9, device="cuda")  # So late that, like the others, it corrects no bias.
    optimizers: list[Any] = []

    def step(weights: list[Any], means: list[Any], squares: list[Any], *data: Any) -> Any:
        if not optimizers:
            trained = [w.requires_grad_() for w in weights]
            optimizers.append(torch.optim.Adam(trained, 1e-4, fused=True))
            for w, m, v in zip(weights, means, squares, strict=True):
                optimizers[0].state[w] = {"step": count.clone(), "exp_avg": m, "exp_avg_sq": v}
        optimizers[0].zero_grad()
        loss = loss_of(weights, *data)
        loss.backward()
        optimizers[0].step()
        return weights, means, squares, loss.detach()

    return step, lambda x: torch.tensor(x, device="cuda")


def trainer(system: str, model: Model, dtype: str) -> Callable[[], Any]:
    """A function that starts one step, and returns its loss without waiting for it."""
    if system in ("torch", "compile"):
        step, place = with_torch(model, dtype, compiled=system == "compile")
    else:
        step, place = (with_lab if system == "lab" else with_jax)(model, dtype)
    zeros = [np.zeros_like(w) for w in model.weights]
    *state, data = [list(map(place, group)) for group in (model.weights, zeros, zeros, model.data)]

    def train() -> Any:
        *state[:], loss = step(*state, *data)
        return loss

    return train


def measure(system: str, name: str, dtype: str) -> dict[str, Any]:
    train = trainer(system, MODELS[name](), dtype)
    start = time.perf_counter()
    losses = [float(train())]
    first = time.perf_counter() - start
    losses += [float(train()) for _ in range(2)]

    def one_round() -> None:
        for _ in range(STEPS - 1):
            train()
        loss = train()
        float(loss)  # Each system has one queue, in which this copy comes after the whole step.

    best = min(seconds(one_round) for _ in range(ROUNDS)) / STEPS
    return {"first": first, "best": best, "losses": np.array(losses)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--dtypes", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    options = parser.parse_args()
    systems = [name for name in options.systems if importlib.util.find_spec(SYSTEMS[name][0])]
    for name in sorted(set(options.systems) - set(systems)):
        print(f"{name} is not installed, and is left out.\n")
    rows = []
    for name, dtype in itertools.product(options.models, options.dtypes):
        runs = [in_own_process(__file__, system, name, dtype) for system in systems]
        for system, run in zip(systems, runs, strict=True):
            if not np.allclose(run["losses"], runs[0]["losses"], TOLERANCES[dtype]):
                sys.exit(f"On {name} in {dtype}, {system} has {run['losses']}: {runs[0]['losses']}")
        times = [f"{1000 * run['best']:#.3g} ({run['first']:.1f} s)" for run in runs]
        rows.append([name, dtype, *times])
        print(*rows[-1], runs[0]["losses"], sep="  ", file=sys.stderr)
    print("Best ms for a step, and in brackets the time of the first call.\n")
    print_table(["Step", "Products in", *[SYSTEMS[system][1] for system in systems]], rows)


if __name__ == "__main__":
    serve(measure, main)

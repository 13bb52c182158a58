"""Times gradients beside PyTorch, JAX and HIPS autograd, and checks that all give the same numbers.

    python benchmarks/speed.py [--systems native jax] [--workloads chain rnn]

Each pair of a system and a workload runs in a process of its own, so a first call finds nothing
imported by, or left from, an earlier one. The peers come with `pip install -e ".[bench]"`.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import statistics
import sys
import time
from typing import Any

import numpy as np
from common import best_seconds, figure, in_own_process, print_table, serve
from systems import arrays_for

FIVE = ["chain", "mlp32", "mlp16", "rnn", "fused"]
SYSTEMS = {  # The package, and the column's heading.
    "eager": ("autograd_lab", "eager"),
    "autograd": ("autograd", "HIPS autograd"),
    "torch": ("torch", "PyTorch, eager"),
    "numpy": ("autograd_lab", "jit, NumPy"),
    "native": ("autograd_lab", "jit, native"),
    "jax": ("jax", "jax.jit"),
}
TOLERANCES = {"mlp16": 5e-3}  # float16 has three digits.


def measure(system: str, workload: str, budget: str) -> dict[str, Any]:
    module = importlib.import_module(f"systems.with_{SYSTEMS[system][0]}")
    work = module.prepare(workload, arrays_for(workload), system)
    start = time.perf_counter()
    results = list(work())
    first = time.perf_counter() - start
    numbers = [np.asarray(x, np.float64) for x in results]
    return {"first": first, "best": best_seconds(work, float(budget)), "numbers": numbers}


def disagreement(one: dict[str, Any], other: dict[str, Any]) -> float:
    """The largest difference in any result, as a share of that result's largest element."""
    pairs = zip(one["numbers"], other["numbers"], strict=True)
    return float(np.max([np.max(np.abs(a - b)) / np.max(np.abs(b)) for a, b in pairs]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--workloads", nargs="+", choices=FIVE, default=FIVE)
    parser.add_argument("--seconds", default="1", help="how long to time each (default: 1)")
    parser.add_argument("--turns", type=int, default=3, help="processes for each (default: 3)")
    options = parser.parse_args()
    systems = [name for name in options.systems if importlib.util.find_spec(SYSTEMS[name][0])]
    for name in sorted(set(options.systems) - set(systems)):
        print(f"{name} is not installed, and is left out.\n")
    found: dict[str, dict[str, Any]] = {}
    for workload in options.workloads:
        # A shared machine's speed drifts for seconds at a time, so the systems take turns.
        turns = [
            {name: in_own_process(__file__, name, workload, options.seconds) for name in systems}
            for _ in range(options.turns)
        ]
        found[workload] = runs = turns[0]
        for name, run in runs.items():
            run["best"] = min(turn[name]["best"] for turn in turns)
            run["first"] = statistics.median(turn[name]["first"] for turn in turns)
        reference = next(iter(runs), None)
        for name, run in runs.items():
            gap = disagreement(run, runs[reference])
            if not gap <= TOLERANCES.get(workload, 1e-4):
                sys.exit(f"On {workload}, {name} and {reference} differ by {gap:.1e}.")

    def table(key: str, names: list[str], heading: str) -> None:
        rows = [
            [workload, *[figure(1000 * runs[n][key]) for n in names]]
            for workload, runs in found.items()
        ]
        print_table([heading, *[SYSTEMS[name][1] for name in names]], rows)

    table("best", systems, "Best time, ms")
    if compilers := [name for name in systems if name in ("numpy", "native", "jax")]:
        table("first", compilers, "First call, ms")
    for ours, theirs in ("native", "jax"), ("eager", "autograd"), ("eager", "torch"):
        if {ours, theirs} <= set(systems) and set(FIVE) <= set(found):
            ratios = [found[w][theirs]["best"] / found[w][ours]["best"] for w in FIVE]
            print(
                f"- {SYSTEMS[ours][1].capitalize()}: **{statistics.geometric_mean(ratios):.2f}** "
                f"times the speed of {SYSTEMS[theirs][1]}, as a geometric mean "
                f"(from {min(ratios):.2f} to {max(ratios):.2f})."
            )


if __name__ == "__main__":
    serve(measure, main)

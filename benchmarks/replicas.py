"""Times `fit` in one process and under mpiexec, with one core for each process.

    python benchmarks/replicas.py [--processes 2] [--policy float32]

The network is 64-1024-1024-1024-10 with Adam, on a batch of 1,024 digits.
"""

from __future__ import annotations

import argparse
import json
import os
import pickle
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

WIDTH, BATCH, WARM_UP = 1024, 1024, 3


def train(options: argparse.Namespace) -> None:
    """One process of a job. The first prints the job's figures."""
    if hasattr(os, "sched_setaffinity"):  # Before NumPy or the compiler counts the cores.
        cores = sorted(os.sched_getaffinity(0))
        rank = int(os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK", 0)))
        os.sched_setaffinity(0, {cores[rank % len(cores)]})

    import autograd_lab as al
    from autograd_lab import data, distribute, nn, precision

    strategy = distribute.MPIStrategy() if options.role == "mpi" else distribute.get_strategy()
    al.random.seed(0)
    with strategy.scope(), precision.policy_scope(options.policy):
        hidden = [nn.Dense(WIDTH, "relu") for _ in range(3)]
        model = nn.Sequential([nn.Input((64,)), *hidden, nn.Dense(10, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy")
    (x, y), _ = data.load_digits()
    clock: list[float] = []

    class Stopwatch(nn.callbacks.Callback):
        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            clock.append(time.perf_counter())

    def fit(steps: int) -> list[float]:
        history = model.fit(x[:BATCH], y[:BATCH], BATCH, steps, verbose=0, callbacks=[Stopwatch()])
        return history.history["loss"]

    losses = fit(WARM_UP + options.steps)
    seconds = [b - a for a, b in zip(clock[WARM_UP - 1 :], clock[WARM_UP:], strict=False)]
    figures = {"seconds": seconds, "loss": losses[WARM_UP], "weights": model.count_params()}
    if options.role == "mpi":
        traffic = count_traffic(strategy._replica.channel)
        fit(1)
        once = dict(traffic)
        fit(2)  # The difference leaves out what `fit` sends before its first step.
        figures |= {name: traffic[name] - 2 * once[name] for name in traffic}
    if strategy.is_chief:
        print(json.dumps(figures))


def count_traffic(channel: Any) -> dict[str, int]:
    traffic = {"all-reduced bytes": 0, "all-reduces": 0, "other bytes": 0, "meetings": 0}
    add_up, exchange = channel.add_up, channel.exchange

    def counted_add_up(arrays: list[Any], timeout: float | None) -> Any:
        traffic["all-reduces"] += len({array.dtype for array in arrays})
        traffic["all-reduced bytes"] += sum(array.nbytes for array in arrays)
        return add_up(arrays, timeout)

    def counted_exchange(request: Any, timeout: float | None) -> Any:
        traffic["meetings"] += 1
        traffic["other bytes"] += len(pickle.dumps(request))
        return exchange(request, timeout)

    channel.add_up, channel.exchange = counted_add_up, counted_exchange
    return traffic


def job(launcher: list[str], role: str) -> dict[str, Any]:
    one_thread = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], "1")
    command = [*launcher, sys.executable, __file__, *sys.argv[1:], "--role", role]
    output = subprocess.check_output(command, env=os.environ | one_thread, stdin=subprocess.DEVNULL)
    return json.loads(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--policy", default="float32")
    parser.add_argument("--steps", type=int, default=20, help="timed steps in each round")
    parser.add_argument("--rounds", type=int, default=3, help="the two jobs take turns")
    parser.add_argument("--role", choices=["alone", "mpi"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.role:
        return train(options)
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if mpiexec is None:
        sys.exit("There is no mpiexec. Install one with `pip install mpi4py mpich`.")

    seconds: dict[str, list[float]] = {"alone": [], "mpi": []}
    for _ in range(options.rounds):
        alone, shared = job([], "alone"), job([mpiexec, "-n", str(options.processes)], "mpi")
        if abs(shared["loss"] / alone["loss"] - 1) > 0.01:
            sys.exit(f"The two jobs disagree: losses {alone['loss']} and {shared['loss']}.")
        seconds["alone"] += alone["seconds"]
        seconds["mpi"] += shared["seconds"]

    print(f"{alone['weights']:,} weights, batch {BATCH}, {options.policy}; ms for a step")
    print(f"{'':8}{'1 process':>12}{f'{options.processes} processes':>14}{'speed-up':>10}")
    for name, summary in ("best", min), ("median", statistics.median):
        one, many = (1000 * summary(times) for times in seconds.values())
        print(f"{name:8}{one:12.1f}{many:14.1f}{one / many:10.2f}")
    print(
        f"In a step each process all-reduces {shared['all-reduced bytes']:,} bytes in "
        f"{shared['all-reduces']} calls, and sends each other process {shared['other bytes']:,} "
        f"bytes in {shared['meetings']} messages."
    )


if __name__ == "__main__":
    main()

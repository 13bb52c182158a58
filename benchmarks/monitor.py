"""What a TrainingMonitor adds to a compiled `fit`, and what a million-step history costs.

    python benchmarks/monitor.py

The fit is 30 epochs of a 64-64-10 network on the digits in mixed_float16, at batch 32. The
monitor is on show, so the time includes its live updates. Times are of the processor, and the
best of several rounds that take turns. It exits with 1 if a goal is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import sys
import time
from collections.abc import Callable

import autograd_lab as al
from autograd_lab import data, nn, precision, widgets
from autograd_lab.nn.training.feeding import Feed
from autograd_lab.precision.history import Update

MOST_OVERHEAD = 0.25


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def compiled_model() -> nn.Model:
    al.random.seed(0)
    with precision.policy_scope("mixed_float16"):
        model = nn.Sequential([nn.Input((64,)), nn.Dense(64, activation="relu"), nn.Dense(10)])
    model.compile("adam", nn.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def time_fits(rounds: int, epochs: int) -> bool:
    (x, y), _ = data.load_digits()
    model = compiled_model()
    times: dict[str, list[float]] = {"plain": [], "watched": [], "snapshots": [], "still": []}
    for _ in range(1 + rounds):
        monitors = []

        def watched_fit(monitors: list[widgets.TrainingMonitor] = monitors) -> None:
            monitors.append(widgets.TrainingMonitor())
            with contextlib.redirect_stdout(io.StringIO()):
                monitors[0]._ipython_display_()
            model.fit(x, y, epochs=epochs, verbose=0, callbacks=monitors)

        times["plain"].append(seconds(lambda: model.fit(x, y, epochs=epochs, verbose=0)))
        times["watched"].append(seconds(watched_fit))
        times["snapshots"].append(seconds(monitors[0]._flush))
        times["still"].append(seconds(monitors[0].to_svg))
    best = {name: min(values[1:]) for name, values in times.items()}  # The first round compiles.
    overhead = best["watched"] / best["plain"] - 1
    print(f"fit                      {best['plain'] * 1e3:7.0f} ms")
    print(f"fit with a monitor       {best['watched'] * 1e3:7.0f} ms   {overhead:+.0%}")
    print("once, when the cell ends:")
    print(f"  replaying the snapshots{best['snapshots'] * 1e3:7.0f} ms")
    print(f"  drawing the still      {best['still'] * 1e3:7.0f} ms")

    batch = Feed.of(model, x, y, None, 32).sample()
    plain, watched = (step.inspect(batch).fallbacks for step in model._runner._compiled.values())
    print(f"ops that are not native: {plain or 'none'}; with a monitor: {watched or 'none'}")
    return overhead <= MOST_OVERHEAD and watched == plain


def time_history(steps: int) -> None:
    scale = precision.DynamicLossScale()
    for step in range(steps):
        outcome = {1999: "grown", 2000: "skipped"}.get(step % 2001, "fine")
        now = 2.0 ** (15 + (outcome == "skipped"))
        scale.history._add(Update(step, now, 2.0**15, outcome, (), 1 / (1 + step / 1e4)))
    start = time.process_time()
    size = len(widgets.LossScaleTimeline(scale)._data)
    took = time.process_time() - start
    print(f"timeline of {steps:,} steps: {took * 1e3:.0f} ms, {size / 1e3:.0f} kB for the browser")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--epochs", type=int, default=30)
    arguments = parser.parse_args()
    met = time_fits(arguments.rounds, arguments.epochs)
    time_history(1_000_000)
    sys.exit(0 if met else "The monitor costs too much, or takes the step out of native code.")


if __name__ == "__main__":
    main()

"""What a TrainingMonitor adds to a compiled `fit`, and what a million-step history costs.

    python benchmarks/monitor.py

The fit is 30 epochs of a 64-64-10 network on the digits in mixed_float16, at batch 32. The
monitor is on show, so the time includes its live updates. Times are of the processor, and the
median of several rounds that take turns. It exits with 1 if a goal is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import io
import sys
import time
from collections.abc import Callable

import numpy as np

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


def time_round(model: nn.Model, x: np.ndarray, y: np.ndarray, epochs: int) -> list[float]:
    gc.collect()  # Or one of the fits pays for the last round's figure.
    plain = seconds(lambda: model.fit(x, y, epochs=epochs, verbose=0))
    start = time.process_time()
    monitor = widgets.TrainingMonitor()
    with contextlib.redirect_stdout(io.StringIO()):
        monitor._ipython_display_()
    making = time.process_time() - start
    watched = seconds(lambda: model.fit(x, y, epochs=epochs, verbose=0, callbacks=[monitor]))
    return [plain, watched, making, seconds(monitor._flush), seconds(monitor.to_svg)]


def time_fits(rounds: int, epochs: int) -> bool:
    (x, y), _ = data.load_digits()
    model = compiled_model()
    parts = ["making the monitor", "replaying its snapshots", "drawing its still"]
    rows = [time_round(model, x, y, epochs) for _ in range(1 + rounds)][1:]  # The first compiles.
    plain, watched, *fixed = np.median(rows, axis=0) * 1e3
    overhead = np.median([row[1] / row[0] for row in rows]) - 1
    print(f"fit {plain:.0f} ms, with a monitor {watched:.0f} ms: {overhead:+.0%}")
    for part, took in zip(parts, fixed, strict=True):
        print(f"once, outside fit: {part} {took:.0f} ms")

    batch = Feed.of(model, x, y, None, 32).sample()
    steps = model._runner._compiled.values()
    alone, beside = (step.jitted.inspect(batch).fallbacks for step in steps)
    print(f"ops that are not native: {alone or 'none'}; with a monitor: {beside or 'none'}")
    return overhead <= MOST_OVERHEAD and beside == alone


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
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--epochs", type=int, default=30)
    arguments = parser.parse_args()
    met = time_fits(arguments.rounds, arguments.epochs)
    time_history(1_000_000)
    sys.exit(0 if met else "The monitor costs too much, or takes the step out of native code.")


if __name__ == "__main__":
    main()

"""What tracing costs, and how soon a trace is on the screen.

    python benchmarks/tracing.py [--no-browser]

The first table compares process CPU time with and without `trace()`, for the same code: the best
of several alternating runs. "Read" is what it then takes to build `t.nodes`, on first use.

The second table is wall-clock time in real JupyterLab, from running a `%%autograd_trace` cell until
its graph is painted. The first cell is also the first use of any widget in its kernel.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import data, nn, optimizers, precision

REPEATS = 15

SET_UP = """
%load_ext autograd_lab
import autograd_lab as al, autograd_lab.numpy as anp
w, start = al.Variable(0.9), al.constant(1.0)
W, rows = al.Variable(al.random.normal((32, 32)) / 6), al.random.normal((16, 32))
"""
SCALARS = "h = start\nfor i in range({rounds}):\n    h = anp.tanh(h * w + 0.1)"
ARRAYS = "h = rows\nfor i in range({rounds}):\n    h = anp.tanh(h @ W + 0.1)\nloss = h.sum()"

UNTIL_PAINTED = """async (index) => {
    const notebook = jupyterapp.shell.currentWidget.content;
    notebook.activeCellIndex = index;
    const start = performance.now();
    const finished = jupyterapp.commands.execute("notebook:run-cell");
    while (!notebook.activeCell.node.querySelector(".al-card")) {
        if (performance.now() - start > 60000) throw new Error("No graph appeared.");
        await new Promise(requestAnimationFrame);
    }
    await new Promise(requestAnimationFrame);
    const seconds = (performance.now() - start) / 1000;
    await finished;
    return seconds;
}"""


def workloads() -> dict[str, Callable[[], Any]]:
    w, start = al.Variable(0.9), al.constant(1.0)
    weights, rows = al.Variable(al.random.normal((32, 32)) / 6), al.random.normal((16, 32))
    (x, y), _ = data.load_digits()
    with precision.policy_scope("mixed_float16"):
        model = nn.Sequential([nn.Input((64,)), nn.Dense(64, activation="relu"), nn.Dense(10)])
    cross_entropy = nn.losses.SparseCategoricalCrossentropy(from_logits=True)
    optimizer = optimizers.LossScaleOptimizer(optimizers.Adam())

    def scalars() -> Any:
        h = start
        for _ in range(1000):
            h = anp.tanh(h * w + 0.1)
        return h

    def arrays() -> Any:
        h = rows
        for _ in range(100):
            h = anp.tanh(h @ weights + 0.1)
        return h.sum()

    def training_steps() -> None:
        for _ in range(10):
            optimizer.minimize(
                lambda: cross_entropy(y[:32], model(x[:32])), model.trainable_variables
            )

    return {
        "3,000 scalar ops, forward only": scalars,
        "3,000 scalar ops, with gradient": al.implicit_grad(scalars),
        "300 ops on 16×32 arrays, with gradient": al.implicit_grad(arrays),
        "10 mixed_float16 training steps": training_steps,
    }


def report_cost() -> None:
    print(f"{'':42}{'eager':>10}{'traced':>10}{'ratio':>7}{'read':>10}")
    for name, work in workloads().items():
        times = []
        for _ in range(REPEATS):
            stamps = [time.process_time()]
            work()
            stamps.append(time.process_time())
            with al.trace() as trace:
                work()
            stamps.append(time.process_time())
            assert trace.nodes
            times.append(np.diff([*stamps, time.process_time()]))
            del trace
        eager, traced, read = 1000 * np.min(times, axis=0)
        print(f"{name:42}{eager:7.1f} ms{traced:7.1f} ms{traced / eager:7.1f}{read:7.1f} ms")


def report_appearance() -> None:
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from tests.browser.lab import running_lab

    cells = {
        "300 scalar ops, the first widget": SCALARS.format(rounds=100),
        "300 scalar ops": SCALARS.format(rounds=100),
        "300 ops on 16×32 arrays": ARRAYS.format(rounds=100),
        "10,000 scalar ops": SCALARS.format(rounds=3334),
        "10,000 ops on 16×32 arrays": ARRAYS.format(rounds=3333),
    }
    print(f"\n{'':42}{'on the screen':>17}")
    with running_lab() as lab:
        lab.open([f"%%autograd_trace\n{code}" for code in cells.values()])
        lab.python(SET_UP)
        for index, name in enumerate(cells):
            print(f"{name:42}{lab.page.evaluate(UNTIL_PAINTED, index):15.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time tracing, and the tape graph.")
    parser.add_argument("--no-browser", action="store_true", help="leave out the second table")
    with_browser = not parser.parse_args().no_browser
    report_cost()
    if with_browser:
        report_appearance()

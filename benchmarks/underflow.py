"""Checks that a run whose gradients underflow is no slower than a healthy one.

    python benchmarks/underflow.py

NumPy's own float16 is many times slower on numbers that underflow. Here the same autoencoder trains
in `mixed_float16` with a loss scale, which keeps its gradients in range, and without one.
"""

from __future__ import annotations

import functools

from common import figure, print_table, seconds

import autograd_lab as al
from autograd_lab import data, nn, optimizers, precision

STEPS = 300


def train(loss_scale: float, run_eagerly: bool) -> tuple[float, float]:
    """The seconds that it took, without compiling, and the test error."""
    (x, _), (x_test, _) = data.load_digits()
    al.random.seed(0)
    with precision.policy_scope(precision.Policy("mixed_float16", loss_scale)):
        hidden = [nn.Dense(32, "sigmoid") for _ in range(5)]
        model = nn.Sequential([nn.Input((64,)), *hidden, nn.Dense(64)])
    model.compile(optimizers.Adam(0.01), "mse", run_eagerly=run_eagerly)
    fit = functools.partial(model.fit, x, x, len(x), verbose=0)
    fit(1)
    return seconds(lambda: fit(STEPS - 1)), model.evaluate(x_test, x_test, verbose=0)


def main() -> None:
    rows = []
    for name, run_eagerly in ("eager", True), ("jit", False):
        turns = [[train(scale, run_eagerly) for scale in (2**15, 1)] for _ in range(5)]
        healthy, stalled = map(min, zip(*turns, strict=True))
        cells = [f"{figure(time)} s, test error {error:.3f}" for time, error in (healthy, stalled)]
        rows.append([name, *cells, f"{stalled[0] / healthy[0]:.2f}"])
    print_table([f"{STEPS} steps", "Scale 2¹⁵: healthy", "Scale 1: underflows", "Ratio"], rows)


if __name__ == "__main__":
    main()

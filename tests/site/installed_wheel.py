"""Runs in Pyodide, once micropip has installed the wheel: the magic and the live widgets."""

import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import autograd_lab as al
from autograd_lab import nn, optimizers, precision, widgets

assert al.__file__.startswith("/lib/")

shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
shell.run_cell("%load_ext autograd_lab\nimport autograd_lab as al").raise_error()
shell.run_cell("x = al.Variable(3.0)\n%autograd_trace -o t x * x").raise_error()
assert shell.user_ns["t"]["x"].grad == 6

with precision.policy_scope("mixed_float16"):
    model = nn.Sequential([nn.Dense(1)])
model.compile("sgd", "mse")
monitor = widgets.TrainingMonitor()
model.fit(np.ones((8, 2)), np.full((8, 1), 30.0), epochs=3, callbacks=[monitor])
assert "al-widget" in monitor.to_html()

w = al.Variable(1.0)
scaled = optimizers.LossScaleOptimizer(optimizers.SGD(), precision.DynamicLossScale(2**15))
timeline = widgets.LossScaleTimeline(scaled)


def loss():
    return (w.astype("float16") * 100).astype("float32")


timeline.record(loss)
scaled.minimize(loss, [w])
(step,) = timeline.overflows
assert "multiply" in timeline.trace(step).op_counts  # Elsewhere, this takes a thread.
print("passed: widgets")

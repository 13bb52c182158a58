"""Training needs nothing but NumPy, and what needs more says so."""

import subprocess
import sys

SCRIPT = """
import sys
from importlib.metadata import packages_distributions

for name in packages_distributions().keys() - {"numpy", "autograd_lab", *sys.modules}:
    sys.modules[name] = None  # Importing it now fails.

import numpy as np
from autograd_lab import nn, optimizers, precision

x = np.linspace(-1, 1, 64).reshape(32, 2)
for policy, verbose in ("float32", "auto"), ("mixed_float16", 1), ("float16", 2):
    with precision.policy_scope(policy):
        model = nn.Sequential([nn.Input((2,)), nn.Dense(1, kernel_initializer="zeros")])
    model.compile(optimizers.LossScaleOptimizer(optimizers.SGD(0.3)), "mse")
    model.fit(x, x.sum(1), epochs=20, verbose=verbose)
    assert model.evaluate(x, x.sum(1), verbose=verbose) < 1e-3

for library, action in [
    ("safetensors", lambda: model.save("model.safetensors")),
    ("safetensors", lambda: nn.load_model("model.safetensors")),
    ("matplotlib", model.history.figure),
    ("matplotlib", model.history.plot),
    ("ml_dtypes", lambda: nn.Dense(1, dtype="mixed_bfloat16")(x).numpy()),
]:
    try:
        action()
    except ImportError as error:
        assert library in str(error), error
    else:
        raise AssertionError(f"{library} was not needed")
assert model.history._repr_png_() is None
"""


def test_fit_works_with_numpy_alone(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Epoch 20/20") == 3

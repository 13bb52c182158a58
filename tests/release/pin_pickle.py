"""Writes `VERSION/values.pickle`: `python -m tests.release.pin_pickle`, once, at a release."""

import pickle
from pathlib import Path

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, precision


def contents():
    emulated = precision.Format(4, 5)
    dtypes = {name: name for name in ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn")}
    dtypes["emulated"] = emulated
    values = [1.5, -2.0, 0.25]
    with precision.policy_scope("mixed_float16"):
        model = nn.Sequential([nn.Dense(1, use_bias=False, kernel_initializer="ones")])
    model.compile("sgd", "mse")
    history = model.fit(np.zeros((1, 2), "float32"), np.ones((1, 1), "float32"), verbose=0)
    return {
        "tensors": {name: al.constant(values, dtype) for name, dtype in dtypes.items()},
        "variables": {name: al.Variable(values, dtype, name) for name, dtype in dtypes.items()},
        "integers": al.constant([2, 0, 2], "int32"),
        "mask": al.constant([True, False, True]),
        "frozen": al.Variable(3.0, trainable=False),
        "slices": al.IndexedSlices(al.constant([[1.0], [2.0]]), al.constant([2, 2]), (3, 1)),
        "format": emulated,
        "functions": [anp.sin, anp.sum, nn.relu],
        "weights": model.weights,
        "history": history.history,
    }


if __name__ == "__main__":
    folder = Path(__file__).parent / al.__version__
    folder.mkdir(exist_ok=True)
    (folder / "values.pickle").write_bytes(pickle.dumps(contents(), protocol=4))

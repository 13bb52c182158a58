"""What a real GPU computed, and the same work done here. `data/h200/README.md` describes it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from autograd_lab import data, nn, optimizers, precision
from autograd_lab.engine import Tensor, Variable, as_tensor

_FOLDER = Path(data.__file__).with_name("h200")


class Product(NamedTuple):
    a: Tensor
    b: Tensor
    fast_accumulation: bool
    on_h200: np.ndarray


def load(name: str) -> dict[str, np.ndarray]:
    with np.load(_FOLDER / f"{name}.npz") as file:
        return dict(file)


def products() -> dict[str, Product]:
    """By a name such as "float16.normal". The operands are in their format; TF32's in float32."""
    arrays, found = load("products"), {}
    for name in [key.removesuffix(".c") for key in arrays if key.endswith(".c")]:
        format = name.partition(".")[0]
        dtype = "float32" if format == "tf32" else format.removesuffix("_fast")
        a, b = (as_tensor(arrays[f"{name}.{side}"]).astype(dtype) for side in "ab")
        found[name] = Product(a, b, format.endswith("_fast"), arrays[f"{name}.c"])
    return found


def repeat_scaled_run() -> tuple[np.ndarray, np.ndarray]:
    """The loss scale before each step, and its loss, from the recorded run's first weights."""
    record, (images, labels) = load("scaled_run"), data.load_digits()[0]
    w1, w2 = Variable(record["w1"]), Variable(record["w2"])
    scale = precision.DynamicLossScale(2**24, increment_period=10)
    optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(0.1), scale)
    cross_entropy = nn.losses.SparseCategoricalCrossentropy(from_logits=True)

    def step(rows: slice) -> tuple[float, float]:
        def loss() -> Tensor:
            with precision.autocast("float16"):
                return cross_entropy(labels[rows], nn.relu(as_tensor(images[rows]) @ w1) @ w2)

        return float(scale()), float(optimizer.minimize(loss, [w1, w2]))

    starts = [i % 44 * 32 for i in range(len(record["scales"]))]
    scales, losses = np.array([step(slice(start, start + 32)) for start in starts]).T
    return scales, losses

"""Random traced programs on scalars and small arrays, whose numbers the stepper spells out."""

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, precision

DTYPES = ["float32", "float64", "float16", "bfloat16"]
SHAPES = [(), (), (), (2,), (2,), (1, 2), (2, 1), (2, 2)]

ON_ONE = [
    *[getattr(anp, x) for x in ("sin", "cos", "tanh", "arctan", "square", "abs", "floor", "exp")],
    *[anp.negative, anp.sqrt, anp.log, anp.log1p, nn.relu, nn.sigmoid, nn.softplus],
    lambda x: x**2,
    lambda x: x**-1,
    lambda x: abs(x) ** 1.5,
    lambda x: x - 5,
    lambda x: x * 1.0001 - x,
    lambda x: 1 / x,
    lambda x: anp.clip(x, -1, 2),
    lambda x: x.astype("float16").astype(x.dtype),
    lambda x: x.sum(),
    lambda x: x.mean(),
    lambda x: x.max(),
    lambda x: x.reshape(-1),
    lambda x: x.T,
]
ON_AN_ARRAY = [
    lambda x: x[-1],
    lambda x: x[..., :1],
    lambda x: x[::-1],
    lambda x: x[np.array([0, 0])],
    lambda x: x.sum(axis=0),
    lambda x: x.mean(axis=-1, keepdims=True),
    lambda x: x.min(axis=-1),
    lambda x: x.reshape(-1, 1).T @ x.reshape(-1, 1),
    lambda x: nn.softmax(x),
    lambda x: anp.cumsum(x, 0),
]
ON_TWO = [
    *[anp.add, anp.subtract, anp.multiply, anp.divide] * 2,
    *[anp.maximum, anp.hypot, anp.logaddexp, anp.arctan2],
    lambda x, y: abs(x) ** anp.tanh(y),
    lambda x, y: anp.where(x > y, x, y * 2),
    lambda x, y: anp.stack([x.sum(), y.sum()]),
]


def random_trace(seed, size=8):
    """Every fourth is in each dtype, and every third takes its gradient with a scaled tape."""
    rng, dtype = np.random.default_rng(seed), DTYPES[seed % 4]

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def numbers():
        values = rng.normal(size=pick(SHAPES))
        return pick([values, values, np.round(values * 8) / 4, values * 2e4, 1 + values * 1e-5])

    leaves = [al.Variable(numbers(), dtype, name=f"v{i}") for i in range(3)]
    plain = float(rng.normal())

    def program():
        values = [leaves[0] * plain, *leaves[1:]]
        for _ in range(size):
            x, y, kind = pick(values), pick(values), rng.integers(3)
            one = ON_AN_ARRAY if kind == 1 and x.ndim else ON_ONE
            made = pick(one)(x) if kind else pick(ON_TWO)(x, y)
            values += [made] if set(made.shape) <= {1, 2} else []
        return values[-1].sum() + values[-2].sum() * values[-3].mean()

    with al.trace() as trace:
        if seed % 3:
            program()
        else:
            with precision.LossScaleGradientTape(precision.FixedLossScale(128)) as tape:
                loss = program()
            tape.gradient(loss, leaves)
    return trace

"""What a row of the table is: a function's name, and arguments of which some are drawn inputs."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Input:
    """An argument that becomes a Tensor: floats are differentiated, and all are mapped."""

    label: str
    draw: Callable

    def __repr__(self):
        return self.label


def _kind(name, draw):
    def make(*shape):
        return Input(f"{name}{list(shape)}", lambda rng: np.asarray(draw(rng, shape)))

    return make


def _spread(low, high):
    """Shuffled values that keep their distance, so that no finite difference crosses a tie."""

    def draw(rng, shape):
        size = int(np.prod(shape))
        places = (rng.permutation(size) + rng.uniform(0.2, 0.8, size)) / max(size, 1)
        return (low + (high - low) * places).reshape(shape)

    return draw


def _signs(rng, shape):
    return rng.choice([-1.0, 1.0], shape)


def _matrix(rng, shape):
    """Singular values from 1 to 3, well apart."""
    u, s, vh = np.linalg.svd(rng.standard_normal(shape), full_matrices=False)
    return (u * np.linspace(3, 1, s.shape[-1])) @ vh


def _positive_definite(rng, shape):
    """Not quite symmetric, so that reading the wrong triangle shows."""
    a = _matrix(rng, shape)
    return a @ a.mT + 0.1 * rng.uniform(-1, 1, shape)


real = _kind("real", lambda rng, shape: _spread(0.1, 2)(rng, shape) * _signs(rng, shape))
positive = _kind("positive", _spread(0.3, 2.5))
unit = _kind("unit", _spread(-0.9, 0.9))
above_one = _kind("above_one", _spread(1.2, 3))
between_poles = _kind("between_poles", _spread(-1.8, -1.2))
probability = _kind("probability", _spread(0.05, 0.95))
rising = _kind("rising", lambda rng, shape: np.sort(_spread(-1.5, 1.5)(rng, shape)))
matrix = _kind("matrix", _matrix)
positive_definite = _kind("positive_definite", _positive_definite)
ints = _kind("ints", lambda rng, shape: rng.integers(-9, 10, shape))
below_3 = _kind("below_3", lambda rng, shape: rng.integers(0, 3, shape))
index_3 = _kind("index_3", lambda rng, shape: rng.integers(-3, 3, shape))
bools = _kind("bools", lambda rng, shape: rng.random(shape) < 0.5)


def _gappy(rng, shape):
    values = real(*shape).draw(rng)
    values.reshape(-1)[1::5] = np.nan
    return values


gappy = _kind("gappy", _gappy)


def _replaced(item, replace):
    if isinstance(item, Input):
        return replace(item)
    if type(item) in (tuple, list):
        return type(item)(_replaced(part, replace) for part in item)
    if type(item) is dict:
        return {key: _replaced(part, replace) for key, part in item.items()}
    return item


class Case:
    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs
        self.inputs = []
        _replaced((args, kwargs), self.inputs.append)

    def draw(self, example=0):
        rng = np.random.default_rng([zlib.crc32(repr(self.inputs).encode()), example])
        return [item.draw(rng) for item in self.inputs]

    def call(self, function, values):
        """The function's results as a flat list, with `values` standing for the inputs."""
        remaining = iter(values)
        args, kwargs = _replaced((self.args, self.kwargs), lambda _: next(remaining))
        result = function(*args, **kwargs)
        return list(result) if isinstance(result, tuple | list) else [result]

    def __repr__(self):
        keywords = [f"{key}={value!r}" for key, value in self.kwargs.items()]
        return f"({', '.join([*map(repr, self.args), *keywords])})"

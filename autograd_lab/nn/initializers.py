"""How weights start. Give a layer one of these, its name, or a function of `(shape, dtype)`."""

import math
from collections.abc import Sequence

import numpy as np

from autograd_lab import random
from autograd_lab.base.arguments import number, one_of
from autograd_lab.base.config import defined_in
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.dtypes import DTypeLike, Shape
from autograd_lab.engine import Operand, Tensor, as_tensor
from autograd_lab.nn.config import AutoConfigurable, Identifier, by_name
from autograd_lab.ops.axes import as_shape


class Initializer(AutoConfigurable):
    """The base class. A subclass defines `__call__(shape, dtype)`.

    With a `seed`, a random initializer gives the same values every time. Without one, it follows
    `autograd_lab.random.seed`.
    """

    _family = "initializers"
    seed: int | None = None

    def __call__(self, shape: int | Sequence[int], dtype: DTypeLike | None = None) -> Tensor:
        return as_tensor(self._values(as_shape(shape)), "float32" if dtype is None else dtype)

    def _values(self, shape: Shape) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} must define `__call__(shape, dtype)`.")

    def _rng(self) -> np.random.Generator:
        seed = random._default._draw_seed() if self.seed is None else self.seed
        return np.random.default_rng(seed)


class Zeros(Initializer):
    """All zeros."""

    def _values(self, shape: Shape) -> np.ndarray:
        return np.zeros(shape)


class Ones(Initializer):
    """All ones."""

    def _values(self, shape: Shape) -> np.ndarray:
        return np.ones(shape)


class Constant(Initializer):
    """One number everywhere, or an array that broadcasts to the weight's shape."""

    def __init__(self, value: Operand = 0.0) -> None:
        self.value = value if isinstance(value, int | float) else np.array(value)

    def _values(self, shape: Shape) -> np.ndarray:
        return np.broadcast_to(self.value, shape)


class Identity(Initializer):
    """The identity matrix times `gain`."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = number("gain", gain)

    def _values(self, shape: Shape) -> np.ndarray:
        if len(shape) != 2:
            raise located(ValueError, f"Identity makes a matrix, but the shape is {shape}.")
        return self.gain * np.eye(shape[0], shape[1])


class RandomUniform(Initializer):
    """Spread evenly from `minval` to `maxval`."""

    def __init__(
        self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None
    ) -> None:
        self.minval = number("minval", minval)
        self.maxval = number("maxval", maxval, low=minval)
        self.seed = seed

    def _values(self, shape: Shape) -> np.ndarray:
        return self._rng().uniform(self.minval, self.maxval, shape)


class RandomNormal(Initializer):
    """Normally distributed."""

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        self.mean, self.stddev, self.seed = number("mean", mean), number("stddev", stddev, 0), seed

    def _values(self, shape: Shape) -> np.ndarray:
        return self._rng().normal(self.mean, self.stddev, shape)


class TruncatedNormal(RandomNormal):
    """Normally distributed, with values beyond two standard deviations drawn again."""

    def _values(self, shape: Shape) -> np.ndarray:
        return self.mean + self.stddev * _truncated_normal(self._rng(), shape)


def _truncated_normal(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    values = rng.standard_normal(shape)
    while (outside := np.abs(values) > 2).any():
        values[outside] = rng.standard_normal(np.count_nonzero(outside))
    return values


_TRUNCATED_STDDEV = 0.87962566103423978  # What cutting at ±2 leaves of a standard deviation of 1.


class VarianceScaling(Initializer):
    """Has the variance `scale / n`, where n counts a unit's inputs, outputs, or their mean."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
    ) -> None:
        self.scale = number("scale", scale, low=0)
        self.mode = one_of("mode", mode, "fan_in", "fan_out", "fan_avg")
        kinds = "truncated_normal", "untruncated_normal", "uniform"
        distribution = "truncated_normal" if distribution == "normal" else distribution
        self.distribution = one_of("distribution", distribution, *kinds)
        self.seed = seed

    def _values(self, shape: Shape) -> np.ndarray:
        # A convolution's kernel ends in (inputs, outputs), and repeats them over its window.
        *window, inputs, outputs = shape if len(shape) > 1 else (math.prod(shape),) * 2
        units = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        stddev = math.sqrt(self.scale / max(1, units * math.prod(window)))
        if self.distribution == "uniform":
            return math.sqrt(3) * stddev * self._rng().uniform(-1, 1, shape)
        if self.distribution == "untruncated_normal":
            return self._rng().normal(0, stddev, shape)
        return stddev / _TRUNCATED_STDDEV * _truncated_normal(self._rng(), shape)


class GlorotUniform(VarianceScaling):
    """Uniform, with the variance 2 / (inputs + outputs). The default for kernels."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed)


class GlorotNormal(VarianceScaling):
    """Truncated normal, with the variance 2 / (inputs + outputs)."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed)


class HeUniform(VarianceScaling):
    """Uniform, with the variance 2 / inputs, which makes up for the half that ReLU drops."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(2.0, "fan_in", "uniform", seed)


class HeNormal(VarianceScaling):
    """Truncated normal, with the variance 2 / inputs."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(2.0, "fan_in", "truncated_normal", seed)


class LecunUniform(VarianceScaling):
    """Uniform, with the variance 1 / inputs."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(1.0, "fan_in", "uniform", seed)


class LecunNormal(VarianceScaling):
    """Truncated normal, with the variance 1 / inputs."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(1.0, "fan_in", "truncated_normal", seed)


class Orthogonal(Initializer):
    """A random matrix with orthonormal rows or columns, times `gain`. It keeps lengths."""

    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        self.gain, self.seed = number("gain", gain), seed

    def _values(self, shape: Shape) -> np.ndarray:
        if len(shape) < 2:
            raise located(ValueError, f"Orthogonal needs two axes, but the shape is {shape}.")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(self._rng().standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diag(r))  # Without this, QR's sign convention would bias the draw.
        return self.gain * (q if rows >= columns else q.T).reshape(shape)


def get(identifier: Identifier) -> Function:
    """The initializer for a name such as "he_normal", a config, a class or a function."""
    aliases = {"uniform": RandomUniform, "normal": RandomNormal, "zero": Zeros, "one": Ones}
    return by_name(identifier, "initializers", aliases)


__all__ = defined_in(globals())

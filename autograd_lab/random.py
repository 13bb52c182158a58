"""Random tensors that work under `jit`, `remat` and `scan`, and differ between replicas."""

import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.base.arguments import whole_number
from autograd_lab.base.location import located
from autograd_lab.base.settings import Setting, setting
from autograd_lab.dtypes import FLOAT32, FLOAT64, INT64, Array, DType, DTypeLike, Shape, as_dtype
from autograd_lab.engine.context import REPLICA
from autograd_lab.engine.convert import as_float, as_tensor
from autograd_lab.engine.observers import eagerly
from autograd_lab.engine.op import Op
from autograd_lab.engine.tensor import Operand, Tensor, bind, with_dtype
from autograd_lab.engine.variable import Variable
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import floor, isfinite, stop_gradient
from autograd_lab.ops.axes import ShapeLike, as_axis, as_shape
from autograd_lab.ops.effects import callback
from autograd_lab.ops.elementary import log
from autograd_lab.ops.sampling import NORMAL, UNIFORM
from autograd_lab.ops.shapes import spread_to
from autograd_lab.ops.sorting import ARGSORT
from autograd_lab.ops.taking import take_along

__all__ = [
    "Generator",
    "bernoulli",
    "categorical",
    "normal",
    "permutation",
    "randint",
    "seed",
    "uniform",
]

_ONE_DRAW = np.array([0, 1], np.uint64)


class Generator:
    """A stream of random tensors. Without a seed, the operating system picks one.

    Its state is a Variable, `[seed, counter]`, and each draw adds one to the counter. Under
    `vmap`, all examples share a draw: to give each its own, draw outside and map over the result.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._state = Variable(_first_state(seed), name="random_state", trainable=False)

    def seed(self, seed: int | None = None) -> None:
        """Starts again from `seed`, so that the same draws follow."""
        self._state.assign(_first_state(seed))

    def normal(
        self,
        shape: ShapeLike = (),
        mean: Operand = 0.0,
        stddev: Operand = 1.0,
        dtype: DTypeLike = "float32",
    ) -> Tensor:
        """Normally distributed numbers. Gradients flow to `mean` and `stddev`."""
        dtype = _float_dtype(dtype)
        _refuse_numpys_order("normal", shape, stddev)
        if isinstance(stddev, int | float) and stddev < 0:
            raise located(ValueError, f"`stddev` cannot be negative, but got {stddev}.")
        if _is_number(mean, 0) and _is_number(stddev, 1):
            return self._draw(NORMAL, shape, dtype)
        noise = self._draw(NORMAL, shape, dtype.wide)
        return with_dtype(spread_to(mean + stddev * noise, noise.shape), dtype)

    def uniform(
        self,
        shape: ShapeLike = (),
        minval: Operand = 0.0,
        maxval: Operand = 1.0,
        dtype: DTypeLike = "float32",
    ) -> Tensor:
        """Numbers spread evenly from `minval` up to `maxval`. Gradients flow to both."""
        dtype = _float_dtype(dtype)
        _refuse_numpys_order("uniform", shape, maxval)
        if _is_number(minval, 0) and _is_number(maxval, 1):
            return self._draw(UNIFORM, shape, dtype)
        noise = self._draw(UNIFORM, shape, dtype.wide)
        return with_dtype(spread_to(minval + (maxval - minval) * noise, noise.shape), dtype)

    def bernoulli(self, p: Operand = 0.5, shape: ShapeLike | None = None) -> Tensor:
        """Bools that are true with probability `p`. The shape is that of `p` unless given."""
        if isinstance(p, int | float):
            if not 0 <= p <= 1:
                raise located(ValueError, f"A probability lies from 0 to 1, but got {p}.")
            return self._draw(UNIFORM, () if shape is None else shape, FLOAT32) < p
        p = as_float(p)
        noise = self._draw(UNIFORM, p.shape if shape is None else shape, p.spec.dtype.wide)
        return spread_to(noise < p, noise.shape)

    def categorical(
        self, logits: Operand, num_samples: int | None = None, dtype: DTypeLike = "int32"
    ) -> Tensor:
        """Class numbers, with the probabilities `softmax(logits)` along the last axis.

        That axis gives way to one of `num_samples` draws, or without it to a single draw.
        """
        logits, dtype = stop_gradient(as_float(logits)), as_dtype(dtype)
        if not logits.ndim or not logits.shape[-1]:
            raise located(ValueError, f"`logits` needs an axis of classes, but is {logits.spec}.")
        *rows, classes = logits.shape
        if not dtype.is_integer or classes - 1 > np.iinfo(dtype.storage).max:
            raise located(TypeError, f"{dtype} cannot number {classes} classes. Use int32.")
        largest = reductions.max(logits, -1, keepdims=True)
        callback(_check_logits, reductions.all(isfinite(largest)))
        logits = with_dtype(logits, FLOAT64) - largest  # Beside 1e30, the noise would round away.
        if num_samples is not None:
            logits, rows = logits[..., None, :], [*rows, whole_number("num_samples", num_samples)]
        # With Gumbel's noise added, each class is the largest as often as its probability says.
        noise = -log(-log(self._draw(UNIFORM, (*rows, classes), FLOAT64)))
        return with_dtype(reductions.argmax(logits + noise, -1), dtype)

    def randint(self, shape: ShapeLike, minval: int, maxval: int) -> Tensor:
        """Integers from `minval` up to, but not including, `maxval`."""
        span = operator.index(maxval) - operator.index(minval)
        if not 0 < span <= 2**40:  # Beyond that, 53 random bits would favour some values.
            raise located(ValueError, f"`maxval - minval` must be from 1 to 2**40, not {span}.")
        return with_dtype(floor(self._draw(UNIFORM, shape, FLOAT64) * span), INT64) + minval

    def permutation(self, n: Operand, axis: int = 0) -> Tensor:
        """The integers below `n` in random order. Given a tensor, shuffles it along `axis`."""
        if isinstance(n, int | np.integer) or getattr(n, "ndim", None) == 0:
            return bind(ARGSORT, self._draw(UNIFORM, operator.index(n), FLOAT64), axis=0)
        x = as_tensor(n)
        axis = as_axis(axis, x.ndim)
        return take_along(x, self.permutation(x.shape[axis]), axis)

    def _draw_seed(self) -> int:
        """A seed for another stream, drawn outside any tape or trace."""
        with eagerly():
            return int(self.randint((), 0, 2**40))

    def _draw(self, op: Op, shape: ShapeLike, dtype: DType) -> Tensor:
        shape = as_shape(shape)
        if min(shape, default=0) < 0:
            raise located(ValueError, f"The shape comes first, and cannot be negative: {shape}.")
        return self._reserve(op, dtype)(shape)

    def _reserve(self, op: Op = UNIFORM, dtype: DType = FLOAT32) -> Callable[[Shape], Tensor]:
        """Moves on by one draw, whose numbers are only worked out when a shape is given."""
        # Replicas share the state and all move it on alike. Their number sets their draws apart.
        replica = REPLICA.value.replica_id_in_sync_group if REPLICA.value is not None else 0
        current = self._state.read_value()
        self._state.assign(current + _ONE_DRAW)
        return lambda shape: bind(op, current, shape=shape, dtype=dtype, replica=replica)


def _first_state(seed: int | None) -> np.ndarray:
    if seed is None:
        seed = int.from_bytes(os.urandom(8))
    try:
        return np.array([operator.index(seed) % 2**64, 0], np.uint64)
    except TypeError:
        raise located(TypeError, f"A seed must be an integer or None, but got {seed!r}.") from None


def _float_dtype(value: DTypeLike) -> DType:
    dtype = as_dtype(value)
    if not dtype.is_float:
        raise located(TypeError, f"This draws floats, not {dtype}. For integers, use randint.")
    return dtype


def _check_logits(are_usable: Tensor) -> None:
    if not are_usable:
        raise located(
            ValueError,
            "A row of `logits` holds NaN or inf, or is all -inf, so it has no probabilities.",
        )


def _refuse_numpys_order(name: str, shape: ShapeLike, third: object) -> None:
    """`normal(0, 1, 5)` means five numbers to NumPy, and here it would quietly give none."""
    is_size = type(third) is int or isinstance(third, tuple)
    if isinstance(shape, float) or (_is_number(shape, 0) and is_size):
        raise located(
            TypeError,
            f"The shape comes first here, unlike in np.random: write {name}((rows, columns), ...).",
        )


def _is_number(value: object, number: float) -> bool:
    return isinstance(value, int | float) and value == number


_STREAM: Setting[Any] = setting(None)
"""While `fit` runs on this thread, an object whose `array` is the state of `fit`'s own stream."""


class _DefaultState(Variable):
    """One Variable for all threads, so that compiled code need not know whose stream it moves."""

    def __init__(self) -> None:
        super().__init__(_first_state(None), name="random_state", trainable=False)

    @property
    def array(self) -> Array:
        return self._shared if _STREAM.value is None else _STREAM.value.array

    @array.setter
    def array(self, state: Array) -> None:
        if _STREAM.value is None:
            self._shared = state
        else:
            _STREAM.value.array = state


_default = Generator()
_default._state = _DefaultState()

seed = _default.seed
normal = _default.normal
uniform = _default.uniform
bernoulli = _default.bernoulli
categorical = _default.categorical
randint = _default.randint
permutation = _default.permutation

"""Random numbers as pure ops: the same `[seed, counter]` always gives the same numbers.

So a recomputation draws what the first run drew. Each element is a hash of the state and its own
position, as in SplitMix64. The same code runs on arrays (the kernels) and on Tensors (the
expansions that the compiler reads).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from autograd_lab.dtypes import Array, DType, Shape, Spec
from autograd_lab.engine import Op
from autograd_lab.ops.shapes import batch_all

_GOLDEN = 0x9E37_79B9_7F4A_7C15  # 2**64 over the golden ratio.
_FEW = 2**15


def _scramble(bits: Array) -> Array:
    """A bijection of uint64 in which each input bit flips about half of the output bits."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58_476D_1CE4_E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D0_49BB_1331_11EB)
    return bits ^ (bits >> np.uint64(31))


def _bits(state: Array, shape: Shape, replica: int) -> Array:
    stream = _scramble(state[..., 0] + np.uint64(_GOLDEN)) + np.uint64(replica * _GOLDEN % 2**64)
    stream = _scramble(_scramble(stream) + state[..., 1]) + np.uint64(_GOLDEN)
    count = math.prod(shape)
    if count <= _FEW:
        return _scramble(stream[(..., *(None,) * len(shape))] + _steps(count, 1).reshape(shape))
    # As a row's step plus a column's, or compiled code would keep 8 bytes for each element.
    # The last axis is best, since the loops around walk it too. An odd length cannot be cut up.
    width = shape[-1] if 64 <= shape[-1] <= count // 64 else math.gcd(count, 4096)
    rows = stream[..., None, None] + _steps(count // width, width)[:, None]
    return _scramble(rows + _steps(width, 1)).reshape((*stream.shape, *shape))


def _steps(count: int, apart: int) -> np.ndarray:
    return np.arange(count, dtype=np.uint64) * np.uint64(apart * _GOLDEN % 2**64)


def _fraction(bits: Array, digits: int, dtype: DType) -> Array:
    """The top `digits` bits as a number in [0, 1). Going through int64 is several times faster."""
    return (bits >> np.uint64(64 - digits)).astype(np.int64).astype(dtype.compute) * 2.0**-digits


def _uniform(bits: Array, dtype: DType) -> Array:
    assert dtype.format is not None
    return _fraction(bits, dtype.format.mantissa_bits + 1, dtype)  # Nothing can round up to 1.


def _normal(bits: Array, dtype: DType) -> Array:
    """Box and Muller's method: a random radius and a random angle."""
    if dtype.compute.itemsize > 4:
        radius, angle = _fraction(bits, 53, dtype), _fraction(_scramble(bits), 53, dtype)
    else:
        radius, angle = _fraction(bits, 24, dtype), _fraction(bits << np.uint64(24), 24, dtype)
    return np.sqrt(-2 * np.log(1 - radius)) * np.cos(2 * math.pi * angle)


def _sampler(name: str, shaped: Callable[[Array, DType], Array]) -> Op:
    def kernel(state: Array, shape: Shape, dtype: DType, replica: int) -> Array:
        return shaped(_bits(state, shape, replica), dtype)

    def result(state: Spec, shape: Shape, dtype: DType, replica: int) -> Spec:
        return dtype.spec((*state.shape[:-1], *shape))

    return Op(name, kernel, result, batch=batch_all, expand=kernel)


UNIFORM = _sampler("uniform", _uniform)
NORMAL = _sampler("normal", _normal)

"""How a tensor core adds up a matrix product, in NumPy. It is not a chain of float32 additions.

It takes a block of products at a time. Each is exact. It lines them and the running total up under
the largest exponent among them, cuts off the bits that its adder has no room for, adds, and cuts
the sum too. Nothing is ever rounded to nearest. float64 holds every step here exactly.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autograd_lab.dtypes.formats import Format

EXPONENT_MASK = 0x7FF << 52  # Of a float64.
LOWEST_POWER, HIGHEST_POWER = 2.0**-126, 2.0**127  # Of float32's normal numbers.
_PIECE = 2**15  # Products at a time: few enough for the cache.


class Adder(NamedTuple):
    """What one chip does with operands of one format."""

    block: int  # Products that are added in one step.
    aligned_bits: int  # How many bits each term keeps below the largest exponent.
    sum_bits: int = 23  # How many the sum keeps below its own.
    lowest_exponent: int = -133  # Terms are never lined up under a lower one.
    promote_every: int | None = None  # After so many terms, cuBLAS moves the total to float32.


class Factors(NamedTuple):
    """A stack of matrices in float64, with 2**exponent for each element, or 0 for a zero."""

    values: np.ndarray
    powers: np.ndarray


AddBlocks = Callable[[Factors, Factors, Adder], np.ndarray]


def add_blocks(x: Factors, y: Factors, adder: Adder) -> np.ndarray:
    """The float32 products of two stacks, whose inner size is a whole number of blocks."""
    (stacks, rows, inner), columns = x.values.shape, y.values.shape[-1]
    result = np.zeros((stacks, rows, columns), np.float32)
    step = max(_PIECE // (stacks * adder.block * columns), 1)
    for row in range(0, rows, step):
        total = result[:, row : row + step]
        for start in range(0, inner, adder.block):
            block = slice(start, start + adder.block)
            left, right = np.s_[:, row : row + step, block, None], np.s_[:, None, block]
            terms, powers = x.values[left] * y.values[right], x.powers[left] * y.powers[right]
            total[...] = _add_block(total.astype(np.float64), terms, powers, adder)
    return result


def _add_block(
    total: np.ndarray, terms: np.ndarray, powers: np.ndarray, adder: Adder
) -> np.ndarray:
    # A product's exponent is the sum of its factors', even where its mantissa has passed 2.
    largest = np.maximum(powers.max(2, initial=2.0**adder.lowest_exponent), _power(total))
    last_bit = largest * 2.0**-adder.aligned_bits
    counts = np.trunc(terms / last_bit[:, :, None]).sum(2) + np.trunc(total / last_bit)
    total = counts * last_bit + 0.0  # Terms that cancel, or are all zero, give +0.
    last_bit = np.maximum(_power(total), LOWEST_POWER) * 2.0**-adder.sum_bits
    return np.trunc(total / last_bit) * last_bit


def _power(x: np.ndarray, lowest: float = LOWEST_POWER) -> np.ndarray:
    """A subnormal has the `lowest`. That of inf or NaN is finite, so they add as in IEEE 754."""
    power = (x.view(np.int64) & EXPONENT_MASK).view(np.float64)
    return power.clip(lowest, HIGHEST_POWER) * (x != 0)


def product(
    x: np.ndarray,
    y: np.ndarray,
    formats: tuple[Format, Format],
    adder: Adder,
    add: AddBlocks = add_blocks,
) -> np.ndarray:
    """`x @ y` in float32, for matrices or stacks of them, which are first rounded to `formats`."""
    stacks, inner = np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-1]
    total = np.zeros((math.prod(stacks), x.shape[-2], y.shape[-1]), np.float32)
    if total.size and inner:
        x, y = formats[0].round(x), formats[1].round(y)
        step = adder.promote_every or inner
        for start in range(0, inner, step):
            part = slice(start, start + step)
            left = _factors(x[..., part], formats[0], stacks, -1, adder.block)
            right = _factors(y[..., part, :], formats[1], stacks, -2, adder.block)
            total = total + add(left, right, adder) if start else add(left, right, adder)
        total[np.isnan(total)] = np.nan  # Which NaN arithmetic makes depends on the processor.
    return total.reshape(*stacks, *total.shape[1:])


def _factors(
    x: np.ndarray, format: Format, stacks: tuple[int, ...], inner_axis: int, block: int
) -> Factors:
    """Zeros fill the last block. They take no part in lining up."""
    shape = [*stacks, *x.shape[-2:]]
    shape[inner_axis] += -shape[inner_axis] % block
    values = np.zeros(shape)
    values[..., : x.shape[-2], : x.shape[-1]] = x
    values = values.reshape(-1, *shape[-2:])
    return Factors(values, _power(values, format.smallest_normal))

"""From float32 to the 16 or 8 bits of a narrow float and back.

Machine code does it where there is any. The NumPy code here gives the same values, and unlike
NumPy's own float16 casts it is no slower on subnormals.
"""

import functools
from collections.abc import Callable

import numpy as np

from autograd_lab.dtypes.formats import STANDARD_FORMATS, Format, storage_for

PIECE = 2**15  # Several passes are far quicker over a piece that fits the cache.
NATIVE_FROM = 2**10  # Elements. Fewer do not repay the call.

convert_natively: Callable[[np.ndarray, np.ndarray, Format], bool] | None = None
"""From a source into a target. It says whether it could. `compiler` provides it."""


def bits_dtype(format: Format) -> np.dtype:
    return np.dtype(f"u{format.bits // 8}")


def pack(values: np.ndarray, bits: np.ndarray, format: Format) -> None:
    """Rounds float32 `values` into `bits`. Both are contiguous vectors."""
    if values.size >= NATIVE_FROM and convert_natively and convert_natively(values, bits, format):
        return
    encode = _by_carrying if format.exponent_bits == 8 else _by_adding
    with np.errstate(all="ignore"):
        for start in range(0, values.size, PIECE):
            piece, target = values[start : start + PIECE], bits[start : start + PIECE]
            encode(piece, target, format)
            if np.isnan(piece.max()):
                nan = np.isnan(piece)
                target[nan] = piece[nan].astype(_storage(format)).view(bits.dtype)


def unpack(bits: np.ndarray, values: np.ndarray, format: Format) -> None:
    """Fills float32 `values` with what the `bits` mean. Both are contiguous vectors."""
    if bits.size >= NATIVE_FROM and convert_natively and convert_natively(bits, values, format):
        return
    for start in range(0, bits.size, PIECE):
        piece, target = bits[start : start + PIECE], values[start : start + PIECE]
        if format.exponent_bits == 8:  # bfloat16 is the upper half of a float32.
            np.left_shift(piece, 16, out=target.view(np.uint32), dtype=np.uint32)
        else:
            _every_value(format).take(piece, out=target, mode="wrap")  # "raise" would copy.


def unify_nans(bits: np.ndarray, format: Format) -> None:
    """Drops their payloads in place, as a cast to any of these formats but float16 does."""
    if not keeps_payloads(format):
        sign = bits.dtype.type(1 << (format.bits - 1))
        for start in range(0, bits.size, PIECE):
            piece = bits[start : start + PIECE]
            if (nan := piece & ~sign > overflow_bits(format)).any():
                piece[nan] = piece[nan] & sign | nan_bits(format)


def keeps_payloads(format: Format) -> bool:
    """NumPy's float16 keeps a NaN's mantissa. ml_dtypes writes one NaN for each sign."""
    return format == STANDARD_FORMATS["float16"]


def overflow_bits(format: Format) -> int:
    """What follows the largest number: infinity, or NaN in a finite format."""
    every = (1 << (format.bits - 1)) - 1
    return every if format.finite else every >> format.mantissa_bits << format.mantissa_bits


def nan_bits(format: Format) -> int:
    return overflow_bits(format) | 1 << (format.mantissa_bits - 1)


def _storage(format: Format) -> np.dtype:
    return storage_for(format, np.dtype(np.float32))


@functools.cache
def _every_value(format: Format) -> np.ndarray:
    patterns = np.arange(2**format.bits, dtype=bits_dtype(format))
    with np.errstate(all="ignore"):
        return patterns.view(_storage(format)).astype(np.float32)


def _by_adding(values: np.ndarray, bits: np.ndarray, format: Format) -> None:
    """Adds a number so large that the sum's last bits count the format's gaps.

    That number's own last bits are the format's exponent, so the sum ends in the whole pattern.
    """
    mantissa, lowest = format.mantissa_bits, format.min_exponent + 127
    size = np.abs(values)
    size.clip(0, format.max + format.eps * 2.0**format.max_exponent, out=size)
    large = size.view(np.uint32) >> 23
    large.clip(np.uint32(lowest), np.uint32(255), out=large)
    large *= (1 << 23) + (1 << mantissa)
    large += ((23 - mantissa) << 23) - (lowest << mantissa)
    size += large.view(np.float32)
    bits[...] = size.view(np.uint32)
    bits |= np.signbit(values) * bits.dtype.type(1 << (format.bits - 1))


def _by_carrying(values: np.ndarray, bits: np.ndarray, format: Format) -> None:
    """With float32's own exponent range, rounding is an integer addition."""
    dropped, whole = 23 - format.mantissa_bits, values.view(np.uint32)
    rounded = whole >> dropped
    rounded &= 1  # An odd last bit tips a tie upward.
    rounded += (1 << (dropped - 1)) - 1
    rounded += whole
    rounded >>= dropped
    bits[...] = rounded

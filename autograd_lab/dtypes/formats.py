"""Binary float formats, and rounding to them without leaving float32 or float64.

NumPy's own float16 is slow, most of all on the tiny values that this package is about. So a
narrow tensor computes in float32, and every op rounds its result with `Format.round`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from autograd_lab.base.caching import cached_property
from autograd_lab.base.installed import require
from autograd_lab.base.location import located

Array: TypeAlias = Any
"""A NumPy array or scalar. NumPy's own types for the two share too little to be of use."""

_PIECE = 2**15
_EXPONENT_MASK = np.uint32(0x7F80_0000)
_SIGN_MASK = np.uint32(0x8000_0000)


@dataclass(frozen=True)
class Format:
    """A float format with a sign bit, `exponent_bits` and `mantissa_bits`, laid out as in IEEE 754.

    With `finite=True` there is no infinity, as in float8_e4m3fn: the top exponent holds ordinary
    numbers, one bit pattern is NaN, and overflow gives NaN. With `nan=False` as well, every
    pattern is a number, as in float4_e2m1fn, and overflow gives the largest.
    """

    exponent_bits: int
    mantissa_bits: int
    finite: bool = field(default=False, kw_only=True)
    nan: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        if not (self.nan or self.finite):
            raise located(ValueError, "A format with no NaN has no inf either: add `finite=True`.")
        most_exponent_bits = 10 if self.finite else 11
        for name, low, high in ("exponent_bits", 2, most_exponent_bits), ("mantissa_bits", 1, 52):
            bits = getattr(self, name)
            if not isinstance(bits, int | np.integer) or not low <= bits <= high:
                raise ValueError(
                    f"`{name}` must be an integer from {low} to {high}, so that float64 can "
                    f"emulate the format, but got: {bits!r}"
                )
            object.__setattr__(self, name, int(bits))

    @property
    def name(self) -> str:
        """`float16` for a standard format, otherwise a name such as `e3m4`."""
        ending = "_no_nan" if not self.nan else "fn" if self.finite else ""
        spelled = f"e{self.exponent_bits}m{self.mantissa_bits}{ending}"
        return next((name for name, known in NAMED_FORMATS.items() if known == self), spelled)

    def __repr__(self) -> str:
        fields = f"exponent_bits={self.exponent_bits}, mantissa_bits={self.mantissa_bits}"
        return f"Format({fields}, finite={self.finite}{'' if self.nan else ', nan=False'})"

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @property
    def min_exponent(self) -> int:
        return 1 - self.bias

    @property
    def max_exponent(self) -> int:
        return self.bias + self.finite

    @property
    def eps(self) -> float:
        """The gap between 1 and the next number."""
        return math.ldexp(1, -self.mantissa_bits)

    @property
    def max(self) -> float:
        last_is_nan = self.finite and self.nan
        return math.ldexp(2 - self.eps * (1 + last_is_nan), self.max_exponent)

    @property
    def _overflow(self) -> float:
        """What a positive number becomes if it is too large."""
        return self.max if not self.nan else math.nan if self.finite else math.inf

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1, self.min_exponent)

    @property
    def smallest_subnormal(self) -> float:
        return math.ldexp(1, self.min_exponent - self.mantissa_bits)

    def spacing(self, values: Array) -> Array:
        """The gap between this format's numbers around each value: the worth of its last bit."""
        values = np.asarray(values, np.float64)
        # C leaves the exponent of inf and NaN open, and in Pyodide it is whatever lay in memory.
        _, above = np.frexp(np.where(np.isfinite(values), values, 0))
        exponent = np.where(values == 0, self.min_exponent, above - 1)
        return np.ldexp(1.0, np.maximum(exponent, self.min_exponent) - self.mantissa_bits)

    def round(self, values: Array) -> Array:
        """Rounds float32 or float64 `values` to nearest, ties to even, keeping their dtype."""
        if values.dtype == np.float32 and self.mantissa_bits <= 21:
            if self.exponent_bits < 8:
                return in_pieces(self._round_by_adding, values)
            if self.exponent_bits == 8 and not self.finite:
                return in_pieces(self._round_by_carrying, values)
        return self._round_by_definition(values).astype(values.dtype)

    def _round_by_definition(self, values: Array) -> Array:
        gap = self.spacing(values)
        rounded = np.rint(values / gap) * gap
        beyond = np.copysign(self._overflow, values)
        return np.where(np.abs(rounded) > self.max, beyond, rounded)

    def _round_by_adding(self, values: Array) -> Array:
        """Adds and subtracts a number so large that float32 itself drops the unwanted bits."""
        lowest, highest, lift, stretch, shrink = self._adding_constants
        bits = values.view(np.uint32)
        scratch = bits & _EXPONENT_MASK
        scratch.clip(lowest, highest, out=scratch)
        scratch += lift
        large = scratch.view(np.float32)
        rounded = values + large
        rounded -= large
        if self.finite:
            rounded[np.abs(rounded) > self.max] = self._overflow
        else:  # Line our largest exponent up with float32's, so that overflow gives inf.
            rounded *= stretch
            rounded *= shrink
        rounded_bits = rounded.view(np.uint32)
        rounded_bits |= np.bitwise_and(bits, _SIGN_MASK, out=scratch)  # A zero keeps its sign.
        return rounded

    @cached_property
    def _adding_constants(self) -> tuple[Array, ...]:
        headroom = 127 - self.max_exponent
        return (
            np.uint32((self.min_exponent + 127) << 23),
            np.uint32((self.max_exponent + 128) << 23),
            np.uint32((23 - self.mantissa_bits) << 23 | 1 << 22),  # times 1.5 * 2**(23 - mantissa)
            np.float32(2.0**headroom),
            np.float32(2.0**-headroom),
        )

    def _round_by_carrying(self, values: Array) -> Array:
        """With float32's own exponent range, rounding is an integer addition and a mask."""
        dropped = 23 - self.mantissa_bits
        bits = values.view(np.uint32)
        rounded = bits >> np.uint32(dropped)
        rounded &= np.uint32(1)  # An odd last bit tips a tie upward.
        rounded += np.uint32((1 << (dropped - 1)) - 1)
        rounded += bits
        rounded &= np.uint32(0xFFFF_FFFF >> dropped << dropped)
        rounded = rounded.view(np.float32)
        np.copyto(rounded, values, where=values != values)  # A NaN's payload must not carry.
        return rounded


def in_pieces(rounder: Callable[[Array], Array], values: Array, overwrite: bool = False) -> Array:
    """A rounder makes several passes, which are far quicker over a piece that fits the cache."""
    if not values.ndim:  # NumPy scalars cannot be changed in place.
        return rounder(values.reshape(1))[0]
    if values.size <= 4 * _PIECE or not (values.flags.c_contiguous or values.flags.f_contiguous):
        return rounder(values)
    rounded = values if overwrite else np.empty_like(values)
    source, target = values.ravel("K"), rounded.ravel("K")
    for start in range(0, values.size, _PIECE):
        target[start : start + _PIECE] = rounder(source[start : start + _PIECE])
    return rounded


STANDARD_FORMATS = {
    "float64": Format(11, 52),
    "float32": Format(8, 23),
    "float16": Format(5, 10),
    "bfloat16": Format(8, 7),
    "float8_e4m3fn": Format(4, 3, finite=True),
    "float8_e5m2": Format(5, 2),
}
TF32 = Format(8, 10)  # Its name stays "e8m10": saved models hold it, and 0.1 knows no other.
NAMED_FORMATS = STANDARD_FORMATS | {
    "float6_e3m2fn": Format(3, 2, finite=True, nan=False),
    "float6_e2m3fn": Format(2, 3, finite=True, nan=False),
    "float4_e2m1fn": Format(2, 1, finite=True, nan=False),
}


def storage_for(format: Format, compute: np.dtype) -> np.dtype:
    """The NumPy dtype with this very format. If there is none, `compute` with a label."""
    if format.name not in STANDARD_FORMATS:
        return np.dtype(compute, metadata={"format": format})
    if format.name.startswith(("bfloat", "float8")):
        require("ml_dtypes", f"A NumPy array of {format.name}")
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, format.name))
    return np.dtype(format.name)

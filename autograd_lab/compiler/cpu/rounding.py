"""Rounding to a narrow float without leaving the registers: `Format.round` as instructions."""

from autograd_lab.compiler.cpu.assembly import FLOAT16, FLOAT32, FLOAT64, UINT32, UINT64, Value
from autograd_lab.dtypes import STANDARD_FORMATS, Format


def round_to(x: Value, format: Format) -> Value:
    """To nearest, ties to even. The result has the type of `x`."""
    if x.dtype == FLOAT64:
        return _by_definition(x, format)
    if format == STANDARD_FORMATS["float16"] and x.code.processor.modern:
        return x.cast("fptrunc", FLOAT16).cast("fpext", FLOAT32)
    if format.mantissa_bits <= 21 and format.exponent_bits < 8:
        return _by_adding(x, format)
    if format.mantissa_bits <= 21 and format.exponent_bits == 8 and not format.finite:
        return _by_carrying(x, format)
    return _by_definition(x.cast("fpext", FLOAT64), format).cast("fptrunc", FLOAT32)


def _finished(size: Value, x: Value, format: Format) -> Value:
    return (size > format.max).choose(format._overflow, size).intrinsic("copysign", x)


def power_below(x: Value) -> Value:
    """`x` without its sign and mantissa."""
    if x.dtype == FLOAT64:
        return (x.view(UINT64) & 0x7FF << 52).view(FLOAT64)
    return (x.view(UINT32) & 0xFF << 23).view(FLOAT32)


def _by_definition(x: Value, format: Format) -> Value:
    gap = power_below(x).within(format.smallest_normal, 2.0**1023) * format.eps
    return _finished((x.intrinsic("fabs") / gap).intrinsic("rint") * gap, x, format)


def _by_adding(x: Value, format: Format) -> Value:
    """Adds and subtracts a number so large that float32 itself drops the unwanted bits."""
    power = power_below(x).within(format.smallest_normal, 2.0 ** (format.max_exponent + 1))
    large = power * 2.0 ** (23 - format.mantissa_bits)
    return _finished(x.intrinsic("fabs") + large - large, x, format)


def _by_carrying(x: Value, format: Format) -> Value:
    """With float32's own exponent range, rounding is an integer addition and a mask."""
    dropped = 23 - format.mantissa_bits
    bits = x.view(UINT32)
    odd = (bits >> dropped) & 1  # An odd last bit tips a tie upward.
    rounded = (bits + odd + ((1 << (dropped - 1)) - 1)) & (0xFFFF_FFFF >> dropped << dropped)
    result = rounded.view(FLOAT32)
    result.plain_nans = x.plain_nans
    return result if x.plain_nans else x.differs(x).choose(x, result)  # A payload must not carry.

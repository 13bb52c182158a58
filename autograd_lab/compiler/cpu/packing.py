"""Between float32 in a register and the 16 or 8 bits of a narrow float in memory.

What is stored has been rounded already, so neither way changes a value.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from autograd_lab.dtypes import STANDARD_FORMATS, Format
from autograd_lab.dtypes.bits import bits_dtype, keeps_payloads, nan_bits, overflow_bits

if TYPE_CHECKING:
    from autograd_lab.compiler.cpu.assembly import Code, Value

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_INT32, _UINT32 = np.dtype(np.int32), np.dtype(np.uint32)
_AHEAD = 2048  # Bytes.


@functools.cache
def narrow_format(stored: np.dtype) -> Format | None:
    return STANDARD_FORMATS.get(stored.name) if stored.itemsize < 4 else None


def prefetch(code: Code, pointer: str) -> None:
    """A loop that converts runs many instructions for each byte, so it asks for memory too late.

    A prefetch is only a hint, and does no harm past the end of an array.
    """
    code.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
    ahead = code.address(pointer, np.dtype(np.uint8), _AHEAD)
    code.do(f"call void @llvm.prefetch.p0(ptr {ahead}, i32 0, i32 3, i32 1)")  # Data, to be read.


def _has_instruction(x: Value, format: Format) -> bool:
    """F16C, for float16. AVX512-BF16's conversion is no use: it flushes subnormals to zero."""
    return format == STANDARD_FORMATS["float16"] and x.code.processor.modern


def decoded(bits: Value, format: Format) -> Value:
    if _has_instruction(bits, format):
        return bits.view(_HALF).cast("fpext", _SINGLE)
    bits, dropped = bits.cast("zext", _UINT32), 23 - format.mantissa_bits
    if format.exponent_bits == 8:  # bfloat16 is the upper half of a float32.
        x = (bits << dropped).view(_SINGLE)
        x.plain_nans = True  # Whatever stored it saw to that.
        return x
    size = bits.view(_INT32) & (1 << (format.bits - 1)) - 1
    normal = (size << dropped) + ((127 - format.bias) << 23)
    beyond = 0x7FC0_0000 if format.finite else normal | 0xFF << 23
    usual = (size >= overflow_bits(format)).choose(beyond, normal).view(_SINGLE)
    subnormal = size.cast("sitofp", _SINGLE) * format.smallest_subnormal
    x = (size < 1 << format.mantissa_bits).choose(subnormal, usual)
    return x.intrinsic("copysign", (bits << 32 - format.bits).view(_SINGLE))


def encoded(x: Value, format: Format) -> Value:
    narrow, dropped = bits_dtype(format), 23 - format.mantissa_bits
    if _has_instruction(x, format):
        return x.cast("fptrunc", _HALF).view(narrow)
    whole = x.view(_UINT32)
    if format.exponent_bits == 8:
        if not x.plain_nans:
            whole = x.differs(x).choose(whole & 1 << 31 | nan_bits(format) << dropped, whole)
        return (whole >> dropped).cast("trunc", narrow)
    size = x.intrinsic("fabs")
    normal = (size.view(_UINT32) >> dropped) - ((127 - format.bias) << format.mantissa_bits)
    # Beside this number, float32's last bit is worth the format's smallest subnormal.
    subnormal = (size + format.smallest_subnormal * 2**23).view(_UINT32)
    bits = (size < format.smallest_normal).choose(subnormal, normal)
    bits = (size > format.max).choose(overflow_bits(format), bits)
    payload = (1 << format.mantissa_bits) - 1 if keeps_payloads(format) else 0
    bits = x.differs(x).choose(whole >> dropped & payload | nan_bits(format), bits)
    return (bits | (whole >> 31 << format.bits - 1)).cast("trunc", narrow)

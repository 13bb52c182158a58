"""exp, log, tanh, sin and cos on vectors of float32, to within 4 units in the last place.

The C library takes one number at a time. These take a whole vector, because they have no branches:
each moves its argument into a short interval, where a few terms of Taylor's series are enough.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from autograd_lab.backends.native.assembly import FLOAT32, FLOAT64, INT32, INT64, Value


def _in_two(number: float, bits: int) -> tuple[float, float]:
    """A head so short that its product with a whole number is exact, and the rest."""
    head = round(number * 2**bits) / 2**bits
    return head, number - head


_LN2_HEAD, _LN2_REST = _in_two(math.log(2), 15)
_PI_HEAD, _PI_REST = _in_two(math.pi, 28)
_PI_REST += math.sin(math.pi)  # What math.pi itself lacks.

# Adding one of these rounds to a whole number, and leaves that number in the lowest bits.
_ROUNDER_32, _ROUNDER_64 = 1.5 * 2**23, 1.5 * 2**52


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def _at_most(x: Value, limit: float) -> Value:
    return (x > limit).choose(limit, x)  # A NaN stays.


def _split_exp(x: Value) -> tuple[Value, Value]:
    """Whole `n` and small `p`, such that `exp(x) = 2**n * (1 + p)`."""
    shifted = x.times_plus(1 / math.log(2), _ROUNDER_32)
    n = shifted - _ROUNDER_32
    r = n.times_plus(-_LN2_REST, n.times_plus(-_LN2_HEAD, x))
    series = _polynomial(r, [1 / math.factorial(k) for k in range(2, 8)])
    return shifted.view(INT32) - 0x4B40_0000, (r * r).times_plus(series, r)


def _power_of_two(n: Value) -> Value:
    return ((n + 127) << 23).view(FLOAT32)


def exp(x: Value) -> Value:
    n, p = _split_exp(_at_most((x < -104).choose(-104, x), 89))
    half = n >> 1  # In two factors, because 2**n alone may not fit where the result does.
    scale = _power_of_two(half)
    return p.times_plus(scale, scale) * _power_of_two(n - half)


def tanh(x: Value) -> Value:
    size = _at_most(x.intrinsic("fabs"), 10)
    n, p = _split_exp(size + size)
    scale = _power_of_two(n)
    expm1 = p.times_plus(scale, scale - 1)  # exp(2x) - 1 would cancel near 0.
    return (expm1 / (expm1 + 2)).intrinsic("copysign", x)


def log(x: Value) -> Value:
    subnormal = x < 2.0**-126
    bits = subnormal.choose(x * 2.0**23, x).view(INT32)
    # x = 2**n * (1 + f), with 1 + f between √½ (whose bits these are) and √2.
    n = (bits - 0x3F35_04F3) >> 23
    f = (bits - (n << 23)).view(FLOAT32) - 1
    n = subnormal.choose(n - 23, n).cast("sitofp", FLOAT32)
    # log(1 + f) = 2 atanh(s) = 2s + s * rest, and 2s = f - s * f.
    s = f / (f + 2)
    square = s * s
    rest = square * _polynomial(square, [2 / 3, 2 / 5, 2 / 7, 2 / 9])
    result = n.times_plus(_LN2_HEAD, n.times_plus(_LN2_REST, s.times_plus(rest - f, f)))
    special = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def log1p(x: Value) -> Value:
    total = x + 1
    lost = ((total > 0) & (total < math.inf)).choose((x - (total - 1)) / total, 0)
    return total.equals(1).choose(x, log(total) + lost)


def _wave(x: Value, name: str) -> Value:
    """Takes away the nearest zero of the wave. That cancels many digits, so it needs float64."""
    wide = x.cast("fpext", FLOAT64)
    phase = 0.5 if name == "cos" else 0
    shifted = wide.times_plus(1 / math.pi, phase) + _ROUNDER_64
    turns = shifted - _ROUNDER_64 - phase
    r = turns.times_plus(-_PI_REST, turns.times_plus(-_PI_HEAD, wide))
    sine = r * _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])
    signed = (sine.view(INT64) ^ (shifted.view(INT64) << 63)).view(FLOAT64)  # Odd turns flip it.
    far = x.intrinsic("fabs") > 2.0**20  # There two parts of π are too few: ask the C library.
    return x.code.unless(far, signed.cast("fptrunc", FLOAT32), lambda: x.intrinsic(name))


def sin(x: Value) -> Value:
    return _wave(x, "sin")


def cos(x: Value) -> Value:
    return _wave(x, "cos")


VECTORISED = {function.__name__: function for function in (exp, tanh, log, log1p, sin, cos)}

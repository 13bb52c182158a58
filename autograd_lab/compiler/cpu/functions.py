"""exp, log, tanh, sin and their kin on vectors, to within 4 units in the last place.

The C library takes one number at a time. These take a whole vector, because they have no branches:
each moves its argument into a short interval, where a few terms of Taylor's series are enough.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from autograd_lab.compiler.cpu.assembly import FLOAT32, FLOAT64, INT32, INT64, Value

_LN2 = Fraction("0.693147180559945309417232121458")
_PI = Fraction("3.14159265358979323846264338328")


class _Layout(NamedTuple):
    integer: np.dtype  # Of the same width.
    mantissa_bits: int
    bias: int
    exp_terms: int
    log_terms: int

    @property
    def rounder(self) -> float:
        """Adding this rounds to a whole number, and leaves that number in the lowest bits."""
        return 1.5 * 2**self.mantissa_bits

    @property
    def ln2(self) -> tuple[float, float]:
        return _in_two(_LN2, self.mantissa_bits - self.bias.bit_length() - 1)

    def power_of_two(self, n: Value, dtype: np.dtype) -> Value:
        return ((n + self.bias) << self.mantissa_bits).view(dtype)


_LAYOUTS = {FLOAT32: _Layout(INT32, 23, 127, 7, 4), FLOAT64: _Layout(INT64, 52, 1023, 13, 10)}


def _in_two(number: Fraction, bits: int) -> tuple[float, float]:
    """A head so short that its product with a whole number is exact, and the rest."""
    head = round(float(number) * 2**bits) / 2**bits
    return head, float(number - Fraction(head))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def _split_exp(x: Value) -> tuple[Value, Value]:
    """Whole `n` and small `p`, such that `exp(x) = 2**n * (1 + p)`."""
    layout = _LAYOUTS[x.dtype]
    head, rest = layout.ln2
    shifted = x.times_plus(1 / math.log(2), layout.rounder)
    n = shifted - layout.rounder
    r = n.times_plus(-rest, n.times_plus(-head, x))
    series = _polynomial(r, [1 / math.factorial(k) for k in range(2, layout.exp_terms + 1)])
    whole = shifted.view(layout.integer) - _bits(layout.rounder, x)
    return whole, (r * r).times_plus(series, r)


def _bits(number: float, like: Value) -> int:
    return int(like.dtype.type(number).view(_LAYOUTS[like.dtype].integer))


def exp(x: Value) -> Value:
    layout = _LAYOUTS[x.dtype]
    n, p = _split_exp(x.within(-layout.bias, layout.bias))
    half = n >> 1  # In two factors, because 2**n alone may not fit where the result does.
    scale = layout.power_of_two(half, x.dtype)
    return p.times_plus(scale, scale) * layout.power_of_two(n - half, x.dtype)


def _expm1(x: Value) -> Value:
    """`exp(x) - 1` without cancelling near 0, for an `x` that is far from overflow."""
    n, p = _split_exp(x)
    scale = _LAYOUTS[x.dtype].power_of_two(n, x.dtype)
    return p.times_plus(scale, scale - 1)


def tanh(x: Value) -> Value:
    size = x.intrinsic("fabs")
    grown = _expm1((size > 20).choose(40, size + size))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Value) -> Value:
    layout = _LAYOUTS[x.dtype]
    digits, (head, tail) = layout.mantissa_bits, layout.ln2
    subnormal = x < 2.0 ** (1 - layout.bias)
    bits = subnormal.choose(x * 2.0**digits, x).view(layout.integer)
    # x = 2**n * (1 + f), with 1 + f between √½ and √2.
    n = (bits - _bits(math.sqrt(0.5), x)) >> digits
    f = (bits - (n << digits)).view(x.dtype) - 1
    n = (subnormal.choose(n - digits, n) + _bits(layout.rounder, x)).view(x.dtype) - layout.rounder
    # log(1 + f) = 2 atanh(s) = 2s + s * rest, and 2s = f - s * f.
    s = f / (f + 2)
    square = s * s
    rest = square * _polynomial(square, [2 / (2 * k + 3) for k in range(layout.log_terms)])
    result = n.times_plus(head, n.times_plus(tail, s.times_plus(rest - f, f)))
    special = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def log1p(x: Value) -> Value:
    total = x + 1
    lost = ((total > 0) & (total < math.inf)).choose((x - (total - 1)) / total, 0)
    return total.equals(1).choose(x, log(total) + lost)


# The rest are for float32. They work in float64, where a plain formula has digits to spare.


def _widely(formula: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: formula(x.cast("fpext", FLOAT64)).cast("fptrunc", FLOAT32)


def _wave(x: Value, phase: float) -> Value:
    """Takes away the nearest zero of the wave, which leaves an angle within ±π/2."""
    rounder, (head, rest) = _LAYOUTS[FLOAT64].rounder, _in_two(_PI, 28)
    shifted = x.times_plus(1 / math.pi, phase) + rounder
    turns = shifted - rounder - phase
    r = turns.times_plus(-rest, turns.times_plus(-head, x))
    sine = r * _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])
    return (sine.view(INT64) ^ (shifted.view(INT64) << 63)).view(FLOAT64)  # Odd turns flip it.


def _periodic(name: str, phase: float) -> Callable[[Value], Value]:
    def compute(x: Value) -> Value:
        near = _widely(lambda wide: _wave(wide, phase))(x)
        near = near if phase else x.equals(0).choose(x, near)  # sin(-0) is -0.
        far = x.intrinsic("fabs") > 2.0**20  # There two parts of π are too few: ask the C library.
        return x.code.unless(far, near, lambda: x.intrinsic(name))

    return compute


def power(x: Value, exponent: float) -> Value:
    if x.dtype == FLOAT64:  # Only the third and the fourth power come here.
        return x * x * (x if exponent == 3 else x * x)
    exponent = float(np.float32(exponent))  # As NumPy takes it.

    def formula(base: Value) -> Value:
        size = base.intrinsic("fabs")
        if exponent not in range(3, 7):
            return exp(log(size) * exponent)
        return math.prod([size] * (int(exponent) - 1), start=size)

    size = _widely(formula)(x)
    if exponent % 1:
        return ((x < 0) & (x > -math.inf)).choose(math.nan, size)
    return size.intrinsic("copysign", x) if exponent % 2 else size


_FOR_BOTH = {"exp": exp, "tanh": tanh, "tanh_float64": tanh, "log": log, "log1p": log1p}

VECTORISED: dict[np.dtype, dict[str, Callable[..., Value]]] = {
    FLOAT64: dict(_FOR_BOTH),
    FLOAT32: {
        **_FOR_BOTH,
        "sin": _periodic("sin", 0),
        "cos": _periodic("cos", 0.5),
        "expm1": _widely(lambda x: _expm1(x.within(-100, 100)).intrinsic("copysign", x)),
        "exp2": _widely(lambda x: exp(x * math.log(2))),
        "log2": _widely(lambda x: log(x) * (1 / math.log(2))),
        "log10": _widely(lambda x: log(x) * (1 / math.log(10))),
    },
}

"""What each elementwise op does to one vector of elements, with NumPy's answers at the edges."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.compiler.cpu import functions
from autograd_lab.compiler.cpu.assembly import BOOL, FLOAT32, FLOAT64, UINT64, Value
from autograd_lab.compiler.cpu.processor import has_c_function
from autograd_lab.compiler.cpu.rounding import power_below, round_to
from autograd_lab.compiler.loops.operations import DIVISIONS, IN_C
from autograd_lab.compiler.loops.tasks import Statement
from autograd_lab.dtypes.truncation import passes_through

FAST_WITH_A_CONSTANT = {*DIVISIONS, "left_shift", "right_shift"}


def _function(op: str) -> Callable[..., Value]:
    def compute(x: Value, *others: Value) -> Value:
        if x.lanes > 1:
            return functions.VECTORISED[x.dtype][op](x)
        name = IN_C[op]
        if x.dtype == FLOAT64 or has_c_function(f"{name}f"):
            return x.code.call(name + "f" * (x.dtype == FLOAT32), [x, *others], x.dtype)
        return convert(compute(*[convert(y, FLOAT64) for y in (x, *others)]), x.dtype)

    return compute


def convert(x: Value, dtype: np.dtype) -> Value:
    source = x.dtype
    if source == dtype:
        return x
    if dtype == BOOL:
        return x.differs(0)
    if dtype.kind == "f":
        if source.kind == "f":
            return x.cast("fpext" if dtype == FLOAT64 else "fptrunc", dtype)
        return x.cast("sitofp" if source.kind == "i" else "uitofp", dtype)
    if source.kind == "f":
        return _truncated(x, dtype)
    if source == BOOL or dtype.itemsize > source.itemsize:
        return x.cast("sext" if source.kind == "i" else "zext", dtype)
    return x.cast("trunc", dtype) if dtype.itemsize < source.itemsize else x.view(dtype)


def _truncated(x: Value, dtype: np.dtype) -> Value:
    """LLVM leaves a float that does not fit undefined. As in `truncate`, it becomes the lowest."""
    through = passes_through(dtype)
    lowest = int(np.iinfo(through).min)
    fits = x.intrinsic("fabs") < -lowest
    whole = convert(fits.choose(x.cast("fptosi", through), lowest), dtype)
    if dtype != UINT64:
        return whole
    return ((x >= 2.0**63) & (x < 2.0**64)).choose(x.cast("fptoui", UINT64), whole)


def _extreme(beats: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def compute(x: Value, y: Value) -> Value:
        best = beats(x, y).choose(x, y)
        return x.differs(x).choose(x, best) if x.dtype.kind == "f" else best  # A NaN wins.

    return compute


def _to_whole(name: str) -> Callable[[Value], Value]:
    return lambda x: x.intrinsic(name) if x.dtype.kind == "f" else x


def _safe_divisor(y: Value) -> Value:
    """Integer division by 0, or of the lowest integer by -1, would end the process."""
    return (y.equals(0) | y.equals(-1) if y.dtype.kind == "i" else y.equals(0)).choose(1, y)


def _fmod(x: Value, y: Value) -> Value:
    return x % (y if x.dtype.kind == "f" else _safe_divisor(y))


def _overshoots(rest: Value, y: Value) -> Value:
    """Whether C's division, which rounds toward zero, differs from Python's, which rounds down."""
    return rest.differs(0) & ((rest < 0) ^ (y < 0))


def _remainder(x: Value, y: Value) -> Value:
    rest = _fmod(x, y)
    result = _overshoots(rest, y).choose(rest + y, rest)
    return result.intrinsic("copysign", y) if x.dtype.kind == "f" else result


def _floor_divide(x: Value, y: Value) -> Value:
    rest = _fmod(x, y)
    correction = convert(_overshoots(rest, y), x.dtype)
    if x.dtype.kind != "f":
        quotient = x / _safe_divisor(y) - correction
        quotient = y.equals(-1).choose(-x, quotient) if x.dtype.kind == "i" else quotient
        return y.equals(0).choose(0, quotient)
    nearly = (x - rest) / y - correction
    below = nearly.intrinsic("floor")
    quotient = (nearly - below > 0.5).choose(below + 1, below)
    quotient = nearly.equals(0).choose(nearly.intrinsic("copysign", x / y), quotient)
    return y.equals(0).choose(x / y, quotient)


def _shift_fits(count: Value) -> Value:
    return count.view(np.dtype(f"u{count.dtype.itemsize}")) < 8 * count.dtype.itemsize


_EXACT_POWERS = (-1, 0, 0.5, 1, 2)


def _fixed_power(x: Value, exponent: float) -> Value:
    if exponent in (0, 0.5):
        return x.intrinsic("sqrt") if exponent else x.like(1)
    if exponent in _EXACT_POWERS:
        return x * x if exponent == 2 else x if exponent == 1 else 1 / x
    return functions.power(x, exponent) if x.lanes > 1 else OPS["power"](x, x.like(exponent))


def _float_test(test: Callable[[Value], Value], of_integers: bool) -> Callable[[Value], Value]:
    return lambda x: test(x) if x.dtype.kind == "f" else x.code.constant(of_integers, BOOL, x.lanes)


OPS: dict[str, Callable[..., Value]] = {
    "add": lambda x, y: x | y if x.dtype == BOOL else x + y,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "negative": operator.neg,
    "absolute": lambda x: x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).choose(-x, x),
    "square": lambda x: x * x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "sigmoid": lambda x: 1 / (1 + OPS["exp"](-x)),
    "fixed_power": _fixed_power,
    "sign": lambda x: (x > 0).choose(1, (x < 0).choose(-1, x.equals(0).choose(0, x))),
    "maximum": _extreme(operator.gt),
    "minimum": _extreme(operator.lt),
    "where": Value.choose,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "isnan": lambda x: x.differs(x),
    "isinf": _float_test(lambda x: x.intrinsic("fabs").equals(math.inf), False),
    "isfinite": _float_test(lambda x: x.intrinsic("fabs") < math.inf, True),
    "signbit": lambda x: x.view(np.dtype(f"i{x.dtype.itemsize}")) < 0,
    "invert": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": lambda x, n: _shift_fits(n).choose(x << n, 0),
    "right_shift": lambda x, n: _shift_fits(n).choose(x >> n, (x < 0).choose(-1, x.like(0))),
    **{name: _to_whole(name) for name in ("floor", "ceil", "trunc", "rint")},
    "power_below": power_below,
    **{op: _function(op) for op in IN_C},
}
"""By the key of the program's op."""

_OF_THE_COMPILER: dict[str, Callable[..., Value]] = {
    "copy": lambda x: x,
    "convert": convert,
    "round": round_to,
    "wrap": lambda index, size: (index < 0).choose(index + size, index),
    "outside": lambda index, size: index.view(UINT64) >= size,  # Unsigned, a negative one is huge.
}


def compute(op: str, *args: Value, param: Any = None) -> Value:
    function = OPS.get(op) or _OF_THE_COMPILER[op]
    return function(*args) if param is None else function(*args, param)


def can_compute(op: str) -> bool:
    return op not in IN_C or has_c_function(IN_C[op])


def calls_c(op: str, dtype: np.dtype, exponent: Any) -> bool:
    """Whether the op has only the C library's function, which takes one number at a time."""
    if op != "fixed_power":
        return op in IN_C and op not in functions.VECTORISED[dtype]
    if dtype == FLOAT32 and 2**-24 < abs(exponent) < 2**24:
        return False
    return exponent not in (*_EXACT_POWERS, 3, 4)


def takes_vectors(statement: Statement) -> bool:
    op, _, args, param, _ = statement
    return op not in DIVISIONS and not calls_c(op, args[-1].dtype, param)


def cost(op: str) -> int:
    """Roughly, in additions."""
    return 20 if op in IN_C or op in DIVISIONS or op == "sigmoid" else 1

"""What each elementwise op does to one element, as an expression of CUDA C++."""

import math
from typing import Any

import numpy as np

from autograd_lab.compiler.loops.operations import BOOL, FLOAT32, IN_C
from autograd_lab.dtypes import Format
from autograd_lab.dtypes.truncation import passes_through

_SIGNS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">"}
_SIGNS |= {"greater_equal": ">=", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*"}
_TO_WHOLE = ("floor", "ceil", "trunc", "rint")

_ANY = {
    **{op: f"{{0}} {sign} {{1}}" for op, sign in _SIGNS.items()},
    **{op: op + "({all})" for op in ("maximum", "minimum", "sign", "left_shift", "right_shift")},
    "copy": "{0}",
    "where": "{0} ? {1} : {2}",
    "isnan": "{0} != {0}",
    "wrap": "{0} < 0 ? {0} + {param} : {0}",
    "outside": "(uint64){0} >= {param}",  # Unsigned, a negative index is huge.
}
_FLOATS = _ANY | {
    **{op: f"{{0}} {sign} {{1}}" for op, sign in _ARITHMETIC.items()},
    **{op: name + "({all})" for op, name in IN_C.items()},
    **{op: op + "({all})" for op in (*_TO_WHOLE, "sqrt", "fmod", "isinf", "isfinite", "signbit")},
    "divide": "{0} / {1}",
    "floor_divide": "float_floor_divide({all})",
    "remainder": "float_remainder({all})",
    "negative": "-{0}",
    "absolute": "fabs({0})",
    "power_below": "power_below({0})",
    "square": "{0} * {0}",
    "sigmoid": "1 / (1 + exp(-{0}))",
}
# C leaves the overflow of a signed integer undefined. That of an unsigned one wraps, as NumPy's.
_INTEGERS = _ANY | {
    **{op: f"(uint64){{0}} {sign} {{1}}" for op, sign in _ARITHMETIC.items()},
    **{op: f"whole_{op}({{all}})" for op in ("floor_divide", "remainder", "fmod")},
    **dict.fromkeys(_TO_WHOLE, "{0}"),
    "negative": "0 - (uint64){0}",
    "absolute": "{0} < 0 ? 0 - (uint64){0} : {0}",
    "square": "(uint64){0} * {0}",
    "invert": "~{0}",
    "isinf": "false",
    "isfinite": "true",
    "signbit": "{0} < 0",
}
_BOOLS = _INTEGERS | {"add": "{0} | {1}", "multiply": "{0} & {1}", "invert": "!{0}"}
_EXACT_POWERS = {-1: "1 / {0}", 0: "1", 0.5: "sqrt({0})", 1: "{0}", 2: "{0} * {0}"}


def can_compute(op: str, dtype: np.dtype) -> bool:
    return op in _table(dtype) or (op == "fixed_power" and dtype.kind == "f")


def expression(op: str, args: list[str], dtype: np.dtype, param: Any = None) -> str:
    """`args` are names or literals, and `dtype` is that of the last."""
    if op == "convert":
        return _converted(args[0], dtype, param)
    if op == "round":
        return _rounded(args[0], dtype, param)
    if op == "fixed_power":
        return _EXACT_POWERS.get(param, "pow({0}, {1})").format(*args, literal(param, dtype))
    return _table(dtype)[op].format(*args, all=", ".join(args), param=param)


def literal(number: Any, dtype: np.dtype) -> str:
    """Of exactly this type, since C++ chooses a function by its arguments."""
    if dtype == BOOL:
        return "true" if number else "false"
    if dtype.kind != "f":
        number = int(number)
        return f"({dtype}){number if abs(number) < 2**31 else hex(number % 2**64) + 'ull'}"
    with np.errstate(over="ignore"):
        size = abs(dtype.type(number))
    if np.isfinite(size):
        text = str(size) + "f" * (dtype == FLOAT32)
    else:
        text = f"({dtype}){'INF' if np.isinf(size) else 'NOT_A_NUMBER'}"
    return f"(-{text})" if math.copysign(1, number) < 0 else text


def _table(dtype: np.dtype) -> dict[str, str]:
    return _FLOATS if dtype.kind == "f" else _BOOLS if dtype == BOOL else _INTEGERS


def _converted(x: str, source: np.dtype, target: np.dtype) -> str:
    if source.kind == "f" and target.kind in "iu":
        return f"truncate_{target if target == np.uint64 else passes_through(target)}({x})"
    return f"({target}){x}"


def _rounded(x: str, dtype: np.dtype, format: Format) -> str:
    if dtype == FLOAT32 and format.name in ("float16", "bfloat16"):
        return f"round_to_{format.name}({x})"
    facts = format.eps, format.smallest_normal, format.max, format._overflow
    return f"round_to({', '.join([x, *[literal(fact, dtype) for fact in facts]])})"

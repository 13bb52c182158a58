"""What a statement can do to one element. Each back end spells these in its own `elements.py`."""

import math
from typing import Any

import numpy as np

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

_SAME_IN_C = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt hypot"
_INVERTED = "sin cos tan tan2 sinh cosh tanh"
IN_C = {name: name for name in _SAME_IN_C.split()}
"""The ops that are functions of C's math library, with their names there."""
IN_C |= {f"arc{name}": f"a{name}" for name in _INVERTED.split()}
IN_C |= {"power": "pow", "tanh_float64": "tanh"}

DIVISIONS = {"floor_divide", "remainder", "fmod"}
_TESTS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_TESTS |= {"isnan", "isinf", "isfinite", "signbit"}
_ARITHMETIC = "add subtract multiply divide negative absolute square sqrt sigmoid fixed_power sign"
_CHOICES = "maximum minimum where floor ceil trunc rint power_below"
_ON_BITS = "invert bitwise_and bitwise_or bitwise_xor left_shift right_shift"
ELEMENTWISE = {*IN_C, *DIVISIONS, *_TESTS, *f"{_ARITHMETIC} {_CHOICES} {_ON_BITS}".split()}
"""By the key of the program's op. The compiler adds "copy", "convert" and "round", and for an
index "wrap" and "outside"."""


def takes(op: str, dtype: np.dtype) -> bool:
    """Whether the op is one operation on this dtype. An integer power, for one, is a loop."""
    return dtype.kind == "f" if op in IN_C else dtype != BOOL or not op.endswith("shift")


def result_dtype(op: str, dtype: np.dtype, param: Any = None) -> np.dtype:
    return param if op == "convert" else BOOL if op in _TESTS or op == "outside" else dtype


def neutral(op: str, dtype: np.dtype) -> Any:
    """The number that changes nothing when `op` combines it with another."""
    if op in ("add", "multiply"):
        return int(op == "multiply")
    if dtype.kind == "f":
        return -math.inf if op == "maximum" else math.inf
    lowest, highest = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest if op == "maximum" else highest

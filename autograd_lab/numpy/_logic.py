"""Comparisons, logic and bits"""

# The ops' own functions are NumPy's as they stand. `__all__` says which are handed on.
# ruff: noqa: F403, F405

import math

from autograd_lab.engine import Operand, Tensor, as_tensor
from autograd_lab.engine.placement import DEVICE, device_for
from autograd_lab.numpy._shared import widened
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import *

__all__ = [
    "allclose", "array_equal", "bitwise_and", "bitwise_invert", "bitwise_left_shift",
    "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "equal", "greater",
    "greater_equal", "invert", "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf",
    "left_shift", "less", "less_equal", "logical_and", "logical_not", "logical_or", "logical_xor",
    "not_equal", "right_shift", "signbit",
]  # fmt: skip


def logical_and(x1: Operand, x2: Operand) -> Tensor:
    """Where both are true. Any number but zero is true."""
    return as_tensor(x1, bool) & as_tensor(x2, bool)


def logical_or(x1: Operand, x2: Operand) -> Tensor:
    """Where at least one is true."""
    return as_tensor(x1, bool) | as_tensor(x2, bool)


def logical_xor(x1: Operand, x2: Operand) -> Tensor:
    """Where exactly one is true."""
    return as_tensor(x1, bool) ^ as_tensor(x2, bool)


def logical_not(x: Operand) -> Tensor:
    """Where `x` is false or zero."""
    return ~as_tensor(x, bool)


def isposinf(x: Operand) -> Tensor:
    """Where `x` is +inf."""
    return equal(x, math.inf)


def isneginf(x: Operand) -> Tensor:
    """Where `x` is -inf."""
    return equal(x, -math.inf)


def isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where `abs(a - b) <= atol + rtol * abs(b)`."""
    (x, y), _ = widened(*[_exact_float(value) for value in (a, b)])
    close = ((abs(x - y) <= atol + rtol * abs(y)) & isfinite(y)) | (x == y)
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def _exact_float(value: Operand) -> Operand:
    """float32 would make large neighbouring integers equal."""
    is_integer = getattr(getattr(value, "dtype", None), "kind", "f") in "iu"
    return as_tensor(value, "float64") if is_integer else value


def allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `isclose` holds everywhere."""
    return reductions.all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Operand, a2: Operand, equal_nan: bool = False) -> Tensor:
    """Whether the shapes and all the elements are equal."""
    x, y = as_tensor(a1), as_tensor(a2)
    if x.shape != y.shape:
        with DEVICE.using(device_for([x, y])):
            return as_tensor(False)
    same = equal(a1, a2)
    return reductions.all(same | (isnan(a1) & isnan(a2)) if equal_nan else same)


bitwise_not = bitwise_invert = invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift

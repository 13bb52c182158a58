"""Arithmetic, comparisons and selection, element by element."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any, TypeGuard

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.dtypes import BOOL, Array, DType, Spec, common_dtype
from autograd_lab.engine import Operand, Tensor, as_operand, as_tensor, bind, with_dtype
from autograd_lab.engine.backward import ADD_N
from autograd_lab.engine.context import PHASE
from autograd_lab.engine.op import broadcast_shapes, elementwise_op
from autograd_lab.engine.tensor import ADD, CAST, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT, Literal
from autograd_lab.engine.unrounded import BEFORE_ROUNDING, unrounded
from autograd_lab.ops.elementwise import Binary, Unary, binary, function_of, unary
from autograd_lab.ops.shapes import batch_all, promote_parts

add: Binary = function_of(ADD, 2, __name__)
subtract: Binary = function_of(SUBTRACT, 2, __name__)
multiply: Binary = function_of(MULTIPLY, 2, __name__)
divide: Binary = function_of(DIVIDE, 2, __name__)
negative: Unary = function_of(NEGATIVE, 1, __name__)

_STAIRCASE: dict[str, Any] = {"staircase": True, "formulas": ["0"], "accepts": "numbers"}
"""Its gradient is zero, not None: the input is connected, it just has no say."""

floor_divide = binary(
    "floor_divide", np.floor_divide, *[lambda g, out, x, y: where(False, g, 0)] * 2, **_STAIRCASE
)
remainder = binary(
    "remainder",
    np.remainder,
    lambda g, out, x, y: g,
    lambda g, out, x, y: -g * (x // y),
    accepts="numbers",
)
fmod = binary(
    "fmod",
    np.fmod,
    lambda g, out, x, y: g,
    lambda g, out, x, y: -g * rint((x - out) / y),  # trunc(x / y) may round up to a whole number.
    accepts="numbers",
)
absolute = unary("absolute", np.abs, lambda g, out, x: g * sign(x), accepts="anything", exact=True)
square = unary("square", np.square, lambda g, out, x: g * (2 * x), accepts="numbers")


def _flat(name: str, kernel: Function) -> Unary:
    return unary(name, kernel, lambda g, out, x: where(False, g, 0), **_STAIRCASE)


def _whole_numbers_pass(kernel: Function) -> Function:
    return lambda x: kernel(x) if x.dtype.kind == "f" else x


sign: Unary = _flat("sign", np.sign)
floor = _flat("floor", _whole_numbers_pass(np.floor))
ceil = _flat("ceil", _whole_numbers_pass(np.ceil))
trunc = _flat("trunc", _whole_numbers_pass(np.trunc))
rint: Unary = _flat("rint", _whole_numbers_pass(np.rint))


def _share(g: Tensor, wins: Tensor, ties: Tensor) -> Tensor:
    return where(wins, g, where(ties, g * 0.5, 0))


maximum = binary(
    "maximum",
    np.maximum,
    lambda g, out, x, y: _share(g, x > y, x == y),
    lambda g, out, x, y: _share(g, y > x, x == y),
    formulas=["g where x > y, half of it at a tie", "g where y > x, half of it at a tie"],
)
minimum = binary(
    "minimum",
    np.minimum,
    lambda g, out, x, y: _share(g, x < y, x == y),
    lambda g, out, x, y: _share(g, y < x, x == y),
    formulas=["g where x < y, half of it at a tie", "g where y < x, half of it at a tie"],
)

CLIP = elementwise_op(
    "clip",
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    lambda g, out, x, low, high: where((x >= low) & (x <= high), g, 0),
    lambda g, out, x, low, high: where((x < low) & (low <= high), g, 0),
    lambda g, out, x, low, high: where((x > high) | (low > high), g, 0),
    expand=lambda x, low, high: minimum(maximum(x, low), high),
)


def _gives_bools(name: str) -> Function:
    """The `result` of a comparison or a test."""
    return lambda *specs: BOOL.spec(broadcast_shapes(name, *[x.shape for x in specs]))


def _takes_integers(name: str) -> Function:
    """The `result` of an op on bits."""

    def result(*specs: Spec) -> Spec:
        dtype = next((x.dtype for x in specs if not x.dtype.weak), specs[-1].dtype)
        if dtype.is_float:
            raise located(TypeError, f"{name} works on integers and bools, but got {dtype}.")
        return dtype.spec(broadcast_shapes(name, *[x.shape for x in specs]))

    return result


def _comparison(name: str, kernel: Function) -> Binary:
    compare = binary(name, kernel, result=_gives_bools(name))

    @functools.wraps(compare)
    def exactly(x: Operand, y: Operand, /) -> Tensor:
        if BEFORE_ROUNDING:
            x, y = for_comparison(x, y, kernel)
        return compare(x, y)

    return exactly


def for_comparison(x: Operand, y: Operand, kernel: Function = operator.eq) -> list[Operand]:
    """With whole numbers unrounded, as `ids == 2909` needs where a layer has cast `ids`."""
    if not BEFORE_ROUNDING or PHASE.value != "forward":
        return [x, y]
    if kernel in (operator.eq, operator.ne) and _has_way_back(x) and _has_way_back(y):
        # As in `ids[:, None] == ids`. The way back itself compares values that are wide already.
        return [unrounded(each) if each.spec.dtype.narrow else each for each in (x, y)]
    return [_beside_integer(x, y, kernel), _beside_integer(y, x, kernel)]


def _has_way_back(x: Operand) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.serial in BEFORE_ROUNDING


def _beside_integer(x: Operand, other: Operand, kernel: Function) -> Operand:
    if not _has_way_back(x):
        return x
    if isinstance(other, list | tuple | range):
        other = as_tensor(other)
    if isinstance(other, int | float):
        # Rounding keeps the sign, so an activation's `x > 0` needs no way back.
        asks_for_sign = other == 0 and kernel not in (operator.eq, operator.ne)
        return x if asks_for_sign or other % 1 != 0 else unrounded(x)
    return unrounded(x) if getattr(getattr(other, "dtype", None), "kind", "") in ("i", "u") else x


def _on_bits(name: str, kernel: Function) -> Binary:
    return binary(name, kernel, result=_takes_integers(name))


# Python's operators are the kernels: on NumPy scalars they are ten times faster than ufuncs.
equal = _comparison("equal", operator.eq)
not_equal = _comparison("not_equal", operator.ne)
less = _comparison("less", operator.lt)
less_equal = _comparison("less_equal", operator.le)
greater = _comparison("greater", operator.gt)
greater_equal = _comparison("greater_equal", operator.ge)
isnan = unary("isnan", np.isnan, accepts="anything", result=_gives_bools("isnan"))
isinf = unary("isinf", np.isinf, accepts="anything", result=_gives_bools("isinf"))
isfinite = unary("isfinite", np.isfinite, accepts="anything", result=_gives_bools("isfinite"))
signbit = unary("signbit", np.signbit, result=_gives_bools("signbit"))

invert = unary("invert", np.invert, accepts="anything", result=_takes_integers("invert"))
bitwise_and = _on_bits("bitwise_and", operator.and_)
bitwise_or = _on_bits("bitwise_or", operator.or_)
bitwise_xor = _on_bits("bitwise_xor", operator.xor)
left_shift = _on_bits("left_shift", np.left_shift)
right_shift = _on_bits("right_shift", np.right_shift)


def _where_kernel(condition: Array, x: Array, y: Array) -> Array:
    # np.where branches on each element, and a mask such as ReLU's defeats branch prediction.
    # Backward rules choose between a gradient and zero, which a product of the bits can do.
    if condition.size > 512 and not y.ndim and y.tobytes() == bytes(y.itemsize):
        return (x.view(f"u{x.itemsize}") * condition).view(x.dtype)
    return np.where(condition, x, y)


WHERE = elementwise_op(
    "where",
    _where_kernel,
    None,
    lambda g, out, condition, x, y: where(condition, g, 0),
    lambda g, out, condition, x, y: where(condition, 0, g),
    exact=True,
)


def where(condition: Operand, x: Operand, y: Operand) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere. Both are computed everywhere."""
    x, y = as_operand(x), as_operand(y)
    dtype = common_dtype((x.spec.dtype, y.spec.dtype)).strong
    condition = with_dtype(as_tensor(condition), BOOL)
    if x.serial in BEFORE_ROUNDING or y.serial in BEFORE_ROUNDING:
        x, y = _with_way_back(x, dtype), _with_way_back(y, dtype)
    return bind(WHERE, condition, with_dtype(x, dtype), with_dtype(y, dtype))


def _with_way_back(x: Tensor, dtype: DType) -> Tensor:
    """The id in `where(unknown, 4999, ids)` is cast by an op, which a layer can follow."""
    is_number = type(x) is Literal and x.spec.dtype.is_integer and dtype.narrow
    return bind(CAST, x, dtype=dtype) if is_number and x.array.any() else x


STOP_GRADIENT = elementwise_op("stop_gradient", lambda x: x, exact=True)


def stop_gradient(x: Operand) -> Tensor:
    """The same values, treated as a constant by every tape and transform."""
    return bind(STOP_GRADIENT, as_tensor(x))


STAND_IN = elementwise_op(
    "stand_in",
    lambda value, other: value,
    None,
    lambda g, out, value, other: g,
    exact=True,
    keeps_sparse=True,
    batch=batch_all,
)
"""Has the value of its first input and the derivative of its second."""


def add_n(xs: Iterable[Operand]) -> Tensor:
    """The sum of several tensors of one shape, rounded once."""
    first, *others = promote_parts("add_n", xs)
    for term in others:
        if term.shape != first.shape:
            raise located(
                ValueError,
                f"add_n needs tensors of one shape, but got {first.shape} and {term.shape}. "
                "Use `+` to broadcast.",
            )
    return bind(ADD_N, first, *others)

"""Arithmetic, comparisons and selection, element by element."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from autograd_lab.core.convert import as_operand, as_tensor, promote, with_dtype
from autograd_lab.core.dtypes import BOOL, DType, Spec
from autograd_lab.core.levels import bind
from autograd_lab.core.location import located
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.pointwise import Unary, binary, pointwise_op, unary
from autograd_lab.ops.shapes import map_all

# Python's operators are the kernels: on NumPy scalars they are ten times faster than ufuncs.

add = binary(
    "add",
    operator.add,
    ("g", lambda g, _out, _x, _y: g),
    ("g", lambda g, _out, _x, _y: g),
)
subtract = binary(
    "subtract",
    operator.sub,
    ("g", lambda g, _out, _x, _y: g),
    ("-g", lambda g, _out, _x, _y: -g),
    accepts="numbers",
)
multiply = binary(
    "multiply",
    operator.mul,
    ("g * y", lambda g, _out, _x, y: g * y),
    ("g * x", lambda g, _out, x, _y: g * x),
)
divide = binary(
    "divide",
    operator.truediv,
    ("g / y", lambda g, _out, _x, y: g / y),
    ("-g * (out / y)", lambda g, out, _x, y: -g * (out / y)),  # y * y could overflow.
    accepts="floats",
)
floor_divide = binary(
    "floor_divide",
    np.floor_divide,
    ("0", lambda g, _out, _x, _y: where(False, g, 0)),
    ("0", lambda g, _out, _x, _y: where(False, g, 0)),
    accepts="numbers",
)
remainder = binary(
    "remainder",
    np.remainder,
    ("g", lambda g, _out, _x, _y: g),
    ("-g * (x // y)", lambda g, _out, x, y: -g * floor_divide(x, y)),
    accepts="numbers",
)
fmod = binary(
    "fmod",
    np.fmod,
    ("g", lambda g, _out, _x, _y: g),
    ("-g * trunc(x / y)", lambda g, out, x, y: -g * rint((x - out) / y)),
    accepts="numbers",
)
negative = unary("negative", operator.neg, "-g", lambda g, _out, _x: -g, "numbers", exact=True)
absolute = unary(
    "absolute", np.abs, "g * sign(x)", lambda g, _out, x: g * sign(x), "anything", exact=True
)
square = unary("square", np.square, "g * (2 * x)", lambda g, _out, x: g * (2 * x), "numbers")


def _flat(name: str, kernel: Any) -> Unary:
    """A staircase. Its gradient is zero, not None: the input is connected, it just has no say."""
    return unary(name, kernel, "0", lambda g, _out, _x: where(False, g, 0), "numbers")


def _whole_numbers_pass(kernel: Any) -> Any:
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
    ("g where x > y, half of it at a tie", lambda g, _out, x, y: _share(g, x > y, x == y)),
    ("g where y > x, half of it at a tie", lambda g, _out, x, y: _share(g, y > x, x == y)),
)
minimum = binary(
    "minimum",
    np.minimum,
    ("g where x < y, half of it at a tie", lambda g, _out, x, y: _share(g, x < y, x == y)),
    ("g where y < x, half of it at a tie", lambda g, _out, x, y: _share(g, y < x, x == y)),
)

CLIP = pointwise_op(
    "clip",
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    (
        "g where low <= x <= high",
        lambda g, _out, x, low, high: where((x >= low) & (x <= high), g, 0),
    ),
    ("g where x < low", lambda g, _out, x, low, high: where((x < low) & (low <= high), g, 0)),
    ("g where x > high", lambda g, _out, x, low, high: where((x > high) | (low > high), g, 0)),
    expand=lambda x, low, high: minimum(maximum(x, low), high),
)

equal = binary("equal", operator.eq, test=True)
not_equal = binary("not_equal", operator.ne, test=True)
less = binary("less", operator.lt, test=True)
less_equal = binary("less_equal", operator.le, test=True)
greater = binary("greater", operator.gt, test=True)
greater_equal = binary("greater_equal", operator.ge, test=True)
isnan = unary("isnan", np.isnan, accepts="anything", test=True)
isinf = unary("isinf", np.isinf, accepts="anything", test=True)
isfinite = unary("isfinite", np.isfinite, accepts="anything", test=True)
signbit = unary("signbit", np.signbit, test=True)

invert = unary("invert", np.invert, accepts="integers")
bitwise_and = binary("bitwise_and", operator.and_, accepts="integers")
bitwise_or = binary("bitwise_or", operator.or_, accepts="integers")
bitwise_xor = binary("bitwise_xor", operator.xor, accepts="integers")
left_shift = binary("left_shift", np.left_shift, accepts="integers")
right_shift = binary("right_shift", np.right_shift, accepts="integers")


def _where_kernel(condition: Any, x: Any, y: Any) -> Any:
    # np.where branches on each element, and a mask such as ReLU's defeats branch prediction.
    # Backward rules choose between a gradient and zero, which a product of the bits can do.
    if condition.size > 512 and not y.ndim and y.tobytes() == bytes(y.itemsize):
        return (x.view(f"u{x.itemsize}") * condition).view(x.dtype)
    return np.where(condition, x, y)


WHERE = pointwise_op(
    "where",
    _where_kernel,
    None,
    ("where(condition, g, 0)", lambda g, _out, condition, _x, _y: where(condition, g, 0)),
    ("where(condition, 0, g)", lambda g, _out, condition, _x, _y: where(condition, 0, g)),
    exact=True,
)


def where(condition: Any, x: Any, y: Any) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere. Both are computed everywhere."""
    condition = with_dtype(as_tensor(condition), BOOL)
    if type(x) is Tensor and x._spec.dtype.is_float and not x._spec.dtype.weak:
        # The two commonest cases need no promotion.
        if type(y) is Tensor and y._spec.dtype is x._spec.dtype:
            return bind(WHERE, condition, x, y)
        if type(y) is int and y == 0:
            return bind(WHERE, condition, x, _zero(x._spec.dtype))
    return bind(WHERE, condition, *promote(x, y))


@functools.cache
def _zero(dtype: DType) -> Tensor:
    return with_dtype(as_operand(0), dtype)


STOP_GRADIENT = pointwise_op("stop_gradient", lambda x: x, exact=True)


def stop_gradient(x: Any) -> Tensor:
    """The same values, treated as a constant by every tape and transform."""
    return bind(STOP_GRADIENT, as_tensor(x))


STAND_IN = pointwise_op(
    "stand_in",
    lambda value, other: value,
    None,
    ("g", lambda g, _out, _value, _other: g),
    exact=True,
    keeps_sparse=True,
)
"""Has the value of its first input and the derivative of its second."""
STAND_IN.batch = lambda op, inputs, mapped: bind(op, *map_all(inputs, mapped))


def _add_n_result(*terms: Spec) -> Spec:
    for term in terms:
        if term.shape != terms[0].shape:
            raise located(
                ValueError,
                f"add_n needs tensors of one shape, but got {terms[0].shape} and {term.shape}. "
                "Use `+` to broadcast.",
            )
    return terms[0]


ADD_N = Op(
    "add_n",
    lambda *terms: functools.reduce(operator.add, terms),
    _add_n_result,
    backward_all=lambda g, _out, _terms, needed: [g] * len(needed),
    formulas=["g"],
    batch=lambda op, inputs, mapped: bind(op, *map_all(inputs, mapped)),
    family="linear",
)


def add_n(xs: Iterable[Any]) -> Tensor:
    """The sum of several tensors of one shape, rounded once."""
    terms = list(xs)
    if not terms:
        raise located(ValueError, "add_n needs at least one tensor.")
    return bind(ADD_N, *promote(*terms))

"""Gives Tensors and Variables Python's operators. Backward rules are written with them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autograd_lab.core.convert import IDENTITY, as_operand, cast, identity
from autograd_lab.core.levels import bind
from autograd_lab.core.location import located
from autograd_lab.core.op import REGISTRY, Op
from autograd_lab.core.tensor import Tensor, TensorLike
from autograd_lab.ops import arithmetic as ops
from autograd_lab.ops.elementary import power
from autograd_lab.ops.indexing import At, getitem
from autograd_lab.ops.matmul import matmul
from autograd_lab.ops.shapes import matrix_transpose, transpose

Binary = Callable[[Any, Any], Any]

_ARITHMETIC: dict[str, Binary] = {
    "add": ops.add,
    "sub": ops.subtract,
    "mul": ops.multiply,
    "truediv": ops.divide,
    "floordiv": ops.floor_divide,
    "mod": ops.remainder,
    "divmod": lambda x, y: (ops.floor_divide(x, y), ops.remainder(x, y)),
    "pow": power,
    "matmul": matmul,
    "and": ops.bitwise_and,
    "or": ops.bitwise_or,
    "xor": ops.bitwise_xor,
    "lshift": ops.left_shift,
    "rshift": ops.right_shift,
}


def _reflected(function: Binary) -> Binary:
    return lambda self, other: function(other, self)


def _equality(function: Binary) -> Binary:
    """`t == None` and `t == "auto"` are questions about the object, not about its elements."""

    def compare(self: Any, other: Any) -> Any:
        numeric = isinstance(other, TensorLike | int | float | list | tuple)
        return function(self, other) if numeric or hasattr(other, "__array__") else NotImplemented

    return compare


def _negate(self: Any) -> Tensor:
    x = as_operand(self)
    return x * -1 if x._spec.dtype.weak else ops.negative(x)  # A plain number stays one.


def _keeping_numbers(op: Op, function: Callable[[Any], Tensor]) -> Callable[[Any], Tensor]:
    return lambda self: bind(op, self) if self._spec.dtype.weak else function(self)


def _refuse_setitem(self: Any, index: Any, value: Any) -> None:
    raise located(
        TypeError,
        "Tensors cannot be changed in place, because a tape may still need the old values. "
        "Write `x = x.at[index].set(value)`, or for a Variable `v.assign(v.at[index].set(value))`.",
    )


_MEMBERS: dict[str, Any] = {
    **{f"__{name}__": function for name, function in _ARITHMETIC.items()},
    **{f"__r{name}__": _reflected(function) for name, function in _ARITHMETIC.items()},
    "__eq__": _equality(ops.equal),
    "__ne__": _equality(ops.not_equal),
    "__lt__": ops.less,
    "__le__": ops.less_equal,
    "__gt__": ops.greater,
    "__ge__": ops.greater_equal,
    "__neg__": _negate,
    "__pos__": _keeping_numbers(IDENTITY, identity),
    "__abs__": _keeping_numbers(REGISTRY["absolute"], ops.absolute),
    "__invert__": ops.invert,
    "__getitem__": getitem,
    "__setitem__": _refuse_setitem,
    "astype": cast,
    "at": property(At),
    "T": property(transpose),
    "mT": property(matrix_transpose),
}

for _name, _member in _MEMBERS.items():
    setattr(TensorLike, _name, _member)

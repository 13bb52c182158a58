"""Gives Tensors and Variables the operators that the engine leaves out: all but + - * /."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.engine import IDENTITY, Operand, Tensor, TensorLike, Variable, bind, identity
from autograd_lab.engine.op import REGISTRY, Op
from autograd_lab.ops import arithmetic as ops
from autograd_lab.ops.elementary import power
from autograd_lab.ops.indexing import At, getitem
from autograd_lab.ops.matmul import matmul
from autograd_lab.ops.shapes import matrix_transpose, transpose

_ARITHMETIC: dict[str, Function] = {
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


def _reflected(function: Function) -> Function:
    return lambda self, other: function(other, self)


def _equality(function: Function) -> Function:
    """`t == None` and `t == "auto"` are questions about the object, not about its elements."""

    def compare(self: TensorLike, other: Operand) -> Any:
        numeric = isinstance(other, TensorLike | int | float | list | tuple)
        return function(self, other) if numeric or hasattr(other, "__array__") else NotImplemented

    return compare


def _keeping_numbers(op: Op, function: Callable[[Operand], Tensor]) -> Callable[[Operand], Tensor]:
    return lambda self: bind(op, self) if self.spec.dtype.weak else function(self)


def _refuse_setitem(self: TensorLike, index: object, value: object) -> None:
    raise located(
        TypeError,
        "Tensors cannot be changed in place, because a tape may still need the old values. "
        "Write `x = x.at[index].set(value)`, or for a Variable `v.assign(v.at[index].set(value))`.",
    )


def _refuse_in_place(self: Variable, other: object) -> NoReturn:
    raise located(
        TypeError,
        "An operator such as `v -= x` would replace the Variable by a plain Tensor. Use "
        "v.assign_sub(x), v.assign_add(x) or v.assign(...), or write `y = v - x`.",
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
    "__pos__": _keeping_numbers(IDENTITY, identity),
    "__abs__": _keeping_numbers(REGISTRY["absolute"], ops.absolute),
    "__invert__": ops.invert,
    "__getitem__": getitem,
    "__setitem__": _refuse_setitem,
    "at": property(At),
    "T": property(transpose),
    "mT": property(matrix_transpose),
}

for _name, _member in _MEMBERS.items():
    setattr(TensorLike, _name, _member)
for _name in "add", "sub", "mul", "truediv", "pow", "matmul", "floordiv", "mod":
    setattr(Variable, f"__i{_name}__", _refuse_in_place)

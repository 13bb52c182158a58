"""Builders for ops that treat each element alone, so that defining one takes a line or two."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Any

from autograd_lab.base.functions import Function, positional_names
from autograd_lab.dtypes.promotion import operand_dtypes
from autograd_lab.engine import Operand, Tensor, as_tensor
from autograd_lab.engine.op import Flags, Op, Rule, elementwise_op
from autograd_lab.engine.tensor import Literal, as_operand, bind, bind_pair, with_dtype
from autograd_lab.ops.autocasting import for_op
from autograd_lab.ops.shapes import align_examples

TensorFunction = Callable[..., Tensor]
Unary = Callable[[Operand], Tensor]
Binary = Callable[[Operand, Operand], Tensor]


def batch_elementwise(op: Op, inputs: Sequence[Tensor], mapped: Flags, /, **params: Any) -> Any:
    return bind(op, *align_examples(inputs, mapped), **params)


def elementwise_operands(values: Sequence[Operand]) -> list[Tensor]:
    """Like `promote`, but numbers and integers beside a narrow float are not rounded to it."""
    tensors = [as_operand(value) for value in values]
    only_literals = all(type(x) is Literal for x in tensors)
    dtypes = operand_dtypes("anything", only_literals, *[x.spec.dtype for x in tensors])
    return list(map(with_dtype, tensors, dtypes))


def unary(name: str, kernel: Function, rule: Rule | None = None, **options: Any) -> Unary:
    """Defines an op on one tensor, by default of floats, and returns its function."""
    op = elementwise_op(name, kernel, rule, **{"accepts": "floats"} | options)
    return function_of(op, 1, calling_module())


def binary(name: str, kernel: Function, *rules: Rule | None, **options: Any) -> Binary:
    """Defines an op on two tensors that broadcast, and returns its function."""
    return function_of(elementwise_op(name, kernel, *rules, **options), 2, calling_module())


def calling_module() -> str:
    return sys._getframe(2).f_globals.get("__name__", "__main__")


def named(function: TensorFunction, name: str, doc: str) -> TensorFunction:
    """Gives a function that a builder made the name and docstring that `help` shows."""
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


def function_of(op: Op, arity: int, module: str) -> Any:
    """The function that promotes its operands and binds `op`. Pickle looks it up in `module`."""

    def of_one(x: Operand, /) -> Tensor:
        x = as_tensor(x)
        if not x.spec.dtype.is_float:
            x = with_dtype(x, *operand_dtypes(op.accepts, False, x.spec.dtype))
        return bind(op, for_op(op.key, x) if x.spec.dtype.narrow else x)

    def of_two(x: Operand, y: Operand, /) -> Tensor:
        return bind_pair(op, x, y)

    function: Any = named(of_one if arity == 1 else of_two, op.name, "Element by element.")
    function.__module__, function._op = module, op
    names = positional_names(op.rules[0])[2 : 2 + arity] if op.rules and op.rules[0] else ()
    parameters = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in names or "xy"[:arity]]
    function.__signature__ = Signature(parameters)
    return function

"""Builders for ops that treat each element alone, so that defining one takes a line or two."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Any, Literal

import numpy as np

from autograd_lab.core.convert import as_tensor, number_for, pointwise_operands, with_dtype
from autograd_lab.core.dtypes import BOOL, FLOAT32, INT64, Shape, Spec
from autograd_lab.core.levels import bind
from autograd_lab.core.location import located
from autograd_lab.core.op import Op, Rule
from autograd_lab.core.tensor import Literal as Number
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.shapes import align_examples

Unary = Callable[[Any], Tensor]
Binary = Callable[[Any, Any], Tensor]

Accepts = Literal["floats", "numbers", "anything", "integers"]
"""Under "floats" other inputs become float32, and under "numbers" bools become integers."""


def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise located(
            ValueError,
            f"{name}: shapes {' and '.join(map(str, shapes))} cannot be broadcast together. "
            "Counted from the right, the sizes must be equal or 1; reshape or transpose one.",
        ) from None


def batch_pointwise(op: Op, inputs: Sequence[Tensor], mapped: Sequence[bool], **params: Any) -> Any:
    return bind(op, *align_examples(inputs, mapped), **params)


def pointwise_op(
    name: str, kernel: Any, *rules: tuple[str, Rule] | None, test: bool = False, **options: Any
) -> Op:
    """An op with a `(formula, backward rule)` for each input. A `test` returns bools."""

    def result(*specs: Spec, **params: Any) -> Spec:
        shape = broadcast_shapes(name, *(spec.shape for spec in specs))
        # A number beside a narrow float is weak, and the float decides.
        dtype = next((s.dtype for s in reversed(specs) if not s.dtype.weak), specs[-1].dtype)
        return (BOOL if test else dtype).spec(shape)

    return Op(
        name,
        kernel,
        result,
        backward=[rule and rule[1] for rule in rules],
        formulas=[rule[0] if rule else "" for rule in rules],
        batch=batch_pointwise,
        family="pointwise",
        **options,
    )


def _accepted(name: str, x: Tensor, accepts: Accepts) -> Tensor:
    dtype = x._spec.dtype
    if accepts == "integers" and dtype.is_float:
        raise located(TypeError, f"{name} works on integers and bools, but got {dtype}.")
    if accepts == "floats" and not dtype.is_float:
        return with_dtype(x, FLOAT32)
    return with_dtype(x, INT64) if accepts == "numbers" and dtype.is_bool else x


def unary(
    name: str,
    kernel: Any,
    formula: str | None = None,
    rule: Rule | None = None,
    accepts: Accepts = "floats",
    **options: Any,
) -> Unary:
    """Defines an op on one tensor, and returns its function."""
    op = pointwise_op(name, kernel, (formula, rule) if formula and rule else None, **options)
    takes_floats = accepts != "integers"

    def function(x: Any, /) -> Tensor:
        x = as_tensor(x)
        if not (takes_floats and x._spec.dtype.is_float):
            x = _accepted(name, x, accepts)
        return bind(op, x)

    return _documented(function, op, ["x"])


def binary(
    name: str,
    kernel: Any,
    *rules: tuple[str, Rule] | None,
    accepts: Accepts = "anything",
    **options: Any,
) -> Binary:
    """Defines an op on two tensors that broadcast, and returns its function."""
    op = pointwise_op(name, kernel, *rules, **options)
    takes_floats = accepts != "integers"

    def function(x: Any, y: Any, /) -> Tensor:
        # A float tensor beside a number, or beside its like, needs no promotion.
        if isinstance(x, Tensor) and type(x) is not Number:
            dtype = x._spec.dtype
            if dtype.is_float and takes_floats:
                if type(y) is float or type(y) is int:
                    return bind(op, x, number_for(y, dtype))
                if isinstance(y, Tensor) and y._spec.dtype in (dtype, dtype.for_numbers):
                    return bind(op, x, y)
        elif (type(x) is float or type(x) is int) and isinstance(y, Tensor):
            dtype = y._spec.dtype
            if dtype.is_float and takes_floats and type(y) is not Number:
                return bind(op, number_for(x, dtype), y)
        x, y = pointwise_operands((x, y), floats=accepts == "floats")
        return bind(op, _accepted(name, x, accepts), _accepted(name, y, accepts))

    return _documented(function, op, ["x", "y"])


def _documented(function: Any, op: Op, names: list[str]) -> Any:
    """Makes `help(function)` show the backward rules, and the inputs as those rules name them."""
    function.__name__ = function.__qualname__ = op.name
    function.__module__ = sys._getframe(2).f_globals["__name__"]  # Where pickle looks it up.
    function.__doc__ = "Element by element."
    if op.backward and (rule := op.backward[0]):
        names = [name.lstrip("_") for name in rule.__code__.co_varnames[2 : 2 + len(names)]]
        rules = [f"`{name}` gets `{text}`" for name, text in zip(names, op.formulas, strict=True)]
        function.__doc__ += f" Backward, {' and '.join(rules)}."
    function.__signature__ = Signature([Parameter(n, Parameter.POSITIONAL_ONLY) for n in names])
    return function

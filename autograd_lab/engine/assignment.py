"""Checking what is assigned to Variables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from autograd_lab.base.location import located
from autograd_lab.dtypes import Way
from autograd_lab.engine.context import MUTED
from autograd_lab.engine.tensor import LEVEL, Operand, Tensor, TensorLike, as_operand, with_dtype

if TYPE_CHECKING:
    from autograd_lab.engine.variable import Variable


def describe(value: TensorLike) -> str:
    """How a message refers to a Variable or Tensor."""
    if isinstance(value, Tensor):
        return f"a Tensor ({value.spec})"
    return f"Variable {value.name!r}" if value.name else f"a Variable ({value.spec})"


def assign_all(pairs: Iterable[tuple[Variable, Operand]]) -> None:
    """Assigns to several Variables as one step: to all of them, or if one fails, to none."""
    assignments = [(variable, _assignable(variable, as_operand(x))) for variable, x in pairs]
    if assignments and not MUTED.value:
        for variable, tensor in assignments:
            tensor._note_exit(Way.ASSIGN, variable)
        LEVEL.value.assign(assignments)


def _assignable(variable: Variable, x: Tensor) -> Tensor:
    if x.shape != variable.shape:
        raise located(
            ValueError,
            f"Cannot assign a value of shape {x.shape} to {describe(variable)}, whose shape is "
            f"{variable.shape}. A Variable keeps its shape: reshape or broadcast the value.",
        )
    if x.spec.dtype.is_float and not variable.spec.dtype.is_float:
        raise located(
            TypeError,
            f"Cannot assign floats to {describe(variable)}, which holds {variable.dtype}: they "
            "would be truncated. Create the Variable from a float (1.0, not 1), or cast the value.",
        )
    return with_dtype(x, variable.spec.dtype)

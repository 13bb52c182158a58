"""`Variable`: the only thing in the engine that changes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from autograd_lab.core.convert import as_operand, as_tensor, passthrough_op, with_dtype
from autograd_lab.core.levels import bind, eagerly, note_exit, read_setting, state
from autograd_lab.core.location import located
from autograd_lab.core.tensor import Tensor, TensorLike, next_serial

READ = passthrough_op("read_value")
"""Takes the Variable itself as its input, so a tape sends every read's gradient to one place."""


class Variable(TensorLike):
    """A tensor that can be assigned, such as a weight. Tapes watch trainable ones by themselves.

    An assignment swaps the buffer, so what a tape has recorded never changes.
    """

    def __init__(
        self, value: Any, dtype: Any = None, name: str | None = None, trainable: bool = True
    ) -> None:
        tensor = as_tensor(value, dtype)
        self._value = tensor._first_value()
        self._spec = tensor._spec
        self._serial = next_serial()
        self.name = name
        self._trainable = bool(trainable) and self._spec.dtype.is_float
        if state.strategy is not None:
            state.strategy._adopt(self)

    @property
    def trainable(self) -> bool:
        return read_setting(self, "_trainable")

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = bool(value) and self._spec.dtype.is_float

    def read_value(self) -> Tensor:
        """The current value. Later assignments do not change the Tensor returned."""
        return bind(READ, self)

    @property
    def value(self) -> Tensor:
        return self.read_value()

    def assign(self, value: Any) -> Self:
        """Replaces the value, cast to this Variable's dtype. No gradient flows to `value`."""
        assign_all([(self, value)])
        return self

    def assign_add(self, delta: Any) -> Self:
        return self.assign(bind(READ, self) + delta)

    def assign_sub(self, delta: Any) -> Self:
        return self.assign(bind(READ, self) - delta)

    def _refuse_in_place(self, other: Any) -> Any:
        raise located(
            TypeError,
            "An operator such as `v -= x` would replace the Variable by a plain Tensor. Use "
            "v.assign_sub(x), v.assign_add(x) or v.assign(...), or write `y = v - x`.",
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = _refuse_in_place
    __ipow__ = __imatmul__ = __ifloordiv__ = __imod__ = _refuse_in_place

    def _stored(self, use: str) -> Any:
        if state.level.staged:  # Today's value would be frozen into the graph.
            return bind(READ, self)._stored(use)
        return self._value

    def __setstate__(self, saved: tuple[dict[str, Any], dict[str, Any]]) -> None:
        self.__dict__.update(saved[0])
        self._spec = saved[1]["_spec"]
        self._serial = next_serial()  # A copy must not collect the original's gradients.

    def __str__(self) -> str:
        return repr(self) if state.level.staged else super().__str__()

    def __repr__(self) -> str:
        with eagerly():
            values = self._text(", ", "Variable(")
        name = "" if self.name is None else f", name={self.name!r}"
        return f"Variable({values}, dtype={self._spec.dtype}{name})"


def describe(value: TensorLike) -> str:
    """How a message refers to a Variable or Tensor."""
    if isinstance(value, Variable):
        return f"Variable {value.name!r}" if value.name else f"a Variable ({value._spec})"
    return f"a Tensor ({value._spec})"


def assign_all(pairs: Iterable[tuple[Variable, Any]]) -> None:
    """Assigns to several Variables as one step: to all of them, or if one fails, to none."""
    assignments = [(variable, _fitted(variable, value)) for variable, value in pairs]
    if assignments and not state.muted:
        for variable, tensor in assignments:
            note_exit(tensor, "an assignment", variable)
        state.level.assign(assignments)


def _fitted(variable: Variable, value: Any) -> Tensor:
    tensor, spec = as_operand(value), variable._spec
    if tensor._spec is spec:
        return tensor
    if tensor.shape != spec.shape:
        raise located(
            ValueError,
            f"Cannot assign a value of shape {tensor.shape} to {describe(variable)}, whose shape "
            f"is {spec.shape}. A Variable keeps its shape: reshape or broadcast the value.",
        )
    if tensor._spec.dtype.is_float and not spec.dtype.is_float:
        raise located(
            TypeError,
            f"Cannot assign floats to {describe(variable)}, which holds {spec.dtype}: they would "
            "be truncated. Create the Variable from a float (1.0, not 1), or cast the value.",
        )
    return with_dtype(tensor, spec.dtype)

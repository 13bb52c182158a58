"""`Variable`: the only thing in the engine that changes."""

from typing import Any, Self

from autograd_lab.base.guarded import read_guarded
from autograd_lab.base.location import model_location
from autograd_lab.dtypes import Array, DTypeLike, Way
from autograd_lab.engine.assignment import assign_all
from autograd_lab.engine.context import STRATEGY
from autograd_lab.engine.convert import as_tensor
from autograd_lab.engine.op import elementwise_op
from autograd_lab.engine.placement import DEVICE, moved
from autograd_lab.engine.tensor import (
    LEVEL,
    Level,
    Operand,
    Tensor,
    TensorLike,
    bind,
    next_serial,
    to_tensor,
)

READ = elementwise_op("read_value", lambda x: x, lambda g, out, x: g, exact=True, keeps_sparse=True)
"""Takes the Variable itself as its input, so a tape sends every read's gradient to one place."""


class Variable(TensorLike):
    """A tensor that can be assigned, such as a weight. Tapes watch trainable ones by themselves.

    An assignment swaps the buffer, so what a tape has recorded never changes.
    """

    def __init__(
        self,
        value: Operand,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        trainable: bool = True,
    ) -> None:
        tensor = as_tensor(value, dtype)
        self.spec, self.serial = tensor.spec, next_serial()
        self.array = moved(tensor._first_value(), self.spec, DEVICE.value)
        self.name, self.trainable, self._made_at = name, trainable, model_location()
        tensor._note_exit(Way.ASSIGN, self)
        if STRATEGY.value is not None:
            STRATEGY.value._adopt(self)

    @property
    def trainable(self) -> bool:
        return read_guarded(self, "_trainable")

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = bool(value) and self.spec.dtype.is_float

    def read_value(self) -> Tensor:
        """The current value. Later assignments do not change the Tensor returned."""
        return bind(READ, self)

    @property
    def value(self) -> Tensor:
        return self.read_value()

    def assign(self, value: Operand) -> Self:
        """Replaces the value, cast to this Variable's dtype. No gradient flows to `value`."""
        assign_all([(self, value)])
        return self

    def assign_add(self, delta: Operand) -> Self:
        return self.assign(bind(READ, self) + delta)

    def assign_sub(self, delta: Operand) -> Self:
        return self.assign(bind(READ, self) - delta)

    def _concrete(self, use: str) -> Array:
        # Under jit, today's value would be frozen into the program.
        return bind(READ, self)._concrete(use) if LEVEL.value.staged else self.array

    def __setstate__(self, saved: tuple[dict[str, Any], dict[str, Any]]) -> None:
        for name, value in (saved[0] | saved[1]).items():
            setattr(self, {"_value": "array", "_spec": "spec"}.get(name, name), value)  # Until 0.1.
        self.serial = next_serial()  # A copy must not collect the original's gradients.

    def __str__(self) -> str:
        return repr(self) if LEVEL.value.staged else super().__str__()

    def __repr__(self) -> str:
        with LEVEL.using(Level()):
            values = self._text(", ", "Variable(")
        name = "" if self.name is None else f", name={self.name!r}"
        return f"Variable({values}, {self._dtype_and_device}{name})"


to_tensor.register(Variable, lambda variable: variable.read_value())

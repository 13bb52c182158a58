"""Which kernel a product is by, so that it finds its own histories again in the next call."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from autograd_lab.base.settings import Setting, setting
from autograd_lab.engine import Tensor, Variable
from autograd_lab.engine.op import Op, Params
from autograd_lab.engine.tensor import LEVEL, Level, Listener, Literal


class _Origin(NamedTuple):
    weight: Variable | None
    steps: int  # A hash of the ops since it was read. `w.T` has the same one each time.


class KernelNames(Listener):
    """Follows the kernels through one call of a layer, as they are reshaped, sliced or masked."""

    def __init__(self, name_of: Callable[[Variable], str]) -> None:
        self._name_of = name_of
        self._origins: dict[int, _Origin] = {}  # By serial number.
        self._names: dict[int, str] = {}  # By steps.
        self._levels: list[Level] = []

    def __enter__(self) -> Self:
        self._levels.append(LEVEL.value)
        return super().__enter__()

    def listen_here(self) -> None:
        """The body of a staged loop or branch runs on a level of its own."""
        if self._levels and self not in LEVEL.value.listeners:
            self.__enter__()

    def __exit__(self, *exception: object) -> None:
        while self._levels:
            self.level = self._levels.pop()
            super().__exit__()

    def record(
        self, op: Op, inputs: Sequence[Any], params: Params, outputs: Sequence[Tensor]
    ) -> None:
        if inputs and isinstance(weight := inputs[0], Variable):
            if weight.ndim > 1:
                self._origins[outputs[0].serial] = _Origin(weight, id(weight))
        elif op.family != "bilinear" and op.name != "custom_gradient":  # Those give activations.
            known = [self._origins[x.serial] for x in inputs if x.serial in self._origins]
            for place, y in enumerate(outputs if known else ()):
                steps = op.key, repr(params), place, *map(self._steps, inputs)
                self._origins[y.serial] = _Origin(known[0].weight, hash(steps))

    def _steps(self, x: Tensor) -> int:
        if x.serial in self._origins:
            return self._origins[x.serial].steps
        return hash(x.array.tobytes()) if type(x) is Literal else x.serial

    def name(self, w: Tensor) -> str:
        """That of the weight behind `w`. Further matrices from the same weight are numbered."""
        weight, steps = self._origins.get(w.serial, _Origin(None, w.serial))
        if steps not in self._names:
            name = first = "product" if weight is None else self._name_of(weight)
            count = 0
            while name in self._names.values():
                count += 1
                name = f"{first}_use_{count + 1}"
            self._names[steps] = name
        return self._names[steps]


KERNEL_NAMES: Setting[KernelNames | None] = setting(None)
"""Those of the layer that is running, if it follows a recipe."""

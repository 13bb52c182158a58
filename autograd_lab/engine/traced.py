"""What `vmap`, `jvp` and `jit` build on: a level of their own, and tensors that belong to it."""

from collections.abc import Callable
from typing import TypeVar

from autograd_lab.base.location import located
from autograd_lab.base.settings import using
from autograd_lab.dtypes import CPU, Array, Spec
from autograd_lab.engine.placement import DEVICE
from autograd_lab.engine.tensor import LEVEL, Level, Tensor, TensorLike, next_serial

T = TypeVar("T")


class CannotStage(TypeError):
    """Raised while a program is built, by code that works only when run. `jit` then runs Python."""


class TracedValueError(TypeError):
    """Python asked for the numbers of a tensor that, inside its transform, has none to give."""


class TransformLevel(Level):
    parent: Level

    def run(self, fn: Callable[[], T]) -> T:
        """Calls `fn` with this as the current level, which then ends."""
        outer = LEVEL.value
        try:  # Ctrl-C can strike as an `__exit__` is called, but not between these lines.
            LEVEL.value = self
            with using({}):  # It exits for any inner block that Ctrl-C struck.
                return fn()
        finally:
            LEVEL.value, self.running = outer, False


class TracedTensor(Tensor):
    """A tensor that belongs to a running transform, and has no meaning after it."""

    __slots__ = ("level",)

    def __init__(self, level: Level, spec: Spec) -> None:
        self.level, self.spec, self.serial = level, spec, next_serial()

    @property
    def array(self) -> Array:
        """Only eager code asks for this, so the tensor has left its transform."""
        name = self.level.name
        if self.level.running:
            problem = f"A value traced by {name} was used where {name} cannot follow it."
        else:
            problem = f"A value traced by {name} was used after that {name} ended."
        raise located(
            RuntimeError,
            f"{problem} Return it from the function, or assign it to a Variable, instead of "
            "keeping it in a global, a list or an attribute.",
        )

    @property
    def device(self) -> str:
        return DEVICE.value or CPU

    @property
    def _tracked(self) -> bool:
        is_live = self.level.running and not self.level.staged
        return (is_live and self.spec.dtype.is_float) or super()._tracked

    def _same_integer(self) -> int | None:
        """The one integer that it surely is, in every run and for every example, or else None."""
        return None

    def __str__(self) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"Tensor(<traced by {self.level.name}>, shape={self.shape}, dtype={self.dtype})"


def is_tracked(value: TensorLike) -> bool:
    """Whether an open tape or a running transform is following `value`."""
    return value._tracked


def is_eager() -> bool:
    return LEVEL.value.parent is None

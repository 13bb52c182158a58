"""Penalties on weights or outputs. Give a layer one of these, its name, or a function of `x`."""

from autograd_lab.base.arguments import number
from autograd_lab.base.functions import Function
from autograd_lab.engine import Operand, Tensor, as_float, widen
from autograd_lab.nn.config import AutoConfigurable, Identifier, by_name
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import absolute, square

__all__ = ["L1", "L1L2", "L2", "Regularizer", "get", "l1", "l1_l2", "l2"]


class Regularizer(AutoConfigurable):
    """The base class. A subclass defines `__call__(x)`, which returns a scalar."""

    _family = "regularizers"

    def __call__(self, x: Operand) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define `__call__(x)`.")


class L1L2(Regularizer):
    """`l1 * sum(abs(x)) + l2 * sum(x**2)`, in float32 or wider."""

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1, self.l2 = number("l1", l1, low=0), number("l2", l2, low=0)

    def __call__(self, x: Operand) -> Tensor:
        x = widen(as_float(x))
        if not self.l1:
            return self.l2 * reductions.sum(square(x))
        penalty = self.l1 * reductions.sum(absolute(x))
        return penalty + self.l2 * reductions.sum(square(x)) if self.l2 else penalty


class L1(L1L2):
    """`l1 * sum(abs(x))`, which drives values to zero."""

    def __init__(self, l1: float = 0.01) -> None:
        super().__init__(l1=l1)


class L2(L1L2):
    """`l2 * sum(x**2)`, which keeps values small."""

    def __init__(self, l2: float = 0.01) -> None:
        super().__init__(l2=l2)


l1, l2 = L1, L2


def l1_l2(l1: float = 0.01, l2: float = 0.01) -> L1L2:
    """Both penalties, each 0.01 by default."""
    return L1L2(l1, l2)


def get(identifier: Identifier) -> Function | None:
    """The regularizer for a name such as "l2", a config, a class or a function. None stays None."""
    if identifier is None:
        return None
    return by_name(identifier, "regularizers", {"l1_l2": l1_l2()})

"""Gives back whole numbers that a layer's cast rounded. `precision` notes how to recompute them."""

from collections.abc import Callable

from autograd_lab.engine.tensor import Tensor

BEFORE_ROUNDING: dict[int, Callable[[Tensor], Tensor]] = {}
"""By the serial number of a live tensor."""


def unrounded(x: Tensor) -> Tensor:
    """`x` for use as an integer: in a wider dtype, if it came from whole numbers that were cast."""
    recompute = BEFORE_ROUNDING.get(x.serial)
    return x if recompute is None else recompute(x)

"""A way back to whole numbers that a layer's cast rounded. `precision` finds these ways."""

from collections.abc import Callable

from autograd_lab.engine.tensor import Tensor

WAYS_BACK: dict[int, Callable[[Tensor], Tensor]] = {}
"""By the serial number of a live tensor."""


def unrounded(x: Tensor) -> Tensor:
    """`x` for use as an integer: in a wider dtype, if it came from whole numbers that were cast."""
    way_back = WAYS_BACK.get(x.serial)
    return x if way_back is None else way_back(x)

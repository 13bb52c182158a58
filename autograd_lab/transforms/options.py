"""Context managers that say where and how ops run."""

import contextlib
import operator

from autograd_lab.base.blocks import Block
from autograd_lab.base.location import located
from autograd_lab.dtypes import CPU
from autograd_lab.engine.context import AGGREGATION


def device(name: str) -> contextlib.AbstractContextManager[None]:
    """A context manager that places tensors on a device. The only one is "cpu"."""
    if str(name).lower().lstrip("/").removeprefix("device:") not in (CPU, f"{CPU}:0"):
        raise located(RuntimeError, f"There is no device {name!r}. Available devices: {CPU!r}.")
    return contextlib.nullcontext()


def aggregation(count: int = 4, nbytes: int = 2**27) -> Block[None]:
    """A context manager that sets when the gradients waiting at one tensor are summed early.

    That happens once there are at least `count` of them and they hold more than `nbytes`.
    """
    if operator.index(count) < 2 or nbytes < 0:
        raise located(
            ValueError,
            f"aggregation needs a count of 2 or more and nbytes of 0 or more, but got {count} and "
            f"{nbytes}.",
        )
    return Block(lambda: AGGREGATION.using((count, nbytes)))

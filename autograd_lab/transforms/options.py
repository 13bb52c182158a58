"""Context managers that say where and how ops run."""

import contextlib

from autograd_lab.base.arguments import number_that, whole_number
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
    count = whole_number("count", count, least=2)
    number_that("nbytes", nbytes, lambda x: x >= 0, "0 or more")
    return Block(lambda: AGGREGATION.using((count, nbytes)))

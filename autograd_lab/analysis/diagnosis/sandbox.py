"""Runs the user's code so that it leaves no mark, in the present or as of an earlier step."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from autograd_lab.base.draws import same_draws_again
from autograd_lab.base.settings import Setting, using
from autograd_lab.dtypes import Array
from autograd_lab.engine.context import OBSERVERS, PHASE, REPLICA, STRATEGY, Assignments
from autograd_lab.engine.journal import undoing
from autograd_lab.engine.op import Op, Params
from autograd_lab.engine.tensor import LEVEL, Level, Tensor
from autograd_lab.engine.variable import READ, Variable
from autograd_lab.program.scopes import SCOPES


@contextlib.contextmanager
def nothing_changed(past: Mapping[Variable, Array] | None = None) -> Iterator[None]:
    """Steps outside every tape, and on exit undoes all assignments and random draws.

    The Variables in `past` read as the buffers given, here and in nested blocks.
    """
    level = LEVEL.value
    if past is not None:
        level = Past({variable.serial: buffer for variable, buffer in past.items()})
    else:
        level = Past(dict(level.buffers)) if isinstance(level, Past) else Level()
    alone: dict[Setting[Any], object] = {OBSERVERS: (), SCOPES: (), REPLICA: None, STRATEGY: None}
    with same_draws_again(), using({LEVEL: level, PHASE: "forward", **alone}), undoing():
        yield


class Past(Level):
    """Never touches the real Variables: a click can arrive on one thread while another trains."""

    def __init__(self, buffers: dict[int, Array]) -> None:
        super().__init__()
        self.buffers = buffers

    def apply(self, op: Op, inputs: Sequence[Any], params: Params) -> Any:
        if op is READ and inputs[0].serial in self.buffers:
            return Tensor(self.buffers[inputs[0].serial], inputs[0].spec)
        return super().apply(op, inputs, params)

    def assign(self, assignments: Assignments) -> None:
        self.buffers.update({variable.serial: x.array for variable, x in assignments})

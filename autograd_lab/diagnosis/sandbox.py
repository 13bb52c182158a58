"""Runs the user's code so that it leaves no mark, in the present or as of an earlier step."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from autograd_lab.core.levels import Assignments, EagerLevel, Params, state, using
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.variable import READ, Variable


@contextlib.contextmanager
def nothing_changed(past: Mapping[Variable, Any] | None = None) -> Iterator[None]:
    """Steps outside every tape, and on exit undoes all assignments and random draws.

    The Variables in `past` read as the buffers given, here and in nested blocks.
    """
    level = state.level
    if past is not None:
        level = Past({variable._serial: buffer for variable, buffer in past.items()})
    else:
        level = Past(dict(level.buffers)) if isinstance(level, Past) else EagerLevel()
    journal: dict[Variable, Any] = {}
    python_state, numpy_state = random.getstate(), np.random.get_state()
    alone = {"observers": (), "scopes": (), "replica": None, "strategy": None}
    try:
        with using(level=level, journal=journal, phase="forward", **alone):
            yield
    finally:
        for variable, buffer in journal.items():
            variable._value = buffer
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class Past(EagerLevel):
    """Never touches the real Variables: a click can arrive on one thread while another trains."""

    def __init__(self, buffers: dict[int, Any]) -> None:
        super().__init__()
        self.buffers = buffers

    def apply(self, op: Op, inputs: Sequence[Any], params: Params) -> Any:
        if op is READ and inputs[0]._serial in self.buffers:
            return Tensor(self.buffers[inputs[0]._serial], inputs[0]._spec)
        return super().apply(op, inputs, params)

    def assign(self, assignments: Assignments) -> None:
        self.buffers.update({variable._serial: x._value for variable, x in assignments})

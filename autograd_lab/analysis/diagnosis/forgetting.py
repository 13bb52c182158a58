"""Lets go of a step's large values that can be computed again whenever they are looked at."""

from __future__ import annotations

import weakref

import numpy as np

from autograd_lab.analysis.diagnosis.distance import LARGE
from autograd_lab.compiler.numpy_source import array_function
from autograd_lab.dtypes.packed import unpacked
from autograd_lab.dtypes.stored import StoredArray
from autograd_lab.engine import CAST, READ, Tensor
from autograd_lab.engine.backward import ADD_N
from autograd_lab.ops.gathering import SCATTER_ADD
from autograd_lab.program.recording import RecordedNode, Value

_MOST_REPEATED = 6
"""Ops that may have to run again for one look at a value. Views may add as many."""


class Forgotten(StoredArray):
    """The result of `node`. The `original` lives only while the running step needs it."""

    __slots__ = ("node", "original", "repeated")

    def __init__(self, node: RecordedNode) -> None:
        (y,) = node.outputs
        self.node, self.spec, self.original = node, y.spec, weakref.ref(y.stored)
        self.repeated: int = _repeated_for(node) + 1

    def fetch(self) -> np.ndarray:
        inputs = unpacked([x.stored for x in self.node.inputs])
        with np.errstate(all="ignore"):
            return unpacked(array_function(self.node)(*inputs))[0]


def forget_if_quick(node: RecordedNode) -> None:
    """A weight's cast, or an elementwise gradient, which nearly every replay computes anyway.

    It is done as each op is recorded, so that the next one can use the same memory.
    """
    if not _can_repeat(node):
        return
    repeated, maker = _repeated_for(node), node.inputs[0].maker if node.inputs else None
    casts_a_weight = node.op is CAST and maker is not None and maker.op is READ
    is_gradient = node.phase == "backward" and node.op.family == "elementwise"
    is_view = node.op.exact and 0 < repeated < 2 * _MOST_REPEATED  # It would hold the memory.
    if casts_a_weight or is_view or (is_gradient and repeated < _MOST_REPEATED):
        _forget(node)


def forget_weight_gradients(gradients: list[Value]) -> None:
    """They take as much memory as the model does, and nearly every replay computes its own."""
    # Back through casts and sums to the products, but not far: each op may have to run again.
    for _ in range(_MOST_REPEATED):
        makers = [x.maker for x in gradients if x.maker and x.maker.rule_of]
        makers = list(filter(_can_repeat, makers))
        for node in makers:
            _forget(node)
        makers = [x for x in makers if x.op.exact or x.op in (ADD_N, SCATTER_ADD)]
        gradients = [x for node in makers for x in node.inputs]


def _forget(node: RecordedNode) -> None:
    (y,) = node.outputs
    if type(y.stored) is not Forgotten:
        y.kept = Tensor(Forgotten(node), y.spec)
        y.kept.serial = y.serial


def _can_repeat(node: RecordedNode) -> bool:
    op = node.op
    is_plain = op.kernel is not None and not (op.multiple or op.run or op.effect or op is READ)
    return is_plain and node.outputs[0].spec.size >= LARGE


def _repeated_for(node: RecordedNode) -> int:
    """How many ops must run again to get its inputs."""
    return sum(x.stored.repeated for x in node.inputs if type(x.stored) is Forgotten)

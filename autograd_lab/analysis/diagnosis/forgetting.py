"""Saves memory: a recorded step drops its large gradients, and computes them again if asked."""

import numpy as np

from autograd_lab.analysis.diagnosis.arithmetic import Arithmetic, compute
from autograd_lab.analysis.diagnosis.distance import LARGE
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.dtypes import Array
from autograd_lab.engine import Tensor
from autograd_lab.engine.backward import ADD_N
from autograd_lab.ops.gathering import SCATTER_ADD
from autograd_lab.program.recording import Value

_MOST_OPS = 6  # To compute one value again. A loop's chain of sums would otherwise have no end.


class _Forgotten(Tensor):
    """Stands for a large value that is quick to compute again."""

    __slots__ = ("_value",)

    def __init__(self, value: Value) -> None:
        self.spec, self.serial, self._value = value.spec, value.serial, value

    @property
    def array(self) -> Array:
        node = self._value.maker
        assert node is not None
        with np.errstate(all="ignore"):
            return compute(node, [x.array for x in node.inputs], Arithmetic.AS_WRITTEN)[0]


def held(value: Value) -> Array:
    """Its array, or None if that was forgotten."""
    return None if type(value.kept) is _Forgotten else value.array


def forget_weight_gradients(step: RecordedStep) -> None:
    """They take as much memory as the model does, and nearly every replay computes its own."""
    values = [source.gradient for source in step.weights if source.gradient]
    for _ in range(_MOST_OPS):  # Back through casts and sums, to the products that made them.
        makers = [x.maker for x in values if x.maker and x.spec.size >= LARGE]
        makers = [x for x in makers if x.rule_of and not (x.op.multiple or x.op.run or x.op.effect)]
        for node in makers:
            node.outputs[0].kept = _Forgotten(node.outputs[0])
        makers = [x for x in makers if x.op.exact or x.op in (ADD_N, SCATTER_ADD)]
        values = [x for node in makers for x in node.inputs]

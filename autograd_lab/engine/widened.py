"""Float32 values that follow quickly from a packed one, so that a tape need keep only that.

A normalization layer casts its input to float32, and its rules use what it makes of that. Kept as
they are, such values would undo the saving of 16 bits. The same kernels give the same bits again.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lab.base.caching import cached_property
from autograd_lab.dtypes import FLOAT32, Array, Spec, StoredArray
from autograd_lab.dtypes.packed import Packed, is_packed
from autograd_lab.engine.op import Op, Params
from autograd_lab.engine.tensor import CAST, Tensor, TensorLike
from autograd_lab.engine.traced import TracedTensor

# By key: ops that take little time beside a product, and views, which would keep their input alive.
_QUICK = {"add", "subtract", "multiply", "divide", "negative", "normalize"}
_QUICK |= {"cast", "identity", "stop_gradient", "reshape", "transpose"}
_MOST_OPS = 4
_SMALL_SHARE = 1 / 8  # Of the result: an operand that is cheap to keep, such as each row's mean.


def ops_to_repeat(op: Op, out: Spec, inputs: Sequence[Spec], for_inputs: Sequence[int]) -> int:
    """How many ops give `out` again from a packed value and small ones. 0 if it is best kept."""
    if op.key not in _QUICK or out.dtype is not FLOAT32:
        return 0
    if op is CAST and is_packed(inputs[0]):
        return 1
    large = [n for x, n in zip(inputs, for_inputs, strict=True) if x.size > _SMALL_SHARE * out.size]
    count = 1 + sum(for_inputs)
    return count if len(large) == 1 and large[0] and count <= _MOST_OPS else 0


class Recomputed(StoredArray):
    """The result of `op`. It is computed again if nothing else has kept it alive."""

    __slots__ = ("inputs", "latest", "op", "ops", "params")

    def __init__(self, op: Op, inputs: list[Array], params: Params, out: Tensor, ops: int) -> None:
        self.op, self.inputs, self.params, self.spec, self.ops = op, inputs, params, out.spec, ops
        self.latest = weakref.ref(out.array)

    def fetch(self) -> np.ndarray:
        if (values := self.latest()) is None:
            inputs = [x.fetch() if type(x) is Recomputed else x for x in self.inputs]
            with np.errstate(all="ignore"):
                values = self.op.compute(inputs, self.params, self.spec)
            self.latest = weakref.ref(values)
        return values


class Widened(dict[int, tuple[Tensor, weakref.ref[Tensor]]]):
    """By serial number, what a tape saves in place of each such tensor that is still alive."""

    @cached_property
    def ever(self) -> set[int]:
        """Those that have died too. A trace asks afterward, to count the tape's bytes."""
        return set()

    def note(
        self, op: Op, inputs: Sequence[TensorLike], params: Params, outputs: Sequence[Tensor]
    ) -> None:
        if not self and (type(inputs[0]) is not Tensor or type(inputs[0].array) is not Packed):
            return  # Most casts are of small values, and must stay fast.
        if op.key not in _QUICK or any(isinstance(x, TracedTensor) for x in (*outputs, *inputs)):
            return
        (out,), arrays = outputs, [x.array for x in self.in_place_of(inputs)]
        counts = [x.ops if type(x) is Recomputed else 0 for x in arrays]
        ops = ops_to_repeat(op, out.spec, [x.spec for x in inputs], counts)
        if ops and type(out.array) is np.ndarray:  # It is not on a GPU.
            lean = Tensor(Recomputed(op, arrays, params, out, ops), out.spec)
            serial = lean.serial = out.serial  # To tapes and observers it is the same tensor.
            self.ever.add(serial)
            self[serial] = lean, weakref.ref(out, lambda _: self.pop(serial, None))

    def in_place_of(self, values: Sequence[TensorLike]) -> list[Any]:
        return [self.get(x.serial, (x,))[0] for x in values]

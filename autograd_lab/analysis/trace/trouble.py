"""Spots where an inf or a NaN begins, and where a narrow float flushes values to zero."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from autograd_lab.analysis.trace.nodes import KeptGradient, TraceNode
from autograd_lab.dtypes import DType
from autograd_lab.program.recording import RecordedNode, Value
from autograd_lab.program.summaries import (
    Kept,
    flushed_share,
    has_only_minus_inf,
    largest,
    statistics,
)

FLUSHED_SHARE = 0.1
"""Flushing a few of the smallest values is ordinary. From this share on it is marked."""
EXPONENTIALS = (
    *("exp", "softmax", "log_softmax", "logsumexp", "logaddexp"),
    *("softmax_cross_entropy", "sparse_softmax_cross_entropy"),
)
_LOGARITHMS = ("log", "log2", "log10", "log1p")

Origin = Literal["finite", "earlier", "replica"]


class Trouble(NamedTuple):
    """An inf or NaN is "made" where nothing that came in explains it, and "carried" elsewhere."""

    kind: Literal["made", "carried", "flushed"]
    dtype: DType
    is_nan: bool = False
    came_from: Origin = "finite"
    share: float = 0  # Of the non-zero results, how many were flushed.
    is_to_blame: bool = False  # It began on this op's replica, if it has one.


class Spotter:
    """Judges the steps of one trace, in order. `size_of` gives a value's largest magnitude."""

    def __init__(self, ops: Sequence[TraceNode], size_of: Callable[[KeptGradient], float]) -> None:
        self._ops, self._size_of = ops, size_of
        self._has_begun = False  # An inf or a NaN.

    @functools.cached_property
    def _masks(self) -> set[int]:
        return masks([x.applied for x in self._ops if x.applied])

    def is_mask(self, value: KeptGradient) -> bool:
        return isinstance(value, Kept) and value.serial in self._masks

    def not_finite(
        self, node: TraceNode, result: KeptGradient, dtype: DType, inputs: Iterable[KeptGradient]
    ) -> Trouble | None:
        """For a step at `node`, forward or backward, that made `result` of `inputs`."""
        size = self._size_of(result)
        if size < math.inf or self.is_mask(result):
            return None
        is_nan = math.isnan(size)
        # A mask can lead to a NaN, but explains no other inf.
        sizes = [self._size_of(x) for x in inputs if is_nan or not self.is_mask(x)]
        came_from: Origin = "finite" if all(map(math.isfinite, sizes)) else "earlier"
        is_new_nan = is_nan and not any(map(math.isnan, sizes))
        if came_from == "earlier" and not is_new_nan:
            return Trouble("carried", dtype, is_nan, came_from)
        # The other inputs of an all-reduce are on the other replicas.
        is_shared = node.applied is not None and node.applied.op.key == "all_reduce"
        if is_shared and self._has_begun:
            return Trouble("carried", dtype, is_nan, "replica")
        self._has_begun = True
        return Trouble("made", dtype, is_nan, came_from, is_to_blame=not is_shared)


def masks(ops: Sequence[RecordedNode]) -> set[int]:
    """The serial numbers of values whose only fault is a -inf that an exponential will make 0.

    A mask of -1e9 is such a -inf in float16. One that ordinary numbers overflowed to is not.
    """
    found: set[int] = set()
    on_the_way: set[Value] = set()  # Also what holds a real overflow beside the mask.
    for node in reversed(ops):
        if node.op.key in EXPONENTIALS or not on_the_way.isdisjoint(node.outputs):
            inputs = [x for x in node.inputs if not largest(x.kept) < math.inf]
            on_the_way.update(inputs)
            is_log = inputs and node.op.key == "log_softmax"
            carriers = [*inputs, *node.outputs] if is_log else inputs
            found.update(x.serial for x in carriers if has_only_minus_inf(x.kept))
            if node.op.key == "subtract" and node.outputs[0].serial in found:  # `x - 1e9 * future`
                found.update(x.serial for x in inputs if largest(x.kept) == math.inf)
    overflowed: set[int] = set()
    for node in ops if found else ():
        if made := found.intersection(y.serial for y in node.outputs):
            is_carried = any(x.serial in overflowed for x in node.inputs)
            overflowed |= made if is_carried or _is_overflow(node) else set()
    return found - overflowed


def _is_overflow(node: RecordedNode) -> bool:
    """Of an op that gave -inf. A mask is written at or past the dtype's end, or as log(0)."""
    format = node.outputs[0].spec.dtype.format
    if format is None or node.op.run or node.op.key in _LOGARITHMS:
        return False
    return bool(node.inputs) and all(largest(x.kept) < format.max for x in node.inputs)


def fixed_masks(ops: Sequence[RecordedNode]) -> set[int]:
    """Those `masks` that hold only 0 and -inf, and that no trainable Variable went into."""
    found, learnt = masks(ops), set[Value]()
    fixed: set[int] = set()
    for node in ops if found else ():
        if (node.variable and node.variable.trainable) or not learnt.isdisjoint(node.inputs):
            learnt.update(node.outputs)
        else:
            own = [y for y in node.outputs if y.serial in found and y.spec.shape]
            fixed.update(y.serial for y in own if statistics(y.kept)[:2] == (0, 0))
    return fixed


def flushed(ops: Sequence[RecordedNode]) -> Trouble | None:
    """The worst loss to underflow among `ops`."""
    worst, dtype = 0.0, None
    for applied in ops:
        narrow = applied.outputs and applied.outputs[0].spec.dtype.narrow
        if narrow and (share := _flushed_share(applied)) > worst:
            worst, dtype = share, applied.outputs[0].spec.dtype
    return Trouble("flushed", dtype, share=worst) if dtype and worst >= FLUSHED_SHARE else None


def _flushed_share(applied: RecordedNode) -> float:
    if applied.flushed is not None:
        return applied.flushed
    inputs: Any = [x.kept for x in applied.inputs]
    outputs: Any = [y.kept for y in applied.outputs]
    return flushed_share(applied.op, inputs, applied.params, outputs)

"""Spots where an inf or a NaN begins, and where a narrow float flushes values to zero."""

import math
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

from autograd_lab.analysis.trace.nodes import TraceNode
from autograd_lab.dtypes import DType
from autograd_lab.program.recording import RecordedNode, Value
from autograd_lab.program.summaries import flushed_share, has_only_minus_inf, largest

FLUSHED_SHARE = 0.1
"""Flushing a few of the smallest values is ordinary. From this share on it is marked."""
EXPONENTIALS = (
    *("exp", "softmax", "log_softmax", "logsumexp", "logaddexp"),
    *("softmax_cross_entropy", "sparse_softmax_cross_entropy"),
)


class Trouble(NamedTuple):
    """An inf or NaN is "made" where nothing that came in explains it, and "carried" elsewhere."""

    kind: Literal["made", "carried", "flushed"]
    dtype: DType
    is_nan: bool = False
    came_from: Literal["finite", "earlier", "replica"] = "finite"
    share: float = 0  # Of the non-zero results, how many were flushed.


def not_finite(size: float, input_sizes: Sequence[float], dtype: DType) -> Trouble:
    """For a result whose largest magnitude, `size`, is inf or NaN."""
    is_nan = math.isnan(size)
    if all(map(math.isfinite, input_sizes)):
        return Trouble("made", dtype, is_nan)
    is_new = is_nan and not any(map(math.isnan, input_sizes))
    return Trouble("made" if is_new else "carried", dtype, is_nan, "earlier")


def masks(ops: Sequence[TraceNode]) -> set[int]:
    """The serial numbers of values whose only fault is a -inf that an exponential will make 0.

    A mask of -1e9 is such a -inf in float16.
    """
    found: set[int] = set()
    on_the_way: set[TraceNode] = set()  # Also what holds a real overflow beside the mask.
    for node in reversed(ops):
        key = node.applied.op.key if node.applied else None
        if key in EXPONENTIALS or node in on_the_way:
            inputs = [x for x in node.inputs if not largest(x.kept) < math.inf]
            on_the_way.update(inputs)
            carriers = [*inputs, node] if inputs and key == "log_softmax" else inputs
            found.update(x.kept.serial for x in carriers if has_only_minus_inf(x.kept))
    return found


def used_by_rule(applied: RecordedNode, positions: Collection[int]) -> list[Value]:
    """The values that the rules for these inputs read, and that a tape therefore keeps."""
    needed = tuple([place in positions for place in range(len(applied.inputs))])
    unused = applied.op.unused(needed, len(applied.outputs))
    if unused is None:
        return []
    left_out = set(unused)
    return [x for i, x in enumerate((*applied.outputs, *applied.inputs)) if i not in left_out]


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

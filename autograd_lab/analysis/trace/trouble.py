"""Spots where an inf or a NaN begins, and where a narrow float flushes values to zero."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autograd_lab.analysis.trace.values import format_number
from autograd_lab.dtypes import DType
from autograd_lab.engine import CAST, Tensor
from autograd_lab.program.recording import RecordedNode

FLUSHED_SHARE = 0.1
"""Flushing a few of the smallest values is ordinary. From this share on it is marked."""


class Trouble(NamedTuple):
    """`kind` is "made" (inf or NaN, from finite inputs), "carried" or "flushed"."""

    kind: str
    badge: str
    text: str


def not_finite(size: float, input_sizes: Sequence[float], dtype: DType) -> Trouble:
    """For a result whose largest magnitude, `size`, is inf or NaN."""
    badge = "NaN" if math.isnan(size) else "inf"
    if all(map(math.isfinite, input_sizes)):
        text = f"{badge} begins here: all that came in was finite."
        if dtype.narrow and dtype.format and (badge == "inf" or dtype.format.finite):
            text += f" {dtype} ends at {dtype.format.max:.5g}."
        return Trouble("made", badge, text)
    if badge == "NaN" and not any(map(math.isnan, input_sizes)):
        return Trouble("made", badge, "NaN begins here, from an inf, as in inf - inf or 0 * inf.")
    return Trouble("carried", badge, f"The {badge} came in from an earlier step.")


def flushed(ops: Sequence[RecordedNode]) -> Trouble | None:
    """The worst loss to underflow among `ops`."""
    worst, dtype = 0.0, None
    for applied in ops:
        narrow = applied.outputs and applied.outputs[0].spec.dtype.narrow
        if narrow and (share := _flushed_share(applied)) > worst:
            worst, dtype = share, applied.outputs[0].spec.dtype
    if dtype is None or dtype.format is None or worst < FLUSHED_SHARE:
        return None
    what = "Everything" if worst == 1 else f"{min(worst, 0.99):.0%} of the values"
    smallest = format_number(dtype.format.smallest_subnormal, 2)
    text = f"{what} underflowed to 0 here. {dtype}'s smallest number is {smallest}."
    return Trouble("flushed", "→ 0", text)


def _flushed_share(applied: RecordedNode) -> float:
    """Runs the kernel again without the rounding, to tell a flushed zero from a true one."""
    op, inputs, params, output = applied.op, applied.inputs, applied.params, applied.outputs[0]
    if op.multiple or op.run or (op.exact and op is not CAST):
        return 0
    arrays = [x.array for x in (output, *inputs) if isinstance(x.kept, Tensor)]
    if len(arrays) <= len(inputs) or (kept := np.count_nonzero(arrays[0])) == output.spec.size:
        return 0
    with np.errstate(all="ignore"):
        wanted = np.count_nonzero(arrays[1] if op is CAST else op.kernel(*arrays[1:], **params))
    return float(1 - kept / wanted) if wanted else 0

"""Spots where an inf or a NaN begins, and where a narrow float flushes values to zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autograd_lab.core.convert import CAST
from autograd_lab.core.tensor import Tensor
from autograd_lab.tracing.record import Applied
from autograd_lab.tracing.values import Statistics

FLUSHED_SHARE = 0.1
"""Flushing a few of the smallest values is ordinary. From this share on it is marked."""


class Trouble(NamedTuple):
    """`kind` is "made" (inf or NaN, from finite inputs), "carried" or "flushed"."""

    kind: str
    badge: str
    text: str


def not_finite(result: Statistics, inputs: Sequence[Statistics], dtype: object) -> Trouble | None:
    if result.finite:
        return None
    badge = "NaN" if result.nans else "inf"
    if all(x.finite for x in inputs):
        limit = getattr(dtype, "format", None)
        hint = f" {dtype} ends at {limit.max:.5g}." if limit and getattr(dtype, "narrow", 0) else ""
        return Trouble("made", badge, f"{badge} begins here: all that came in was finite.{hint}")
    if result.nans and not any(x.nans for x in inputs):
        return Trouble("made", badge, "NaN begins here, from an inf, as in inf - inf or 0 * inf.")
    return Trouble("carried", badge, f"The {badge} came in from an earlier step.")


def flushed(ops: Sequence[Applied]) -> Trouble | None:
    """The worst loss to underflow among `ops`."""
    share, dtype = max(
        ((_flushed_share(x), x.outputs[0]._spec.dtype) for x in ops if x.outputs),
        key=lambda pair: pair[0],
        default=(0, None),
    )
    if dtype is None or dtype.format is None or share < FLUSHED_SHARE:
        return None
    what = "Everything" if share == 1 else f"{share:.0%} of the values"
    smallest = dtype.format.smallest_subnormal
    text = f"{what} underflowed to 0 here. {dtype}'s smallest number is {smallest:.2g}."
    return Trouble("flushed", "→ 0", text)


def _flushed_share(applied: Applied) -> float:
    """Runs the kernel again without the rounding, to tell a flushed zero from a true one."""
    op, inputs, params, (output, *_) = applied
    if not output._spec.dtype.narrow or op.multiple or op.run or (op.exact and op is not CAST):
        return 0
    arrays = [x._value for x in (output, *inputs) if isinstance(x, Tensor)]
    if len(arrays) <= len(inputs) or (kept := np.count_nonzero(arrays[0])) == output._spec.size:
        return 0
    with np.errstate(all="ignore"):
        wanted = np.count_nonzero(arrays[1] if op is CAST else op.kernel(*arrays[1:], **params))
    return float(1 - kept / wanted) if wanted else 0

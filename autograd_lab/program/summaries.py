"""What is kept of a value whose array would be past a recording's budget."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autograd_lab.dtypes.packed import unpacked
from autograd_lab.dtypes.stored import fetched
from autograd_lab.engine import CAST, Gradient, Op, Params, Tensor, TensorLike, eagerly

SPELLED_OUT = 4
"""An array of up to this many elements is shown as its numbers, and a larger one as its shape."""


class Statistics(NamedTuple):
    """`low`, `high` and `mean` are over the finite elements, and 0 where there are none."""

    low: float
    high: float
    mean: float
    zeros: int
    infs: int
    nans: int


class Summary:
    """Stands for a Tensor whose values were not kept."""

    __slots__ = ("has_only_minus_inf", "serial", "spec", "statistics")

    def __init__(self, tensor: Tensor) -> None:
        self.serial = tensor.serial
        self.spec = tensor.spec
        self.statistics = statistics(tensor)
        self.has_only_minus_inf: bool = bool(self.statistics.infs) and has_only_minus_inf(tensor)


Kept = Tensor | Summary


def made_dense(gradient: Gradient | Summary) -> Kept:
    if isinstance(gradient, Tensor | Summary):
        return gradient
    with eagerly():
        return gradient.dense()


def statistics(kept: Kept) -> Statistics:
    if isinstance(kept, Summary):
        return kept.statistics
    values = fetched(kept.array)
    if not kept.spec.ndim and math.isfinite(number := float(values)):
        return Statistics(number, number, number, int(number == 0), 0, 0)
    zeros, infs, nans = values.size - int(np.count_nonzero(values)), 0, 0
    if values.size:
        low, high = float(values.min()), float(values.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            infs, nans = int(np.isinf(values).sum()), int(np.isnan(values).sum())
            values = np.extract(np.isfinite(values), values)
            low, high = (float(values.min()), float(values.max())) if values.size else (0, 0)
    if not values.size:
        return Statistics(0, 0, 0, zeros, infs, nans)
    with np.errstate(all="ignore"):
        mean = float(values.sum(dtype=np.float64)) / values.size
    return Statistics(low, high, mean, zeros, infs, nans)


def largest(kept: Kept) -> float:
    """The largest magnitude, which is NaN or inf if any element is."""
    if isinstance(kept, Summary):
        low, high, _, _, infs, nans = kept.statistics
        return math.nan if nans else math.inf if infs else max(-low, high, 0.0)
    if not kept.spec.ndim:
        return abs(float(kept.array))
    if not kept.spec.size:
        return 0.0
    values = fetched(kept.array)
    if kept.spec.dtype.is_float and kept.spec.size < 10_000:  # One pass, but with a copy.
        return float(np.maximum.reduce(np.abs(values), None))
    return max(-float(values.min()), float(values.max()))


def has_only_minus_inf(kept: Kept) -> bool:
    """Whether it holds -inf, as a mask does, and neither inf nor NaN."""
    if isinstance(kept, Summary):
        return kept.has_only_minus_inf
    values = fetched(kept.array)
    return bool(values.min() == -math.inf and values.max() < math.inf)


def flushed_share(
    op: Op, inputs: Sequence[TensorLike], params: Params, outputs: Sequence[Tensor]
) -> float:
    """Runs the kernel again without the rounding, to tell a flushed zero from a true one."""
    if op.multiple or op.run or (op.exact and op is not CAST) or not outputs[0].spec.dtype.narrow:
        return 0
    if (kept := np.count_nonzero(fetched(outputs[0].array))) == outputs[0].spec.size:
        return 0
    arrays = unpacked([x.array for x in inputs])
    with np.errstate(all="ignore"):
        wanted = np.count_nonzero(arrays[0] if op is CAST else op.kernel(*arrays, **params))
    return float(1 - kept / wanted) if wanted else 0

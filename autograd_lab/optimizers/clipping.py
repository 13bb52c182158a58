"""Gradient clipping. It must come after unscaling, or the limit would depend on the scale."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_lab.dtypes import FLOAT64
from autograd_lab.engine import Tensor, with_dtype
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import add_n, maximum, minimum, square
from autograd_lab.ops.elementary import sqrt


def clipped(
    gradients: list[Tensor], value: float | None, norm: float | None, global_norm: float | None
) -> list[Tensor]:
    if value:
        gradients = [minimum(maximum(g, -value), value) for g in gradients]
    if norm:
        gradients = [_by_norm([g], norm)[0] for g in gradients]
    return _by_norm(gradients, global_norm) if global_norm and gradients else gradients


def _by_norm(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    """Shrinks the gradients alike, until together they have a norm of at most `limit`."""
    # In float32 the squares overflow from 2e19 on, just where clipping is needed most.
    norm = sqrt(add_n([reductions.sum(square(with_dtype(g, FLOAT64))) for g in gradients]))
    factor = limit / maximum(norm, limit)
    return [g * with_dtype(factor, g.spec.dtype) for g in gradients]

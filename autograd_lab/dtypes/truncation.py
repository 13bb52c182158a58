"""Floats to integers, with the same result on every processor and back end."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


def passes_through(dtype: np.dtype) -> np.dtype:
    """The integer type that a float becomes first. From there its bits wrap into `dtype`."""
    return np.dtype(np.int32 if dtype.itemsize < 4 or dtype == np.int32 else np.int64)


def truncate(values: NDArray[np.floating], dtype: np.dtype) -> NDArray[np.integer]:
    """A float that does not fit becomes the lowest integer. NumPy leaves that to the processor."""
    through = passes_through(dtype)
    limit = np.float64(2 ** (8 * through.itemsize - 1))
    whole = np.where(np.abs(values) < limit, values, -limit).astype(through).astype(dtype)
    if dtype == np.uint64:
        is_high = (values >= limit) & (values < 2 * limit)
        whole = np.where(is_high, np.where(is_high, values, 0).astype(dtype), whole)
    return whole[()]

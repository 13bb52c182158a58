"""What a picture says of a value: a few digits, its statistics and a heat map."""

from __future__ import annotations

import base64
import functools
import math
from typing import Any

import numpy as np

from autograd_lab.engine import Tensor
from autograd_lab.program.summaries import SPELLED_OUT, Kept, Summary

HEAT_MAP_SIDE = 32


def format_number(number: float, digits: int = 4) -> str:
    """`formatNumber` in the widgets' shared.js spells numbers in the same way."""
    size = abs(number)
    if size < 1e6 and number == int(number):
        return str(int(number))
    if not size < math.inf:
        return "NaN" if math.isnan(number) else str(number)
    text = f"{number:.{digits}g}"
    if 1e-3 <= size < 1e6:
        return f"{float(text):.15g}" if "e" in text else text
    mantissa, exponent = f"{number:.{digits - 1}e}".split("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}"


def format_bound(size: float) -> str:
    """`≤0.32`. It is rounded up, or it would be no bound."""
    if not 0 < size < 1e308:
        return format_number(size, 2)
    nearest = f"{size:.1e}"
    return _bound(nearest, float(nearest) < size * (1 - 1e-7))


@functools.lru_cache(maxsize=4096)
def _bound(nearest: str, is_short: bool) -> str:
    mantissa, exponent = nearest.split("e")
    return "≤" + format_number(float(f"{float(mantissa) + 0.1 * is_short:.1f}e{exponent}"), 2)


@functools.lru_cache(maxsize=4096)
def format_shape(shape: tuple[int, ...]) -> str:
    return f"⟨{'×'.join(map(str, shape))}⟩"


def format_value(kept: Kept, scale: float = 1) -> str:
    """`6`, `[1, 2]`, or `⟨32×64⟩` for an array that is too large to spell out."""
    spec = kept.spec
    if isinstance(kept, Summary) or spec.size > SPELLED_OUT or not spec.size:
        return format_shape(spec.shape)
    values = kept.array if scale == 1 else kept.array.astype(float) / scale
    return _spelled(values.tolist(), 3 if spec.ndim else 4)


def _spelled(item: Any, digits: int) -> str:
    if isinstance(item, list):
        return f"[{', '.join(_spelled(inner, digits) for inner in item)}]"
    return format_number(item, digits) if isinstance(item, float) else str(item)


def heat_map(tensor: Tensor) -> dict[str, Any]:
    """The array as a small matrix. Where a cell covers several elements, it shows the largest."""
    cells = tensor.array.reshape(-1, tensor.shape[-1])
    cells = cells if cells.dtype.kind == "f" else cells.astype(np.float64)
    block = []
    for axis, most in enumerate((HEAT_MAP_SIDE, max(HEAT_MAP_SIDE * 2, 128 // len(cells)))):
        block.append(-(-cells.shape[axis] // most))
        if block[axis] > 1:
            starts = np.arange(0, cells.shape[axis], block[axis])
            low = np.minimum.reduceat(cells, starts, axis)
            high = np.maximum.reduceat(cells, starts, axis)
            cells = np.where(-low > high, low, high)
    return {
        "rows": cells.shape[0],
        "columns": cells.shape[1],
        "block": block,
        "bits": 8 * cells.itemsize,
        "cells": base64.b64encode(cells.tobytes()).decode(),
    }

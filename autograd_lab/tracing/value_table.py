"""Describes each array of a scene once, however many nodes and steps show it."""

from __future__ import annotations

import decimal
import math
from typing import Any

from autograd_lab.core.dtypes import DType
from autograd_lab.core.tensor import Tensor
from autograd_lab.tracing.values import (
    SPELLED_OUT,
    Statistics,
    dense,
    format_number,
    format_value,
    heat_map,
    statistics,
)

HEAT_MAP_CELLS = 400_000
"""How many cells travel with a scene. A live widget asks the kernel for any further heat map."""

_UPWARD = decimal.Context(prec=2, rounding=decimal.ROUND_UP)


def _bound(largest: float) -> str:
    """`≤0.32`. It is rounded up, or it would be no bound."""
    if not 0 < largest < math.inf:
        return format_number(largest)
    rounded = _UPWARD.create_decimal(f"{largest:.6g}")
    return "≤" + format_number(float(rounded), 2)


class ValueTable:
    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self._indices: dict[int, int] = {}
        self._known: list[
            tuple[Any, Statistics, DType]
        ] = []  # Holds each, so its id stays its own.
        self._cells = 0

    def add(self, value: Any) -> int:
        """The index of a Tensor, a Summary or a sparse gradient."""
        index = self._indices.get(id(value))
        if index is None:
            index = self._indices[id(value)] = len(self.entries)
            self._describe(value)
        return index

    def _describe(self, value: Any) -> None:
        kept = dense(value)
        found, spec = statistics(kept), kept._spec
        entry: dict[str, Any] = {"text": format_value(kept), "dtype": spec.dtype.name}
        # Only colours depend on the size, so inf and NaN can be one flag.
        entry["size"] = float(f"{found.largest:.3g}") if found.finite else None
        if spec.ndim:
            entry["shape"] = spec.shape
            if spec.size > SPELLED_OUT:  # A gradient's shape is known, so a box shows its size.
                entry["brief"] = _bound(found.largest)
            entry["statistics"] = [*map(format_number, found[:3]), *found[3:]]
            if not isinstance(kept, Tensor):
                entry["dropped"] = True
            elif spec.size and self._cells < HEAT_MAP_CELLS:
                entry["heat"] = heat_map(kept)
                self._cells += 100 + entry["heat"]["rows"] * entry["heat"]["columns"]
        elif isinstance(kept, Tensor) and spec.dtype.is_float and found.finite:
            entry["exact"] = format_number(found.low, 15 if spec.dtype.name == "float64" else 7)
        self.entries.append(entry)
        self._known.append((value, found, spec.dtype))

    def text(self, value: Any) -> str:
        return self.entries[self.add(value)]["text"]

    def unscaled(self, gradient: Any, scale: float) -> str:
        """A gradient with the loss scale divided out: its numbers, or else its largest size."""
        kept = dense(gradient)
        if isinstance(kept, Tensor) and kept.size <= SPELLED_OUT:
            return format_value(kept, scale)
        return _bound(self.statistics(gradient).largest / scale)

    def statistics(self, value: Any) -> Statistics:
        return self._known[self.add(value)][1]

    def dtype(self, value: Any) -> DType:
        return self._known[self.add(value)][2]

    def dtype_at(self, index: int) -> DType:
        return self._known[index][2]

    def heat_map(self, index: int) -> dict[str, Any] | None:
        kept = dense(self._known[index][0])
        return heat_map(kept) if isinstance(kept, Tensor) and kept.ndim and kept.size else None

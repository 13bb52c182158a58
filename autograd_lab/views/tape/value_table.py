"""Describes each array of a scene once, however many nodes and steps show it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from autograd_lab.analysis.trace.values import (
    format_bound,
    format_number,
    format_shape,
    format_value,
    heat_map,
)
from autograd_lab.dtypes import DType
from autograd_lab.engine import Tensor
from autograd_lab.program.summaries import SPELLED_OUT, largest, made_dense, statistics


class ValueTable:
    """An entry has `text`, `dtype` and `size`, which is None if there is an inf or a NaN.

    An array also has its `shape`, and if its text is only that shape, a `brief` bound on its size.
    """

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self._indices: dict[int, int] = {}
        self._known: list[tuple[Any, float, DType]] = []  # Holds each, so its id stays its own.

    def add(self, value: Any) -> int:
        """The index of a Tensor, a Summary or a sparse gradient."""
        index = self._indices.get(id(value))
        if index is None:
            index = self._indices[id(value)] = len(self.entries)
            self._describe(value)
        return index

    def _describe(self, value: Any) -> None:
        # Padding each slice's gradient with its zeros would make a loop over `x[i]` quadratic.
        is_slice = hasattr(value, "window") and math.prod(value.dense_shape) > SPELLED_OUT
        kept = value.values if is_slice else made_dense(value)
        shape = value.dense_shape if is_slice else kept.spec.shape
        size, dtype = largest(kept), kept.spec.dtype
        text = format_shape(shape) if is_slice else format_value(kept)
        entry: dict[str, Any] = {"text": text, "dtype": dtype.name}
        entry["size"] = float(f"{size:.2g}") if size < 1e308 else 1e308 if size < math.inf else None
        if shape:
            entry["shape"] = shape
            if text[0] == "⟨":
                entry["brief"] = format_bound(size)
        elif isinstance(kept, Tensor) and dtype.is_float and size < math.inf:
            entry["exact"] = f"{float(kept.array):.{16 if dtype.itemsize == 8 else 7}g}"
        self.entries.append(entry)
        self._known.append((value, size, dtype))

    def text(self, value: Any) -> str:
        return self.entries[self.add(value)]["text"]

    def largest(self, value: Any) -> float:
        return self._known[self.add(value)][1]

    def dtype_at(self, index: int) -> DType:
        return self._known[index][2]

    def unscaled(self, gradient: Any, scale: float) -> str:
        """A gradient with the loss scale divided out: its numbers, or else a bound on them."""
        if "brief" in self.entries[self.add(gradient)]:
            return format_bound(self.largest(gradient) / scale)
        return format_value(made_dense(gradient), scale)

    def details(self, index: int) -> dict[str, Any]:
        """An array's statistics, and its heat map if its values were kept."""
        kept = made_dense(self._known[index][0])
        found = statistics(kept)
        heat = heat_map(kept) if isinstance(kept, Tensor) and kept.size else None
        return {"statistics": [*map(format_number, found[:3]), *found[3:]], "heat": heat}

    def first_details(self, indices: Iterable[int], cells: int) -> dict[int, Any]:
        """The `details` of these arrays in turn, until their heat maps have this many cells."""
        found: dict[int, Any] = {}
        for index in indices:
            if cells <= 0:
                break
            if index not in found and "brief" in self.entries[index]:
                heat = found.setdefault(index, self.details(index))["heat"]
                cells -= 50 + (heat["rows"] * heat["columns"] if heat else 0)
        return found

"""Folds a long list of layers into fewer rows, by the first parts of their dotted names."""

import math
import re
from collections.abc import Sequence

import numpy as np

MOST_ROWS = 32
"""Up to this many layers start unfolded."""

Rows = dict[str, list[int]]
"""Each row's label, and the places of its layers among the names."""

_A_LINE = re.compile(r"line \d+ of ")  # The dot in "line 3 of train.py" nests nothing.


def folded(names: Sequence[str], depth: int) -> Rows:
    """At a depth of 1, "block.up" and "block.down" share the row "block.*"."""
    found: Rows = {}
    for place, name in enumerate(names):
        prefix = name if _A_LINE.match(name) else ".".join(name.split(".")[:depth])
        found.setdefault(prefix, []).append(place)
    return {f"{prefix}.*" if x[1:] else names[x[0]]: x for prefix, x in found.items()}


def depths(names: Sequence[str]) -> dict[int, int]:
    """The depths at which the rows change, with how many there are. The last folds nothing."""
    deepest = max([name.count(".") for name in names], default=0) + 1
    first = {len(folded(names, depth)): depth for depth in range(deepest, 0, -1)}
    return {depth: count for count, depth in reversed(first.items())}


def depth_shown(names: Sequence[str], wanted: int | None) -> int:
    """One of the `depths`. With none `wanted`, that which best fills a screen."""
    counts = depths(names)
    if wanted is None and len(names) > MOST_ROWS:
        return min(counts, key=lambda depth: abs(math.log(counts[depth] / (0.75 * MOST_ROWS))))
    return max(depth for depth in counts if depth <= (wanted or math.inf))


def depth_choices(names: Sequence[str]) -> dict[int, str]:
    """For the list that chooses a depth."""
    return {
        depth: f"all {count}" if count == len(names) else f"folded into {count}"
        for depth, count in depths(names).items()
    }


def pooled(values: np.ndarray, rows: Rows, how: np.ufunc = np.add) -> np.ndarray:
    """Reduces the last axis, which has an entry for each layer, to one for each row."""
    order = [place for places in rows.values() for place in places]
    starts = np.cumsum([0, *map(len, rows.values())])[:-1]
    return how.reduceat(values[..., order], starts, axis=-1) if order else values

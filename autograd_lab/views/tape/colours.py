"""The ways to colour a trace's boxes, and their legends."""

import math
from collections.abc import Collection
from typing import NamedTuple

from autograd_lab.dtypes import DType
from autograd_lab.views.tape.values import SHADES_PER_DECADE

COLOURINGS = ("none", "dtype", "gradient", "trouble", "arithmetic", "memory")

Fill = tuple[str, float]
"""A hue of palette.py and theme.css, and its strength."""

_DTYPES = {"float64": "yellow", "float32": "sky", "float16": "orange", "bfloat16": "green"}
_MADE, _FLUSHED, _CARRIED = ("overflow", 0.3), ("underflow", 0.3), ("overflow", 0.1)


class Colouring(NamedTuple):
    label: str  # In the menu.
    fills: dict[str, Fill]  # By what a box has: the name of a dtype, a shade, a mark or a cost.
    legend: list[tuple[str, Fill]]
    total: str = ""  # Said after the legend.


def colourings(dtypes: Collection[DType], sizes: Collection[float]) -> dict[str, Colouring]:
    """For a trace with these dtypes, and gradients of these sizes."""
    by_dtype = {
        x.name: (_DTYPES.get(x.name, "purple" if x.is_float else "line"), 0.24)
        for x in sorted(dtypes, key=lambda x: x.name)
    }
    shades, ramp = _ramp(sizes)
    marks = {"blamed": _MADE, "made": _MADE, "flushed": _FLUSHED, "carried": _CARRIED}
    marked = {"inf or NaN begins": _MADE, "carried on": _CARRIED, "underflows to 0": _FLUSHED}
    shades |= {"zero": _FLUSHED, "not finite": _MADE}
    ramp = {"0": _FLUSHED, **ramp, "inf, NaN": _MADE}
    return {
        "none": Colouring("nothing", {}, []),
        "dtype": Colouring("dtype", by_dtype, [*by_dtype.items()]),
        "gradient": Colouring("gradient size", shades, [*ramp.items()]),
        "trouble": Colouring("trouble", marks, [*marked.items()]),
    }


def _ramp(sizes: Collection[float]) -> tuple[dict[str, Fill], dict[str, Fill]]:
    """A fill for each shade from one power of ten to another, and the legend of those two."""
    decades = [math.log10(size) for size in sizes if 0 < size < math.inf] or [0]
    low = math.floor(min(decades))
    high = max(math.ceil(max(decades)), low + 1)
    first, count = low * SHADES_PER_DECADE, (high - low) * SHADES_PER_DECADE
    fills = [("orange", round(0.04 + 0.38 * i / count, 3)) for i in range(count + 1)]
    by_shade = {str(first + i): fill for i, fill in enumerate(fills)}
    return by_shade, {f"1e{low}": fills[0], f"1e{high}": fills[-1]}

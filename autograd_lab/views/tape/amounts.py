"""Labels and colours for what the boxes cost, in arithmetic and in memory."""

import functools
import math
from collections.abc import Callable, Sequence

from autograd_lab.analysis.trace.costs import arithmetic, kept_bytes
from autograd_lab.analysis.trace.nodes import TraceGraph
from autograd_lab.program.control import Control
from autograd_lab.views.tape.colours import Colouring, Fill
from autograd_lab.views.tape.items import Items

_MOST_KEYS = 6
_NOT_COUNTED = "not counted"


@functools.lru_cache(maxsize=1024)
def format_amount(amount: int, unit: str) -> str:
    """`12 B` or `4.1 kFLOP`."""
    rounded = float(f"{amount:.3g}")
    thousands = min(int(math.log10(rounded or 1)) // 3, 4)
    return f"{rounded / 1000**thousands:g} {['', *'kMGT'][thousands]}{unit}"


def cost_colourings(graph: TraceGraph, scene: Items) -> dict[str, Colouring]:
    """Also labels each of the scene's items with its two costs."""
    counts: list[int | None] = [0] * len(scene.items)
    sizes = [0] * len(scene.items)
    for node, item in scene.item_of.items():
        counts[item.index] = arithmetic(node)
    for node, size in kept_bytes(graph).items():
        sizes[scene.item_of[node].index if node in scene.item_of else 0] += size
    work, by_work = _colouring("arithmetic", scene, counts, "FLOP", "purple")
    memory, by_memory = _colouring("bytes kept", scene, sizes, "B", "green")
    for item, *labels in zip(scene.items, work, memory, strict=True):
        item.arithmetic, item.memory = labels
    return {
        "arithmetic": by_work._replace(total=f"{work[0] or 'none'} without the backward pass"),
        "memory": by_memory._replace(total=_kept_in_all(graph, memory[0])),
    }


def _colouring(
    name: str, scene: Items, amounts: Sequence[int | None], unit: str, hue: str
) -> tuple[list[str], Colouring]:
    """Adds the nodes' `amounts` up in their groups. Each power of ten is a step darker."""
    totals, is_partial = [x or 0 for x in amounts], [x is None for x in amounts]
    for item in scene.items[:0:-1]:  # Children first.
        totals[item.parent] += totals[item.index]
        is_partial[item.parent] |= is_partial[item.index]
    found = list(zip(totals, is_partial, strict=True))
    labels = {x: _label(*x, unit) for x in set(found)}
    decades = [math.log10(total) for total in set(totals[1:]) if total] or [0]
    low = math.floor(min(decades))
    span = max(math.ceil(max(decades)) - low, 1)
    apart = math.ceil(span / (_MOST_KEYS - 1))
    high = low + apart * math.ceil(span / apart)
    fill = _ramp(hue, low, high)
    fills = {text: fill(math.log10(total)) for (total, _), text in sorted(labels.items()) if total}
    keys = range(low, high + 1, apart)
    legend = [(format_amount(10**x, unit), fill(x)) for x in keys] if fills else []
    return [labels[x] for x in found], Colouring(name, fills, legend)


def _ramp(hue: str, low: int, high: int) -> Callable[[float], Fill]:
    return lambda decade: (hue, round(0.06 + 0.34 * (decade - low) / (high - low), 3))


def _label(total: int, is_partial: bool, unit: str) -> str:
    if is_partial:
        return f"over {format_amount(total, unit)}" if total else _NOT_COUNTED
    return format_amount(total, unit) if total else ""


def _kept_in_all(graph: TraceGraph, total: str) -> str:
    tapes = sum(map(bool, graph.recording.tapes.values()))
    if not tapes:
        return "no tape kept anything"
    total = total or "nothing"
    said = f"the tape keeps {total}" if tapes == 1 else f"{tapes} tapes keep {total} between them"
    if any(x.op.key == Control.CUSTOM for x in graph.recording.nodes):
        return f"{said}, and what custom rules close over"
    return said

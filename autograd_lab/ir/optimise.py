"""The passes, in order. They work on a copy: transforms always start from the raw graph."""

from __future__ import annotations

from autograd_lab.ir.graph import Graph
from autograd_lab.ir.lift import hoist_from_scans, inline_calls
from autograd_lab.ir.prune import prune
from autograd_lab.ir.simplify import simplify


def optimised(graph: Graph) -> Graph:
    # Calls are opened only after `simplify`, which would merge what `remat` means to compute twice.
    return graph.derived(
        "optimised", lambda: prune(hoist_from_scans(inline_calls(simplify(graph))))
    )

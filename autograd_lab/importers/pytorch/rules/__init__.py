"""ATen's ops in ours. One that is not here is broken into those that are."""

from autograd_lab.importers.pytorch.rules import (  # noqa: F401
    elementwise,
    images,
    indexing,
    layers,
    reductions,
    shapes,
)
from autograd_lab.importers.pytorch.rules.table import REWRITES, RULES

__all__ = ["REWRITES", "RULES"]

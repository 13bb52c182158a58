"""Live pictures for Jupyter. Each also gives a still, and saves as SVG, PNG or offline HTML."""

from __future__ import annotations

import importlib
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autograd_lab.widgets.float_explorer import FloatExplorer
    from autograd_lab.widgets.gradient_flow import GradientFlow
    from autograd_lab.widgets.loss_scale_timeline import LossScaleTimeline
    from autograd_lab.widgets.range_map import RangeMap
    from autograd_lab.widgets.tape_graph import TapeGraph
    from autograd_lab.widgets.training_monitor import TrainingMonitor

__all__ = [
    "FloatExplorer",
    "GradientFlow",
    "LossScaleTimeline",
    "RangeMap",
    "TapeGraph",
    "TrainingMonitor",
]


def __getattr__(name: str) -> Any:
    """Loads a widget on first use, because ipywidgets brings all of IPython with it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "_".join(re.findall("[A-Z][a-z]+", name)).lower()  # TapeGraph is in tape_graph.py.
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return __all__

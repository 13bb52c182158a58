"""Optimizers by name, and from saved configs."""

from __future__ import annotations

from typing import Any

from autograd_lab.base.location import located
from autograd_lab.optimizers.base import Optimizer
from autograd_lab.optimizers.loss_scaling import LossScaleOptimizer
from autograd_lab.optimizers.rules import RULES
from autograd_lab.precision.config import find_class


def get(identifier: Any) -> Optimizer:
    """The optimizer for a name such as "adam", for a serialized one, or an optimizer itself."""
    if isinstance(identifier, Optimizer):
        return identifier
    if isinstance(identifier, dict):
        return deserialize(identifier)
    by_name = {rule.__name__.lower(): rule for rule in RULES}
    if isinstance(identifier, str) and identifier.lower() in by_name:
        return by_name[identifier.lower()]()
    raise located(
        ValueError,
        f"There is no optimizer {identifier!r}. Use one of {', '.join(map(repr, by_name))}, or "
        "an instance such as optimizers.Adam(1e-3).",
    )


def deserialize(saved: dict[str, Any], custom_objects: dict[str, Any] | None = None) -> Optimizer:
    """A new optimizer from what `serialize` returned. `custom_objects` names your own classes."""
    found = find_class(saved, Optimizer, [*RULES, LossScaleOptimizer], custom_objects)
    return found.from_config(saved["config"], custom_objects)

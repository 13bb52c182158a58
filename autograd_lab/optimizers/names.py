"""Optimizers by name, and from saved configs."""

from __future__ import annotations

from autograd_lab.base.location import located
from autograd_lab.optimizers.base import Optimizer
from autograd_lab.optimizers.loss_scaling import LossScaleOptimizer
from autograd_lab.optimizers.rules import OPTIMIZERS
from autograd_lab.precision.config import Config, find_class


def get(identifier: Optimizer | str | Config) -> Optimizer:
    """The optimizer for a name such as "adam", for a serialized one, or an optimizer itself."""
    if isinstance(identifier, Optimizer):
        return identifier
    if isinstance(identifier, dict):
        return deserialize(identifier)
    by_name = {rule.__name__.lower(): rule for rule in OPTIMIZERS}
    if isinstance(identifier, str) and identifier.lower() in by_name:
        return by_name[identifier.lower()]()
    raise located(
        ValueError,
        f"There is no optimizer {identifier!r}. Use one of {', '.join(map(repr, by_name))}, or "
        "an instance such as optimizers.Adam(1e-3).",
    )


def deserialize(saved: Config, custom_objects: dict[str, object] | None = None) -> Optimizer:
    """A new optimizer from what `serialize` returned. `custom_objects` names your own classes."""
    found = find_class(saved, Optimizer, [*OPTIMIZERS, LossScaleOptimizer], custom_objects)
    return found.from_config(saved["config"], custom_objects)

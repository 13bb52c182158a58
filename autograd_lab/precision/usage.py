"""Which weights a training step updates without a loss scale, whatever optimizers it uses."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from autograd_lab.base.settings import Setting
from autograd_lab.engine import Variable


@dataclass
class ScaleUsage:
    """What one step of `fit` has done so far."""

    scaled: set[Variable] = field(default_factory=set)  # A scaled tape gave their gradients.
    scaling: set[int] = field(default_factory=set)  # Ids of optimizers that scaled a loss by hand.
    unscaled: set[Variable] = field(default_factory=set)  # They were updated with neither.

    def lacking_scale(self, optimizer: object, weights: Iterable[Variable]) -> set[Variable]:
        return set() if id(optimizer) in self.scaling else set(weights) - self.scaled


SCALE_USAGE: Setting[ScaleUsage | None] = Setting(None)

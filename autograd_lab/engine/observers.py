"""Observers: listeners that also follow the backward pass. They cost nothing when absent."""

import contextlib
from collections.abc import Iterator, Sequence

from autograd_lab.base.settings import using
from autograd_lab.engine.backward import Gradient
from autograd_lab.engine.context import OBSERVERS
from autograd_lab.engine.op import Op
from autograd_lab.engine.tensor import LEVEL, Level, Listener, Tensor
from autograd_lab.engine.traced import is_eager


class Observer(Listener):
    """Hears ops through `record`, and eager backward passes through the methods below."""

    inlines_calls = False  # Whether `remat` is to run as plain Python, so that its lines show.
    hears_first_casts = False  # Whether rounding a new constant to a narrow float is to be an op.

    def backward_started(self, seeds: Sequence[tuple[int, Gradient]], scale: Tensor | None) -> None:
        """A pass begins. The seeds already hold the loss `scale`, if there is one."""

    def gradient_summed(self, serial: int, parts: Sequence[Gradient], total: Gradient) -> None:
        """A tensor's gradient is complete. There are several `parts` at a fan-out."""

    def rule_started(self, op: Op, outputs: Sequence[int]) -> None:
        """The ops heard from now on are the backward rule of the op that made `outputs`."""

    def rule_finished(self, op: Op, outputs: Sequence[int], sent: dict[int, Gradient]) -> None:
        """`sent` maps each input's position to the gradient that the rule sent it."""

    def backward_finished(self) -> None:
        """The latest pass is over, or has raised."""


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Lets `observer` listen on the current level."""
    # Inside a transform it hears that transform's ops, and not what later runs eagerly.
    with observer, OBSERVERS.using(OBSERVERS.value + ((observer,) if is_eager() else ())):
        yield


def eagerly(observed: bool = False) -> using:
    """Steps outside every tape and transform. Observers keep listening only if `observed`."""
    level = Level()
    level.listeners = OBSERVERS.value if observed else ()
    return using({LEVEL: level, OBSERVERS: level.listeners})

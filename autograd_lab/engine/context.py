"""The settings that the engine itself obeys. Packages above it declare their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

from autograd_lab.base.settings import Setting, setting

if TYPE_CHECKING:
    from autograd_lab.engine.observers import Observer
    from autograd_lab.engine.tensor import Tensor
    from autograd_lab.engine.variable import Variable

Phase = Literal["forward", "backward"]
Assignments = Sequence[tuple["Variable", "Tensor"]]


class Autocast(Protocol):
    """Decides the precision of matrix products, and of the ops that it lists. See `precision`."""

    @property
    def in_float32(self) -> frozenset[str]: ...
    def operands(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]: ...
    def matmul(self, x: Tensor, y: Tensor) -> Tensor: ...


class Replica(Protocol):
    """One of several runs that share their Variables. `distribute` provides it."""

    replica_id_in_sync_group: int
    num_replicas_in_sync: int

    def assign(self, assignments: Assignments) -> None: ...
    def all_reduce(self, op: str, value: Any) -> Any: ...


PHASE: Setting[Phase] = setting("forward")
OBSERVERS: Setting[tuple[Observer, ...]] = setting(())
MUTED = setting(False, changes_ops=True)
"""In a recomputation, callbacks and assignments are skipped."""
AGGREGATION = setting((4, 2**27), changes_ops=True)
"""From how many gradients at one tensor, and how many bytes, they are summed early."""
AUTOCAST: Setting[Autocast | None] = setting(None, changes_ops=True)
REPLICA: Setting[Replica | None] = setting(None, changes_ops=True)
STRATEGY: Setting[Any] = setting(None, changes_ops=True)
"""The `distribute.Strategy` whose scope is open. It adopts each new Variable."""

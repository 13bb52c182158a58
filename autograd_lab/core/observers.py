"""Observers: listeners that also follow the backward pass. They cost nothing when absent."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from autograd_lab.core.levels import Listener, Params, eagerly, state, using
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor


class Observer(Listener):
    """Hears ops through `record`, and eager backward passes through the methods below.

    Tensors are named by their serial numbers. A gradient is a Tensor, or something sparse with a
    `dense()` method.
    """

    inlines_calls = False  # Whether `remat` is to run as plain Python, so that its lines show.

    def backward_started(self, seeds: Sequence[tuple[int, Tensor]], scale: Tensor | None) -> None:
        """A pass begins. The seeds already hold the loss `scale`, if there is one."""

    def gradient_summed(self, serial: int, parts: Sequence[Any], total: Any) -> None:
        """A tensor's gradient is complete. There are several `parts` at a fan-out."""

    def rule_started(self, op: Op, outputs: Sequence[int]) -> None:
        """The ops heard from now on are the backward rule of the op that made `outputs`."""

    def rule_finished(self, op: Op, outputs: Sequence[int], sent: dict[int, Any]) -> None:
        """`sent` maps each input's position to the gradient that the rule sent it."""

    def backward_finished(self) -> None:
        """The latest pass is over, or has raised."""


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Lets `observer` listen on the current level."""
    level = state.level
    level.listen(observer)
    try:
        # Inside a transform it hears that transform's ops, and not what later runs eagerly.
        with using(observers=state.observers + ((observer,) if level.parent is None else ())):
            yield
    finally:
        level.unlisten(observer)


@dataclass(frozen=True, eq=False)
class Scope:
    """One run of a layer, call or loop. Pictures fold the ops inside it into one box."""

    kind: str
    name: str


def scope(kind: str, name: str) -> contextlib.AbstractContextManager[None]:
    if state.observers or state.level.staged:
        return using(scopes=(*state.scopes, Scope(kind, name)))
    return _NO_SCOPE


_NO_SCOPE = contextlib.nullcontext()


@dataclass(frozen=True)
class OpEvent:
    """One op that has just run. `phase` is "forward" or "backward"."""

    op: str
    inputs: tuple[Any, ...]
    outputs: tuple[Tensor, ...]
    phase: str


class _CallbackObserver(Observer):
    def __init__(self, fn: Callable[[OpEvent], object]) -> None:
        self.fn = fn

    def record(self, op: Op, inputs: Sequence[Any], params: Params, output: Any) -> None:
        outputs = tuple(output) if op.multiple else (output,)
        event = OpEvent(op.name, tuple(inputs), outputs, state.phase)
        with eagerly():  # What the callback computes is not part of the program.
            self.fn(event)


def op_callback(fn: Callable[[OpEvent], object]) -> contextlib.AbstractContextManager[None]:
    """A context manager that calls `fn(event)` after each op.

    The event has `op` (the function's name), `inputs`, `outputs` and `phase`.
    """
    return observing(_CallbackObserver(fn))

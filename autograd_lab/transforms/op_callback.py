"""`op_callback`: calling a user's function after each op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autograd_lab.base.blocks import Block
from autograd_lab.engine import PHASE, Observer, Op, Params, Tensor, TensorLike, eagerly, observing


@dataclass(frozen=True)
class OpEvent:
    """One op that has just run. `phase` is "forward" or "backward"."""

    op: str
    inputs: tuple[TensorLike, ...]
    outputs: tuple[Tensor, ...]
    phase: str


class _CallbackObserver(Observer):
    def __init__(self, fn: Callable[[OpEvent], object]) -> None:
        self.fn = fn

    def record(
        self, op: Op, inputs: Sequence[TensorLike], params: Params, outputs: Sequence[Tensor]
    ) -> None:
        event = OpEvent(op.name, tuple(inputs), tuple(outputs), PHASE.value)
        with eagerly():  # What the callback computes is not part of the program.
            self.fn(event)


def op_callback(fn: Callable[[OpEvent], object]) -> Block[None]:
    """A context manager that calls `fn(event)` after each op.

    The event has `op` (the function's name), `inputs`, `outputs` and `phase`.
    """
    return Block(lambda: observing(_CallbackObserver(fn)))

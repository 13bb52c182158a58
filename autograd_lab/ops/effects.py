"""Running Python code on values, at the right moment, from inside compiled functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab.base.functions import Function
from autograd_lab.base.location import LOCATION
from autograd_lab.engine import MUTED, Flags, Op, Operand, Tensor, as_tensor, bind, eagerly
from autograd_lab.ops.shapes import batch_size


def _run(*tensors: Tensor, fn: Callable[..., object]) -> list[Tensor]:
    with eagerly(), LOCATION.using(None):
        fn(*[Tensor(x.array, x.spec) for x in tensors])
    return []


def _batch(op: Op, inputs: Sequence[Tensor], mapped: Flags, fn: Function) -> Any:
    def for_each_example(*tensors: Tensor) -> None:
        for i in range(batch_size(tensors, mapped)):
            fn(*[x[i] if is_mapped else x for x, is_mapped in zip(tensors, mapped, strict=True)])

    return bind(op, *inputs, fn=for_each_example)


CALLBACK = Op(
    "callback", None, lambda *specs, fn: [], batch=_batch, run=_run, multiple=True, effect=True
)


def callback(fn: Callable[..., object], *values: Operand) -> None:
    """Calls `fn(*values)` with real Tensors whenever this point is reached, under `jit` too.

    Use it to print or assert in compiled code. It is not called again in a recomputation, and
    under `vmap` it is called for each example. Its result is ignored.
    """
    if not MUTED.value:
        bind(CALLBACK, *map(as_tensor, values), fn=fn)

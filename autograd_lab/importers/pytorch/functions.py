"""A `torch.autograd.Function` becomes a `custom_gradient`, whose rule is its `backward`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.function import FunctionCtx
from torch.utils.checkpoint import CheckpointFunction

from autograd_lab.engine import Tensor, is_tracked
from autograd_lab.importers.pytorch.convert import torch_dtype
from autograd_lab.importers.pytorch.hooks import plainly
from autograd_lab.importers.pytorch.memory import Memory
from autograd_lab.transforms.custom import custom_gradient

Block = Callable[[], contextlib.AbstractContextManager[object]]


class _Context(FunctionCtx):
    """The `ctx` of `forward` and `backward`."""

    to_save: Sequence[Any] = ()
    dirty_tensors: Sequence[Any] = ()
    non_differentiable: Sequence[Any] = ()
    needs_input_grad: tuple[bool, ...] = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(self.to_save)


def apply_function(function: Any, args: Sequence[Any], memory: Memory, going_back: Block) -> Any:
    """The block `going_back` hands PyTorch's ops to us again, long after the call has ended."""
    is_recorded = torch.is_grad_enabled()
    with plainly():
        needs = [is_recorded and torch.is_tensor(x) and memory.base(x).requires_grad for x in args]
        inputs = [memory.read(x) for x, is_needed in zip(args, needs, strict=True) if is_needed]
    if function is CheckpointFunction:  # It only trades memory for time.
        with torch.set_grad_enabled(bool(inputs)):
            return args[0](*args[2:])

    context = _Context()
    context.needs_input_grad = tuple(needs)
    with torch.no_grad():
        if function.setup_context is torch.autograd.Function.setup_context:
            returned = function.forward(context, *args)
        else:
            function.setup_context(context, tuple(args), returned := function.forward(*args))
    results = list(returned) if isinstance(returned, tuple) else [returned]
    skipped = set(map(id, context.non_differentiable))
    places = [i for i, x in enumerate(results) if _is_float(x) and id(x) not in skipped]
    if not inputs or not places:
        return returned

    def backward(*gradients: Tensor) -> list[Tensor | None]:
        with plainly():
            given = [torch.zeros_like(x) if torch.is_tensor(x) else None for x in results]
            for place, g in zip(places, gradients, strict=True):
                given[place] = torch.empty(g.shape, dtype=torch_dtype(g.spec.dtype))
                memory.add(given[place], g, is_tracked(g))
        with going_back():
            found = _backward_of(function)(context, *given)
        found = found if isinstance(found, tuple) else (found,)
        with plainly():
            sent = zip(found[: len(args)], needs, strict=True)
            return [None if g is None else memory.read(g) for g, is_needed in sent if is_needed]

    with plainly():
        values = tuple([memory.read(results[place], differentiable=False) for place in places])
        tied = lambda *inputs: (values, backward)  # noqa: E731
        tied.__name__ = function.__name__
        for place, value in zip(places, custom_gradient(tied)(*inputs), strict=True):
            x = results[place]
            if any(x is dirty for dirty in context.dirty_tensors):
                memory.write(x, value, requires_grad=True, is_recorded=True)
                continue
            results[place] = torch.empty_like(x)
            memory.add(results[place], value, requires_grad=True)
            if not any(x is given for given in args):  # A second derivative goes through it too.
                context.to_save = [results[place] if y is x else y for y in context.to_save]
    return tuple(results) if isinstance(returned, tuple) else results[0]


def _is_float(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.is_floating_point()


def _backward_of(function: Any) -> Callable[..., Any]:
    return function.backward if function.vjp is torch.autograd.Function.vjp else function.vjp

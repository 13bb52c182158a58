"""A `torch.autograd.Function` becomes a `custom_gradient`, whose rule is its `backward`."""

from __future__ import annotations

import contextlib
import inspect
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.autograd.function import FunctionCtx
from torch.utils.checkpoint import CheckpointFunction
from torch.utils.hooks import RemovableHandle

from autograd_lab.engine import Tensor, is_tracked
from autograd_lab.importers.pytorch.autocast import is_eligible
from autograd_lab.importers.pytorch.convert import map_nested, torch_dtype
from autograd_lab.importers.pytorch.hooks import plainly
from autograd_lab.importers.pytorch.memory import Memory
from autograd_lab.transforms.custom import custom_gradient

GoingBack = Callable[[bool], contextlib.AbstractContextManager[object]]


class _Context(FunctionCtx):
    """The `ctx` of `forward` and `backward`."""

    to_save: Sequence[Any] = ()
    dirty_tensors: Sequence[Any] = ()
    non_differentiable: Sequence[Any] = ()
    needs_input_grad: tuple[bool, ...] = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(self.to_save)


def apply_function(
    function: Any, args: Sequence[Any], memory: Memory, going_back: GoingBack
) -> Any:
    """The block `going_back` hands PyTorch's ops to us again, long after the call has ended."""
    is_recorded, args = torch.is_grad_enabled(), _as_custom_fwd_would_cast(function, args)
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
        rule = _backward_of(function)
        # With no GPU, `custom_bwd` could not turn CUDA's autocast on again.
        under_autocast = getattr(context, "_fwd_used_autocast", False) and _is_for_cuda(rule)
        with going_back(under_autocast):
            found = (rule.__wrapped__ if under_autocast else rule)(context, *given)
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


def _backward_of(function: Any) -> Any:
    return function.backward if function.vjp is torch.autograd.Function.vjp else function.vjp


def _options_of(decorated: Any) -> Mapping[str, Any]:
    return inspect.getclosurevars(decorated).nonlocals if hasattr(decorated, "__wrapped__") else {}


def _is_for_cuda(decorated: Any) -> bool:
    return _options_of(decorated).get("device_type") == "cuda"


def _as_custom_fwd_would_cast(function: Any, args: Sequence[Any]) -> Sequence[Any]:
    """`torch.amp.custom_fwd(cast_inputs=…)` casts only tensors that are on its own device."""
    dtype = _options_of(function.forward).get("cast_inputs")
    if dtype is None or not _is_for_cuda(function.forward) or not torch.is_autocast_enabled("cuda"):
        return args
    return map_nested(lambda x: x.to(dtype) if is_eligible(x) else x, torch.Tensor, args)


class Hook(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, hooks: dict[int, Any]) -> torch.Tensor:
        context.hooks = hooks
        return x

    @staticmethod
    def backward(context: Any, g: torch.Tensor) -> tuple[torch.Tensor, None]:
        for hook in context.hooks.values():
            g = g if (changed := hook(g)) is None else changed
        return g, None


def add_hook(memory: Memory, x: torch.Tensor, hook: Callable[..., Any]) -> RemovableHandle:
    """`x.register_hook(hook)`. It sees the gradient from all the uses of `x` that are to come."""
    handle = RemovableHandle(hooks := OrderedDict[int, Any]())
    hooks[handle.id] = hook
    hooked = Hook.apply(x, hooks)
    with plainly():
        memory.add_view(x, memory.base(x), memory.read(hooked), detached=False)
    return handle

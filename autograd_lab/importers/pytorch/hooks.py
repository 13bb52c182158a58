"""Where PyTorch lets us listen in. All of it is undone when the last call ends."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd.function import _SingleLevelFunction
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils._python_dispatch import _disable_current_modes

from autograd_lab.base.settings import Setting, setting
from autograd_lab.importers.pytorch.modules import Modules


class Listeners(NamedTuple):
    modules: Modules | None = None
    apply_function: Callable[[Any, Sequence[Any]], Any] | None = None


_LISTENERS: Setting[Listeners] = setting(Listeners())
_lock, _calls, _installed = threading.Lock(), list[None](), contextlib.ExitStack()


@contextlib.contextmanager
def listening(listeners: Listeners) -> Iterator[None]:
    """The hooks are the whole process's, but do nothing in other threads."""
    with _lock:
        if not _calls:
            _install()
        _calls.append(None)
    try:
        with _LISTENERS.using(listeners):
            yield
    finally:
        with _lock:
            _calls.pop()
            if not _calls:
                _installed.close()


@contextlib.contextmanager
def plainly() -> Iterator[None]:
    """PyTorch's ops in this block are our own plumbing, and not the model's."""
    with contextlib.ExitStack() as stack:
        while torch._C._len_torch_function_stack():
            stack.enter_context(torch.overrides._pop_mode_temporarily())
        stack.enter_context(_disable_current_modes())
        yield


def _install() -> None:
    _installed.callback(register_module_forward_pre_hook(_enter).remove)
    _installed.callback(register_module_forward_hook(_leave, always_call=True).remove)
    # `Function.apply` ends by calling that of its base class, which has no hook.
    _SingleLevelFunction.apply = classmethod(_apply)
    _installed.callback(delattr, _SingleLevelFunction, "apply")


def _enter(module: torch.nn.Module, args: object) -> None:
    if modules := _LISTENERS.value.modules:
        modules.enter(module)


def _leave(module: torch.nn.Module, args: object, result: object) -> None:
    if modules := _LISTENERS.value.modules:
        modules.leave()


def _apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    if ours := _LISTENERS.value.apply_function:
        return ours(function, [*args, *kwargs.values()])
    return super(_SingleLevelFunction, function).apply(*args, **kwargs)

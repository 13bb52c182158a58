"""One run of PyTorch code on our engine: what is switched on, and what Python may ask of it."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch._C import DispatchKey, DispatchKeySet, _ExcludeDispatchKeyGuard
from torch.overrides import TorchFunctionMode

from autograd_lab.base.functions import Function
from autograd_lab.base.settings import setting, using
from autograd_lab.engine import AUTOCAST, LEVEL, Tensor, TensorLike, as_tensor, is_tracked
from autograd_lab.importers.options import Precision
from autograd_lab.importers.pytorch.convert import (
    copied,
    map_nested,
    refusal,
    to_torch,
    torch_dtype,
)
from autograd_lab.importers.pytorch.dispatch import Dispatcher
from autograd_lab.importers.pytorch.functions import add_hook, apply_function
from autograd_lab.importers.pytorch.hooks import Listeners, listening, plainly
from autograd_lab.importers.pytorch.memory import Memory
from autograd_lab.importers.pytorch.modules import Modules, Roots
from autograd_lab.importers.pytorch.weights import Weights
from autograd_lab.program.scopes import SCOPES

ARRAYS = torch.Tensor, TensorLike, np.ndarray
"""What counts as a tensor among the arguments."""

# Without these two, ops reach us whole, as the user wrote them, and PyTorch records nothing.
_AUTOGRAD = DispatchKeySet(DispatchKey.AutogradFunctionality).add(DispatchKey.AutogradOther)
_AUTOGRAD = _AUTOGRAD.add(DispatchKey.ADInplaceOrView)
_CPU_AUTOCAST = DispatchKeySet(DispatchKey.AutocastCPU)
_HAS_AUTOCAST = setting(False)

_T = torch.Tensor
_SHOWS_VALUES = {_T.numpy, _T.tolist, _T.__array__, _T.__repr__, _T.__format__, _T.__reduce_ex__}
_TAKES_GRADIENTS = {_T.backward, torch.autograd.backward, torch.autograd.grad}
_WATCHES_GRADIENTS = {_T.register_hook, _T.retain_grad}
_NO_CUDA = ".*CUDA is not available.*Disabling autocast"


@contextlib.contextmanager
def fresh_settings(autocast: torch.dtype | None = None) -> Iterator[None]:
    """The model sees autocast as on for either device, and can turn it off by naming either."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.jit.optimized_execution(False))
        for device in "cpu", "cuda":
            stack.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
            stack.callback(torch.set_autocast_dtype, device, torch.get_autocast_dtype(device))
            torch.set_autocast_enabled(device, autocast is not None)
            torch.set_autocast_dtype(device, autocast or torch.get_autocast_dtype(device))
        yield


def our_tensor(x: Any) -> Tensor:
    return copied(x) if isinstance(x, torch.Tensor) else as_tensor(x)


class Run(TorchFunctionMode):
    """As a mode, it hears each call of a PyTorch function, before that becomes ops."""

    def __init__(self, weights: Weights, roots: Roots, precision: Precision) -> None:
        super().__init__()
        self.precision, self.modules = precision, Modules(roots)
        self.memory = Memory(weights, self.modules.name_of)
        self.dispatcher = Dispatcher(self.memory)
        self._autocast = getattr(torch, precision.autocast or "", None)

    def of(self, f: Function, arguments: Any, inside: Any = None) -> Any:
        """`f` on a pair of args and kwargs, with Tensors out. `inside` is one more mode for it."""
        try:
            with fresh_settings():
                args, kwargs = map_nested(self._argument, ARRAYS, arguments)
            with self._running(self._autocast, self.modules), inside or contextlib.nullcontext():
                self.modules.set_precision(self.precision)
                returned = self._refusing_cuda(f, args, kwargs)
                with torch.no_grad():
                    for old, new in self.modules.snapshot.rebound_buffers():
                        old.copy_(new)
            returned = map_nested(self.memory.read, torch.Tensor, returned)
            self.memory.assign_what_was_written()
            return returned
        finally:
            args = kwargs = None  # Or they would be filled for nothing.
            self.dispatcher.forget_weight_casts()
            self.modules.snapshot.put_back()
            self.memory.fill_what_is_left()

    def _argument(self, given: Any) -> torch.Tensor:
        value = our_tensor(given)
        if self.precision.weights and value.spec.dtype.narrow:
            value = value.astype(self.precision.weights)
        if type(value) is Tensor and not value.spec.dtype.is_float:
            self.memory.add(x := to_torch(value, ""), None)
        else:
            x = torch.empty(value.shape, dtype=torch_dtype(value.spec.dtype))
            may_be_tracked = LEVEL.value.parent is not None or is_tracked(value)
            self.memory.add(x, value, may_be_tracked or getattr(given, "requires_grad", False))
        return x

    @contextlib.contextmanager
    def _running(self, autocast: torch.dtype | None, modules: Modules | None) -> Iterator[None]:
        apply = functools.partial(apply_function, memory=self.memory, going_back=self._going_back)
        with (
            using({AUTOCAST: None, SCOPES: SCOPES.value, _HAS_AUTOCAST: autocast is not None}),
            fresh_settings(autocast),
            _ExcludeDispatchKeyGuard(_AUTOGRAD),
            listening(Listeners(modules, apply)),
            self.dispatcher,
            self,
        ):
            yield

    @contextlib.contextmanager
    def _going_back(self, under_autocast: bool) -> Iterator[None]:
        with self._running(self._autocast if under_autocast else None, None):
            yield
        self.dispatcher.forget_weight_casts()
        with plainly():
            self.memory.fill_what_is_left()

    def _refusing_cuda(self, f: Function, args: Any, kwargs: Any) -> Any:
        """With no GPU, PyTorch turns `autocast("cuda")` off. The run would then look healthy."""
        with warnings.catch_warnings():
            warnings.filterwarnings("error", _NO_CUDA)
            try:
                return f(*args, **kwargs)
            except UserWarning as warning:
                if "Disabling autocast" not in str(warning):
                    raise
        raise refusal(
            'code that turns `torch.autocast("cuda")` on by itself',
            'Take that block out, and pass `autocast="float16"` or `"bfloat16"` to from_torch.',
        )

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _SPECIAL:
            return self._special(function, args, kwargs)
        if not _HAS_AUTOCAST.value:
            return function(*args, **kwargs)
        is_on = torch.is_autocast_enabled("cpu") and torch.is_autocast_enabled("cuda")
        self.dispatcher.autocast = torch.get_autocast_dtype("cpu") if is_on else None
        try:
            with _ExcludeDispatchKeyGuard(_CPU_AUTOCAST):
                return function(*args, **kwargs)
        finally:
            self.dispatcher.autocast = None

    def _special(self, function: Any, args: Sequence[Any], kwargs: Any) -> Any:
        """These reach a tensor's memory or its gradient without being ops."""
        refuse_if_it_takes_gradients(function)
        x = args[0]
        if function == _T.data.__set__:
            return set_data(*args)
        if function in _WATCHES_GRADIENTS:
            with self:  # It was taken off the stack for this call.
                return add_hook(self.memory, *args) if function is _T.register_hook else None
        with plainly():
            base = self.memory.base(x)
            if function in _SHOWS_VALUES:
                real = self.memory.real(x, f"`{function.__name__}`").detach()
                return function(real, *args[1:], **kwargs)
        if function == _T.requires_grad.__get__:
            return base.requires_grad
        base.requires_grad = [*args, *kwargs.values(), True][1]
        return x if function is _T.requires_grad_ else None


def refuse_if_it_takes_gradients(function: Any) -> None:
    if function in _TAKES_GRADIENTS:
        raise refusal(
            f"code that calls `{function.__name__}`",
            "Return the loss, and take its gradient with a tape or `grad`.",
        )


def set_data(x: torch.Tensor, new: torch.Tensor) -> None:
    """`x.data = new`, as a write."""
    if (x.shape, x.dtype) != (new.shape, new.dtype):
        raise refusal("code that gives `.data` another shape or dtype", "Do that before the call.")
    x.data.copy_(new.detach())


_SPECIAL = {_T.requires_grad.__get__, _T.requires_grad.__set__, _T.requires_grad_, _T.data.__set__}
_SPECIAL |= _SHOWS_VALUES | _TAKES_GRADIENTS | _WATCHES_GRADIENTS

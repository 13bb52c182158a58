"""Which Tensor each torch tensor stands for.

PyTorch's tensors can be written to, and several can share one memory. Ours never change. So a
write makes a new Tensor for the whole `Storage`, and a view that is read later is cut from that.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from autograd_lab.dtypes import Shape, Way
from autograd_lab.engine import Tensor, TracedTensor, assign_all, is_tracked, with_dtype
from autograd_lab.importers.pytorch.convert import copied, our_dtype, refusal, shared, to_torch
from autograd_lab.importers.pytorch.weights import Weights
from autograd_lab.ops.arithmetic import stop_gradient
from autograd_lab.ops.shapes import spread_to, with_shape
from autograd_lab.transforms.custom import custom_gradient


class Layout(NamedTuple):
    shape: Shape
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, x: torch.Tensor) -> Layout:
        return cls(tuple(x.shape), x.stride(), int(x.storage_offset()))

    def addresses(self) -> np.ndarray:
        steps = np.ix_(*[np.arange(n) * s for n, s in zip(self.shape, self.strides, strict=True)])
        return np.asarray(sum(steps, self.offset))


@dataclass(eq=False, slots=True)
class Storage:
    """One memory, laid out as the first tensor that had it."""

    layout: Layout
    value: Tensor | None  # None while PyTorch's own memory is right.
    owner: torch.Tensor | None = None  # If it is the user's, and so must not be written.
    version: int = 0
    filled: int = -1  # The version that PyTorch's memory has been given.

    def places(self, view: Layout) -> np.ndarray:
        """Where each element of a view is, in the flattened `value`."""
        own, wanted = self.layout.addresses().ravel(), view.addresses()
        table = np.full(max(own.max(initial=0), wanted.max(initial=0)) + 1, -1)
        table[own] = np.arange(own.size)
        if (places := table[wanted]).min(initial=0) < 0:
            raise refusal("a view that reaches outside its tensor", "Use `.clone()` first.")
        return places


@dataclass(eq=False, slots=True)
class Base:
    """A tensor and its views. `detach` makes another, with the same memory and its own gradient."""

    storage: Storage
    requires_grad: bool = False
    value: Tensor | None = None
    version: int = -1


@dataclass(eq=False, slots=True)
class _View:
    base: Base
    value: Tensor | None = None
    version: int = -1


class Memory:
    def __init__(self, weights: Weights, name_of: Callable[[torch.Tensor], str | None]) -> None:
        self._weights, self._name_of = weights, name_of
        self._views: Any = WeakIdKeyDictionary()
        self._made: weakref.WeakKeyDictionary[Any, Storage] = weakref.WeakKeyDictionary()
        self._borrowed: list[Storage] = []

    # New tensors.

    def add(self, x: torch.Tensor, value: Tensor | None, requires_grad: bool = False) -> None:
        """`x` has memory of its own. Without a `value`, PyTorch has filled that."""
        storage = self._made[x.untyped_storage()] = Storage(Layout.of(x), value)
        base = Base(storage, requires_grad and x.is_floating_point(), value, 0)
        self._views[x] = _View(base, value, -1 if value is None else 0)

    def add_view(self, x: torch.Tensor, of: Base, value: Tensor | None, detached: bool) -> None:
        base = Base(of.storage) if detached else of
        self._views[x] = _View(base, value, -1 if value is None else of.storage.version)

    def base(self, x: torch.Tensor) -> Base:
        return self._view(x).base

    def _view(self, x: torch.Tensor) -> _View:
        if (view := self._views.get(x)) is None:
            view = self._views[x] = _View(self._first_seen(x))
        return view

    def _first_seen(self, x: torch.Tensor) -> Base:
        if x.layout == torch.strided and (storage := self._made.get(x.untyped_storage())):
            return Base(storage)  # Such as a Parameter that wraps one of ours.
        if x.grad_fn is not None:
            raise refusal(
                f"a tensor that was computed from parameters before the call ({x.grad_fn.name()})",
                "Compute it inside the function, or `.detach()` it.",
            )
        value = None
        if self._weights.has_variable(x):
            value = self._weights.variable(x, self._name_of(x)).read_value()
        self._borrowed.append(storage := Storage(Layout.of(x), value, x))
        return Base(storage, value is not None and (x.requires_grad or is_tracked(value)), value, 0)

    # Reading and writing.

    def is_ours(self, x: torch.Tensor) -> bool:
        """Whole numbers that depend on no Tensor, such as positions, are left to PyTorch."""
        return self.base(x).storage.value is not None or x.is_floating_point()

    def read(self, x: torch.Tensor, differentiable: bool = True) -> Tensor:
        if not self.is_ours(x):
            return copied(x)
        view, layout = self._view(x), Layout.of(x)
        storage = view.base.storage
        if view.value is None or view.version != storage.version:
            whole = self._whole(view.base, x)
            is_whole = layout == storage.layout
            view.value = whole if is_whole else whole.reshape(-1)[storage.places(layout)]
            view.version = storage.version
        is_cut = view.base.requires_grad and not differentiable
        return stop_gradient(view.value) if is_cut else view.value

    def _whole(self, base: Base, x: torch.Tensor) -> Tensor:
        storage = base.storage
        if storage.value is None:
            own = storage.owner
            storage.value = copied(x.as_strided(*storage.layout)) if own is None else shared(own)
        if base.value is None or base.version != storage.version:
            now = storage.value
            now = stop_gradient(now) if isinstance(now, TracedTensor) or is_tracked(now) else now
            has_past = base.requires_grad and base.value is not None
            base.value = _overwritten(base.value, now) if has_past else now
            base.version = storage.version
        return base.value

    def write(self, x: torch.Tensor, value: Tensor, requires_grad: bool, is_recorded: bool) -> None:
        """If it is not `recorded`, as under `no_grad`, gradients pass as if nothing was written."""
        view, layout = self._view(x), Layout.of(x)
        base, storage = view.base, view.base.storage
        if any(n > 1 and not stride for n, stride in zip(x.shape, x.stride(), strict=True)):
            raise RuntimeError("Elements of this tensor share one memory. Clone it before writing.")
        value = spread_to(with_dtype(value, our_dtype(x.dtype)), layout.shape)
        if not is_recorded and base.requires_grad:
            self._whole(base, x)
        if layout == storage.layout:
            whole = value
        else:
            flat = self._whole(base, x).reshape(-1)
            whole = with_shape(flat.at[storage.places(layout)].set(value), storage.layout.shape)
        storage.value, storage.version = whole, storage.version + 1
        if is_recorded or not base.requires_grad:
            base.requires_grad |= requires_grad and x.is_floating_point()
            base.value, base.version = whole, storage.version
            view.value, view.version = value, storage.version

    def real(self, x: torch.Tensor, use: str) -> torch.Tensor:
        """A tensor whose memory holds the values."""
        if self.base(x).storage.value is None:
            return x
        value = self.read(x)
        value._note_exit(Way.NUMPY if x.numel() > 1 else Way.ITEM)
        return to_torch(value, use)

    def show_sizes(self, x: torch.Tensor) -> None:
        """Some ops, such as `tensor_split`, read a vector of integers straight from memory."""
        is_sizes = x.ndim == 1 and x.dtype in (torch.int32, torch.int64) and self.is_ours(x)
        if is_sizes and self.base(x).storage.owner is None and type(self.read(x)) is Tensor:
            x.numpy()[:] = self.read(x).array

    # The end of a call.

    def assign_what_was_written(self) -> None:
        """To Variables, so that the next call sees it and the user's own tensors do not."""
        written = [(x.owner, x.value) for x in self._borrowed if x.version and x.owner is not None]
        assign_all([(self._weights.variable(x, self._name_of(x)), new) for x, new in written])

    def fill_what_is_left(self) -> None:
        """A hollow tensor that the user's code has kept, as a hook may, becomes an ordinary one."""
        for memory, storage in list(self._made.items()):
            if (value := storage.value) is not None and storage.filled != storage.version:
                storage.filled = storage.version
                is_known = not isinstance(value, TracedTensor)
                values = to_torch(value, "") if is_known else torch.tensor(torch.nan)
                shape, strides, offset = storage.layout
                kept = torch.empty(0, dtype=getattr(torch, value.spec.dtype.name))
                kept.set_(memory, offset, shape, strides).copy_(values)


def _overwritten(old: Tensor | None, new: Tensor) -> Tensor:
    def written_without_gradient(old: Tensor) -> Any:
        return new, lambda g: g

    return custom_gradient(written_without_gradient)(old)

"""What happens to one op of PyTorch's library, ATen.

An op with a rule is computed by our engine. Any other is broken into simpler ops, by PyTorch's own
definitions of it. If there is none, PyTorch may compute it, provided that no gradient flows there.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from autograd_lab.base.location import LOCATION, is_user_file, model_location
from autograd_lab.engine import OBSERVERS, Tensor, as_tensor, with_dtype
from autograd_lab.importers.pytorch import autocast
from autograd_lab.importers.pytorch.aten import (
    COMPOSITE,
    Args,
    Facts,
    Kwargs,
    facts_of,
    hollow_results,
    tensors_in,
    with_defaults,
)
from autograd_lab.importers.pytorch.convert import map_nested, refusal, spec_of
from autograd_lab.importers.pytorch.memory import Memory
from autograd_lab.ops.shapes import spread_to

aten = torch.ops.aten
_DETACHES = (aten.detach.default, aten.detach_.default)


class Dispatcher(TorchDispatchMode):
    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.memory = memory
        self.autocast: torch.dtype | None = None
        self.has_drawn = False
        self._weight_casts: dict[tuple[object, ...], torch.Tensor] = {}
        self._breaking_up: list[Any] = []

    def __torch_dispatch__(
        self, op: Any, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        at = model_location() if OBSERVERS.value and LOCATION.value is None else None
        if at is None or is_user_file(at.filename):
            return self._with_autocast(op, args, kwargs or {})
        with LOCATION.using(at):  # A trace would otherwise look past an installed model's lines.
            return self._with_autocast(op, args, kwargs or {})

    def _with_autocast(self, op: Any, args: Args, kwargs: Kwargs) -> Any:
        facts, narrow = facts_of(op), self.autocast
        if narrow is None or (facts.is_composite and not facts.under_autocast):
            return self._run(op, facts, args, kwargs)
        self.autocast = None  # Inside an op, autocast does not look again.
        try:
            if facts.under_autocast:
                args, kwargs = self._autocast(facts.name, args, kwargs, narrow)
            return self._run(op, facts, args, kwargs)
        finally:
            self.autocast = narrow

    def _autocast(self, name: str, args: Args, kwargs: Kwargs, narrow: torch.dtype) -> Any:
        given = [*args, *kwargs.values()]
        dtype = autocast.dtype_for(name, given, tensors_in(given), narrow)

        def cast(x: torch.Tensor) -> torch.Tensor:
            if dtype is None or x.dtype == dtype or not autocast.is_eligible(x):
                return x
            storage = self.memory.base(x).storage
            key = storage, storage.version, dtype, torch.is_grad_enabled()
            if storage.owner is x and key in self._weight_casts:
                return self._weight_casts[key]
            with self:
                result = aten._to_copy(x, dtype=dtype)
            return self._weight_casts.setdefault(key, result) if storage.owner is x else result

        return map_nested(cast, torch.Tensor, (args, kwargs))

    def forget_weight_casts(self) -> None:
        """Or they would count as tensors that the user's code has kept, and be filled."""
        self._weight_casts.clear()

    def _run(self, op: Any, facts: Facts, args: Args, kwargs: Kwargs) -> Any:
        if facts.rewrite and not facts.written:
            with self:
                result = facts.rewrite(*with_defaults(facts, args), **kwargs)
            if result is not NotImplemented:
                return result
        if facts.is_composite and (facts.written or not facts.rule):
            for x in tensors_in(args):
                self.memory.show_sizes(x)
            with self:
                return op._op_dk(COMPOSITE, *args, **kwargs)
        if facts.name == "lift_fresh":  # The end of `torch.tensor`.
            self.memory.add(args[0], None)
            return args[0]
        if facts.is_view or facts.changes_shape:
            return self._view(op, facts, args, kwargs)
        tensors = tensors_in([*args, *kwargs.values()]) if facts.reads_values else []
        if facts.written:
            return self._write(op, facts, args, kwargs, tensors)
        # The rounding of whole numbers to a narrow float is for our engine to see.
        is_cast = op is aten._to_copy.default and kwargs.get("dtype", torch.bool).is_floating_point
        if facts.only_draws or not (is_cast or any(map(self.memory.is_ours, tensors))):
            return self._by_pytorch(op, facts, args, kwargs, tensors)
        if facts.rule:
            return self._by_rule(op, facts, args, kwargs, tensors)
        definition = decomposition_table.get(op) or getattr(op, "impl_aten", None)
        # A primitive is defined by ATen's op, and that may be defined by the primitive.
        if definition is not None and not (op.namespace == "prims" and op in self._breaking_up):
            result = self._in_parts(op, definition, args, kwargs)
            if result is not NotImplemented:
                return result
        return self._by_pytorch(op, facts, args, kwargs, tensors)

    def _requires_grad(self, tensors: Sequence[torch.Tensor]) -> bool:
        return torch.is_grad_enabled() and any(self.memory.base(x).requires_grad for x in tensors)

    def _read(self, x: torch.Tensor) -> Tensor:
        return self.memory.read(x, torch.is_grad_enabled())

    def _apply_rule(self, facts: Facts, outputs: Any, args: Args, kwargs: Kwargs) -> list[Tensor]:
        assert facts.rule is not None
        is_one = isinstance(outputs, torch.Tensor)
        specs = list(map(spec_of, [outputs] if is_one else outputs))
        args, kwargs = map_nested(self._read, torch.Tensor, (with_defaults(facts, args), kwargs))
        results = facts.rule(specs[0] if is_one else specs, *args, **kwargs)
        pairs = zip([results] if is_one else results, specs, strict=True)
        return [spread_to(with_dtype(as_tensor(x), spec.dtype), spec.shape) for x, spec in pairs]

    def _by_rule(self, op: Any, facts: Facts, args: Args, kwargs: Kwargs, tensors: Args) -> Any:
        outputs = hollow_results(op, args, kwargs)
        values = self._apply_rule(facts, outputs, args, kwargs)
        for x, value in zip(tensors_in([outputs]), values, strict=True):
            self.memory.add(x, value, self._requires_grad(tensors))
        return outputs

    def _in_parts(self, op: Any, definition: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        self._breaking_up.append(op)
        try:
            with self:
                results = definition(*args, **kwargs)
        finally:
            self._breaking_up.pop()
        if op.namespace != "aten":
            return results

        def with_own_memory(x: torch.Tensor) -> torch.Tensor:
            """A definition may end in a view, or hand back its input."""
            new = torch.empty_like(x)
            self.memory.add(new, self._read(x), self._requires_grad([x]))
            return new

        return map_nested(with_own_memory, torch.Tensor, results)

    def _by_pytorch(self, op: Any, facts: Facts, args: Args, kwargs: Kwargs, tensors: Args) -> Any:
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "cpu":
            raise refusal(f"code that asks for {kwargs['device']}", "Use an input's `.device`.")
        if tensors:
            real = functools.partial(self.memory.real, use=f"PyTorch's `{facts.name}`")
            args, kwargs = map_nested(real, torch.Tensor, (args, kwargs))
        self.has_drawn |= facts.is_random
        results = op(*args, **kwargs)
        for x in tensors_in([results]):
            is_smooth = (x.is_floating_point() or x.is_complex()) and not facts.only_draws
            if is_smooth and self._requires_grad(tensors):
                outermost = (self._breaking_up or [op])[0]
                raise refusal(
                    f"{_name(outermost)}: there is no rule for its gradient",
                    "Write it in other ops, or `.detach()` its inputs if none should flow.",
                )
            self.memory.add(x.zero_() if "empty" in facts.name else x, None)
        return results

    def _view(self, op: Any, facts: Facts, args: Args, kwargs: Kwargs) -> Any:
        x, base = args[0], self.memory.base(args[0])
        if facts.name == "set_" or (facts.changes_shape and base.storage.owner is x):
            raise refusal(f"`{facts.name}` on this tensor", "Make a new tensor in its place.")
        is_ours, before = self.memory.is_ours(x), x.as_strided(x.shape, x.stride())
        is_detached = op in _DETACHES or (base.requires_grad and not torch.is_grad_enabled())
        value = self.memory.read(x, not is_detached) if is_ours else None
        if facts.name in ("resize_", "resize_as_") and not x.numel():
            self.memory.add(op(*args, **kwargs).zero_(), None)
            return x
        views = op(*args, **kwargs)
        if any(y.dtype != x.dtype for y in tensors_in([views])):  # The same bits, read another way.
            return self._by_pytorch(getattr(aten, f"{facts.name}_copy"), facts, args, kwargs, [x])
        values: Sequence[Tensor | None] = [None] * len(tensors_in([views]))
        if value is not None and facts.rule:  # Any other view is found from its strides.
            self.memory.add_view(before, base, value, is_detached)
            values = self._apply_rule(facts, views, [before, *args[1:]], kwargs)
        for y, value in zip(tensors_in([views]), values, strict=True):
            self.memory.add_view(y, base, value, is_detached)
        return views

    def _write(self, op: Any, facts: Facts, args: Args, kwargs: Kwargs, tensors: Args) -> Any:
        """An op that works in place, or has an `out`, is its plain form and then a write."""
        is_in_place = facts.name.endswith("_")
        targets = tensors_in([args[0]] if is_in_place else [kwargs.get(x) for x in facts.written])
        is_borrowed = any(self.memory.base(x).storage.owner is not None for x in targets)
        if not is_borrowed and not any(map(self.memory.is_ours, tensors)):
            self.has_drawn |= facts.is_random
            return op(*args, **kwargs)
        if facts.only_draws and is_in_place:
            fresh = [torch.empty_like(args[0]), *args[1:]]
            results = self._by_pytorch(op, facts, fresh, kwargs, [])
        elif not targets:
            return self._in_parts(op, decomposition_table.get(op) or _refused(op), args, kwargs)
        else:
            plain = getattr(getattr(torch.ops, op.namespace), facts.name.removesuffix("_"), None)
            others = {name: x for name, x in kwargs.items() if name not in facts.written}
            with self:
                results = (plain or _refused(op))(*args, **others)
        for x, result in zip(targets, tensors_in([results]), strict=True):
            if not is_in_place and x.shape != result.shape:
                self.memory.add(x.resize_(result.shape), None)
            requires_grad = self._requires_grad([result])
            self.memory.write(x, self._read(result), requires_grad, torch.is_grad_enabled())
        returned = targets if len(op._schema.returns) else [None]
        return returned[0] if len(returned) == 1 else tuple(returned)


def _name(op: Any) -> str:
    return f"{op.namespace}::{op._opname}"


def _refused(op: Any) -> Any:
    raise refusal(f"{_name(op)}, which writes in place", "Use other ops.")

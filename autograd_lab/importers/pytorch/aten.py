"""What PyTorch can tell of one of its ops, without computing it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from autograd_lab.importers.pytorch import autocast
from autograd_lab.importers.pytorch.convert import map_nested
from autograd_lab.importers.pytorch.rules import REWRITES, RULES

Args = Sequence[Any]
Kwargs = dict[str, Any]

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_KEEP_CHANNELS_LAST = "convolution", "group_norm", "adaptive_avg_pool2d", "avg_pool2d", "max_pool2d"
_DRAWS = (
    "rand",
    "bernoulli",
    "normal",
    "uniform",
    "exponential",
    "multinomial",
    "poisson",
    "binomial",
    "cauchy",
    "geometric",
    "log_normal",
)


class Facts(NamedTuple):
    name: str
    rule: Callable[..., Any] | None
    rewrite: Callable[..., Any] | None
    is_composite: bool  # It is nothing but a call of other ops.
    is_view: bool
    changes_shape: bool  # In place.
    written: tuple[str, ...]  # The arguments that it writes to.
    reads_values: bool  # `zeros_like` does not.
    is_random: bool
    only_draws: bool  # No gradient flows through it, as one does through dropout.
    under_autocast: bool
    defaults: dict[str, Any]  # Of the arguments that go by position.


@functools.cache
def facts_of(op: Any) -> Facts:
    name, arguments = op._opname, op._schema.arguments
    keys = [f"{name}.{op._overloadname}", name] if op.namespace == "aten" else []
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return Facts(
        name=name,
        rule=next((RULES[key] for key in keys if key in RULES), None),
        rewrite=next((REWRITES[key] for key in keys if key in REWRITES), None),
        is_composite=torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), COMPOSITE),
        is_view=op.is_view or name == "_unsafe_view",
        changes_shape=torch.Tag.inplace_view in op.tags,
        written=tuple([x.name for x in arguments if x.alias_info and x.alias_info.is_write]),
        reads_values=not (name.endswith("_like") or name.startswith("new_")),
        is_random=is_random,
        only_draws=is_random and name.lstrip("_").startswith(_DRAWS),
        under_autocast=autocast.is_listed(op),
        defaults={x.name: x.default_value for x in arguments if not x.kwarg_only},
    )


def tensors_in(values: Args) -> list[torch.Tensor]:
    """ATen's arguments are nested at most once."""
    nested = [x if isinstance(x, list | tuple) else [x] for x in values]
    return [x for items in nested for x in items if isinstance(x, torch.Tensor)]


def with_defaults(facts: Facts, args: Args) -> list[Any]:
    return [*args, *list(facts.defaults.values())[len(args) :]]


class _Shaped(NamedTuple):
    """All that PyTorch needs to know of a tensor to work out what an op returns."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def empty(self, device: str = "cpu") -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


def _described(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return _Shaped(x.shape, x.stride(), x.dtype)
    return tuple(map(_described, x)) if isinstance(x, list | tuple) else x


def hollow_results(op: Any, args: Args, kwargs: Kwargs) -> Any:
    options = {name: _described(x) for name, x in kwargs.items() if name != "device"}
    results = _results_of(op, torch.get_default_dtype(), *map(_described, args), **options)
    return map_nested(_Shaped.empty, _Shaped, results)


@functools.lru_cache(4096, typed=True)
def _results_of(op: Any, default_dtype: torch.dtype, /, *args: Any, **kwargs: Any) -> Any:
    """On the "meta" device an op finds shapes, dtypes and strides, and computes nothing."""
    on_meta, options = map_nested(lambda x: x.empty("meta"), _Shaped, (args, kwargs))
    results = _described(op(*on_meta, **options))
    if op._opname in _KEEP_CHANNELS_LAST and any(map(_has_channels_last, args)):
        # Only the processor's own kernel knows how it lays its result out.
        zeros = map_nested(lambda x: x._replace(dtype=torch.float32).empty().zero_(), _Shaped, args)
        return results._replace(strides=op(*zeros, **kwargs).stride())
    return results


def _has_channels_last(x: object) -> bool:
    return isinstance(x, _Shaped) and len(x.shape) > 3 and x.strides[1] == 1

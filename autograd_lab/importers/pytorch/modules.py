"""The modules that a call runs: their names, their scopes, and those kept in float32."""

from __future__ import annotations

import contextlib
import difflib
import fnmatch
import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.importers.options import Precision
from autograd_lab.importers.pytorch.convert import is_narrow, leaves_of, map_nested, refusal
from autograd_lab.importers.pytorch.snapshot import Snapshot
from autograd_lab.program.scopes import SCOPES, Scope

Roots = dict[Module, str]
"""The outermost modules, each with what its dotted names begin with."""


def roots_of(f: Function, args: Any, called: Iterable[Module]) -> Roots:
    """Names count from the outermost module. Several are told apart as the user's code does."""
    known = _modules_known_to(f, args)
    called = list(dict.fromkeys(called))
    weighty = [x for x in called if next(x.parameters(), None) is not None] or called
    if len(weighty) == 1 and "" not in known:
        return {weighty[0]: ""}
    for holder in known.values():
        if set(weighty) <= set(holder.modules()):
            return {holder: ""}
    roots: Roots = {}
    for module in weighty:
        holders = [(x, name) for name, x in known.items() if module in set(x.modules())]
        holder, name = holders[0] if holders else (module, f"module_{len(roots) + 1}")
        roots[holder] = name
    return roots


def _modules_known_to(f: Any, args: Any) -> dict[str, Module]:
    if isinstance(f, functools.partial):
        return _modules_known_to(f.func, (f.args, f.keywords, args))
    if isinstance(owner := getattr(f, "__self__", f), Module):
        return {"": owner}
    names: dict[str, Any] = {}
    with contextlib.suppress(TypeError, ValueError):  # It is no plain function.
        found = inspect.getclosurevars(inspect.unwrap(f))
        names = {**found.nonlocals, **found.globals}
    names |= {type(x).__name__: x for x in leaves_of(Module, args)}
    return {name: x for name, x in names.items() if isinstance(x, Module)}


def _joined(*parts: str) -> str:
    return ".".join(filter(None, parts))


class _Running(NamedTuple):
    module: Module
    scopes: tuple[Scope, ...]


class Modules:
    """Those of one call. PyTorch tells it of each module that begins and ends."""

    def __init__(self, roots: Roots) -> None:
        self.roots, self.outermost = roots, list[Module]()
        self._outside = SCOPES.value
        self._running: list[_Running] = []
        self.snapshot = Snapshot()
        self._paths_in = functools.cache(lambda x: {m: path for path, m in x.named_modules()})
        self.paths: dict[Module, str] = {}
        self._names: dict[int, str] = {}
        for root, prefix in roots.items():
            self._meet(root, prefix)

    def _meet(self, root: Module, prefix: str) -> None:
        for module, path in self._paths_in(root).items():
            self.paths.setdefault(module, _joined(prefix, path))
        self.snapshot.take(self._paths_in(root))
        for name, tensor in *root.named_parameters(prefix), *root.named_buffers(prefix):
            if torch.nn.parameter.is_lazy(tensor):
                raise refusal(f"a lazy module, whose {name} is not made yet", "Call it once first.")
            self._names.setdefault(id(tensor), name)

    def name_of(self, tensor: torch.Tensor) -> str | None:
        return self._names.get(id(tensor))

    def enter(self, module: Module) -> None:
        if module not in self.paths:  # Such as a loss that is made on the spot.
            name = type(module).__name__
            count = sum(path.rstrip("_0123456789") == name for path in self.paths.values())
            self._meet(module, f"{name}_{count + 1}" if count else name)
        if not self._running:
            self.outermost.append(module)
            self.snapshot.take(() if self.roots else self._paths_in(module))
        # A module that is shared is named after the one that calls it.
        holders = (x for x in reversed(self._running) if module in self._paths_in(x.module))
        holder = next(holders, None)
        name = self._paths_in(holder.module)[module] if holder else self.paths[module]
        is_stranger = holder is None and not any(module in self._paths_in(x) for x in self.roots)
        outer = holder.scopes if holder else SCOPES.value if is_stranger else self._outside
        SCOPES.value = (*outer, Scope("layer", name, weakref.ref(module))) if name else outer
        self._running.append(_Running(module, SCOPES.value))

    def leave(self) -> None:
        if self._running:
            self._running.pop()
        if not self._running and not self.roots:
            self.snapshot.forget_the_unchanged()
        SCOPES.value = self._running[-1].scopes if self._running else self._outside

    def set_precision(self, precision: Precision) -> None:
        """Until the snapshot is put back. Each step is what a user of PyTorch would write."""
        kept = self._matching(precision.keep_float32)
        inside = {x for module in kept for x in module.modules()}
        for module in self.paths if kept or precision.weights else ():
            name = "float32" if module in inside else precision.weights
            if name and isinstance(module, torch.jit.ScriptModule):
                raise refusal("a TorchScript module in another dtype", "Use its Python original.")
            for tensors in (module._parameters, module._buffers) if name else ():
                tensors.update(_narrow_ones_as(getattr(torch, str(name)), dict(tensors)))
        for module in kept:
            vars(module)["forward"] = _in_float32(module.forward, precision.casts_back)

    def _matching(self, globs: Sequence[str]) -> list[Module]:
        named = [x for root in self.roots.items() for x in _every_name(*root)] if globs else []
        found: dict[Module, None] = {}
        for glob in globs:
            matches = [module for path, module in named if fnmatch.fnmatchcase(path, glob)]
            if not matches:
                paths = [path for path, _ in named]
                near = difflib.get_close_matches(glob, paths, 1)
                near = [f"*.{glob}"] if fnmatch.filter(paths, f"*.{glob}") else near
                hint = f"Did you mean {near[0]!r}?" if near else f"Some names are {paths[1:4]}."
                raise located(ValueError, f"`keep_float32`: {glob!r} matches no module. {hint}")
            found |= dict.fromkeys(matches)
        return list(found)


def _every_name(root: Module, prefix: str) -> Iterable[tuple[str, Module]]:
    return root.named_modules(prefix=prefix, remove_duplicate=False)


def _narrow_ones_as(dtype: torch.dtype, tree: Any) -> Any:
    return map_nested(lambda x: x.to(dtype) if is_narrow(x) else x, torch.Tensor, tree)


def _in_float32(forward: Callable[..., Any], casts_back: bool) -> Callable[..., Any]:
    def in_float32(*args: Any, **kwargs: Any) -> Any:
        narrow = list(filter(is_narrow, leaves_of(torch.Tensor, (args, kwargs))))
        args, kwargs = _narrow_ones_as(torch.float32, (args, kwargs))
        with torch.autocast("cpu", enabled=False):
            result = forward(*args, **kwargs)
        if not (casts_back and narrow):
            return result
        cast = lambda x: x.to(narrow[0].dtype) if x.is_floating_point() else x  # noqa: E731
        return map_nested(cast, torch.Tensor, result)

    return in_float32

"""Noticing that a trace is out of date, as when a notebook cell that it relied on runs again.

A walk from the jitted function finds the user's code, and the globals, closure variables and
attributes which that code names. Each becomes a guard: a way to look, and what was seen.
"""

import contextlib
import functools
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from autograd_lab.base.location import is_user_file
from autograd_lab.engine import Tensor, TensorLike, TracedTensor
from autograd_lab.transforms.staging.mentions import Place, mentions

_PLAIN = (int, float, str, bytes, frozenset, np.generic)
_OPERATORS = ("add", "sub", "mul", "truediv", "pow", "matmul")
_CALLED_UNNAMED = {f"__{name}__" for name in ("call", "getitem", "getattr", "iter", "len", "neg")}
_CALLED_UNNAMED |= {f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")}
_LARGEST_CONTAINER = 1000
_MOST_OBJECTS = 50_000


class Guards:
    def __init__(self, roots: Iterable[Any], settings: Iterable[tuple[Any, str, Any]]) -> None:
        walk = _Walk(roots)
        self.leaked = walk.holds_stored_tracer()  # As after `self.w = self.w - step`.
        self.guards = walk.guards()
        self.guards += [(functools.partial(getattr, x, name), seen) for x, name, seen in settings]

    def hold(self) -> bool:
        try:
            for look, seen in self.guards:
                now = look()
                if now is not seen and not _equal(now, seen):
                    return False
        except (LookupError, AttributeError, ValueError):  # It has been deleted.
            return False
        return True


def _equal(now: Any, seen: Any) -> bool:
    if type(now) is not type(seen):
        return False
    if isinstance(seen, float | np.generic):
        return repr(now) == repr(seen)  # NaN equals itself here, and -0.0 is not 0.0.
    if type(seen) is tuple:
        return len(now) == len(seen) and all(map(_equal, now, seen))
    return now is seen or (isinstance(seen, _PLAIN) and now == seen)


def _is_users(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or module.__name__ == "__main__" or _is_users_module(module)


def _is_users_module(module: ModuleType) -> bool:
    return is_user_file(vars(module).get("__file__") or "<frozen")


def _is_ours(kind: type) -> bool:
    return any(base.__module__.startswith("autograd_lab.") for base in kind.__mro__)


def _slots(kind: type) -> set[str]:
    members = [item for base in kind.__mro__ for item in vars(base).items()]
    return {name for name, member in members if isinstance(member, MemberDescriptorType)}


class _Walk:
    """It guards what the user's code names. What only ours reads is left to `read_guarded`."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.queue = [(root, True) for root in roots]
        self.visited: dict[tuple[int, bool], Any] = {}
        self.found: list[tuple[Place, Callable[[], Any], Any]] = []
        self.attributes = set(_CALLED_UNNAMED)
        self.stored, self.filled = set[Place](), set[Place]()
        # For each object, a way to look up its attributes, and the names yet to guard.
        self.namespaces: list[tuple[Callable[[str], Any], set[str]]] = []
        while self.queue and len(self.visited) < _MOST_OBJECTS:
            value, guarded = self.queue.pop()
            if not isinstance(value, _PLAIN) and (id(value), guarded) not in self.visited:
                self.visited[id(value), guarded] = value
                self.visit(value, guarded)
            if not self.queue:
                self.follow_attributes()

    def guards(self) -> list[tuple[Callable[[], Any], Any]]:
        """All but those on the function's own bookkeeping, such as a count of its calls."""
        changed = self.with_items(self.stored | self.filled)
        return [
            (look, seen)
            for place, look, seen in self.found
            if place not in changed or not isinstance(seen, (*_PLAIN, Tensor, np.ndarray))
        ]

    def holds_stored_tracer(self) -> bool:
        stored = self.with_items(self.stored)
        values = [seen for place, _, seen in self.found if place in stored]
        values += [x for value in values if isinstance(value, tuple) for x in value]
        return any(isinstance(x, TracedTensor) and not x.level.running for x in values)

    def with_items(self, places: set[Place]) -> set[Place]:
        """These places, and the insides of the containers that they hold."""
        places = set(places)
        for place, _, seen in self.found:
            if place in places:
                places.add(("item", id(seen)))
        return places

    def guard(self, place: Place, look: Callable[..., Any], *arguments: Any) -> None:
        seen = look(*arguments)
        self.found.append((place, functools.partial(look, *arguments), seen))
        self.queue.append((seen, True))

    def search(self, values: Iterable[Any], guarded: bool = False) -> None:
        self.queue += [(value, guarded) for value in values]

    def visit(self, value: Any, guarded: bool) -> None:
        if isinstance(value, FunctionType):
            self.visit_function(value)
        elif isinstance(value, MethodType):
            self.search([value.__func__, value.__self__], guarded)
        elif isinstance(value, functools.partial):
            self.search([value.func, *value.args, *value.keywords.values()], guarded)
        elif isinstance(value, staticmethod | classmethod | property):
            self.search([value.fget if isinstance(value, property) else value.__func__])
        elif isinstance(value, np.ndarray):
            if guarded and not value.dtype.hasobject:
                self.guard(("item", id(value)), value.tobytes)
        elif isinstance(value, tuple | list | dict | set | deque):
            self.visit_container(value, guarded)
            if type(value).__module__ != "builtins":  # It may have methods and attributes too.
                self.visit_object(value, guarded)
        elif isinstance(value, ModuleType):
            if _is_users_module(value):
                self.namespaces.append((vars(value).get, set(vars(value))))
        elif isinstance(value, type):
            self.visit_class(value)
        elif not isinstance(value, TensorLike):
            self.visit_object(value, guarded)

    def visit_function(self, function: FunctionType) -> None:
        code, is_users = function.__code__, is_user_file(function.__code__.co_filename)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The cell is still empty.
                if is_users:
                    self.guard(("cell", name), getattr, cell, "cell_contents")
                else:
                    self.search([cell.cell_contents])
        if is_users:
            loaded, stored, filled = mentions(code)
            self.stored |= stored
            self.filled |= filled
            for kind, name in loaded:
                if kind == "global":
                    self.guard((kind, name), function.__globals__.get, name)
                elif kind == "attribute":
                    self.attributes.add(name)
            self.guard(("attribute", "__code__"), getattr, function, "__code__")  # %autoreload
            self.search([function.__defaults__, function.__kwdefaults__], guarded=True)

    def visit_container(self, container: Any, guarded: bool) -> None:
        if len(container) > _LARGEST_CONTAINER:
            return
        place = ("item", id(container))
        if guarded and isinstance(container, set):
            self.guard(place, frozenset, container)
        elif guarded and not isinstance(container, tuple):
            self.guard(place, len, container)
            for key in list(container) if isinstance(container, dict) else range(len(container)):
                self.guard(place, operator.getitem, container, key)
        else:
            self.search(container.values() if isinstance(container, dict) else container, guarded)

    def visit_class(self, kind: type) -> None:
        for base in filter(_is_users, kind.__mro__):
            self.namespaces.append((vars(base).get, set(vars(base))))
            if _is_ours(kind):  # Our code calls its methods, by names that the walk never reads.
                methods = [k for k, v in vars(base).items() if isinstance(v, FunctionType)]
                self.attributes |= set(methods) - {"__init__", "build"}

    def visit_object(self, value: Any, guarded: bool) -> None:
        kind = type(value)
        fields = vars(value) if kind.__dictoffset__ else {}
        if "__wrapped__" in fields:
            self.search([fields["__wrapped__"]], guarded=True)
            return
        if _is_ours(kind):
            self.search(list(fields.values()))
        if (
            (guarded and _is_ours(kind))
            or _is_users(kind)
            or kind is SimpleNamespace
            or kind.__name__ == "Namespace"
        ):
            # An attribute of the class may later be set on the object, and hide it.
            self.namespaces.append((fields.get, {*fields, *dir(kind)}))
            self.namespaces.append((lambda name: getattr(value, name, None), _slots(kind)))
            self.search([kind])

    def follow_attributes(self) -> None:
        for look, waiting in self.namespaces:
            for name in self.attributes & waiting:
                waiting.remove(name)
                self.guard(("attribute", name), look, name)

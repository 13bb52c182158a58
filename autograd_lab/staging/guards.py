"""Noticing that a trace is out of date, as when a notebook cell that it relied on runs again.

A walk from the jitted function finds the user's code, and the globals, closure variables and
attributes which that code names. Each becomes a guard: a way to look, and what was seen.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.core.location import is_user_file
from autograd_lab.core.tensor import Tensor, TensorLike

_PLAIN = (int, float, str, bytes, np.generic)
_LARGEST_CONTAINER = 1000
_MOST_OBJECTS = 50_000


class Guards:
    def __init__(self, roots: Iterable[Any], settings: Iterable[tuple[Any, str, Any]]) -> None:
        self.guards = _Walk(roots).guards()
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


class _Names(NamedTuple):
    globals: set[str]
    attributes: set[str]
    stored: set[str]  # With "[]" if the code assigns to an item.


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> _Names:
    names = _Names(set(), set(), set())
    for instruction in dis.get_instructions(code):
        kind = instruction.opname
        if kind in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.globals.add(instruction.argval)
        elif kind in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            names.attributes.add(instruction.argval)
        elif kind in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR"):
            names.stored.add(instruction.argval or "[]")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for mine, theirs in zip(names, _names_in(inner), strict=True):
                mine |= theirs
    return names


def _is_users(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or module.__name__ == "__main__" or _is_users_module(module)


def _is_users_module(module: ModuleType) -> bool:
    return is_user_file(vars(module).get("__file__") or "<frozen")


def _is_ours(kind: type) -> bool:
    return any(base.__module__.startswith("autograd_lab.") for base in kind.__mro__)


class _Walk:
    """It guards what the user's code names. What only ours reads is left to `read_setting`."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.queue = [(root, True) for root in roots]
        self.visited: dict[tuple[int, bool], Any] = {}
        self.found: list[tuple[str, Callable[[], Any], Any]] = []
        self.attributes, self.stored = {"__call__"}, set[str]()
        self.namespaces: list[tuple[Mapping[str, Any], set[str]]] = []  # With names yet to guard.
        while self.queue and len(self.visited) < _MOST_OBJECTS:
            value, guarded = self.queue.pop()
            if not isinstance(value, _PLAIN) and (id(value), guarded) not in self.visited:
                self.visited[id(value), guarded] = value
                self.visit(value, guarded)
            if not self.queue:
                self.follow_attributes()

    def guards(self) -> list[tuple[Callable[[], Any], Any]]:
        """All but those on the function's own bookkeeping, such as a count of its calls."""
        if self.attributes & {"append", "extend", "insert", "setdefault", "update", "pop"}:
            self.stored |= {"len", "[]"}
        if "[]" in self.stored:
            self.stored.add("len")
        return [
            (look, seen)
            for name, look, seen in self.found
            if name not in self.stored or not isinstance(seen, (*_PLAIN, Tensor, np.ndarray))
        ]

    def guard(self, name: str, look: Callable[..., Any], *arguments: Any) -> None:
        seen = look(*arguments)
        self.found.append((name, functools.partial(look, *arguments), seen))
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
                self.guard("contents", value.tobytes)
        elif isinstance(value, tuple | list | dict):
            self.visit_container(value, guarded)
        elif isinstance(value, ModuleType):
            if _is_users_module(value):
                self.namespaces.append((vars(value), set(vars(value))))
        elif isinstance(value, type):
            self.visit_class(value)
        elif not isinstance(value, TensorLike):
            self.visit_object(value, guarded)

    def visit_function(self, function: FunctionType) -> None:
        code, is_users = function.__code__, is_user_file(function.__code__.co_filename)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The cell is still empty.
                if is_users:
                    self.guard(name, getattr, cell, "cell_contents")
                else:
                    self.search([cell.cell_contents])
        if is_users:
            names = _names_in(code)
            self.attributes |= names.attributes
            self.stored |= names.stored
            for name in names.globals:
                self.guard(name, function.__globals__.get, name)
            self.search([function.__defaults__, function.__kwdefaults__], guarded=True)

    def visit_container(self, container: Any, guarded: bool) -> None:
        if len(container) > _LARGEST_CONTAINER:
            return
        if guarded and not isinstance(container, tuple):
            self.guard("len", len, container)
            for key in list(container) if isinstance(container, dict) else range(len(container)):
                self.guard("[]", operator.getitem, container, key)
        else:
            self.search(container.values() if isinstance(container, dict) else container, guarded)

    def visit_class(self, kind: type) -> None:
        for base in filter(_is_users, kind.__mro__):
            self.namespaces.append((vars(base), set(vars(base))))
            if _is_ours(kind):  # Our code calls its methods, by names that the walk never reads.
                methods = [k for k, v in vars(base).items() if isinstance(v, FunctionType)]
                self.attributes |= set(methods) - {"__init__", "build"}

    def visit_object(self, value: Any, guarded: bool) -> None:
        kind = type(value)
        if not hasattr(kind, "__dictoffset__") or not kind.__dictoffset__:
            return
        fields = vars(value)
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
            self.namespaces.append((fields, {*fields, *dir(kind)}))
            self.search([kind])

    def follow_attributes(self) -> None:
        for namespace, waiting in self.namespaces:
            for name in self.attributes & waiting:
                waiting.remove(name)
                self.guard(name, namespace.get, name)

"""All the Python state that a function can reach, as slots that can be looked at again.

The walk follows globals, closures, attributes and containers. It does not guess which attributes
the code reads, since `vars`, `getattr` and methods can read any. It only notes which it *names*.
"""

from __future__ import annotations

import dataclasses
import dis
import functools
import operator
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Container, Hashable, Iterable, Set
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.base.functions import cell_contents
from autograd_lab.base.location import is_user_file
from autograd_lab.dtypes import DType, Format, Spec
from autograd_lab.engine import Op, TensorLike

PLAIN = (bool, int, float, complex, str, bytes, frozenset, range, np.generic, np.dtype, type(None))
MISSING = object()
_NEVER_CHANGING = (*PLAIN, TensorLike, DType, Spec, Format, Op)  # A program reads Variables itself.

_READ_ANY_NAME = {"vars", "getattr", "__dict__", "asdict", "astuple", "attrgetter", "globals"}
_MOST_ITEMS = 1000  # A larger array or container is compared only if the code spells its name.
_MOST_SLOTS = 50_000
_MOST_UNNAMED = 1000

Place = tuple[int, Hashable]
"""The id of an object, and a name or key in it. The key None stands for its size."""


class Slot(NamedTuple):
    owner: object  # Held, so that its id stays its own.
    look: Callable[[], object]
    seen: object
    is_named: bool  # Whether code that can run spells out every name on the way to it.


def reachable_state(roots: Iterable[object]) -> dict[Place, Slot]:
    return _Walk(roots).slots


class _Walk:
    """First all that is named, which grows with each function that it meets. Then the rest."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.slots: dict[Place, Slot] = {}
        self.queue = deque(roots)
        self.visited: dict[int, object] = {}
        self.names: set[str] = set()
        self.waiting: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)
        self.only_by_name: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)
        self.libraries: list[ModuleType] = []
        self.is_named = True
        self.run(_MOST_SLOTS)
        self.is_named = False
        self.release(list(self.waiting))
        self.run(len(self.slots) + _MOST_UNNAMED)

    def run(self, most_slots: int) -> None:
        while self.queue and len(self.slots) < most_slots:
            value = self.queue.popleft()
            if type(value) in weakref.ProxyTypes:
                value = _behind(value)
            if not isinstance(value, _NEVER_CHANGING) and id(value) not in self.visited:
                self.visited[id(value)] = value
                self.visit(value)

    def watch(
        self, owner: object, key: Hashable, look: Callable[..., object], *args: object
    ) -> None:
        look = functools.partial(look, *args)
        self.slots[id(owner), key] = slot = Slot(owner, look, look(), self.is_named)
        self.queue.append(slot.seen)

    def watch_attribute(self, owner: object, name: str, *look: Any, named: bool = False) -> None:
        def watch() -> None:
            self.watch(owner, name, *look)
            if _is_large(value := self.queue[-1]) and name not in self.names:
                self.when_named(name, self.queue.append, self.queue.pop())
                self.watch(value, "length", len, value)

        is_implicit = name.startswith("__")  # Python itself calls these.
        if named or is_implicit or not self.is_named or self.names & {name, *_READ_ANY_NAME}:
            watch()
        else:
            self.waiting[name].append(watch)

    def when_named(self, name: str, action: Callable[..., None], *args: object) -> None:
        """For what is too costly to watch unless the user's code spells out its name."""
        if name in self.names:
            action(*args)
        else:
            self.only_by_name[name].append(functools.partial(action, *args))

    def release(self, names: Iterable[str]) -> None:
        for name in names:
            for watch in self.waiting.pop(name, ()):
                watch()

    def visit(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self.visit_function(value)
        elif isinstance(value, weakref.ref):
            self.queue.append(value())
        elif isinstance(value, MethodType):
            self.queue += [value.__func__, value.__self__]
        elif isinstance(value, functools.partial):
            self.queue += [value.func, value.args, value.keywords]
        elif isinstance(value, property | staticmethod | classmethod):
            self.queue.append(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, np.ndarray):
            if not value.dtype.hasobject and (self.is_named or not _is_large(value)):
                self.watch(value, None, value.tobytes)
        elif isinstance(value, ModuleType):
            if _is_users(value):
                self.visit_namespace(value, [name for name in vars(value) if name[:2] != "__"])
            elif self.is_named and not value.__name__.startswith(("autograd_lab", "numpy")):
                self.libraries.append(value)
                self.visit_library(value, self.names)
        elif isinstance(value, type):
            for kind in value.__mro__:
                if _is_users(sys.modules.get(kind.__module__)):
                    self.visit_namespace(kind, list(vars(kind)), _names_we_read(kind))
        else:
            if isinstance(value, tuple | list | dict | set | deque):
                self.visit_container(value)
            self.visit_object(value)

    def visit_function(self, function: FunctionType) -> None:
        is_users = is_user_file(function.__code__.co_filename)
        for cell in function.__closure__ or ():
            if is_users:
                self.watch(cell, "contents", cell_contents, cell)
            else:
                self.queue.append(cell_contents(cell))
        if not is_users:
            return
        used_globals, names = _names_in(function.__code__)
        if self.is_named:
            self.names |= names
            for library in self.libraries:
                self.visit_library(library, names)
            for action in [x for name in names for x in self.only_by_name.pop(name, ())]:
                action()
            self.release(list(self.waiting) if names & _READ_ANY_NAME else names)
        namespace = function.__globals__
        for name in list(namespace) if "globals" in names else used_globals:
            self.watch(namespace, name, namespace.get, name, MISSING)
        for name in "__code__", "__defaults__", "__kwdefaults__":  # %autoreload replaces them.
            self.watch(function, name, getattr, function, name)
        self.visit_namespace(function, list(vars(function)))

    def visit_library(self, module: ModuleType, names: set[str]) -> None:
        """Of an installed package only the data that the code names, such as `os.environ`."""
        fields = vars(module)
        for name in names & fields.keys():
            if not callable(fields[name]):
                self.watch(module, name, fields.get, name, MISSING)

    def visit_container(self, container: Any) -> None:
        if isinstance(container, tuple):
            self.queue += container[:_MOST_ITEMS]
            return
        self.watch(container, None, frozenset if isinstance(container, set) else len, container)
        if isinstance(container, set):
            return
        if not _is_large(container):
            look = dict.get if isinstance(container, dict) else operator.getitem
            for key in list(container) if isinstance(container, dict) else range(len(container)):
                self.watch(container, ("item", key), look, container, key)
        elif self.is_named:
            items = container.values() if isinstance(container, dict) else container
            self.watch(container, "items", _are_same_objects, items, list(items))

    def visit_namespace(
        self, owner: object, names: Iterable[str], read: Container[str] = ()
    ) -> None:
        fields = vars(owner)
        if not isinstance(owner, ModuleType):  # A new attribute may hide one of the class.
            self.watch(owner, None, len, fields)
        for name in names:
            self.watch_attribute(owner, name, fields.get, name, MISSING, named=name in read)

    def visit_object(self, value: object) -> None:
        kind = type(value)
        fields = vars(value) if kind.__dictoffset__ else {}
        read, is_users = _names_we_read(kind), _is_users(sys.modules.get(kind.__module__))
        if "__wrapped__" in fields:
            self.queue.append(fields["__wrapped__"])
            if not is_users:
                return
        if not (read or is_users or self.is_named or dataclasses.is_dataclass(value)):
            return  # Another library's object, which the code does not even name.
        if hasattr(kind, "to_numpy") and self.is_named:  # A table, or one of its columns.
            self.watch(value, None, _table_bytes, value)
            return
        if hasattr(kind, "__array__") and hasattr(kind, "_version"):  # PyTorch counts its changes.
            self.watch(value, None, getattr, value, "_version")
            return
        # One of our classes may list attributes that our own traced code never reads.
        ignored = {name for base in kind.__mro__ for name in vars(base).get("_unguarded", ())}
        for name in ignored & fields.keys():
            self.when_named(name, self.watch, value, name, fields.get, name, MISSING)
        if (read or callable(value)) and not all(map(_can_be_read, kind.__mro__)):
            read = fields.keys()  # Such as a layer from an installed package: it may read any.
        if kind.__dictoffset__:
            self.visit_namespace(value, [name for name in fields if name not in ignored], read)
        for base in kind.__mro__ if is_users else ():
            for name, member in vars(base).items():
                if isinstance(member, MemberDescriptorType):
                    self.watch_attribute(value, name, getattr, value, name, MISSING)
        self.queue.append(kind)


def _behind(proxy: Any) -> object:
    try:
        return proxy.__repr__.__self__
    except (ReferenceError, AttributeError):
        return None


def _is_large(value: object) -> bool:
    if isinstance(value, list | dict | set | deque):
        return len(value) > _MOST_ITEMS
    return isinstance(value, np.ndarray) and value.size > _MOST_ITEMS


def _are_same_objects(now: Iterable[object], seen: list[object]) -> bool:
    return all(map(operator.is_, now, seen))


def _table_bytes(table: Any) -> object:
    values = np.asarray(table.to_numpy())
    return repr(values.tolist()) if values.dtype.hasobject else values.tobytes()


def _is_users(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return True
    return is_user_file(vars(module).get("__file__") or "<frozen")


def _can_be_read(kind: type) -> bool:
    """Whether the walk knows which names the methods of `kind` spell out."""
    package = kind.__module__.partition(".")[0]
    is_known = package == "autograd_lab" or package in sys.stdlib_module_names
    return is_known or _is_users(sys.modules.get(kind.__module__))


def _names_we_read(kind: type) -> Set[str]:
    """The walk does not enter this package's code, which reads what its own classes define."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("autograd_lab.")]
    return _names_of(*ours) if ours else set()


@functools.cache
def _names_of(*kinds: type) -> Set[str]:
    members = {name: x for kind in kinds for name, x in vars(kind).items()}
    codes = [x.__code__ for kind in kinds for x in vars(kind).values() if hasattr(x, "__code__")]
    fields = [name for kind in kinds for name in vars(kind).get("__annotations__", ())]
    return {*members, *fields, *(name for code in codes for name in code.co_names)}


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[set[str], set[str]]:
    """The globals that `code` and the functions inside it use, and all the names that they read."""
    instructions = list(dis.get_instructions(code))
    used_globals = {x.argval for x in instructions if x.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")}
    names = {x.argval for x in instructions if x.opcode in dis.hasname and "STORE" not in x.opname}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner_globals, inner_names = _names_in(constant)
            used_globals, names = used_globals | inner_globals, names | inner_names
    return used_globals, names

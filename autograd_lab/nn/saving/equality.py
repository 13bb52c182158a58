"""Whether a value in a model and the one in its loaded copy amount to the same."""

from __future__ import annotations

import enum
import functools
import random as python_random
from collections.abc import Mapping
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from autograd_lab.base.config import is_ours
from autograd_lab.base.functions import cell_contents
from autograd_lab.base.location import PACKAGE_DIR
from autograd_lab.engine import Tensor, Variable
from autograd_lab.nn.config import is_named_tuple
from autograd_lab.nn.graph import Symbol
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.saving.changes import PARTS, has_settings, is_wrapper
from autograd_lab.precision.policy import Policy
from autograd_lab.random import Generator

_NEVER_SAVED = (np.random.Generator, np.random.RandomState, python_random.Random, Symbol)


def equal(value: Any, loaded: Any, copies: Mapping[int, object], depth: int = 24) -> bool:
    """`copies` has the loaded copy of each of the model's parts, by the part's id."""
    if value is loaded:
        return True
    if isinstance(value, PARTS) and id(value) in copies:
        return copies[id(value)] is loaded
    if isinstance(value, np.generic) or isinstance(loaded, np.generic):
        value, loaded = (x.item() if isinstance(x, np.generic) else x for x in (value, loaded))
    if kind_of(value) != kind_of(loaded):
        return False
    if isinstance(value, PARTS):  # One that no layer holds, so the file will not have its values.
        is_taken = any(loaded is other for other in copies.values())
        return not is_taken and equal(_numbers(value), _numbers(loaded), copies)
    if not depth or isinstance(value, _NEVER_SAVED):  # A value may hold itself.
        return True
    if isinstance(value, Tensor | np.ndarray):
        return _equal_arrays(value, loaded)
    if (ours := ingredients(value)) is not None:
        theirs = ingredients(loaded) or []
        pairs = zip(ours, theirs, strict=False)
        return len(ours) == len(theirs) and all(equal(a, b, copies, depth - 1) for a, b in pairs)
    try:
        return bool(value == loaded or (value != value and loaded != loaded))  # NaN is NaN here.
    except Exception:  # A table, say, which compares element by element.
        return hasattr(value, "equals") and bool(value.equals(loaded))


def kind_of(value: object) -> object:
    """Its class, but for differences that nobody can observe. A class that is defined inside a
    constructor is new each time, so only the name counts."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return "dtype"
    plain = (kind for kind in (list, Tensor, Variable) if isinstance(value, kind))
    return next(plain, type(value)).__qualname__


def _numbers(part: Layer | Variable | Generator) -> list[np.ndarray]:
    variables = part.weights if isinstance(part, Layer) else [part]
    return [np.asarray(each.array) for each in variables if isinstance(each, Variable)]


def _equal_arrays(value: Any, loaded: Any) -> bool:
    if isinstance(value, Tensor):
        return value.spec.matches(loaded.spec) and _equal_arrays(value.array, loaded.array)
    has_nan = value.dtype.kind == "f"
    return value.dtype == loaded.dtype and np.array_equal(value, loaded, equal_nan=has_nan)


def ingredients(value: Any) -> list[Any] | None:
    """What decides the behaviour of a value that `==` would judge by identity, or wrongly."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple):
        return [getattr(value, "_fields", None) if is_named_tuple(value) else None, *value]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        held = [cell_contents(cell) for name, cell in cells if name != "__class__"]
        if is_wrapper(value) and value.__code__.co_filename.startswith(PACKAGE_DIR):
            held = [vars(value)["__wrapped__"]]  # The rest is a transform's own bookkeeping.
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *held]
    if isinstance(value, CodeType):  # Without the line numbers: a cell may have been run again.
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, Policy | enum.Enum):
        return [repr(value)]
    if isinstance(value, type) and _has_own_code(value):
        body = {name: item for name, item in vars(value).items() if _is_written(name, item)}
        return [value.__name__, value.__bases__, body]
    if is_wrapper(value) or isinstance(value, classmethod | staticmethod):
        return [value.__wrapped__]
    if has_settings(value):
        return [type(value), {name: x for name, x in vars(value).items() if "_given" not in name}]
    return None


def _has_own_code(cls: type) -> bool:
    return not (is_ours(cls) or issubclass(cls, np.generic) or cls.__module__ == "builtins")


def _is_written(name: str, item: object) -> bool:
    """False of what Python adds to a class, such as its line number and its fields' getters."""
    is_added = name.startswith(("__", "_abc_")) or type(item).__name__ == "_tuplegetter"
    return isinstance(item, FunctionType) or not is_added

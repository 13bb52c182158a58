"""Finds what a layer holds, in its attributes and in the lists, tuples and dicts among them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Container, Iterator
from typing import Any, TypeVar

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.engine import Variable
from autograd_lab.nn.metrics import Metric
from autograd_lab.precision.staged import warn
from autograd_lab.random import Generator

T = TypeVar("T")


class Holder:
    """The base of `Layer`: something to look inside."""


def _with_warning(method: Function) -> Function:
    @functools.wraps(method)
    def warned(*args: Any, **kwargs: Any) -> Any:
        warn(
            "`model.layers` is a copy, so this changes the list and not the model. Use `add` and "
            "`pop` on a Sequential, set an attribute of your own class, or make a new model, as in "
            "nn.Model(model.input, model.layers[-2].output). For a list of your own to change, "
            "take list(model.layers)."
        )
        return method(*args, **kwargs)

    return warned


class LayerList(list[T]):
    """What `model.layers` gives. Whoever changes it most likely meant to change the model."""

    def __reduce__(self) -> tuple[type, tuple[tuple[T, ...]]]:
        return list, (tuple(self),)


for _name in (
    *("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse"),
    *("__setitem__", "__delitem__", "__iadd__", "__imul__"),
):
    setattr(LayerList, _name, _with_warning(getattr(list, _name)))

_HELD = (Variable, Holder, Generator, Metric)
_WORTH_A_LOOK = (*_HELD, list, tuple, dict, set, frozenset)
_PLAIN = {bool, int, float, str, type(None)}


def own_parts(holder: Holder) -> Iterator[tuple[str, Any]]:
    """Its Variables, layers, generators and metrics, each with a path such as "blocks/0"."""
    yield from vars(holder).get("_weights", {}).items()
    for name, value in list(vars(holder).items()):
        if name != "_weights" and _is_worth_a_look(value):
            yield from _inside(name.lstrip("_"), value, ())


def _is_worth_a_look(value: object) -> bool:
    return isinstance(value, _WORTH_A_LOOK) or (
        callable(value) and isinstance(inspect.unwrap(value), Holder)
    )


def _inside(path: str, value: Any, around: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, _HELD):
        yield path, value
    elif callable(value):  # Such as `al.remat(layer)`.
        yield path, inspect.unwrap(value)
    elif isinstance(value, set | frozenset):
        if any(isinstance(item, _HELD) for item in value):
            raise located(TypeError, f"`{path}` is a set, which has no order. Use a list.")
    elif id(value) not in around and not is_flat(value):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if _is_worth_a_look(item):
                yield from _inside(f"{path}/{key}", item, (*around, id(value)))


def is_flat(value: Any) -> bool:
    """Whether it is a container of only numbers and strings. This is quick for a vocabulary too."""
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, dict | list | tuple) and _PLAIN.issuperset(map(type, items))


def parts_of(holder: Holder, kind: type[T]) -> dict[str, T]:
    """All of a `kind` at any depth, once each, by path. A layer's own come before its layers'."""
    found: dict[str, Any] = {}
    seen = {id(holder)}

    def visit(prefix: str, holder: Holder) -> None:
        parts = sorted(own_parts(holder), key=lambda pair: isinstance(pair[1], Holder))
        for path, part in parts:
            if id(part) not in seen:
                seen.add(id(part))
                path = unused_name(prefix + path, found)
                found[path] = part
                if isinstance(part, Holder):
                    visit(f"{path}/", part)

    visit("", holder)
    return {path: part for path, part in found.items() if isinstance(part, kind)}


def unused_name(name: str, taken: Container[str]) -> str:
    candidate, count = name, 0
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate

"""Nested tuples, lists, dicts and named tuples, taken apart into leaves and put back together."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

PyTree: TypeAlias = Any
"""A leaf, or tuples, lists, dicts and named tuples of leaves, nested in any way."""


class Container:
    """A class of ours whose tensors count as leaves."""

    __slots__ = ()

    def _take_apart(self) -> tuple[Sequence[Any], Any]:
        """The children, and hashable details that `cls(*children, details)` takes back."""
        raise NotImplementedError


class Structure(NamedTuple):
    """A tree without its leaves. `kind` is None for a leaf. The value None has no leaves."""

    kind: Any
    details: Any = None
    children: tuple[Structure, ...] = ()

    def build(self, leaves: Iterable[Any]) -> PyTree:
        kind, leaves = self.kind, iter(leaves)
        if kind is None:
            return next(leaves)
        children = [
            next(leaves) if child is LEAF else child.build(leaves) for child in self.children
        ]
        if kind is tuple or kind is list:
            return kind(children)
        if issubclass(kind, dict):
            return kind(zip(self.details, children, strict=True))
        return kind(*children, self.details) if issubclass(kind, Container) else kind(*children)

    @property
    def leaf_count(self) -> int:
        return 1 if self.kind is None else sum(child.leaf_count for child in self.children)

    def __str__(self) -> str:
        if self.kind is not None and issubclass(self.kind, Container):
            return self.kind.__name__
        return repr(self.build([_Star()] * self.leaf_count))


class _Star:
    def __repr__(self) -> str:
        return "*"


LEAF = Structure(None)


def take_apart(tree: PyTree) -> tuple[Any, Any, Sequence[Any]]:
    if isinstance(tree, tuple):
        return (type(tree) if hasattr(tree, "_fields") else tuple), None, tree
    if isinstance(tree, list):
        return list, None, tree
    if isinstance(tree, dict):
        kind = OrderedDict if isinstance(tree, OrderedDict) else dict
        return kind, tuple(tree), list(tree.values())
    if isinstance(tree, Container):
        children, details = tree._take_apart()
        return type(tree), details, children
    return (type(None) if tree is None else None), None, ()


_BRANCHES = (tuple, list, dict, Container, type(None))


def flatten(tree: PyTree, leaf_type: type | None = None) -> tuple[list[Any], Structure]:
    """The leaves in order, and their structure. A `leaf_type` is not taken apart."""
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, leaf_type)


def _flatten(tree: PyTree, leaves: list[Any], leaf_type: type | None) -> Structure:
    if not isinstance(tree, _BRANCHES) or (leaf_type and isinstance(tree, leaf_type)):
        leaves.append(tree)
        return LEAF
    kind, details, children = take_apart(tree)
    return Structure(kind, details, tuple([_flatten(x, leaves, leaf_type) for x in children]))


def map_leaves(fn: Callable[[Any], Any], tree: PyTree) -> PyTree:
    if not isinstance(tree, _BRANCHES):
        return fn(tree)
    leaves, structure = flatten(tree)
    return structure.build([fn(leaf) for leaf in leaves])

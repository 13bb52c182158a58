"""Nested tuples, lists, dicts and named tuples, taken apart into leaves and put back together."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from autograd_lab.base.location import located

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

    def build(self, leaves: Iterable[Any]) -> Any:
        if self.kind is None:
            return next(iter(leaves))
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        kind = self.kind
        if kind is None:
            return next(leaves)
        children = [next(leaves) if c is LEAF else c._build(leaves) for c in self.children]
        if kind is tuple or kind is list:
            return kind(children)
        if kind is type(None):
            return None
        if issubclass(kind, dict):
            return kind(zip(self.details, children, strict=True))
        if issubclass(kind, Container):
            return kind(*children, self.details)
        return kind(*children)

    def leaves_of(self, tree: Any, what: str) -> list[Any]:
        """The parts of `tree` that stand where this structure has leaves."""
        if self.kind is None:
            return [tree]
        found: list[Any] = []
        if not self._match(tree, found):
            raise located(
                ValueError, f"{what} must have the structure {self}, but has {flatten(tree)[1]}."
            )
        return found

    def _match(self, tree: Any, found: list[Any]) -> bool:
        if self.kind is None:
            found.append(tree)
            return True
        kind, details, children = _take_apart(tree)
        if kind is None or len(children) != len(self.children):
            return False
        if issubclass(self.kind, dict):
            if not isinstance(tree, dict) or set(details) != set(self.details):
                return False
            children = [tree[key] for key in self.details]
        elif (kind, details) != (self.kind, self.details):
            both_sequences = issubclass(self.kind, tuple | list) and issubclass(kind, tuple | list)
            if not both_sequences:
                return False
        return all(s._match(c, found) for s, c in zip(self.children, children, strict=True))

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


def _take_apart(tree: Any) -> tuple[Any, Any, Sequence[Any]]:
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


def flatten(tree: Any, leaf_type: type | None = None) -> tuple[list[Any], Structure]:
    """The leaves in order, and their structure. A `leaf_type` is not taken apart."""
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, leaf_type)


def _flatten(tree: Any, leaves: list[Any], leaf_type: type | None) -> Structure:
    if not isinstance(tree, _BRANCHES) or (leaf_type and isinstance(tree, leaf_type)):
        leaves.append(tree)
        return LEAF
    kind, details, children = _take_apart(tree)
    return Structure(
        kind, details, tuple([_flatten(child, leaves, leaf_type) for child in children])
    )


def map_leaves(fn: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, _BRANCHES):
        return fn(tree)
    leaves, structure = flatten(tree)
    return structure.build([fn(leaf) for leaf in leaves])

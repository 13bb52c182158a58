"""Taking a tree apart along the structure of another, as a gradient along that of its value."""

from collections.abc import Callable
from typing import Any

from autograd_lab.base.location import located
from autograd_lab.base.tree import LEAF, Container, PyTree, Structure, flatten, take_apart


def tree_map(
    f: Callable[..., Any], tree: PyTree, *rest: PyTree, is_leaf: Callable[[Any], bool] | None = None
) -> PyTree:
    """`f` of each leaf of nested tuples, lists and dicts, in the same nest. None has no leaves.

    `f` also gets the matching part of each further tree: `tree_map(lambda w, g: w - g, ws, gs)`.
    What `is_leaf` is true of is not taken apart.
    """

    def structure_of(part: PyTree) -> Structure:
        kind, details, children = take_apart(part)
        # The indices of a sparse gradient are not for `f` to scale.
        if kind is None or isinstance(part, Container) or (is_leaf and is_leaf(part)):
            return LEAF
        return Structure(kind, details, tuple(map(structure_of, children)))

    structure = structure_of(tree)
    columns = [leaves_along(structure, each, "Each tree of tree_map") for each in (tree, *rest)]
    return structure.build([f(*leaves) for leaves in zip(*columns, strict=True)])


def leaves_along(structure: Structure, tree: PyTree, what: str) -> list[Any]:
    """The parts of `tree` that stand where `structure` has leaves. `what` names it in an error."""
    found: list[Any] = []
    if not _match(structure, tree, found):
        raise located(
            ValueError, f"{what} must have the structure {structure}, but has {flatten(tree)[1]}."
        )
    return found


def _match(structure: Structure, tree: PyTree, found: list[Any]) -> bool:
    if structure.kind is None:
        found.append(tree)
        return True
    kind, details, children = take_apart(tree)
    if kind is None or len(children) != len(structure.children):
        return False
    if issubclass(structure.kind, dict):
        if not isinstance(tree, dict) or set(details) != set(structure.details):
            return False
        children = [tree[key] for key in structure.details]
    elif (kind, details) != (structure.kind, structure.details):
        both_sequences = issubclass(structure.kind, tuple | list) and issubclass(kind, tuple | list)
        if not both_sequences:
            return False
    return all(_match(*pair, found) for pair in zip(structure.children, children, strict=True))


def leaf_names(structure: Structure, name: str) -> list[str]:
    """What Python would call each leaf of a tree named `name`, such as `args[0]['w']`."""
    if structure.kind is None:
        return [name]
    keys = structure.details if issubclass(structure.kind, dict) else range(len(structure.children))
    pairs = zip(keys, structure.children, strict=True)
    return [found for key, child in pairs for found in leaf_names(child, f"{name}[{key!r}]")]

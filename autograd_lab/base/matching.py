"""Taking a tree apart along the structure of another, as a gradient along that of its value."""

from typing import Any

from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, Structure, flatten, take_apart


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

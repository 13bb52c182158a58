"""Values that differ between replicas, and who a Variable belongs to."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from autograd_lab.base.location import located
from autograd_lab.base.settings import using
from autograd_lab.base.tree import Container, PyTree, Structure, flatten, map_leaves
from autograd_lab.engine import REPLICA, STRATEGY, Variable, eagerly


class PerReplica:
    """One value for each replica in this process. `run` hands each replica its own."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.values = tuple(values)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise located(
            TypeError,
            "This value differs between replicas, so it is not one tensor. Combine it with "
            "strategy.reduce() or strategy.gather(), or see each with strategy.local_results().",
        )

    __array__ = __float__ = __bool__ = numpy = item = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse

    def __repr__(self) -> str:
        return f"PerReplica({list(self.values)})"


def flatten_whole(tree: PyTree) -> tuple[list[Any], Structure]:
    """Like `flatten`, but None and a sparse gradient are leaves."""
    whole: Any = Container | None
    return flatten(tree, whole)


def select(tree: PyTree, place: int, count: int) -> PyTree:
    """`tree` as the replica at `place`, among the `count` in this process, sees it."""
    if not any(isinstance(leaf, PerReplica) for leaf in flatten(tree)[0]):
        return tree  # The very object, so that a list or a dict can collect results.

    def pick(leaf: Any) -> Any:
        if not isinstance(leaf, PerReplica):
            return leaf
        if len(leaf.values) != count:
            raise located(
                ValueError,
                f"A PerReplica needs one value for each of the {count} replicas in this process, "
                f"but has {len(leaf.values)}. strategy.split() makes one that fits.",
            )
        return leaf.values[place]

    return map_leaves(pick, tree)


def regroup(results: Sequence[PyTree]) -> PyTree:
    """The replicas' results as one nest with PerReplica leaves. A shared Variable stays one."""
    columns, structures = zip(*map(flatten_whole, results), strict=True)
    if any(structure != structures[0] for structure in structures):
        return PerReplica(results)

    def join(values: Sequence[PyTree]) -> Any:
        first = values[0]
        shared = first is None or (isinstance(first, Variable) and owner_of(first) is None)
        return first if shared and all(value is first for value in values) else PerReplica(values)

    return structures[0].build(map(join, zip(*columns, strict=True)))


def owner_of(variable: Variable) -> int | None:
    """The replica that made `variable` inside `run`, or None if all replicas share it."""
    return vars(variable).get("_owner")


def set_owner(variable: Variable, replica_id: int | None) -> None:
    vars(variable)["_owner"] = replica_id


def label_of(variable: Variable) -> str:
    """How replicas tell each other which Variable they mean."""
    fields = vars(variable)
    if "_label" not in fields:
        set_label(variable, None)
    return fields["_label"]


def set_label(variable: Variable, number: int | None) -> None:
    # The 3 in "dense_3/kernel" counts all of a process's layers, so it may differ between them.
    name = re.sub(r"_\d+/", "/", str(variable.name or "a Variable"))
    vars(variable)["_label"] = (
        f"{name} ({variable.spec}{f', number {number} in the scope' if number else ''})"
    )


def shared_state(value: PyTree, name: str) -> Variable:
    """A Variable for bookkeeping. Every replica starts it alike, so nothing needs to be sent."""
    with eagerly(), using({STRATEGY: None, REPLICA: None}):
        return Variable(value, name=name, trainable=False)

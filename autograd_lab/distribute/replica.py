"""What code sees inside `strategy.run`: its replica's number, and the collectives."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lab.base.arguments import one_of
from autograd_lab.base.location import located, user_location
from autograd_lab.base.tree import PyTree, map_leaves
from autograd_lab.distribute.rendezvous import Combine, Request
from autograd_lab.distribute.values import flatten_whole, label_of, owner_of
from autograd_lab.dtypes import Array
from autograd_lab.engine.assignment import describe
from autograd_lab.engine.context import REPLICA, STRATEGY, Assignments
from autograd_lab.engine.convert import as_float, as_tensor, placed, widen
from autograd_lab.engine.journal import remember, write
from autograd_lab.engine.op import JointRule, Op
from autograd_lab.engine.tensor import LEVEL, Tensor, bind, with_dtype
from autograd_lab.engine.traced import is_tracked
from autograd_lab.engine.variable import Variable
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.gathering import IndexedSlices, on_values
from autograd_lab.ops.shapes import batch_all


class ReplicaContext:
    """One replica. `get_replica_context()` gives the one on which the calling code runs.

    `replica_id_in_sync_group` counts from 0 up to `num_replicas_in_sync`. Every replica must
    call the methods, in the same order and with the same shapes.
    """

    def __init__(self, replica_id: int, count: int) -> None:
        self.replica_id_in_sync_group = replica_id
        self.num_replicas_in_sync = count

    def all_reduce(self, op: str, value: PyTree) -> PyTree:
        """The "sum", "mean", "max" or "min" of every replica's `value`, on every replica.

        `value` may be a nest of tensors, which travels as one message. Gradients flow through.
        """
        op = reduction_name(op)
        if op in ("max", "min"):
            extreme = getattr(reductions, op)
            return map_leaves(lambda stacked: extreme(stacked, 0), self.all_gather(value))
        leaves, structure = flatten_whole(value)
        if op == "sum":
            return structure.build(self._sums(leaves))
        # The sum of narrow floats may overflow where the mean does not.
        totals = self._sums(map_leaves(lambda x: widen(as_tensor(x)), leaves))
        return structure.build(map(self._mean, leaves, totals))

    def all_gather(self, value: PyTree) -> PyTree:
        """Every replica's `value`, stacked along a new first axis."""
        is_mine = np.arange(self.num_replicas_in_sync) == self.replica_id_in_sync_group
        leaves, structure = flatten_whole(value)
        tensors = [None if leaf is None else as_tensor(leaf) for leaf in leaves]
        rows = map_leaves(lambda x: where(is_mine.reshape(-1, *[1] * x.ndim), x, 0), tensors)
        return structure.build(
            None if x is None else with_dtype(stacked, x.spec.dtype)
            for x, stacked in zip(tensors, self._sums(rows), strict=True)
        )

    def _mean(self, part: PyTree, total: PyTree) -> PyTree:
        like = getattr(part, "values", part)
        count = self.num_replicas_in_sync
        return on_values(lambda x: with_dtype(x / count, as_float(like).spec.dtype), total)

    def _sums(self, leaves: list[Any]) -> list[Any]:
        """Sums each leaf that is not None over the replicas."""
        sums, dense, is_outermost = list(leaves), {}, LEVEL.value.parent is None
        for place, leaf in enumerate(leaves):
            # A graph needs its shapes in advance, and cannot know how many rows the others have.
            if isinstance(leaf, IndexedSlices) and is_outermost and not is_tracked(leaf.values):
                sums[place] = self._join_rows(leaf, place)
            elif leaf is not None:
                dense[place] = reductions.as_summable(leaf)
        if dense and self.num_replicas_in_sync > 1:
            totals = bind(ALL_REDUCE, *dense.values(), places=tuple(dense))
            dense = dict(zip(dense, totals, strict=True))
        return [dense.get(place, leaf) for place, leaf in enumerate(sums)]

    def _join_rows(self, sparse: IndexedSlices, place: int) -> IndexedSlices:
        dtype = sparse.values.spec.dtype
        action = f"all-reduces rows of {dtype.spec(sparse.shape)} as item {place}"
        parts = self._rendezvous(action, (sparse.values.array, sparse.indices.array), list)
        values, indices = (np.concatenate(column) for column in zip(*parts, strict=True))
        return IndexedSlices(Tensor(values, dtype.spec(values.shape)), indices, sparse.shape)

    def assign(self, assignments: Assignments) -> None:
        """The engine's hook for `Variable.assign`. For shared Variables it is a collective."""
        shared: list[tuple[Variable, Tensor]] = []
        own: list[tuple[Variable, Tensor]] = []
        for variable, tensor in assignments:
            owner = owner_of(variable)
            if owner not in (None, self.replica_id_in_sync_group):
                raise located(
                    RuntimeError,
                    f"Cannot assign to {describe(variable)}: replica {owner} made it inside `run`, "
                    "so it is that replica's own. To share it, make it under strategy.scope().",
                )
            (shared if owner is None else own).append((variable, tensor))
        if shared:
            shared.sort(key=lambda pair: pair[0].serial)
            remember(variable for variable, _ in shared)  # Another thread may assign for us.
            names = ", ".join([label_of(variable) for variable, _ in shared])
            difference = self._assign_if_equal(f"assigns to {names}", shared)
            if difference is not None:
                place, replica_id = difference
                raise located(
                    ValueError,
                    f"The replicas share {describe(shared[place][0])}, but replica 0 and replica "
                    f"{replica_id} assign different values to it. Nothing was assigned. Combine "
                    "the values with all_reduce first, and make Variables under strategy.scope() "
                    "so that they start equal.",
                )
        write(own)

    # How replicas reach each other. These bodies serve a replica that is alone.

    def _wait_for_all(self, request: Request, combine: Combine) -> Any:
        """Waits for all the replicas' requests, and returns `combine(their payloads)`."""
        return combine([request.payload])

    def _rendezvous(self, action: str, payload: Any, combine: Combine) -> Any:
        return self._wait_for_all(Request(action, payload, str(user_location() or "")), combine)

    def _add_up(self, action: str, arrays: list[Array]) -> list[Array]:
        return self._rendezvous(action, arrays, _add_columns)

    def _assign_if_equal(self, action: str, assignments: Assignments) -> tuple[int, int] | None:
        """Assigns, or returns the place of a value that differs and a replica on which it does."""
        return self._rendezvous(action, assignments, _assign_once)

    def __repr__(self) -> str:
        return f"<replica {self.replica_id_in_sync_group} of {self.num_replicas_in_sync}>"


def _add_columns(rows: list[list[Array]]) -> list[Array]:
    with np.errstate(all="ignore"):
        return [functools.reduce(np.add, column) for column in zip(*rows, strict=True)]


def _assign_once(proposals: list[Assignments]) -> tuple[int, int] | None:
    columns = list(zip(*proposals, strict=True))
    for place, column in enumerate(columns):
        if (replica_id := first_to_differ([tensor.array for _, tensor in column])) is not None:
            return place, replica_id
    # Replicas that each made their own model name different Variables in one column.
    write([(variable, column[0][1]) for column in columns for variable, _ in column])
    return None


def first_to_differ(values: Sequence[Array]) -> int | None:
    """The first replica whose numbers are not replica 0's. NaN counts as equal to NaN."""
    x = values[0]
    for replica_id, y in enumerate(values):
        if not (x is y or np.array_equal(x, y) or np.array_equal(x, y, equal_nan=True)):
            return replica_id
    return None


def reduction_name(op: str) -> str:
    return one_of("op", op.lower() if isinstance(op, str) else op, "sum", "mean", "max", "min")


def _run_all_reduce(*tensors: Tensor, places: tuple[int, ...]) -> list[Tensor]:
    replica = REPLICA.value
    if not isinstance(replica, ReplicaContext):
        raise located(
            RuntimeError,
            "all_reduce, and its gradient, need every replica. Call it inside strategy.run().",
        )
    specs = {place: str(x.spec) for x, place in zip(tensors, places, strict=True)}
    listed = ", ".join([specs.get(place, "nothing") for place in range(max(places) + 1)])
    totals = replica._add_up(f"all-reduces {listed}", [x.array for x in tensors])
    with np.errstate(all="ignore"):
        pairs = zip(tensors, totals, strict=True)
        return [placed(Tensor(x.spec.dtype.convert(total), x.spec), like=x) for x, total in pairs]


def _all_reduce_backward(
    gs: Sequence[Tensor | None], out: PyTree, inputs: PyTree, needed: Sequence[bool], places: object
) -> list[Tensor | None]:
    """Each input went into every replica's result, so it gets the sum of all their gradients."""
    wanted = {i: g for i, g in enumerate(gs) if g is not None and needed[i]}
    sums = bind(ALL_REDUCE, *wanted.values(), places=tuple(wanted)) if wanted else []
    found = dict(zip(wanted, sums, strict=True))
    return [found.get(i) for i in range(len(needed))]


ALL_REDUCE = Op(
    "all_reduce",
    None,
    lambda *specs, places: list(specs),
    joint_rule=JointRule(_all_reduce_backward),
    formulas=["all_reduce(g)"],
    batch=batch_all,
    family="linear",
    multiple=True,
    effect=True,
    run=_run_all_reduce,
)
"""Sums tensors over the replicas. `places` tell them apart where shapes alone would not."""

ALONE = ReplicaContext(0, 1)


def current_replica() -> ReplicaContext:
    """The replica that this thread runs. Outside `run` there is only one."""
    return REPLICA.value if isinstance(REPLICA.value, ReplicaContext) else ALONE


def get_replica_context() -> ReplicaContext | None:
    """The replica on which the calling code runs.

    Without a strategy that is replica 0 of 1. In a strategy's scope but outside `run` it is None.
    """
    return None if REPLICA.value is None and STRATEGY.value is not None else current_replica()

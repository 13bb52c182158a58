"""A training step kept for later: its function, its batch and its Variables' buffers.

Keeping one copies no weights, because an assignment swaps a buffer and never writes into it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.core.levels import Listener, Params, state, using
from autograd_lab.core.op import Op
from autograd_lab.core.tree import flatten, map_leaves
from autograd_lab.core.variable import READ, Variable
from autograd_lab.diagnosis.sandbox import nothing_changed
from autograd_lab.distribute.replica import ReplicaContext
from autograd_lab.distribute.values import PerReplica, select

MOST_BYTES = 2**27
"""What one widget may hold on to in saved steps."""


class SavedStep(NamedTuple):
    """`f(*args)`, with the Variables' `buffers` of that moment. `f` may hold a `batch` itself."""

    f: Callable[..., Any]
    args: Sequence[Any]
    buffers: Mapping[Variable, Any]
    batch: Any = ()

    @property
    def nbytes(self) -> int:
        arrays = [*self.buffers.values(), *flatten((*self.args, self.batch))[0]]
        return sum(getattr(array, "nbytes", 0) for array in arrays)

    def revisited(self) -> contextlib.AbstractContextManager[None]:
        """Inside this block, and on this thread only, the Variables read as they were."""
        return nothing_changed(self.buffers)


class _Reads(Listener):
    def __init__(self) -> None:
        self.variables: dict[int, Variable] = {}

    def record(self, op: Op, inputs: Sequence[Any], params: Params, output: Any) -> None:
        if op is READ:
            self.variables[inputs[0]._serial] = inputs[0]


def variables_read(f: Callable[..., Any], args: Sequence[Any]) -> list[Variable]:
    """Every Variable that `f(*args)` reads, the counters of its random numbers included."""
    reads = _Reads()
    with nothing_changed(), on_replica(args, 0) as shard:
        state.level.listen(reads)
        f(*shard)
    return list(reads.variables.values())


@contextlib.contextmanager
def on_replica(args: Sequence[Any], replica_id: int) -> Iterator[Sequence[Any]]:
    """If `args` differ between replicas, runs the block as one of them, and yields its part."""
    split = [leaf for leaf in flatten(tuple(args))[0] if isinstance(leaf, PerReplica)]
    if not split:
        yield args
        return
    count = len(split[0].values)
    place = min(replica_id, count - 1)  # Under MPI, a process has only its own part.
    with using(replica=ReplicaContext(place, count)):
        yield select(tuple(args), place, count)


def copied(args: Sequence[Any]) -> Sequence[Any]:
    """A loop may fill the same NumPy array again for its next batch."""
    return map_leaves(lambda x: x.copy() if isinstance(x, np.ndarray) else x, tuple(args))

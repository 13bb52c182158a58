"""A training step kept for later: its function, its batch and its Variables' buffers.

Keeping one copies no weights, because an assignment swaps a buffer and never writes into it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from autograd_lab.analysis.diagnosis.sandbox import Past, nothing_changed
from autograd_lab.analysis.diagnosis.subject import ModelLoss
from autograd_lab.base.functions import Function
from autograd_lab.base.settings import Setting, using
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.distribute import MirroredStrategy
from autograd_lab.distribute.values import PerReplica, select
from autograd_lab.dtypes import Array
from autograd_lab.engine import LEVEL, READ, Observer, Op, Params, Variable, observing
from autograd_lab.engine.context import AUTOCAST, OBSERVERS
from autograd_lab.ops.matmul import TENSOR_CORES

T = TypeVar("T")

MOST_BYTES = 2**27
"""What one widget may hold on to in saved steps."""


class SavedStep(NamedTuple):
    """`f(*args)`, with the Variables' `buffers` and the `settings` of that moment."""

    f: Function
    args: Sequence[PyTree]
    buffers: Mapping[Variable, Array]
    settings: Mapping[Setting[Any], object]

    @property
    def nbytes(self) -> int:
        batch = self.f.batch if isinstance(self.f, ModelLoss) else self.args
        arrays = [*self.buffers.values(), *flatten(_shards(batch))[0]]
        return sum(getattr(array, "nbytes", 0) for array in arrays)

    def revisit(self, work: Callable[[], T]) -> T:
        """Calls `work` with the Variables reading as they were, on this thread only."""
        with nothing_changed(self.buffers), using(self.settings):
            return work()


def product_settings() -> dict[Setting[Any], object]:
    """How products are computed now."""
    return {AUTOCAST: AUTOCAST.value, TENSOR_CORES: TENSOR_CORES.value}


def on_each_replica(fn: Callable[..., T], args: Sequence[PyTree]) -> list[T]:
    """Inside `revisit`: calls `fn(*args)`, on replicas if the `args` differ between them."""
    shards, past = _shards(args), LEVEL.value
    assert isinstance(past, Past)
    if len(shards) == 1:
        return [fn(*shards[0])]
    results: list[Any] = [None] * len(shards)

    def on_replica(place: int) -> None:
        level = Past(dict(past.buffers))
        level.listeners = OBSERVERS.value
        with LEVEL.using(level):
            results[place] = fn(*shards[place])

    MirroredStrategy(len(shards)).run(on_replica, (PerReplica(range(len(shards))),))
    return results


def _shards(args: Sequence[PyTree]) -> list[Sequence[PyTree]]:
    """The arguments as each replica gets them."""
    split = [leaf for leaf in flatten(tuple(args))[0] if isinstance(leaf, PerReplica)]
    count = len(split[0].values) if split else 1
    return [select(tuple(args), place, count) for place in range(count)]


def first_shard(args: Sequence[PyTree]) -> Sequence[PyTree]:
    return _shards(args)[0]


class _Reads(Observer):
    def __init__(self) -> None:
        self.variables: dict[int, Variable] = {}

    def record(self, op: Op, inputs: Sequence[Any], params: Params, outputs: object) -> None:
        if op is READ:
            self.variables[inputs[0].serial] = inputs[0]


def variables_read(f: Function, args: Sequence[PyTree]) -> list[Variable]:
    """Every Variable that `f(*args)` reads, the counters of its random numbers included."""
    reads = _Reads()
    with nothing_changed({}), observing(reads):
        on_each_replica(f, args)
    return list(reads.variables.values())


def copied(args: Sequence[PyTree]) -> Sequence[PyTree]:
    """A loop may fill the same NumPy array again for its next batch."""

    def copy(leaf: Any) -> Any:
        if isinstance(leaf, PerReplica):
            return PerReplica(copied(leaf.values))
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    return map_leaves(copy, tuple(args))

"""`Strategy`: how many replicas there are, and how work goes to them and comes back."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from autograd_lab.base.arguments import number_that
from autograd_lab.base.blocks import block
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.distribute.replica import current_replica, reduction_name
from autograd_lab.distribute.values import PerReplica, regroup, select, set_label, set_owner
from autograd_lab.engine.context import OBSERVERS, REPLICA, STRATEGY
from autograd_lab.engine.convert import as_tensor
from autograd_lab.engine.tensor import LEVEL, TensorLike
from autograd_lab.engine.traced import CannotStage
from autograd_lab.engine.variable import Variable
from autograd_lab.ops import reductions
from autograd_lab.ops.shapes import concatenate


class Strategy:
    """Runs a function on replicas. This base class has one, and is the default strategy.

    `num_replicas_in_sync` counts all the replicas, and `local_replica_ids` are the ones in this
    process.
    """

    num_replicas_in_sync = 1
    local_replica_ids = range(1)

    @property
    def is_chief(self) -> bool:
        """Whether this is the one process that should print and save."""
        return 0 in self.local_replica_ids

    @block
    def scope(self) -> Iterator[Self]:
        """Variables made in this block start equal on all replicas, and models train on all."""
        if STRATEGY.value not in (None, self):
            raise located(RuntimeError, "Another strategy's scope is open. Leave that one first.")
        with STRATEGY.using(None if self is _DEFAULT else self):
            yield self

    def run(
        self,
        fn: Function,
        args: Sequence[PyTree] = (),
        kwargs: Mapping[str, PyTree] | None = None,
    ) -> PyTree:
        """Calls `fn(*args, **kwargs)` on every replica, and returns `PerReplica` results.

        Each replica gets its own part of an argument that is a `PerReplica`. To compile the work,
        pass a jitted function.
        """
        if not callable(fn):
            raise located(
                TypeError,
                f"run() takes a function, not {type(fn).__name__}. Write run(step, args=(x,)).",
            )
        if not isinstance(args, tuple | list):
            raise located(
                TypeError, f"`args` must be a tuple, not {type(args).__name__}. Write args=(x,)."
            )
        count, calls = len(self.local_replica_ids), []
        for place in range(count):
            own_args = [select(arg, place, count) for arg in args]
            own_kwargs = {name: select(arg, place, count) for name, arg in (kwargs or {}).items()}
            calls.append(functools.partial(fn, *own_args, **own_kwargs))
        return self._run(calls)

    def local_results(self, value: PyTree) -> tuple[Any, ...]:
        """`value` as each replica in this process has it."""
        count = len(self.local_replica_ids)
        return tuple(select(value, place, count) for place in range(count))

    def reduce(self, op: str, value: PyTree, axis: int | None = None) -> PyTree:
        """The "sum", "mean", "max" or "min" of `value` over all replicas, and over `axis` if given.

        A mean over `axis` counts every element once, so shards of different sizes are fine.
        """
        op = reduction_name(op)
        if axis is not None:
            return map_leaves(lambda x: getattr(reductions, op)(x, axis), self.gather(value, axis))
        return self._agreed(lambda part: current_replica().all_reduce(op, part), value)

    def gather(self, value: PyTree, axis: int = 0) -> PyTree:
        """All the replicas' values, joined along `axis`. It undoes `split`."""

        def join(part: PyTree) -> Any:
            leaves, structure = flatten(map_leaves(as_tensor, part))
            parts = current_replica()._rendezvous(f"gathers {structure}", leaves, list)
            return structure.build(concatenate(column, axis) for column in zip(*parts, strict=True))

        return self._agreed(join, value)

    def split(self, batch: PyTree) -> PyTree:
        """Cuts each array in `batch` along axis 0 into one shard for each replica.

        The first shards are one row longer where the rows do not divide evenly.
        """
        lengths: set[int] = set()

        def cut(rows: Any) -> PerReplica:
            rows = rows if isinstance(rows, TensorLike) else np.asarray(rows)
            if not rows.ndim:
                raise located(
                    ValueError,
                    "split() cuts arrays along axis 0, but got a single number. Wrap a list of "
                    "numbers in np.array(), and pass what every replica needs straight to run().",
                )
            lengths.add(len(rows))
            if len(lengths) > 1:
                raise located(
                    ValueError,
                    f"The arrays of a batch must be equally long, but have {sorted(lengths)} rows.",
                )
            return PerReplica(rows[shard] for shard in self._shards(len(rows)))

        return map_leaves(cut, batch)

    def broadcast(self, value: PyTree) -> PyTree:
        """Replica 0's `value`, in every process."""
        return self.local_results(value)[0]

    def update(self, variable: Variable, fn: Function, args: Sequence[PyTree] = ()) -> PyTree:
        """Calls `fn(variable, *args)` once for each copy of `variable`, from outside `run`."""
        if REPLICA.value is not None:
            raise located(RuntimeError, "Call update() outside run(). Inside, just assign.")
        if any(isinstance(leaf, PerReplica) for leaf in flatten(tuple(args))[0]):
            raise located(
                ValueError,
                "update() must do the same to every copy of the Variable, but an argument differs "
                "between replicas. Combine it with strategy.reduce() first.",
            )
        return fn(variable, *args)

    def _run(self, calls: Sequence[Callable[[], PyTree]]) -> PyTree:
        return calls[0]()

    def _shards(self, rows: int) -> list[slice]:
        """Which of a batch's `rows` each replica in this process gets."""
        size, longer = divmod(rows, self.num_replicas_in_sync)
        starts = [i * size + min(i, longer) for i in range(self.num_replicas_in_sync + 1)]
        return [slice(starts[i], starts[i + 1]) for i in self.local_replica_ids]

    def _agreed(self, fn: Callable[[Any], Any], value: PyTree) -> Any:
        """The result of a function that gives the same on every replica."""
        return self.local_results(self.run(fn, (value,)))[0]

    def _adopt(self, variable: Variable) -> None:
        """The engine calls this for each Variable that is made in the scope."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # A copy of a model runs on the same replicas.

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_replicas={self.num_replicas_in_sync})"


class ReplicatedStrategy(Strategy):
    """What threads and MPI have in common: the function runs apart from its caller."""

    def __init__(self, timeout: float | None) -> None:
        if timeout is not None:
            timeout = number_that("timeout", timeout, lambda x: 0 < x < 1e9, "seconds or None")
        self.timeout = timeout
        self._running = False
        self._adopted = 0

    def _run(self, calls: Sequence[Callable[[], PyTree]]) -> PyTree:
        if REPLICA.value is not None:
            raise located(
                RuntimeError,
                "This code already runs on a replica, so it cannot call the strategy's run(), "
                "reduce() or gather(). Use get_replica_context().all_reduce() here.",
            )
        if LEVEL.value.parent is not None or set(LEVEL.value.listeners) - set(OBSERVERS.value):
            raise located(
                CannotStage if LEVEL.value.staged else RuntimeError,
                "A tape or a transform cannot follow values into the replicas. Move it inside the "
                "function that strategy.run() calls.",
            )
        with self.scope():
            try:
                self._running = True
                return regroup(self._run_replicas(calls))
            finally:
                self._running = False

    def _run_replicas(self, calls: Sequence[Callable[[], PyTree]]) -> list[PyTree]:
        raise NotImplementedError

    def _adopt(self, variable: Variable) -> None:
        if REPLICA.value is not None:
            set_owner(variable, REPLICA.value.replica_id_in_sync_group)
        elif not self._running:  # Every process makes them in the same order.
            self._adopted += 1
            set_label(variable, self._adopted)


_DEFAULT = Strategy()


def get_strategy() -> Strategy:
    """The strategy whose scope is open, or the default one, which has a single replica."""
    return STRATEGY.value or _DEFAULT

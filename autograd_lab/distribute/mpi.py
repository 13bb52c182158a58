"""`MPIStrategy`: one replica in each process, on one machine or on many."""

from __future__ import annotations

import contextlib
import hashlib
from typing import Any

import numpy as np

from autograd_lab import random
from autograd_lab.base.functions import Function
from autograd_lab.base.tree import PyTree
from autograd_lab.distribute.channel import open_channel
from autograd_lab.distribute.rendezvous import (
    RETURNED,
    Combine,
    ReplicaError,
    Request,
    blame,
    disagreement,
)
from autograd_lab.distribute.replica import ReplicaContext, first_to_differ
from autograd_lab.distribute.strategy import ReplicatedStrategy
from autograd_lab.dtypes import Array
from autograd_lab.engine import REPLICA, Assignments, Tensor, Variable
from autograd_lab.engine.journal import write


class MPIStrategy(ReplicatedStrategy):
    """Runs one replica in each process of `mpiexec -n 4 python train.py`.

    Every process runs the whole script, and keeps its own copy of each Variable. Making the
    strategy gives them all the first process's random state. A process that keeps the others
    waiting for more than `timeout` seconds is an error.
    """

    def __init__(self, timeout: float | None = 1800.0) -> None:
        super().__init__(timeout)
        self._replica = _ProcessReplica(self)
        rank = self._replica.replica_id_in_sync_group
        self.num_replicas_in_sync = self._replica.num_replicas_in_sync
        self.local_replica_ids = range(rank, rank + 1)
        self._copy_from_chief(random._default._state)

    def broadcast(self, value: PyTree) -> PyTree:
        """Replica 0's `value`, in every process. It may be anything that can be pickled."""
        return self._from_chief("broadcasts a value", super().broadcast(value))

    def _from_chief(self, action: str, value: PyTree) -> Any:
        sent = value if self.is_chief else None
        return self._replica._rendezvous(action, sent, lambda values: values[0])

    def _copy_from_chief(self, variable: Variable) -> None:
        variable.array = self._from_chief(f"makes a Variable ({variable.spec})", variable.array)

    def _adopt(self, variable: Variable) -> None:
        super()._adopt(variable)
        if REPLICA.value is None:
            self._copy_from_chief(variable)

    def _run_replicas(self, fn: Function, calls: list[tuple[PyTree, PyTree]]) -> list[Any]:
        replica, ((args, kwargs),) = self._replica, calls
        try:
            with REPLICA.using(replica):
                result = fn(*args, **kwargs)
        except BaseException as error:
            # Tell the others, unless they know already. Their reply is this same bad news.
            with contextlib.suppress(ReplicaError):
                replica._wait_for_all(Request.for_error(error), list)
            blame(error, replica.replica_id_in_sync_group)
            raise
        else:
            replica._wait_for_all(Request(RETURNED), list)
            return [result]
        finally:
            replica.failure = None


class _ProcessReplica(ReplicaContext):
    def __init__(self, strategy: MPIStrategy) -> None:
        self.strategy = strategy
        self.channel = open_channel()
        self.failure: str | None = None
        super().__init__(self.channel.rank, self.channel.size)

    def _wait_for_all(self, request: Request, combine: Combine) -> Any:
        # After a failed rendezvous the others have left the run, so nobody would come to another.
        if self.failure is not None:
            raise ReplicaError(self.failure)
        requests = self.channel.exchange(request, self.strategy.timeout)
        if problem := disagreement(requests):
            self.failure = problem if self.strategy._running else None
            raise ReplicaError(problem)
        return combine([request.payload for request in requests])

    def _add_up(self, action: str, arrays: list[Array]) -> list[Array]:
        return self._rendezvous(
            action, None, lambda _: self.channel.add_up(arrays, self.strategy.timeout)
        )

    def _assign_if_equal(self, action: str, assignments: Assignments) -> tuple[int, int] | None:
        prints = self._rendezvous(action, [fingerprint(x.array) for _, x in assignments], list)
        agreed = list(assignments)
        for place, column in enumerate(zip(*prints, strict=True)):
            if len(set(column)) > 1:  # They may differ only in the bits of a NaN or a zero.
                variable, tensor = agreed[place]
                values = self._rendezvous("compares values", tensor.array, list)
                if (replica_id := first_to_differ(values)) is not None:
                    return place, replica_id
                agreed[place] = variable, Tensor(values[0], tensor.spec)
        write(agreed)
        return None


_FOLD_WORDS = 1021
"""A prime, so that no row length of a weight lines up with the folds."""


def fingerprint(values: PyTree) -> bytes:
    """A few bytes that tell arrays apart, so that weights can be compared without being sent.

    A hash alone would take longer than the training step. Large arrays are first folded up by
    integer addition, an odd number of times so that flipped signs cannot cancel.
    """
    data = np.ravel(values).view(np.uint8)
    folds = (data.size // (8 * _FOLD_WORDS) - 1) | 1
    cut = max(folds, 0) * 8 * _FOLD_WORDS
    digest = hashlib.blake2b(data[cut:].data, digest_size=16)
    if cut:
        digest.update(data[:cut].view(np.uint64).reshape(folds, _FOLD_WORDS).sum(0).data)
    return digest.digest()

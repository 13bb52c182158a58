"""`MPIStrategy`: one replica in each process, on one machine or on many."""

import atexit
import contextlib
import functools
import hashlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from autograd_lab import random
from autograd_lab.base.blocks import block
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree
from autograd_lab.compiler.devices import gpu_of_replica
from autograd_lab.distribute.rendezvous import (
    EXITED,
    RAISED,
    RETURNED,
    Combine,
    ReplicaError,
    Request,
    blame,
    disagreement,
    too_late,
)
from autograd_lab.distribute.replica import ReplicaContext, first_to_differ
from autograd_lab.distribute.strategy import ReplicatedStrategy
from autograd_lab.dtypes import Array
from autograd_lab.engine import REPLICA, Tensor, Variable
from autograd_lab.engine.context import Assignments
from autograd_lab.engine.journal import write
from autograd_lab.engine.placement import DEVICE, moved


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

    @block
    def scope(self) -> Iterator[Self]:
        """As for any strategy. In a GPU's block, each process on a machine moves to its own."""
        channel = self._replica.channel
        device = gpu_of_replica(channel.local_rank, from_current=channel.size == 1)
        with DEVICE.using(device), super().scope():
            yield self

    def broadcast(self, value: PyTree) -> PyTree:
        """Replica 0's `value`, in every process. It may be anything that can be pickled."""
        return self._from_chief("broadcasts a value", super().broadcast(value))

    def _from_chief(self, action: str, value: PyTree) -> Any:
        sent = value if self.is_chief else None
        return self._replica._rendezvous(action, sent, lambda values: values[0])

    def _copy_from_chief(self, variable: Variable) -> None:
        array = self._from_chief(f"makes a Variable ({variable.spec})", variable.array)
        variable.array = moved(array, variable.spec, variable.device)

    def _adopt(self, variable: Variable) -> None:
        super()._adopt(variable)
        if REPLICA.value is None:
            self._copy_from_chief(variable)

    def _run_replicas(self, calls: Sequence[Callable[[], PyTree]]) -> list[PyTree]:
        replica = self._replica
        try:
            with REPLICA.using(replica):
                result = calls[0]()
        except BaseException as error:
            # Tell the others, unless they know already. Their reply is this same bad news.
            with contextlib.suppress(ReplicaError):
                replica._wait_for_all(Request(RAISED, f"{type(error).__name__}: {error}"), list)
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


def fingerprint(values: Array) -> bytes:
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


_SPIN_SECONDS = 0.002
"""Peers are usually this close behind. After that, sleeping leaves them the processor."""
_GRACE_SECONDS = 5.0
"""How long a process that has crashed lets the others finish, before it ends the job."""


class Channel:
    """This process's line to the others. It never waits without looking at the clock."""

    def __init__(self, mpi: Any) -> None:
        self.mpi = mpi
        self.world = mpi.COMM_WORLD.Dup()  # Our messages must not mix with the user's own.
        self.rank: int = self.world.Get_rank()
        self.size: int = self.world.Get_size()
        self.local_rank: int = self.world.Split_type(mpi.COMM_TYPE_SHARED).Get_rank()
        self.farewell: str | None = None  # Set once a peer has exited.
        self.out_of_step = False  # Set while an exchange is unfinished.
        self.deadline = math.inf  # Of the all-reduce that is under way.
        threading.Thread(target=self._watch_the_clock, name="MPI watchdog", daemon=True).start()
        atexit.register(self.close)

    def exchange(self, request: Request, timeout: float | None) -> list[Request]:
        """Sends `request` to every process, and returns all of theirs in order of rank."""
        if self.farewell is not None:
            raise ReplicaError(self.farewell)
        if self.out_of_step:
            raise ReplicaError("An earlier collective was never finished. Start the job again.")
        waiting = [rank for rank in range(self.size) if rank != self.rank]
        sends = [self.world.isend(request, rank) for rank in waiting]
        self.out_of_step = True
        requests = {self.rank: request}
        start = time.monotonic()
        while waiting or not self.mpi.Request.Testall(sends):
            for rank in waiting:
                if (message := self.world.improbe(rank)) is not None:
                    requests[rank] = message.recv()
            waiting = [rank for rank in waiting if rank not in requests]
            waited = time.monotonic() - start
            if timeout is not None and waited > timeout and waiting:
                raise too_late(waiting, timeout)
            if waited > _SPIN_SECONDS and waiting:
                time.sleep(min(waited / 50, 0.01))
        self.out_of_step = False
        for rank, other in requests.items():
            if other.action == EXITED and request.action != EXITED:
                self.farewell = f"Stopped, because replica {rank} has exited{other.payload}"
                raise ReplicaError(self.farewell)
        return [requests[rank] for rank in range(self.size)]

    def add_up(self, arrays: list[Array], timeout: float | None) -> list[Array]:
        """Sums the arrays over all processes, in one all-reduce for each dtype."""
        totals: dict[int, Array] = {}
        self.out_of_step = True
        for dtype in dict.fromkeys(array.dtype for array in arrays):
            group = {i: array for i, array in enumerate(arrays) if array.dtype == dtype}
            buffer = np.concatenate([np.ravel(array) for array in group.values()])
            try:
                self.deadline = time.monotonic() + (timeout or math.inf)
                self.world.Allreduce(self.mpi.IN_PLACE, buffer)
            finally:
                self.deadline = math.inf
            start = 0
            for i, array in group.items():
                totals[i] = buffer[start : start + array.size].reshape(array.shape)[()]
                start += array.size
        self.out_of_step = False
        return [totals[i] for i in range(len(arrays))]

    def _watch_the_clock(self) -> None:
        """An all-reduce cannot be interrupted, and one that can be polled is far slower."""
        while time.monotonic() < self.deadline:
            time.sleep(1)
        self._end_job(f"replica {self.rank} waited in an all-reduce for longer than the `timeout`.")

    def _end_job(self, reason: str) -> None:
        print(f"Ending the job, because {reason}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        if threading.current_thread() is threading.main_thread():
            self.world.Abort(1)
        os._exit(1)  # Not every MPI library may be called from two threads. mpiexec ends the rest.

    def close(self) -> None:
        """Tells the others that this process is leaving, so that none waits for it in vain."""
        if self.mpi.Is_finalized() or self.farewell is not None:
            return
        crash = getattr(sys, "last_value", None)
        reason = "." if crash is None else f" with {type(crash).__name__}: {crash}"
        try:
            self.exchange(Request(EXITED, reason), None if crash is None else _GRACE_SECONDS)
        except (ReplicaError, KeyboardInterrupt):
            self._end_job(f"replica {self.rank} exited{reason}")


@functools.cache
def open_channel() -> Channel:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # Without an MPI library it is a RuntimeError.
        raise located(
            ImportError,
            "MPIStrategy needs mpi4py and an MPI library. Install them with `pip install mpi4py "
            "mpich`, or use MirroredStrategy, which needs neither.",
        ) from error
    return Channel(MPI)

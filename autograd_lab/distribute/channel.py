"""This process's line to the other MPI processes. It never waits without looking at the clock."""

from __future__ import annotations

import atexit
import functools
import math
import os
import sys
import threading
import time
from typing import Any

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.distribute.rendezvous import EXITED, ReplicaError, Request, too_late
from autograd_lab.dtypes import Array

_SPIN_SECONDS = 0.002
"""Peers are usually this close behind. After that, sleeping leaves them the processor."""
_GRACE_SECONDS = 5.0
"""How long a process that has crashed lets the others finish, before it ends the job."""


class Channel:
    def __init__(self, mpi: Any) -> None:
        self.mpi = mpi
        self.world = mpi.COMM_WORLD.Dup()  # Our messages must not mix with the user's own.
        self.rank: int = self.world.Get_rank()
        self.size: int = self.world.Get_size()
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
        totals: dict[int, Any] = {}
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

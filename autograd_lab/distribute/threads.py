"""`MirroredStrategy`: replicas as threads that take turns.

Only one replica runs at a time, up to its next collective. When all have arrived, the calling
thread serves them, and the next round begins. So output comes in a fixed order, and user code
needs no locks.
"""

from __future__ import annotations

import contextvars
import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab.base.arguments import whole_number
from autograd_lab.base.installed import HAS_THREADS
from autograd_lab.base.location import located
from autograd_lab.base.settings import SETTINGS, using
from autograd_lab.base.tree import PyTree
from autograd_lab.compiler.devices import gpu_of_replica
from autograd_lab.distribute.rendezvous import (
    RETURNED,
    Combine,
    ReplicaError,
    Request,
    blame,
    disagreement,
    too_late,
)
from autograd_lab.distribute.replica import ReplicaContext
from autograd_lab.distribute.strategy import ReplicatedStrategy
from autograd_lab.engine import LEVEL, OBSERVERS, REPLICA
from autograd_lab.engine.placement import DEVICE
from autograd_lab.engine.tensor import Level

_GRACE_SECONDS = 2.0
"""How long a replica that has been told to stop may take to unwind."""


class MirroredStrategy(ReplicatedStrategy):
    """Runs `num_replicas` replicas as threads of this process, on one copy of each Variable.

    The threads take turns, so this shows and tests what a cluster does but is no faster than one
    replica. With a `timeout`, a replica that works longer than that many seconds without a
    collective is an error.
    """

    def __init__(self, num_replicas: int = 2, timeout: float | None = None) -> None:
        if not HAS_THREADS:
            raise located(
                RuntimeError,
                "MirroredStrategy runs its replicas as threads, and Python has none in a web page "
                "(Pyodide). Leave the strategy out, or run this in an installed Python.",
            )
        super().__init__(timeout)
        count = self.num_replicas_in_sync = whole_number("num_replicas", num_replicas, 1, 256)
        self.local_replica_ids = range(count)
        # They last from run to run, because `jit` keeps a trace for each of them.
        self._replicas = [_ThreadReplica(i, count) for i in range(count)]

    def _run_replicas(self, calls: Sequence[Callable[[], PyTree]]) -> list[PyTree]:
        threads = list(map(_ReplicaThread, self._replicas, calls))
        try:
            while self._play_round(threads):
                pass
        finally:
            for thread in threads:
                thread.stop()
        return [thread.result for thread in threads]

    def _play_round(self, threads: list[_ReplicaThread]) -> bool:
        """Lets each replica run to its next collective, and serves it. False once all return."""
        for replica_id, thread in enumerate(threads):
            if not thread.take_turn(self.timeout):
                raise too_late([replica_id], self.timeout)
            if thread.error is not None:
                blame(thread.error, replica_id)
                raise thread.error
        requests = [thread.request for thread in threads]
        if problem := disagreement(requests):
            raise ReplicaError(problem)
        if requests[0].action == RETURNED:
            return False
        answer = threads[0].combine([request.payload for request in requests])
        for thread in threads:
            thread.answer = answer
        return True


class _Stopped(BaseException):
    """Unwinds a replica whose run is over. `except Exception` in user code lets it through."""


class _ReplicaThread(threading.Thread):
    def __init__(self, replica: ReplicaContext, work: Callable[[], Any]) -> None:
        super().__init__(name=f"replica {replica.replica_id_in_sync_group}", daemon=True)
        level = Level()
        level.listeners = OBSERVERS.value
        inherited = {each: each.value for each in SETTINGS}
        device = gpu_of_replica(replica.replica_id_in_sync_group, from_current=True)
        self.settings = using({**inherited, LEVEL: level, REPLICA: replica, DEVICE: device})
        self.context, self.work = contextvars.copy_context(), work
        self.resumed, self.paused = threading.Semaphore(0), threading.Semaphore(0)
        self.busy = self.stopping = False
        self.request = Request(RETURNED)
        self.combine: Combine = list
        self.answer = self.result = None
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            with self.settings:
                self.result = self.context.run(self.work)
        except BaseException as error:
            self.error = error
        self.request = Request(RETURNED)
        self.busy = False
        self.paused.release()

    def wait_for_all(self, request: Request, combine: Combine) -> Any:
        if not self.stopping:
            self.request, self.combine = request, combine
            self.busy = False
            self.paused.release()
            self.resumed.acquire()
        if self.stopping:
            raise _Stopped
        return self.answer

    # The calling thread's side.

    def take_turn(self, timeout: float | None) -> bool:
        self.busy = True
        if self.ident is None:
            self.start()
        else:
            self.resumed.release()
        return self.paused.acquire(timeout=timeout)

    def stop(self) -> None:
        """From now on this replica can assign to no shared Variable: nobody would serve it."""
        if not self.is_alive():
            return
        self.stopping = True
        if self.busy:  # Ctrl-C reaches only the main thread, so pass it on.
            thread_id, exception = ctypes.c_ulong(self.ident or 0), ctypes.py_object(_Stopped)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, exception)
        self.resumed.release()
        self.join(_GRACE_SECONDS)


class _ThreadReplica(ReplicaContext):
    def _wait_for_all(self, request: Request, combine: Combine) -> Any:
        thread = threading.current_thread()
        if not isinstance(thread, _ReplicaThread):
            raise located(RuntimeError, "A collective needs every replica. Call it inside run().")
        return thread.wait_for_all(request, combine)

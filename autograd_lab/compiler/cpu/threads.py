"""A team of threads that lives in machine code, so that sharing a task needs no Python.

`main` calls `share` with a function and a number of parts. Each thread is dealt a run of them, and
when that is done it takes from the others' runs. So the caller never waits for a thread that has
not begun: on a busy machine it does all the parts itself. A thread with nothing to do spins for a
moment, since the next task is usually near, and then sleeps.

They sleep on locks from Python's C interface, which exist on every system and need no GIL.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Iterator

import numpy as np
from llvmlite import binding as llvm

from autograd_lab.base import cores
from autograd_lab.compiler.cpu import machine, processor
from autograd_lab.compiler.cpu.assembly import INT64, Code, Kernel, Value

_MOST_THREADS = 16
_SPINS = 4096  # About a tenth of a millisecond.

# The team's memory is a table of integers, with a row for each thread. The caller is thread 0.
_LEFT = 0  # How many parts of this thread's run nobody has taken.
_END = 1  # Where that run ends.
_ASLEEP = 2
_BELL = 3  # The lock that it sleeps on.
_ROW = 16  # So long that no two rows share a cache line.
# One more row is for the task at hand.
_TAKEN = 0  # Whether some caller has the team.
_UNFINISHED = 1  # The parts that are not done, and one more until the caller stops spinning.
_TASK = 2, 3, 4  # The function, and its first two arguments.


def count() -> int:
    return min(cores.available(), _MOST_THREADS)


def _python(name: str, *arguments: type) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, *arguments)((name, ctypes.pythonapi))


_new_lock = _python("PyThread_allocate_lock")
_acquire = _python("PyThread_acquire_lock", ctypes.c_void_p, ctypes.c_int)
_release = _python("PyThread_release_lock", ctypes.c_void_p)
_start_thread = _python("PyThread_start_new_thread", ctypes.c_void_p, ctypes.c_void_p)


class Team:
    def __init__(self, size: int) -> None:
        self.size = size
        self._table = np.zeros((size + 1, _ROW), np.int64)
        writer = functools.partial(_Writer, size, self._table.ctypes.data)
        functions = {writer().share(): "share", writer().serve(): "serve"}
        self._code = machine.compile_kernels(functions, processor.current(), careful=False)
        self.share, self._serve = [self._code[kernel].address for kernel in functions]
        # The threads never end, so not even Python's exit may free their code or their table.
        _python("Py_IncRef", ctypes.py_object)(self)
        self._reset()
        if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._table[:] = 0
        for row in self._table[:-1]:
            row[_BELL] = bell = _new_lock()
            _acquire(bell, 0)
        self._missing = list(range(1, self.size))

    def start(self) -> None:
        """Starts the threads that are missing. If the system refuses one, others do its parts."""
        while self._missing:
            with contextlib.suppress(IndexError):  # Another caller has just taken the last.
                _start_thread(self._serve, self._missing.pop())


team = functools.cache(Team)


class _Writer:
    """Writes one of a team's two functions."""

    def __init__(self, size: int, table: int) -> None:
        self.size, self.table = size, f"inttoptr (i64 {table} to ptr)"
        self.code = Code(processor.current())
        self.caller, self.task = self.code.constant(0, INT64), self.code.constant(size, INT64)

    def share(self) -> Kernel:
        """Returns when `function(arrays, workspace, thread, part)` has run for every part."""
        code, caller = self.code, self.caller
        names = "%function", "%arrays", "%workspace"
        task = [code.value(f"ptrtoint ptr {name} to i64", INT64) for name in names]
        parts = code.parameter("%parts")
        with self.when(self.change("xchg", self.task, _TAKEN, 1).differs(0)):
            self.each(parts, lambda part: self.call(task, caller, part))
            code.do("ret void")
            code.label(code.fresh("unreached"))
        for field, x in zip(_TASK, task, strict=True):
            self.write(self.task, field, x)
        self.write(self.task, _UNFINISHED, parts + 1)
        threads = parts.intrinsic("smin", self.size)

        def deal(thread: Value) -> None:
            start, end = parts * thread / threads, parts * (thread + 1) / threads
            self.write(thread, _END, end)
            self.change("xchg", thread, _LEFT, end - start)
            with self.when(self.change("xchg", thread, _ASLEEP, 0).differs(0)):
                self.ring(thread)

        self.each(threads, deal)
        self.take_parts(caller)
        self.spin_until(lambda: self.read(self.task, _UNFINISHED).equals(1))
        with self.when(self.change("sub", self.task, _UNFINISHED, 1) > 1):
            self.sleep(caller)
        self.write(self.task, _TAKEN, 0)
        return code.kernel([*[f"ptr {name}" for name in names], str(parts)])

    def serve(self) -> Kernel:
        """The whole life of a thread."""
        thread = self.code.parameter("%thread")
        with self.forever():
            self.spin_until(lambda: self.read(thread, _LEFT) > 0)
            with self.when(self.read(thread, _LEFT) <= 0):
                # If a task comes just now, this thread sleeps through it. The next one wakes it.
                self.write(thread, _ASLEEP, 1)
                self.sleep(thread)
            self.take_parts(thread)
        return self.code.kernel([str(thread)])

    def take_parts(self, thread: Value) -> None:
        def take_from(turn: Value) -> None:
            owner = (thread + turn) % self.size
            with self.forever() as leave_if:
                left = self.change("sub", owner, _LEFT, 1)
                leave_if(left <= 0)
                # Only now is it safe to read the task: it cannot end without this part.
                task = [self.read(self.task, field) for field in _TASK]
                self.call(task, thread, self.read(owner, _END) - left)
                with self.when(self.change("sub", self.task, _UNFINISHED, 1).equals(1)):
                    self.ring(self.caller)

        self.each(self.size, take_from)

    # Calls.

    def call(self, task: list[Value], thread: Value, part: Value) -> None:
        function, arrays, workspace = [self.code.named(f"inttoptr {x} to ptr") for x in task]
        self.code.do(f"call void {function}(ptr {arrays}, ptr {workspace}, {thread}, {part})")

    def sleep(self, thread: Value) -> None:
        self.code.do(f"call i32 {_pointer(_acquire)}({self.read(thread, _BELL)}, i32 1)")

    def ring(self, thread: Value) -> None:
        self.code.do(f"call void {_pointer(_release)}({self.read(thread, _BELL)})")

    # The table. Whoever reads a value also sees all that its writer had done before.

    def place(self, row: Value, field: int) -> str:
        return self.code.address(self.table, INT64, row * _ROW + field)

    def read(self, row: Value, field: int) -> Value:
        place = self.place(row, field)
        return self.code.value(f"load atomic i64, ptr {place} acquire, align 8", INT64)

    def write(self, row: Value, field: int, x: Value | int) -> None:
        self.code.do(f"store atomic {row.like(x)}, ptr {self.place(row, field)} release, align 8")

    def change(self, how: str, row: Value, field: int, x: Value | int) -> Value:
        """In one indivisible step. It gives the old value."""
        place = self.place(row, field)
        return self.code.value(f"atomicrmw {how} ptr {place}, {row.like(x)} acq_rel", INT64)

    # Control flow.

    def each(self, stop: Value | int, body: Callable[[Value], None]) -> None:
        def turn(index: Value, _: list[Value]) -> list[Value]:
            body(index)
            return []

        self.code.repeat((0, stop, 1), turn)

    def spin_until(self, ready: Callable[[], Value]) -> None:
        code, after = self.code, self.code.fresh("spun")

        def look(_: Value) -> None:
            self.jump_if(ready(), after)
            if llvm.get_process_triple().startswith("x86"):  # Yields to a core's other thread.
                code.declarations.add("declare void @llvm.x86.sse2.pause()")
                code.do("call void @llvm.x86.sse2.pause()")

        self.each(_SPINS, look)
        code.do(f"br label %{after}")
        code.label(after)

    def jump_if(self, condition: Value, label: str) -> None:
        otherwise = self.code.fresh("on")
        self.code.do(f"br {condition}, label %{label}, label %{otherwise}")
        self.code.label(otherwise)

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        after = self.code.fresh("after")
        self.jump_if(~condition, after)
        yield
        self.code.do(f"br label %{after}")
        self.code.label(after)

    @contextlib.contextmanager
    def forever(self) -> Iterator[Callable[[Value], None]]:
        top, after = self.code.fresh("again"), self.code.fresh("after")
        self.code.do(f"br label %{top}")
        self.code.label(top)
        yield lambda condition: self.jump_if(condition, after)
        self.code.do(f"br label %{top}")
        self.code.label(after)


def _pointer(function: Callable[..., int]) -> str:
    address = ctypes.cast(function, ctypes.c_void_p).value  # type: ignore[arg-type]
    return f"inttoptr (i64 {address} to ptr)"

"""Splits a long loop among threads. Machine code runs without the GIL, so they run at once."""

import ctypes
import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from autograd_lab.base import cores
from autograd_lab.compiler.cpu import effort
from autograd_lab.compiler.cpu.assembly import Launch
from autograd_lab.compiler.cpu.machine import Function
from autograd_lab.compiler.loops.tasks import Loop
from autograd_lab.dtypes import Array

_MOST_THREADS = 8
_GRAIN = 64  # On an axis that goes by vectors, no part may begin or end in the middle of one.


def count() -> int:
    return min(cores.available(), _MOST_THREADS)


def worth_sharing(loop: Loop) -> bool:
    if loop.alone or effort.work(loop) < effort.SHARED_FROM:
        return False
    # Each result must come from one thread, which also makes it the same for any number of them.
    return all(any(s.target.strides[:1]) for s in loop.statements) and count() > 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """By process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(_MOST_THREADS - 1, "autograd_lab")


def shared(function: Function, call: Launch) -> Callable[..., None]:
    """A loop's kernel as a function of arrays, whose first axis the threads divide."""
    types = [
        np.ctypeslib.as_ctypes_type(x.dtype) if x.buffer.kind == "number" else ctypes.c_void_p
        for x in call.views
    ]
    kernel = ctypes.CFUNCTYPE(None, *types, ctypes.c_int64, ctypes.c_int64)(function.address)
    length = call.lengths[1]
    grain, threads = 1 if length < call.views[0].size else _GRAIN, count()
    starts = {length // grain * i // threads * grain for i in range(threads)}
    edges = [*sorted(starts), length]

    def run(*arrays: Array) -> None:
        operands = [x.ctypes.data if isinstance(x, np.ndarray) else x.item() for x in arrays]
        first, *others = [(*operands, *span) for span in itertools.pairwise(edges)]
        needed = function, arrays  # Even if Ctrl-C ends this call before the threads.
        futures = [_pool(os.getpid()).submit(_part, kernel, part, needed) for part in others]
        kernel(*first)
        for part, future in zip(others, futures, strict=True):
            if future.cancel():  # No thread has got to it yet: the cores are busy.
                kernel(*part)
            else:
                future.result()

    return run


def _part(kernel: Callable[..., None], arguments: tuple[int, ...], keep_alive: object) -> None:
    kernel(*arguments)

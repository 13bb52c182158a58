"""How many threads a job should get.

Threads wait for each other. On a busy or rationed machine one of them is often not running, and a
short job then takes many times as long as it would alone. The number never follows the load, since
BLAS rounds differently with another, and a seeded run must give the same bits every time.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from autograd_lab.base.installed import has

Result = TypeVar("Result")

BLAS_SHARES_FROM = 2**18
"""Multiplications. OpenBLAS keeps a smaller product on one thread by itself."""
_FOR_EACH_THREAD = 2**25  # About a millisecond.
_limiting = threading.Lock()


def available() -> int:
    """The cores that this process may use, unless OMP_NUM_THREADS asks for fewer."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(min(cores, quota(), int(wanted) if wanted.isdecimal() else cores)))


@functools.cache
def quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that Linux grants: on Binder far fewer than the machine has."""
    least = float("inf")
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        for each in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / controllers / each.relative_to("/")
            files = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"  # Of cgroups 2, and of 1.
            words = " ".join([_read(folder / name) for name in files]).split()
            if words and words[0].isdecimal():  # No limit is "max", or -1.
                least = min(least, int(words[0]) / int(words[1]))
    return least


def _read(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""


@functools.cache
def _blas_libraries() -> list[Any]:
    if not has("threadpoolctl"):
        return []
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def with_blas_threads(multiplications: int, job: Callable[..., Result], *args: object) -> Result:
    """`job(*args)` on no more BLAS threads than it repays. The process then has its own again."""
    threads = multiplications // _FOR_EACH_THREAD
    threads = min(threads, available()) if threads > 1 else 1
    if not _limiting.acquire(blocking=False):  # Another thread has set a limit, and will lift it.
        return job(*args)
    lowered = []
    try:
        for library in _blas_libraries():
            if (before := library.get_num_threads()) > threads:
                lowered.append((library, before))
                library.set_num_threads(threads)
        return job(*args)
    finally:
        for library, before in lowered:
            library.set_num_threads(before)
        _limiting.release()

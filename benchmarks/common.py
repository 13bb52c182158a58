"""Timing, child processes and tables, for the scripts in this folder."""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def best_seconds(work: Callable[[], object], budget: float = 1.0) -> float:
    """The least time of one call. Short calls are timed in runs of about two milliseconds."""
    repeats = max(1, int(0.002 / min(seconds(work) for _ in range(3))))
    deadline, times = time.perf_counter() + budget, []
    while len(times) < 3 or time.perf_counter() < deadline:
        times.append(seconds(work, repeats))
    return min(times)


def in_own_process(script: str, *arguments: str) -> Any:
    """What `script` hands to `serve` returns for these arguments, in a fresh interpreter."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        subprocess.run([sys.executable, script, "--child", str(answer), *arguments], check=True)
        return pickle.loads(answer.read_bytes())


def serve(measure: Callable[..., Any], main: Callable[[], None]) -> None:
    if sys.argv[1:2] == ["--child"]:
        Path(sys.argv[2]).write_bytes(pickle.dumps(measure(*sys.argv[3:])))
    else:
        main()


def figure(number: float) -> str:
    """Two or three digits: timings repeat no better."""
    return f"{number:,.0f}" if number >= 10 else f"{number:#.2g}".rstrip(".")


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in (heads, ["---"] * len(heads), *rows):
        print(f"| {' | '.join(cells)} |")
    print()

"""Small tools for bookkeeping that must work alike on real values and under `jit`."""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

from autograd_lab import compiler
from autograd_lab.base.location import is_user_file
from autograd_lab.dtypes import Spec
from autograd_lab.engine import LEVEL, REPLICA, Tensor, eagerly
from autograd_lab.ops.effects import callback
from autograd_lab.program.scopes import scope
from autograd_lab.program.stage import stage
from autograd_lab.transforms.staging import cond


def call_if(flag: Tensor, fn: Callable[..., object], *values: Tensor) -> None:
    """Calls `fn(*values)` if `flag` holds. Compiled code leaves for Python only then."""
    if LEVEL.value.staged:
        cond(flag, lambda: callback(fn, *values), lambda: None)
    elif flag:
        callback(fn, *values)


def bookkeeping() -> contextlib.AbstractContextManager[None]:
    """Keeps a loss scale's own arithmetic off tapes and out of pictures, where it can."""
    return eagerly() if LEVEL.value.parent is None else scope("bookkeeping", "loss scale")


def precompiled(fn: Callable[..., tuple[Tensor, ...]]) -> Callable[..., tuple[Tensor, ...]]:
    """Speeds up `bookkeeping`: on scalars, an eager op costs ten times what its kernel does.

    `fn` takes Tensors by position and constants by keyword, and must read nothing else. That
    spares it the checks of `jit`, and lets all loss scales share one executable.
    """

    @functools.lru_cache(maxsize=64)
    def program_for(*specs: Spec, **constants: object) -> Any:
        program = stage(functools.partial(fn, **constants), specs, "jit").program
        return program, program.output_specs

    @functools.wraps(fn)
    def run(*tensors: Tensor, **constants: object) -> tuple[Tensor, ...]:
        if LEVEL.value.parent is not None or LEVEL.value.staged:
            return fn(*tensors, **constants)
        program, specs = program_for(*[x.spec for x in tensors], **constants)
        return tuple(map(Tensor, compiler.run(program, "numpy", [x.array for x in tensors]), specs))

    return run


def warn(message: str) -> None:
    """Warns at the user's line, and on the first replica only."""
    if REPLICA.value is not None and REPLICA.value.replica_id_in_sync_group != 0:
        return
    frame: FrameType | None = sys._getframe()
    depth = 1
    while frame is not None and frame.f_back and not is_user_file(frame.f_code.co_filename):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, stacklevel=depth)

"""The ops that hold programs, as the compiler must know them. `transforms` defines the ops."""

import enum
from collections.abc import Sequence
from typing import TypeVar

from autograd_lab.ops.effects import CALLBACK
from autograd_lab.program.record import Program

T = TypeVar("T")


class Control(enum.StrEnum):
    """Each is the `key` of an op."""

    CALL = "call"
    """Runs `program`: compiled by `backend` for `jit`, or op by op for `remat`, which has none."""

    COND = "cond"
    """Takes a flag, and then the inputs of both `if_true` and `if_false`."""

    SCAN = "scan"
    """Its `body` takes `consts` fixed values, `carries` carried ones, and a row of the others."""

    WHILE = "while_loop"
    """Its `body` takes `consts` fixed values, then carried ones: first whether to go on."""

    CUSTOM = "custom_gradient"
    """Returns its first `count` inputs. Its `rule` sends their gradients to the other inputs."""


def split(values: Sequence[T], *counts: int) -> list[list[T]]:
    """Cuts off a list of each length, and then the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(list(values[start : start + count]))
        start += count
    return [*parts, list(values[start:])]


def calls_users_code(program: Program) -> bool:
    """Whether a run may call back to code that is not this package's."""
    nodes = program.walk() if program.has_effect else ()
    homes = [getattr(node.params["fn"], "__module__", "") for node in nodes if node.op is CALLBACK]
    return not all(str(home).startswith("autograd_lab.") for home in homes)

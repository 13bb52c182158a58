"""Rough costs, in additions. They decide what is worth a thread, or LLVM's care, or a poll."""

from autograd_lab.compiler.cpu.elements import cost
from autograd_lab.compiler.loops.tasks import Loop, Product, Task

CAREFUL_FROM = 2**12
"""A kernel that does less in a whole call is compiled in haste, which is three times as quick."""

SHARED_FROM = 2**24
"""For a loop that does less, waking a thread takes about as long as it saves."""

POLL_EVERY = 2**28
"""After so much, which takes some hundredths of a second, a repeat has Python poll for Ctrl-C."""

CALL = 32
"""What any task costs, at least."""


def work(task: Task) -> int:
    """Of the task itself, without the tasks inside it."""
    if isinstance(task, Loop):
        lanes = 8 if task.size == 1 else 1  # One number takes as long as a vector of them.
        return CALL + lanes * task.size * sum([cost(statement.op) for statement in task.statements])
    return CALL + (task.target.size * task.left.shape[-1] if isinstance(task, Product) else 0)

"""Rough costs, in additions. They decide what is worth a thread, or LLVM's care, or a poll."""

from autograd_lab.compiler.cpu.elements import cost
from autograd_lab.compiler.loops.tasks import Loop, Product, Task

CAREFUL_FROM = 2**12
"""A kernel that does less in a whole call is compiled in haste, which is three times as quick."""

PART = 2**17
"""The least that is worth handing to another thread. It takes some microseconds."""

POLL_EVERY = 2**28
"""After so much, which takes some hundredths of a second, `main` has Python poll for Ctrl-C."""

CALL = 32
"""What any task costs, at least."""


def work(task: Task) -> int:
    """Of the task itself, without the tasks inside it."""
    if isinstance(task, Loop):
        lanes = 8 if task.size == 1 else 1  # One number takes as long as a vector of them.
        return CALL + lanes * task.size * sum([cost(statement.op) for statement in task.statements])
    if isinstance(task, Product):  # Its multiply-adds wait for neither memory nor each other.
        after = work(task.epilogue) if task.epilogue else 0
        return CALL + task.target.size * task.left.shape[-1] // 4 + after
    return CALL

"""Joins an elementwise loop to the large product before it: a bias and a ReLU, say.

The loop then runs on each block of the product while that is in the cache. If nothing else needs
the product, it is never stored whole.
"""

from collections import Counter

from autograd_lab.compiler.cpu.product_blocks import LargeProduct
from autograd_lab.compiler.loops.fuse import reshaped_loop
from autograd_lab.compiler.loops.tasks import (
    Loop,
    Product,
    Task,
    blocks,
    reads_and_writes,
    stored_buffers,
    walk,
)
from autograd_lab.compiler.loops.views import Buffer

_MOST_ARRAYS = 4
"""A loop over more, such as Adam's update, waits for memory, which is quickest read end to end."""


def attach_epilogues(tasks: list[Task]) -> None:
    if not any(isinstance(task, LargeProduct) for task in walk(tasks)):
        return
    users = Counter(buffer for task in walk(tasks) for buffer in stored_buffers(task))
    for block in [tasks, *[block for task in walk(tasks) for block in blocks(task)]]:
        _attach(block, users)


def _attach(tasks: list[Task], users: Counter[Buffer]) -> None:
    """A loop moves up to the last task that it depends on, if it is that product's first reader.

    What `remat` recomputes has been read before, and so stays late.
    """
    kept: list[Task] = []
    last_read: dict[Buffer, int] = {}  # By position among those kept.
    last_write: dict[Buffer, int] = {}
    for task in tasks:
        touched = [reads_and_writes(inner) for inner in walk([task])]
        reads = {x.buffer for views, _ in touched for x in views}
        writes = {x.buffer for _, views in touched for x in views}
        place = max([-1, *[last_write.get(buffer, -1) for buffer in reads | writes]])
        place = max([place, *[last_read.get(buffer, -1) for buffer in writes]])
        product = kept[place] if place >= 0 else None
        if (
            isinstance(product, LargeProduct)
            and last_read.get(product.target.buffer, -1) < place
            and (epilogue := _as_epilogue(task, product))
        ):
            product.epilogue, made = epilogue, product.target.buffer
            if made.kind == "temporary" and users[made] == 2:
                epilogue.in_registers |= {made}
        else:
            place = len(kept)
            kept.append(task)
        for buffers, last in (reads, last_read), (writes, last_write):
            for buffer in buffers:
                last[buffer] = max(place, last.get(buffer, -1))
    tasks[:] = kept


def _as_epilogue(task: Task, product: Product) -> Loop | None:
    """Blocks may overlap, so two threads must be able to do the same element, even at once."""
    target = product.target
    if not isinstance(task, Loop) or task.alone or task.size != target.size or product.epilogue:
        return None
    loop = reshaped_loop(task, target.shape)
    if loop is None or {x for x in loop.views if x.buffer is target.buffer} != {target}:
        return None
    arrays = [x for x in loop.views if x.buffer.size >= loop.size]
    if len({x.buffer for x in arrays} - task.in_registers) > _MOST_ARRAYS:
        return None
    needed = {target.buffer, product.left.buffer, product.right.buffer}
    made: set[Buffer] = set()
    for statement in loop.statements:
        needed |= {x.buffer for x in statement.args} - made
        made.add(statement.target.buffer)
        if statement.mode != "set" or statement.target.buffer in needed:
            return None
    return Loop(loop.shape, loop.statements, in_registers=task.in_registers)

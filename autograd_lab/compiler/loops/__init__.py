"""From a program to loops over memory: the passes that the processor and the GPU share.

Read them in this order:

    views, tasks     what the passes work on: windows on memory, and loops over them
    lower            each op of the program becomes a small loop, or merely a new view
    fuse             loops over the same elements become one, and their temporaries vanish
    memory           buffers that are never needed at the same time share a place

`cpu` then turns each task into machine code, and `cuda` into a CUDA kernel.
"""

from autograd_lab.compiler.loops import lower_control, lower_ops  # noqa: F401 (They add rules.)

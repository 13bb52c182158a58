"""The second back end: compiles a program to machine code through LLVM.

Read the passes in this order:

    views, tasks     what the passes work on: windows on memory, and loops over them
    lower            each op of the program becomes a small loop, or merely a new view
    fuse             loops over the same elements become one, and their temporaries vanish
    memory           buffers that are never needed at the same time share a place
    kernels          each task gets a function: loop_kernel, product_kernel or transpose_kernel
    driver           the function that calls the kernels, and holds the control flow
    machine          LLVM turns the text into machine code, which executables share
    executable       runs the passes, and then the code

`assembly` writes LLVM instructions; `elements`, `functions` and `rounding` say which for each op.
"""

# These register their rules.
from autograd_lab.compiler.cpu import lower_control, lower_ops, lower_products  # noqa: F401
from autograd_lab.compiler.cpu.executable import NativeExecutable

__all__ = ["NativeExecutable"]

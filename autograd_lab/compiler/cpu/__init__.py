"""The second back end: compiles a program to machine code through LLVM.

It starts from the shared passes of `loops`. Then read in this order:

    lower, fusing    what those passes do differently on a processor
    epilogues        an elementwise loop joins the large product before it
    parts            a long task is cut up for threads; a large product, by product_blocks
    kernels          each task gets a function: loop_kernel, product_kernel or transpose_kernel
    calls, driver    the function that calls the kernels, and holds the control flow
    threads          the team that shares the parts
    machine          LLVM turns the text into machine code, which executables share
    executable       runs the passes, and then the code

`assembly` writes LLVM instructions; `elements`, `functions` and `rounding` say which for each op.
"""

from autograd_lab.compiler.cpu.executable import NativeExecutable

__all__ = ["NativeExecutable"]

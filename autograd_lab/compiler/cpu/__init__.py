"""The second back end: compiles a program to machine code through LLVM.

It starts from the shared passes of `loops`. Then read in this order:

    lower, fusing    what those passes do differently on a processor
    kernels          each task gets a function: loop_kernel, product_kernel or transpose_kernel
    driver           the function that calls the kernels, and holds the control flow
    machine          LLVM turns the text into machine code, which executables share
    executable       runs the passes, and then the code

`assembly` writes LLVM instructions; `elements`, `functions` and `rounding` say which for each op.
"""

from autograd_lab.compiler.cpu.executable import NativeExecutable

__all__ = ["NativeExecutable"]

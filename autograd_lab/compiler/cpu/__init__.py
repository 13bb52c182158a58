"""The second back end: compiles a program to machine code through LLVM.

It starts from the shared passes of `loops`. Then read in this order:

    lower, fusing    what those passes do differently on a processor
    lower_products   a matrix product becomes a loop, one tile kernel or, if large, blocks
    epilogues        an elementwise loop joins the large product before it
    parts            a long task is cut up for threads, in a way that no thread count changes
    product_blocks   a large product's parts: each packs its operands and computes one block
    kernels          each task gets a function: loop_kernel, product_kernel or transpose_kernel
    calls, driver    the function that calls the kernels, and holds the control flow
    threads          the team that shares the parts, without Python
    machine          LLVM turns the text into machine code, which executables share
    executable       runs the passes, and then the code

`assembly` writes LLVM instructions; `elements`, `functions` and `rounding` say which for each op.
`packing` and `widening` convert values that are stored in 16 or 8 bits. `processor` describes what
the code is for, and `effort` guesses what a task costs.
"""

from autograd_lab.compiler.cpu.executable import NativeExecutable

__all__ = ["NativeExecutable"]

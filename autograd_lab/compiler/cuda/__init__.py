"""The third back end: compiles a program to CUDA kernels, and runs them on an NVIDIA GPU.

It starts from the shared passes of `loops`. These files write text, and work on any machine:

    lower, lower_products   what lowering does differently on a GPU
    fusing                  which loops share a kernel, and how a long sum is cut up
    bundles                 which small loops start together
    threads                 which thread takes which elements of a loop
    kernel, elements        a loop as CUDA C++, which starts with `helpers.cuh`
    schedule                the steps of one call: launches, control flow, and work for the host
    compilation             all of those, in order
    nvrtc                   from the text to a GPU's machine code

These run it:

    executable              runs the steps, and replays them as CUDA graphs
    gpu, memory             a GPU as the engine sees it: its arrays, and eager ops
    driver, blas            the calls of NVIDIA's libraries
"""

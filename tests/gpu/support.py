import numpy as np

import autograd_lab as al
from autograd_lab.base.tree import flatten


def on_gpu(f):
    """`f`, compiled for the GPU. Its results are checked to be there."""
    jitted = al.jit(f)

    def run(*args):
        with al.device("gpu:0"):
            results = jitted(*args)
        assert {x.device for x in flatten(results)[0]} <= {"gpu:0"}
        return results

    return run


def kernels_of(f, *args):
    return al.jit(f).inspect(*args).cuda.count("__global__")


def random(*shape, dtype="float32", seed=0):
    return al.constant(np.random.default_rng(seed).standard_normal(shape), dtype)

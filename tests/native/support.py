import os

import numpy as np

import autograd_lab as al
from autograd_lab.base.tree import flatten


def native(f):
    return al.jit(f, backend="native")


def leaves(tree):
    return [np.asarray(x) for x in flatten(tree)[0]]


def assert_same(actual, desired, tolerance=0):
    """Equal in shape, dtype and value. With no tolerance, zeros must also agree in sign."""
    for got, wanted in zip(leaves(actual), leaves(desired), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
            continue
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        size = np.max(np.abs(wanted), where=np.isfinite(wanted), initial=0) if tolerance else 0
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * size)
        if not tolerance:
            zero = wanted == 0
            np.testing.assert_array_equal(np.signbit(got[zero]), np.signbit(wanted[zero]))


def assert_matches_eager(f, *args, tolerance=0):
    args = [al.constant(x) for x in args]
    jitted = native(f)
    assert_same(jitted(*args), f(*args), tolerance)
    assert jitted.inspect(*args).fallbacks == ()


def loops_of(f, *args):
    return native(f).inspect(*args).loops


def count_loops(f, *args):
    return loops_of(f, *args).count(":  # kernel")


def float32_patterns():
    """One float32 in every 251, in pieces of one size. AUTOGRAD_LAB_EXHAUSTIVE=1 gives them all."""
    step = 1 if os.environ.get("AUTOGRAD_LAB_EXHAUSTIVE") else 251
    piece = np.arange(2**16, dtype=np.uint32) * np.uint32(step)
    for start in range(0, 2**32, step * len(piece)):
        yield (piece + np.uint32(start)).view(np.float32)

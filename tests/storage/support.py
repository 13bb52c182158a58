import contextlib
import math
import tracemalloc
from unittest import mock

import ml_dtypes
import numpy as np

import autograd_lab as al
from autograd_lab.base.tree import flatten
from autograd_lab.dtypes import packed
from autograd_lab.engine import narrow

FORMATS = {
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float8_e4m3fn": np.dtype(ml_dtypes.float8_e4m3fn),
    "float8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
MIB = 2**20


def measured(work):
    """The bytes that its result holds, and the peak on the way."""
    tracemalloc.start()
    try:
        result = work()  # noqa: F841
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def normal(shape, dtype, scale=1):
    return al.constant(np.random.default_rng(0).normal(0, scale, shape), dtype)


def bits(x):
    x = np.asarray(x)
    return x.view(f"u{x.itemsize}")


def assert_same_bits(got, wanted, any_nan=False):
    """With `any_nan`, a NaN may be any NaN: processors differ in which one an operation gives."""
    for x, y in zip(flatten(got)[0], flatten(wanted)[0], strict=True):
        x, y = np.asarray(x), np.asarray(y)
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        with np.errstate(all="ignore"):
            compared = ~((x != x) & (y != y)) if any_nan else ...
        np.testing.assert_array_equal(bits(x)[compared], bits(y)[compared])


@contextlib.contextmanager
def packing_from(size):
    """Elementwise ops then go in pieces of that size too, as they do on large values."""
    piece = min(size, narrow.PIECE)
    with mock.patch.object(packed, "LARGE", size), mock.patch.object(narrow, "PIECE", piece):
        yield


def assert_packing_changes_nothing(compute, least=2):
    """`compute` must make its tensors and trace its functions anew."""
    results = []
    for size in least, math.inf:
        with packing_from(size):
            results.append([np.asarray(x) for x in flatten(compute())[0] if x is not None])
    assert_same_bits(*results, any_nan=True)

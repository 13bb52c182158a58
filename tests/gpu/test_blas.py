"""What `blas.py` hands to cuBLAS, read as cuBLAS does: every matrix lies column by column."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

from autograd_lab.compiler.loops.tasks import Product
from autograd_lab.compiler.loops.views import Buffer, whole

pytest.importorskip("cuda.pathfinder")
from autograd_lab.compiler.cuda.blas import Blas

TYPES = {0: np.float32, 1: np.float64, 2: np.float16}


def matrices(address, kind, leading, stride, count, rows, columns):
    size = np.dtype(TYPES[kind]).itemsize
    strides = [size * step for step in (stride.value, 1, leading.value)]
    assert leading.value >= rows
    memory = (ctypes.c_char * 4096).from_address(address.value)
    return np.ndarray((count, rows, columns), TYPES[kind], memory, 0, strides)


def gemm(handle, turn_a, turn_b, m, n, k, alpha, *rest):
    a, b, beta, c, (count, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    count, m, n, k = (x.value for x in (count, m, n, k))
    a = matrices(*a, count, k, m).mT if turn_a else matrices(*a, count, m, k)
    b = matrices(*b, count, n, k).mT if turn_b else matrices(*b, count, k, n)
    assert type(alpha._obj) is {68: ctypes.c_float, 70: ctypes.c_double}[compute]
    target = matrices(*c, count, m, n)
    target[...] = alpha._obj.value * a @ b + beta._obj.value * target
    return 0


@pytest.mark.parametrize("dtype", TYPES.values())
@pytest.mark.parametrize("turned", [(), (1,), (2,), (1, 2)])
def test_it_asks_for_the_product_that_was_meant(dtype, turned):
    blas = Blas.__new__(Blas)
    blas._handle, blas._library = None, SimpleNamespace(cublasGemmStridedBatchedEx_64=gemm)
    views, arrays = [], []
    for place, (rows, columns) in enumerate([(3, 5), (3, 4), (4, 5)]):
        shape = (2, columns, rows) if place in turned else (2, rows, columns)
        array = np.random.default_rng(place).integers(-4, 5, shape).astype(dtype)
        compute = np.promote_types(dtype, np.float32)
        view = whole(Buffer("temporary", compute, array.size, stored=array.dtype), shape)
        views.append(view.swapped() if place in turned else view)
        arrays.append(array.mT if place in turned else array)
    blas.multiply(Product(*views), *[x.ctypes.data for x in arrays])
    np.testing.assert_array_equal(arrays[0], arrays[1] @ arrays[2])

"""Matrix products by cuBLAS."""

import ctypes

from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from autograd_lab.compiler.cuda.lower_products import layout
from autograd_lab.compiler.loops.tasks import Product
from autograd_lab.compiler.loops.views import View

# The values of cuBLAS's own enumerations.
_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_COMPUTE_32F, _COMPUTE_64F = 68, 70  # Not TF32, which would drop 13 bits of each operand.
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_DEFAULT_ALGORITHM = -1
_ALLOC_FAILED = 3


class Blas:
    WORKSPACE = 2**25
    """Bytes. cuBLAS is given these, because it may not allocate while a graph is recorded."""

    def __init__(self, stream: int, workspace: int) -> None:
        try:
            library = self._library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        except DynamicLibNotFoundError:
            raise RuntimeError(
                "A matrix product on a GPU needs cuBLAS. Install autograd_lab's [gpu] extra."
            ) from None
        handle = self._handle = ctypes.c_void_p()
        _check(library.cublasCreate_v2(ctypes.byref(handle)))
        _check(library.cublasSetStream_v2(handle, ctypes.c_void_p(stream)))
        size = ctypes.c_size_t(self.WORKSPACE)
        _check(library.cublasSetWorkspace_v2(handle, ctypes.c_void_p(workspace), size))
        _check(library.cublasSetMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION))

    def multiply(self, product: Product, target: int, left: int, right: int) -> None:
        """cuBLAS reads by columns, so it sees each matrix transposed: it is given right × left."""
        (count, rows, inner), columns = product.left.shape, product.right.shape[-1]
        is_double = product.target.dtype.itemsize == 8
        number = ctypes.c_double if is_double else ctypes.c_float
        turn_right, *first = _matrices(product.right, right)
        turn_left, *second = _matrices(product.left, left)
        _, *result = _matrices(product.target, target)
        status = self._library.cublasGemmStridedBatchedEx_64(
            self._handle,
            *(turn_right, turn_left, *map(ctypes.c_int64, (columns, rows, inner))),
            *(ctypes.byref(number(1)), *first, *second, ctypes.byref(number(0)), *result),
            *(ctypes.c_int64(count), _COMPUTE_64F if is_double else _COMPUTE_32F),
            _DEFAULT_ALGORITHM,
        )
        _check(status)


def _matrices(x: View, address: int) -> tuple[object, ...]:
    found = layout(x)
    assert found is not None
    is_turned, apart = found
    steps = map(ctypes.c_int64, (apart, x.strides[0]))
    return int(is_turned), ctypes.c_void_p(address), _TYPES[x.buffer.stored.name], *steps


def _check(status: int) -> None:
    if status == _ALLOC_FAILED:
        raise MemoryError("The GPU has too little free memory for cuBLAS to start.")
    if status:
        raise RuntimeError(f"cuBLAS failed: its cublasStatus_t is {status}.")

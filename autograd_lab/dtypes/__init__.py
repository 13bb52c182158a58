"""Element types: their formats, how their values are stored and computed, and how they mix."""

from autograd_lab.dtypes.dtype import CPU, Array, DType, Shape, Spec
from autograd_lab.dtypes.formats import STANDARD_FORMATS, Format
from autograd_lab.dtypes.names import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    PYTHON_FLOAT,
    UINT64,
    DTypeLike,
    as_dtype,
)
from autograd_lab.dtypes.promotion import common_dtype

__all__ = [
    "BOOL", "CPU", "FLOAT16", "FLOAT32", "FLOAT64", "INT64", "PYTHON_FLOAT", "STANDARD_FORMATS",
    "UINT64", "Array", "DType", "DTypeLike", "Format", "Shape", "Spec", "as_dtype", "common_dtype",
]  # fmt: skip

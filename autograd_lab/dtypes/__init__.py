"""Element types: their formats, how their values are stored and computed, and how they mix."""

from autograd_lab.dtypes.array_like import Way
from autograd_lab.dtypes.dtype import Array, DType, Shape, Spec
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
from autograd_lab.dtypes.stored import CPU, StoredArray, in_memory

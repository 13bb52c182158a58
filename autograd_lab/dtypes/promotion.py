"""Which dtype an op has when its operands' dtypes differ."""

import functools
from collections.abc import Iterable

import numpy as np

from autograd_lab.dtypes.dtype import DType
from autograd_lab.dtypes.names import FLOAT32, INT64, PYTHON_FLOAT, as_dtype


def common_dtype(dtypes: Iterable[DType]) -> DType:
    """The highest kind decides (bool < integer < float), and in it tensors before numbers."""
    return _common_dtype(frozenset(dtypes))


@functools.cache
def _common_dtype(dtypes: frozenset[DType]) -> DType:
    ranks = {dtype: (dtype.is_float, dtype.is_integer, not dtype.weak) for dtype in dtypes}
    result, *others = [dtype for dtype in dtypes if ranks[dtype] == max(ranks.values())]
    if others:  # Two narrow floats meet in float32, in which both compute.
        result = as_dtype(np.result_type(*[dtype.strong.compute for dtype in (result, *others)]))
    return result.as_weak if all(dtype.weak for dtype in dtypes) else result.strong


@functools.cache
def operand_dtypes(accepts: str, only_literals: bool, *dtypes: DType) -> tuple[DType, ...]:
    """What each operand of an elementwise op is cast to. See `Op.accepts`."""
    common = common_dtype(dtypes)
    if accepts == "floats" and not common.is_float:
        common = PYTHON_FLOAT if common.weak else FLOAT32
    if accepts == "numbers" and common.is_bool:
        common = INT64
    if only_literals:
        return (common.strong,) * len(dtypes)
    # Beside a narrow float a number is not rounded: the op computes in float32 anyway.
    for_numbers = common.wide.as_weak if common.narrow else common
    return tuple([common if dtype is common else for_numbers for dtype in dtypes])

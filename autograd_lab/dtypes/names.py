"""The standard dtypes, and finding a dtype by whatever a user calls it."""

import copyreg
import re
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from autograd_lab.base.location import located
from autograd_lab.dtypes.dtype import DTYPES, DType, Shape, Spec
from autograd_lab.dtypes.formats import NAMED_FORMATS, STANDARD_FORMATS, TF32, Format

DTypeLike: TypeAlias = DType | Format | npt.DTypeLike


def _float_dtype(format: Format) -> DType:
    if format.name not in DTYPES:
        fits_float32 = format.mantissa_bits <= 23 and format.max_exponent <= 127
        compute = np.float32 if fits_float32 else np.float64
        DTYPES.setdefault(format.name, DType(format.name, compute, format))
    return DTYPES[format.name]


FLOAT64, FLOAT32, FLOAT16, *_ = map(_float_dtype, STANDARD_FORMATS.values())
_INTEGER_NAMES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES.update({name: DType(name, name) for name in ["bool", *_INTEGER_NAMES]})
INT64, UINT64, BOOL = DTYPES["int64"], DTYPES["uint64"], DTYPES["bool"]
PYTHON_FLOAT = DType("float32", np.float64, FLOAT32.format, strong=FLOAT32)
"""A Python float keeps all its digits until it meets a tensor, and is float32 by itself."""

_FORMATS_BY_NAME = NAMED_FORMATS | {"tf32": TF32}
_BY_NUMPY: dict[np.dtype, DType] = {}


def as_dtype(value: DTypeLike) -> DType:
    """The DType for a name, a NumPy dtype, a scalar type or a `Format`."""
    if isinstance(value, DType):
        return value
    if value is int:  # To NumPy it is as wide as an address: 32 bits in a web page.
        return INT64
    if isinstance(value, str):
        if value == "int":
            return INT64
        if value in DTYPES:
            return DTYPES[value]
        if spelled := re.fullmatch(r"e(\d+)m(\d+)(fn|_no_nan)?", value):
            bits, ending = (int(spelled[1]), int(spelled[2])), spelled[3]
            value = Format(*bits, finite=bool(ending), nan=ending != "_no_nan")
        elif value in _FORMATS_BY_NAME:
            value = _FORMATS_BY_NAME[value]
    if isinstance(value, Format):
        return _float_dtype(value)
    try:
        dtype = np.dtype(value if value is not None else "no dtype")
    except TypeError:
        raise _unsupported(repr(value)) from None
    if dtype.metadata and "format" in dtype.metadata:
        return as_dtype(dtype.metadata["format"])
    if dtype not in _BY_NUMPY:
        if dtype.name not in DTYPES and dtype.name not in _FORMATS_BY_NAME:
            raise _unsupported(dtype.name)
        _BY_NUMPY[dtype] = as_dtype(dtype.name)
    return _BY_NUMPY[dtype]


def _unsupported(name: str) -> TypeError:
    return located(
        TypeError,
        f"{name} is not a dtype that tensors can have. Use one of "
        f"{', '.join(_FORMATS_BY_NAME)}, an integer type or bool. Block formats, "
        "such as nvfp4, are for `precision.quantize`.",
    )


def _looked_up(name: str, weak: bool, python_float: bool) -> DType:
    return PYTHON_FLOAT if python_float else as_dtype(name).as_weak if weak else as_dtype(name)


def _spec_of(dtype: DType, shape: Shape) -> Spec:
    return dtype.spec(shape)


# A copy or a pickle must come back as the one shared object.
copyreg.pickle(DType, lambda dtype: (_looked_up, (dtype.name, dtype.weak, dtype is PYTHON_FLOAT)))
copyreg.pickle(Spec, lambda spec: (_spec_of, (spec.dtype, spec.shape)))

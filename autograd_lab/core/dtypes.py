"""The engine's own dtypes, their promotion, and `Spec`: a shape with a dtype.

There is one `DType` object for each type, so `is` compares them. Users see NumPy dtypes.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from autograd_lab.core.formats import STANDARD_FORMATS, Format
from autograd_lab.core.location import located

Shape = tuple[int, ...]

CACHE_LIMIT = 4096
"""Small caches start again at this size, so ever-changing shapes cannot fill memory."""


class DType:
    """An element type. `storage` is the NumPy dtype in which values are kept and computed.

    A *weak* dtype is that of a plain number: it adapts to the tensor that it meets, and becomes
    its `strong` dtype when it meets none.
    """

    def __init__(
        self, name: str, storage: Any, format: Format | None = None, strong: DType | None = None
    ) -> None:
        self.name = name
        self.storage: np.dtype = np.dtype(storage)
        self.format = format
        self.weak = strong is not None
        self.strong = strong or self
        self.is_float = self.storage.kind == "f"
        self.is_bool = self.storage.kind == "b"
        self.is_integer = self.storage.kind in "iu"
        self.narrow = format is not None and not self.weak and name != self.storage.name
        self.itemsize = -(-format.bits // 8) if format else self.storage.itemsize
        self._specs: dict[Shape, Spec] = {}

    @functools.cached_property
    def numpy(self) -> np.dtype:
        """The dtype that users see. An emulated format travels in its metadata."""
        if self.format is not None and self.name not in STANDARD_FORMATS:
            return np.dtype(self.storage, metadata={"format": self.format})
        if self.name.startswith(("bfloat", "float8")):
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, self.name))
        return np.dtype(self.name)

    @functools.cached_property
    def wide(self) -> DType:
        """The dtype in which ops on this one compute, and in which its partial sums are kept."""
        return as_dtype(self.storage) if self.narrow else self

    @functools.cached_property
    def as_weak(self) -> DType:
        return self if self.weak else DType(self.name, self.storage, self.format, strong=self)

    @functools.cached_property
    def for_numbers(self) -> DType:
        """How a number enters an op on this dtype: at its compute precision, not yet rounded."""
        return self.wide.as_weak if self.narrow else self

    def spec(self, shape: Shape) -> Spec:
        spec = self._specs.get(shape)
        if spec is None:
            if len(self._specs) >= CACHE_LIMIT:
                self._specs.clear()
            spec = self._specs[shape] = Spec(shape, self)
        return spec

    def convert(self, values: Any) -> Any:
        """NumPy `values` as this dtype stores them. float64 is rounded once, not via float32."""
        if not self.narrow:
            return values.astype(self.storage, copy=False)
        assert self.format is not None
        if values.dtype != self.storage:
            values = values.astype(np.float64, copy=False)
        return self.format.round(values).astype(self.storage, copy=False)

    def __reduce__(self) -> tuple[Any, ...] | str:
        if self is PYTHON_FLOAT:
            return "PYTHON_FLOAT"
        return (getattr, (self.strong, "as_weak")) if self.weak else (as_dtype, (self.name,))

    def __repr__(self) -> str:
        return self.name


class Spec:
    """What is known of a tensor without its values. Get one from `DType.spec`."""

    __slots__ = ("_spec", "dtype", "nbytes", "ndim", "shape", "size")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape = shape
        self.dtype = dtype
        self.ndim = len(shape)
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self._spec = self  # So a Spec can stand in for a tensor whose values were not kept.

    def matches(self, other: Spec) -> bool:
        """Equal specs are nearly always one object, but `is` alone may miss."""
        return self.dtype is other.dtype and self.shape == other.shape

    def __reduce__(self) -> tuple[Any, ...]:
        return DType.spec, (self.dtype, self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def _float_dtype(format: Format) -> DType:
    fits_float32 = format.mantissa_bits <= 23 and format.max_exponent <= 127
    return DType(format.name, np.float32 if fits_float32 else np.float64, format)


_INTEGER_NAMES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_BY_NAME = {name: _float_dtype(format) for name, format in STANDARD_FORMATS.items()}
_BY_NAME |= {name: DType(name, name) for name in ["bool", *_INTEGER_NAMES]}
_BY_NUMPY: dict[np.dtype, DType] = {}

FLOAT64, FLOAT32, FLOAT16 = _BY_NAME["float64"], _BY_NAME["float32"], _BY_NAME["float16"]
INT64, UINT64, BOOL = _BY_NAME["int64"], _BY_NAME["uint64"], _BY_NAME["bool"]
PYTHON_FLOAT = DType("float32", np.float64, FLOAT32.format, strong=FLOAT32)
"""A Python float keeps all its digits until it meets a tensor, and is float32 by itself."""


def as_dtype(value: Any) -> DType:
    """The DType for a name, a NumPy dtype, a scalar type or a `Format`."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str):
        if value in _BY_NAME:
            return _BY_NAME[value]
        if spelled := re.fullmatch(r"e(\d+)m(\d+)(fn)?", value):
            value = Format(int(spelled[1]), int(spelled[2]), finite=bool(spelled[3]))
    if isinstance(value, Format):
        return _BY_NAME.setdefault(value.name, _float_dtype(value))
    try:
        dtype = np.dtype(value if value is not None else "no dtype")
    except TypeError:
        raise _unsupported(repr(value)) from None
    if dtype.metadata and "format" in dtype.metadata:
        return as_dtype(dtype.metadata["format"])
    if dtype not in _BY_NUMPY:
        if dtype.name not in _BY_NAME:
            raise _unsupported(dtype.name)
        _BY_NUMPY[dtype] = _BY_NAME[dtype.name]
    return _BY_NUMPY[dtype]


def _unsupported(name: str) -> TypeError:
    return located(
        TypeError,
        f"{name} is not a dtype that tensors can have. Use one of {', '.join(STANDARD_FORMATS)}, "
        "an integer type or bool.",
    )


def common_dtype(dtypes: Iterable[DType]) -> DType:
    """The dtype of an op on operands of these dtypes. It is weak only if they all are."""
    return _common_dtype(frozenset(dtypes))


@functools.cache
def _common_dtype(dtypes: frozenset[DType]) -> DType:
    strong = [dtype for dtype in dtypes if not dtype.weak]
    rank = max(map(_rank, dtypes))
    # Only the highest kind has a say (bool < integer < float), and within it tensors come first.
    voters = {d for d in strong if _rank(d) == rank} or {d for d in dtypes if _rank(d) == rank}
    if len(voters) == 1:
        result = voters.pop()
    else:  # Two narrow floats meet in float32, because that is how both are stored.
        numpy_voters = [d.strong.storage for d in voters]
        result = as_dtype(np.result_type(*numpy_voters))
    if strong:
        return result.strong
    return result.as_weak


def _rank(dtype: DType) -> int:
    return 2 * dtype.is_float + dtype.is_integer

"""How numbers, lists and NumPy arrays come into the engine."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.dtypes.dtype import Array, DType, Spec
from autograd_lab.dtypes.names import BOOL, INT64, PYTHON_FLOAT, as_dtype
from autograd_lab.dtypes.packed import adopted, is_packed, rounded_and_packed
from autograd_lab.dtypes.stored import fetched


def from_python(value: object) -> tuple[Array, Spec, bool]:
    """A copy of `value` to compute with, its Spec, and whether it is a literal.

    Literals are plain numbers, lists of them and NumPy's scalars. Their dtypes are weak.
    """
    items = items_in(value) if isinstance(value, list | tuple) else [value]
    plain = all(_is_plain(item, alone=item is value) for item in items)
    array = _numeric_copy(value)
    dtype = INT64 if plain and array.dtype.kind == "i" else as_dtype(array.dtype)
    if is_packed(spec := dtype.spec(array.shape)) and array.dtype == dtype.storage:
        return adopted(array, dtype), spec, False
    array = array.astype(dtype.compute, copy=False)
    is_literal = plain or isinstance(value, np.generic)
    if is_literal and dtype is not BOOL:
        dtype = PYTHON_FLOAT if plain and dtype.is_float else dtype.as_weak
    # NumPy is much faster on scalars than on arrays with no axes.
    return array if array.ndim else array[()], dtype.spec(array.shape), is_literal


def literal_as(array: Array, own: DType, dtype: DType) -> Array:
    """Unlike a tensor, a plain integer must not wrap around."""
    array = fetched(array)
    with np.errstate(all="ignore"):
        if is_packed(dtype.spec(array.shape)):
            return rounded_and_packed(array, dtype)
        converted = dtype.convert(array)
    if dtype.is_integer and own is INT64.as_weak and np.any(converted != array):
        raise located(OverflowError, f"{array} does not fit in {dtype}. Use a wider dtype.")
    return converted


def _is_plain(item: object, alone: bool) -> bool:
    if alone:
        return isinstance(item, bool | int | float | range) and not isinstance(item, np.generic)
    return type(item) in (bool, int, float)


def items_in(nested: Sequence[Any]) -> Iterator[Any]:
    for item in nested:
        if isinstance(item, list | tuple):
            yield from items_in(item)
        else:
            yield item


def _numeric_copy(value: Any) -> np.ndarray:
    """Always a copy: the caller may change their array after a tape has recorded it."""
    if isinstance(value, np.ma.MaskedArray):
        raise located(TypeError, "A tensor has no mask. Use .filled(value) to choose the values.")
    try:
        array = np.array(value, order="C")
    except ValueError:
        raise located(
            ValueError,
            "This nested list is ragged: its rows have different lengths, so it has no shape. "
            "Pad the rows to one length, or make one tensor for each row.",
        ) from None
    if array.dtype.kind == "c":
        raise located(
            TypeError, "Complex numbers are not supported. Use the .real and .imag parts."
        )
    if array.dtype.kind not in "OUSMm":
        return array
    numbers = int | float | np.integer | np.floating | np.bool_
    strangers = [item for item in array.flat if not isinstance(item, numbers)][:1]
    if not strangers:  # Integers too large for int64, or a table with mixed columns.
        return array.astype(np.float64)
    (stranger,) = strangers
    kind = "string" if isinstance(stranger, str | bytes) else type(stranger).__name__
    shown = "None" if stranger is None else f"the {kind} {_brief(stranger)}"
    raise located(
        TypeError, f"A tensor holds numbers, but got {shown}. Convert it to numbers first."
    )


def _brief(value: Any) -> str:
    text = repr(value.item() if isinstance(value, np.str_ | np.bytes_) else value)
    return text if len(text) <= 60 else text[:57] + "..."

"""How arrays, lists and numbers become Tensors, and how operands reach a common dtype."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autograd_lab.core.dtypes import (
    BOOL,
    FLOAT32,
    INT64,
    PYTHON_FLOAT,
    DType,
    Spec,
    as_dtype,
    common_dtype,
)
from autograd_lab.core.levels import bind, state
from autograd_lab.core.location import located
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Literal, Tensor, TensorLike
from autograd_lab.core.tree import Container


class hooks:
    """Filled by `autograd_lab.ops`, because a list of Tensors must be joined by an op."""

    stack: Callable[[Sequence[Any]], Tensor]


def batch_unchanged(op: Op, inputs: Sequence[Tensor], mapped: Sequence[bool], **params: Any) -> Any:
    """The batching rule of an op on one tensor that treats all its elements alike."""
    return bind(op, *inputs, **params)


CAST = Op(
    "cast",
    lambda x, dtype: dtype.convert(x),
    lambda x, dtype: dtype.spec(x.shape),
    backward=[lambda g, _out, _x, dtype: g],  # The engine casts every gradient to its source.
    formulas=["g"],
    batch=batch_unchanged,
    family="pointwise",
    exact=True,
    keeps_sparse=True,
)


def passthrough_op(name: str) -> Op:
    return Op(
        name,
        lambda x: x,
        lambda x: x,
        backward=[lambda g, _out, _x: g],
        formulas=["g"],
        batch=batch_unchanged,
        family="pointwise",
        exact=True,
        keeps_sparse=True,
    )


IDENTITY = passthrough_op("identity")


def constant(value: Any, dtype: Any = None) -> Tensor:
    """A Tensor made from a copy of `value`. Python floats give float32; arrays keep their dtype."""
    tensor = as_tensor(value, dtype)
    return identity(tensor) if tensor is value else tensor


def identity(x: Any) -> Tensor:
    """The same values as a new tensor. Gradients pass through."""
    return bind(IDENTITY, as_tensor(x))


def cast(x: Any, dtype: Any) -> Tensor:
    """`x` rounded to `dtype`. Its gradient is cast back, and none flows through an integer."""
    return bind(CAST, as_operand(x), dtype=as_dtype(dtype))


def as_tensor(value: Any, dtype: Any = None) -> Tensor:
    """`value` as a Tensor, of `dtype` if given. A Tensor that already fits is returned itself."""
    if type(value) is Tensor and dtype is None and not value._spec.dtype.weak:
        return value
    tensor = as_operand(value)
    target = tensor._spec.dtype.strong if dtype is None else as_dtype(dtype)
    if tensor is not value and isinstance(value, np.ndarray):
        tensor = Literal(tensor._value, tensor._spec)  # Our own copy: its cast needs no op.
    tensor = with_dtype(tensor, target)
    # The caller may go on to watch the result, and a Literal promises that nobody does.
    return Tensor(tensor._value, tensor._spec) if type(tensor) is Literal else tensor


def as_float(value: Any) -> Tensor:
    """Like `as_tensor`, but integers and bools become float32."""
    tensor = as_tensor(value)
    return tensor if tensor._spec.dtype.is_float else with_dtype(tensor, FLOAT32)


def with_dtype(x: Tensor, dtype: DType) -> Tensor:
    """`x` itself if it has `dtype`, otherwise its cast."""
    if x._spec.dtype is dtype:
        return x
    if type(x) is not Literal:
        return bind(CAST, x, dtype=dtype)
    with np.errstate(all="ignore"):
        value = dtype.convert(x._value)
    if dtype.is_integer and x._spec.dtype is INT64.as_weak and np.any(value != x._value):
        raise located(OverflowError, f"{x._value} does not fit in {dtype}. Use a wider dtype.")
    return Literal(value, dtype.spec(x.shape))


def widen(x: Tensor) -> Tensor:
    """`x` in the dtype in which its ops compute: float32 for a narrow float."""
    return with_dtype(x, x._spec.dtype.wide)


def as_operand(value: Any) -> Tensor:
    """`value` as a Tensor whose dtype is still weak if it is a plain number."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, TensorLike):
        return value.read_value()
    if isinstance(value, Container) and hasattr(value, "dense"):
        return value.dense()
    if isinstance(value, list | tuple):
        items = list(_items(value))
        if any(isinstance(item, TensorLike) for item in items):
            return hooks.stack(value)
        plain = all(type(item) in (bool, int, float) for item in items)
    else:
        plain = isinstance(value, bool | int | float | range) and not isinstance(value, np.generic)
    array = _numeric_copy(value)
    dtype = as_dtype(array.dtype)
    array = array.astype(dtype.storage, copy=False)
    stored = array if array.ndim else array[()]  # NumPy is much faster on scalars than on 0-d.
    if plain and dtype.is_float:
        dtype = PYTHON_FLOAT
    elif plain or isinstance(value, np.generic):
        dtype = dtype if dtype is BOOL else dtype.as_weak
    else:
        return Tensor(stored, dtype.spec(array.shape))
    return Literal(stored, dtype.spec(array.shape))


def _items(nested: Sequence[Any]) -> Iterator[Any]:
    for item in nested:
        if isinstance(item, list | tuple):
            yield from _items(item)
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


@functools.lru_cache(maxsize=1024, typed=True)
def _cached_number(value: float, dtype: DType) -> Tensor:
    return with_dtype(as_operand(value), dtype.for_numbers)


def number_for(value: float, dtype: DType) -> Tensor:
    """A Python number as an operand beside a float tensor of `dtype`."""
    if value == 0 and str(value) == "-0.0":  # The cache would take it for 0.0.
        return with_dtype(as_operand(value), dtype.for_numbers)
    return _cached_number(value, dtype)


def promote(*values: Any) -> list[Tensor]:
    """The values as Tensors of one dtype."""
    tensors = [as_operand(value) for value in values]
    dtype = common_dtype({x._spec.dtype for x in tensors}).strong
    return [as_tensor(with_dtype(x, dtype)) for x in tensors]


def pointwise_operands(values: Sequence[Any], floats: bool = False) -> list[Tensor]:
    """Like `promote`, but numbers and integers beside a narrow float are not rounded to it.

    With `floats`, the common dtype is a float even if no operand is one.
    """
    tensors = [as_operand(value) for value in values]
    dtype = common_dtype({x._spec.dtype for x in tensors})
    if floats and not dtype.is_float:
        dtype = PYTHON_FLOAT if dtype.weak else FLOAT32
    if all(type(x) is Literal for x in tensors):
        return [with_dtype(x, dtype.strong) for x in tensors]
    return [x if x._spec.dtype is dtype else with_dtype(x, dtype.for_numbers) for x in tensors]


def filled(spec: Spec, value: float) -> Tensor:
    """A tensor with `value` everywhere. It takes no memory: all elements share one number."""
    with np.errstate(all="ignore"):
        number = spec.dtype.convert(np.asarray(value))[()]
    return Tensor(np.broadcast_to(number, spec.shape) if spec.ndim else number, spec)


def is_eager() -> bool:
    return state.level.parent is None

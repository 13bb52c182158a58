"""Making Tensors, and bringing them to a dtype or a device."""

from typing import Any

import numpy as np

from autograd_lab.base.tree import map_leaves
from autograd_lab.dtypes import FLOAT32, DTypeLike, as_dtype, common_dtype
from autograd_lab.engine.context import OBSERVERS
from autograd_lab.engine.op import elementwise_op
from autograd_lab.engine.placement import DEVICE, GPUS, moved
from autograd_lab.engine.tensor import (
    CAST,
    LEVEL,
    Literal,
    Operand,
    Tensor,
    TensorLike,
    as_operand,
    bind,
    with_dtype,
)
from autograd_lab.engine.unrounded import unrounded

IDENTITY = elementwise_op(
    "identity", lambda x: x, lambda g, out, x: g, exact=True, keeps_sparse=True
)


def constant(value: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """A Tensor made from a copy of `value`. Python floats give float32; arrays keep their dtype."""
    tensor = as_tensor(value, dtype)
    return identity(tensor) if tensor is value else tensor


def identity(x: Operand) -> Tensor:
    """The same values as a new tensor. Gradients pass through."""
    return bind(IDENTITY, as_tensor(x))


def cast(x: Operand, dtype: DTypeLike) -> Tensor:
    """`x` rounded to `dtype`. Its gradient is cast back, and none flows through an integer."""
    x, target = as_operand(x), as_dtype(dtype)
    return bind(CAST, unrounded(x) if target.is_integer else x, dtype=target)


def as_tensor(value: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """`value` as a Tensor, of `dtype` if given. A Tensor that already fits is returned itself."""
    if type(value) is Tensor and dtype is None and not value.spec.dtype.weak:
        return value
    tensor = as_operand(value)
    target = tensor.spec.dtype.strong if dtype is None else as_dtype(dtype)
    if target.narrow and tensor.ndim and _first_casts_are_heard():
        tensor = Tensor(tensor.array, tensor.spec) if type(tensor) is Literal else tensor
    elif isinstance(value, np.ndarray):
        tensor = Literal(tensor.array, tensor.spec)  # Our own copy: its cast needs no op.
    tensor = with_dtype(unrounded(tensor) if target.is_integer else tensor, target)
    # The caller may go on to watch the result, and a Literal promises that nobody does.
    tensor = Tensor(tensor.array, tensor.spec) if type(tensor) is Literal else tensor
    return placed(tensor) if GPUS and not isinstance(value, TensorLike) else tensor


def placed(new: Tensor, like: Operand = None) -> Tensor:
    """A tensor that was just made, on the current device, or without one on that of `like`."""
    if not GPUS or type(new) is not Tensor or LEVEL.value.staged:
        return new
    device = DEVICE.value or (like.device if isinstance(like, TensorLike) else None)
    array = moved(new.array, new.spec, device)
    return new if array is new.array else Tensor(array, new.spec)


def copied_to(x: Operand, device: str) -> Tensor:
    """`x` on `device`. Gradients pass through."""
    with DEVICE.using(device):
        return identity(x)


def beside(source: TensorLike, gradient: Any) -> Any:
    """A finished gradient, on its source's device."""
    if not GPUS or gradient is None or LEVEL.value.staged:
        return gradient
    device = source.device
    return map_leaves(lambda x: x if x.device == device else copied_to(x, device), gradient)


def _first_casts_are_heard() -> bool:
    return any(x.hears_first_casts and x.level is LEVEL.value for x in OBSERVERS.value)


def as_float(value: Operand) -> Tensor:
    """Like `as_tensor`, but integers and bools become float32."""
    tensor = as_tensor(value)
    return tensor if tensor.spec.dtype.is_float else with_dtype(tensor, FLOAT32)


def widen(x: Tensor) -> Tensor:
    """`x` in the dtype in which its ops compute: float32 for a narrow float."""
    return with_dtype(x, x.spec.dtype.wide)


def promote(*values: Operand) -> list[Tensor]:
    """The values as Tensors of one dtype."""
    tensors = [as_operand(value) for value in values]
    dtype = common_dtype({x.spec.dtype for x in tensors}).strong
    return [as_tensor(with_dtype(x, dtype)) for x in tensors]

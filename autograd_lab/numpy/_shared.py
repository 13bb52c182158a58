"""Argument handling that many of NumPy's functions have in common."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.dtypes import FLOAT32, DType, common_dtype
from autograd_lab.engine.convert import as_tensor, identity, placed
from autograd_lab.engine.tensor import Operand, Tensor, TensorLike, as_operand, with_dtype
from autograd_lab.ops.axes import as_axis
from autograd_lab.ops.shapes import with_shape


def widened(*values: Operand) -> tuple[list[Tensor], DType]:
    """The values as floats of at least 32 bits, and the dtype to round a result to."""
    operands = [as_operand(value) for value in values]
    dtype = common_dtype({x.spec.dtype for x in operands}).strong
    dtype = dtype if dtype.is_float else FLOAT32
    return [as_tensor(x, dtype.wide) for x in operands], dtype


def rounded_once(steps: Callable[..., Tensor], *values: Operand) -> Tensor:
    """`steps(*values)`, made to act as one op: narrow floats are rounded only at the end."""
    tensors, dtype = widened(*values)
    return with_dtype(steps(*tensors), dtype)


def fresh(result: Tensor, given: Operand) -> Tensor:
    """A result is never the input itself, or a tape would mix up the gradients of the two."""
    return identity(result) if result is given else result


def known_now(value: Operand, use: str) -> np.ndarray:
    """Values that decide a result's shape. `use` words the error under `jit` and `vmap`."""
    return np.asarray(value._concrete(use) if isinstance(value, TensorLike) else value)


def positions(found: np.ndarray, source: Operand = None) -> Tensor:
    """Positions or counts from NumPy, whose own have only 32 bits in a web page."""
    return placed(as_tensor(found.astype(np.int64, copy=False)), like=source)


def flat(value: Operand) -> Tensor:
    x = as_tensor(value)
    return with_shape(x, (x.size,))


def flat_or_along(value: Operand, axis: int | None) -> tuple[Tensor, int]:
    """NumPy's reading of `axis=None`: work on the flattened tensor."""
    x = flat(value) if axis is None else as_tensor(value)
    return x, as_axis(axis or 0, x.ndim)


def with_axes(name: str, value: Operand, least: int, most: int | None = None) -> Tensor:
    """`value` as a Tensor, if it has as many axes as the function `name` needs."""
    x = as_tensor(value)
    if x.ndim < least or (most is not None and x.ndim > most):
        allowed = [f"at least {least}"] if most is None else map(str, range(least, most + 1))
        wanted = " or ".join(allowed)
        raise located(ValueError, f"{name} needs a tensor whose ndim is {wanted}, not {x.spec}.")
    return x


WAYS_AROUND = (
    "Compose it from the functions in autograd_lab.numpy, make it an op with al.defop or give it a "
    "rule with custom_gradient, or if no gradient is needed call NumPy's own on t.numpy()."
)


def lacking_attribute(module: str, numpy_module: ModuleType) -> Callable[[str], NoReturn]:
    """A module's `__getattr__` that tells a name of NumPy's which we lack from a misspelling."""

    def refuse(name: str) -> NoReturn:
        message = f"module {module!r} has no attribute {name!r}"
        if name == "random":
            message += ". Use autograd_lab.random."
        elif name in numpy_module.__all__ and not name.startswith("_"):
            message += f": that part of NumPy is not supported. {WAYS_AROUND}"
        raise AttributeError(message)

    return refuse

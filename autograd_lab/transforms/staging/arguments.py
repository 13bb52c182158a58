"""What crosses the border of a staged function: which values are traced, and which are static."""

import dataclasses
from typing import Any

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree
from autograd_lab.dtypes import BOOL
from autograd_lab.engine.convert import as_tensor
from autograd_lab.engine.tensor import LEVEL, Literal, Tensor, TensorLike, as_operand, with_dtype
from autograd_lab.engine.traced import TracedValueError
from autograd_lab.engine.variable import Variable
from autograd_lab.ops.shapes import with_shape


def is_numeric(leaf: Any) -> bool:
    """Whether a leaf is a value. A Variable is not: it is the same object on every call."""
    if type(leaf) in (bool, int, float):
        return True
    return hasattr(type(leaf), "__array__") and not isinstance(leaf, Variable | str)


def traceable(value: Any) -> Tensor:
    """`value` as a Tensor. A plain number keeps its weak dtype, so it widens nothing."""
    x = as_operand(value)
    return Tensor(x.array, x.spec) if type(x) is Literal else x


def as_argument(leaf: Any) -> Any:
    return leaf if type(leaf) is Tensor or not is_numeric(leaf) else traceable(leaf)


def specs_of_plain_tensors(tree: PyTree, tensors: list[Tensor]) -> tuple[Any, ...] | None:
    """A quick key for the usual arguments, which it adds to `tensors`. None for any others."""
    kind = type(tree)
    if kind is not tuple and kind is not list and kind is not dict:
        return None
    key: list[Any] = [tuple(tree) if kind is dict else kind]
    for x in tree.values() if kind is dict else tree:
        if type(x) is Tensor:
            tensors.append(x)
            key.append(x.spec)
        elif x is None:
            key.append(None)
        elif inner := specs_of_plain_tensors(x, tensors):
            key.append(inner)
        else:
            return None
    return tuple(key)


@dataclasses.dataclass(frozen=True)
class _ByIdentity:
    value: Any

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value


def static_key(value: Any) -> Any:
    """Equal for two values only if they are alike in type and bits: 1, 1.0 and True all differ."""
    if isinstance(value, TensorLike):
        return Variable, value.serial
    if isinstance(value, float | np.floating):
        return type(value), float(value).hex()
    if isinstance(value, tuple):
        return type(value), *map(static_key, value)
    try:
        hash(value)
    except TypeError:
        if dataclasses.is_dataclass(value):  # It can change, and guards will notice if it does.
            return _ByIdentity(value)
        raise located(
            TypeError,
            f"jit must recognise a static argument when it comes again, but a "
            f"{type(value).__name__} is not hashable. Pass a tuple or a dataclass, or "
            "tensors in lists and dicts, or let the function use it through a closure.",
        ) from None
    if dataclasses.is_dataclass(value) and type(value).__eq__ is not object.__eq__:
        compared = [field for field in dataclasses.fields(value) if field.compare]
        return type(value), *[static_key(getattr(value, field.name)) for field in compared]
    return type(value), value


def as_flag(value: Any, role: str) -> Tensor:
    x = as_tensor(value)
    if x.size != 1:
        raise located(
            ValueError,
            f"{role} must be one value, but it has shape {x.shape}. Reduce it with .any() or "
            ".all(), or use where() to choose element by element.",
        )
    return with_dtype(with_shape(x, ()), BOOL)


def known_truth(flag: Tensor) -> bool | None:
    """The flag's value, or None if it has none yet, or one for each example."""
    if LEVEL.value.staged:
        return None
    try:
        return bool(flag)
    except TracedValueError:
        return None

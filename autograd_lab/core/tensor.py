"""`Tensor`, the one value type that users meet, and the ways out of it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from autograd_lab.core.dtypes import Shape, Spec
from autograd_lab.core.location import located

if TYPE_CHECKING:
    from autograd_lab.core.levels import Level

next_serial = itertools.count().__next__
"""Tapes know tensors by serial number: an `id()` is reused once its object is freed."""


class TensorLike:
    """What Tensors and Variables share.

    Operators and NumPy's methods are ops, so `ops` and `numpy` attach them to this class.
    """

    __slots__ = ("__weakref__", "_serial", "_spec")
    _serial: int
    _spec: Spec

    if TYPE_CHECKING:
        _Operator = Callable[..., Tensor]  # noqa: F821
        __add__: ClassVar[_Operator]
        __radd__: ClassVar[_Operator]
        __sub__: ClassVar[_Operator]
        __rsub__: ClassVar[_Operator]
        __mul__: ClassVar[_Operator]
        __rmul__: ClassVar[_Operator]
        __truediv__: ClassVar[_Operator]
        __rtruediv__: ClassVar[_Operator]
        __floordiv__: ClassVar[_Operator]
        __mod__: ClassVar[_Operator]
        __pow__: ClassVar[_Operator]
        __rpow__: ClassVar[_Operator]
        __matmul__: ClassVar[_Operator]
        __rmatmul__: ClassVar[_Operator]
        __neg__: ClassVar[_Operator]
        __abs__: ClassVar[_Operator]
        __invert__: ClassVar[_Operator]
        __and__: ClassVar[_Operator]
        __or__: ClassVar[_Operator]
        __xor__: ClassVar[_Operator]
        __lshift__: ClassVar[_Operator]
        __rshift__: ClassVar[_Operator]
        __lt__: ClassVar[_Operator]
        __le__: ClassVar[_Operator]
        __gt__: ClassVar[_Operator]
        __ge__: ClassVar[_Operator]
        __getitem__: ClassVar[_Operator]

        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...
        def __getattr__(self, name: str) -> Any: ...

    __hash__ = object.__hash__  # By identity, although `==` compares elements.

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def dtype(self) -> np.dtype:
        return self._spec.dtype.numpy

    @property
    def ndim(self) -> int:
        return self._spec.ndim

    @property
    def size(self) -> int:
        return self._spec.size

    @property
    def nbytes(self) -> int:
        """What the values would take on hardware that has this dtype."""
        return self._spec.nbytes

    @property
    def device(self) -> str:
        return "cpu"

    def _stored(self, use: str) -> Any:
        """The values in their storage dtype. `use` words the error where there are none."""
        raise NotImplementedError

    def _array(self, use: str) -> np.ndarray:
        values = np.asarray(self._stored(use))
        dtype = self._spec.dtype.numpy
        if values.dtype == dtype:
            values = values.view()
        else:
            with np.errstate(all="ignore"):
                values = values.astype(dtype)
        values.flags.writeable = False  # A tape may hold this very buffer.
        return values

    def _single(self, use: str) -> Any:
        if self.size != 1:
            hint = "Index it, or reduce it with .sum(), .any() or .all()."
            raise located(ValueError, f"{use} needs one element, but got {self._spec}. {hint}")
        return self._array(use).item()

    # The deliberate ways off the tape.

    def numpy(self) -> Any:
        """The values as a read-only NumPy array or scalar. No gradient flows through them."""
        values = self._array(".numpy()")
        _levels().note_exit(self, ".numpy()")
        return values if values.ndim else values[()]

    def item(self) -> Any:
        """The single value as a Python number. No gradient flows through it."""
        value = self._single(".item()")
        _levels().note_exit(self, ".item()")
        return value

    def tolist(self) -> Any:
        """The values as nested Python lists. No gradient flows through them."""
        values = self._array(".tolist()").tolist()
        _levels().note_exit(self, ".tolist()")
        return values

    # The ways that Python and NumPy take without asking.

    @property
    def _tracked(self) -> bool:
        return _levels().is_tracked(self)

    def _refuse_if_tracked(self, use: str, fix: str) -> None:
        # jit may trace this call now and reuse the trace under a tape, so it must ask again then.
        if _levels().read_setting(self, "_tracked") if type(self) is Tensor else self._tracked:
            raise located(
                TypeError,
                f"{use} would silently drop the gradient of a tensor that is being "
                f"differentiated. {fix}",
            )

    def __float__(self) -> float:
        self._refuse_if_tracked(
            "float(), a function such as math.sin(), or storing into a NumPy array",
            "Use the function from autograd_lab.numpy, collect values in a list and stack() them, "
            "or use .item() to leave the tape on purpose.",
        )
        return float(self._single("float()"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self._refuse_if_tracked(
            "Converting to a NumPy array",
            "Use array() or stack() from autograd_lab.numpy, or .numpy() to leave the tape on "
            "purpose.",
        )
        return np.array(self._array("Converting to a NumPy array"), dtype=dtype, copy=copy)

    def __int__(self) -> int:
        return int(self._single("int()"))

    def __index__(self) -> int:
        if self._spec.dtype.is_float or self.ndim:
            raise located(TypeError, f"Only an integer scalar can be an index, not {self._spec}.")
        return int(self._single("Using a tensor as a size or as a Python index"))

    def __bool__(self) -> bool:
        return bool(self._single("A Python `if`, `while`, `and`, `or` or bool()"))

    def __len__(self) -> int:
        if not self.ndim:
            raise located(TypeError, "A scalar tensor has no length and cannot be iterated.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __format__(self, format_spec: str) -> str:
        return format(self._single("A number format"), format_spec) if format_spec else str(self)

    def _text(self, separator: str, prefix: str = "") -> str:
        values = self._array("Printing")
        if values.dtype == np.float16:
            values = _with_fewest_digits(values)
        elif self._spec.dtype.narrow:
            values = values.astype(self._spec.dtype.storage)  # NumPy aligns only its own floats.
        if not values.ndim:
            return str(values[()])
        return np.array2string(values, separator=separator, prefix=prefix)

    def __str__(self) -> str:
        return self._text(" ")


class Tensor(TensorLike):
    """An immutable array that tapes and transforms can follow. Make one with `constant`."""

    __slots__ = ("_value",)

    def __init__(self, value: Any, spec: Spec | None = None) -> None:
        if spec is None:
            raise located(TypeError, "Make a Tensor with autograd_lab.constant(value).")
        self._value = value
        self._spec = spec
        self._serial = next_serial()

    def _stored(self, use: str) -> Any:
        return self._value

    def _first_value(self) -> Any:
        """The values with which a new Variable starts."""
        return self._stored("A Variable's first value")

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy is a new tensor: sharing a serial number would mix up their gradients.
        self._refuse_if_tracked("Copying or pickling", "Use autograd_lab.identity() for a copy.")
        return Tensor, (self._stored("Copying or pickling"), self._spec)

    def __repr__(self) -> str:
        return f"Tensor({self._text(', ', 'Tensor(')}, dtype={self._spec.dtype})"


class Literal(Tensor):
    """A plain number, or list of them, on its way into an op. No tape can be watching it."""

    __slots__ = ()


class TracedValueError(TypeError):
    """Python asked for the numbers of a tensor that, inside its transform, has none to give."""


class TracedTensor(Tensor):
    """A tensor that belongs to a running transform, and has no meaning after it."""

    __slots__ = ("level",)

    def __init__(self, level: Level, spec: Spec) -> None:
        self.level = level
        self._spec = spec
        self._serial = next_serial()

    @property
    def _value(self) -> Any:
        """Only eager code asks for this, so the tensor has left its transform."""
        name = self.level.name
        if self.level.running:
            problem = f"A value traced by {name} was used where {name} cannot follow it."
        else:
            problem = f"A value traced by {name} was used after that {name} ended."
        raise located(
            RuntimeError,
            f"{problem} Return it from the function, or assign it to a Variable, instead of "
            "keeping it in a global, a list or an attribute.",
        )

    def __str__(self) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"Tensor(<traced by {self.level.name}>, shape={self.shape}, dtype={self.dtype})"


def _with_fewest_digits(halves: np.ndarray) -> np.ndarray:
    """float16 values that print as 0.1 and 2048. NumPy's own would print as 2.048e+03."""
    shown = exact = halves.astype(np.float64)
    with np.errstate(all="ignore"):
        for digits in range(5, 0, -1):
            unit = 10.0 ** np.maximum(digits - 1 - np.floor(np.log10(abs(exact))), 0)
            rounded = np.rint(exact * unit) / unit
            shown = np.where(rounded.astype(np.float16) == halves, rounded, shown)
    return shown


def _levels() -> Any:
    from autograd_lab.core import levels  # Imported late, because levels make Tensors.

    return levels

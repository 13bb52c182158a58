"""How values leave the engine: as NumPy arrays, as Python numbers and as text."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.dtypes.dtype import Array, Shape, Spec
from autograd_lab.dtypes.packed import Packed

if TYPE_CHECKING:
    from autograd_lab.engine import Tensor


class Way(enum.StrEnum):
    """How a value leaves the tape. The value of each is for use in a sentence."""

    NUMPY = ".numpy()"
    ITEM = ".item()"
    TOLIST = ".tolist()"
    FLOAT = "float()"
    ARRAY = "a conversion to a NumPy array"
    ASSIGN = "an assignment"
    CROSS_ENTROPY = "a cross-entropy that was computed from its logits"


class ArrayLike:
    """The side of Tensors and Variables that Python and NumPy see. No autodiff happens here."""

    __slots__ = ("__weakref__", "array", "spec")
    array: Array  # In the compute dtype, or a StoredArray. Never written to: a tape may hold it.
    spec: Spec

    if TYPE_CHECKING:  # These are ops, so `ops` and `numpy` add them.
        _Operator = Callable[..., Tensor]
        __floordiv__: ClassVar[_Operator]
        __mod__: ClassVar[_Operator]
        __pow__: ClassVar[_Operator]
        __rpow__: ClassVar[_Operator]
        __matmul__: ClassVar[_Operator]
        __rmatmul__: ClassVar[_Operator]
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
        return self.spec.shape

    @property
    def dtype(self) -> np.dtype:
        return self.spec.dtype.storage

    @property
    def ndim(self) -> int:
        return self.spec.ndim

    @property
    def size(self) -> int:
        return self.spec.size

    @property
    def nbytes(self) -> int:
        """The size times the dtype's bytes. Small narrow floats, and custom formats, take more."""
        return self.spec.nbytes

    @property
    def device(self) -> str:
        """Where its values are: "cpu", "gpu:0", …"""
        return getattr(self.array, "device", "cpu")

    @property
    def _dtype_and_device(self) -> str:
        return f"dtype={self.spec.dtype}" + f", device={self.device!r}" * (self.device != "cpu")

    def _concrete(self, use: str) -> Array:
        """The values, in their compute dtype. `use` words the error where there are none."""
        return self.array

    def _first_value(self) -> Array:
        """The values with which a new Variable starts."""
        return self._concrete("A Variable's first value")

    def _note_exit(self, way: Way) -> None:
        """Tells the open tapes that the values have left, so that they can explain a None."""
        raise NotImplementedError

    def _could_lose_gradient(self) -> bool:
        """Whether it is tracked now, or may be when `jit` reuses what it is tracing."""
        raise NotImplementedError

    def _stored(self, use: str) -> np.ndarray:
        array, dtype = self._concrete(use), self.spec.dtype.storage
        values = array.bits.view(dtype) if type(array) is Packed else np.asarray(array)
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
            raise located(ValueError, f"{use} needs one element, but got {self.spec}. {hint}")
        return self._stored(use).item()

    # The deliberate ways off the tape.

    def numpy(self) -> Any:
        """The values as a read-only NumPy array or scalar. No gradient flows through them."""
        values = self._stored(".numpy()")
        self._note_exit(Way.NUMPY)
        return values if values.ndim else values[()]

    def item(self) -> Any:
        """The single value as a Python number. No gradient flows through it."""
        value = self._single(".item()")
        self._note_exit(Way.ITEM)
        return value

    def tolist(self) -> Any:
        """The values as nested Python lists. No gradient flows through them."""
        values = self._stored(".tolist()").tolist()
        self._note_exit(Way.TOLIST)
        return values

    # The ways that Python and NumPy take without asking.

    def _refuse_if_tracked(self, use: str, fix: str) -> None:
        if self._could_lose_gradient():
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
        value = float(self._single("float()"))
        self._note_exit(Way.FLOAT)
        return value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self._refuse_if_tracked(
            "Converting to a NumPy array",
            "Use array() or stack() from autograd_lab.numpy, or .numpy() to leave the tape on "
            "purpose.",
        )
        values = self._stored("Converting to a NumPy array")
        self._note_exit(Way.ARRAY)
        return np.array(values, dtype=dtype, copy=copy)

    def __int__(self) -> int:
        return int(self._single("int()"))

    def __index__(self) -> int:
        if self.spec.dtype.is_float or self.ndim:
            raise located(TypeError, f"Only an integer scalar can be an index, not {self.spec}.")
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
        array, dtype = self._concrete("Printing"), self.spec.dtype
        threshold = np.get_printoptions()["threshold"]
        if self.ndim and self.size > threshold:  # Only the corners are shown, so only they convert.
            corners, threshold = _corners(array.bits if type(array) is Packed else array), 0
            array = Packed(corners, dtype) if type(array) is Packed else corners
        values = np.asarray(array)  # NumPy aligns only its own floats.
        if dtype.name == "float16":
            values = _with_fewest_digits(values.astype(np.float16))
        elif not dtype.narrow:
            values = values.astype(dtype.storage, copy=False)
        if not values.ndim:
            return str(values[()])
        return np.array2string(values, separator=separator, prefix=prefix, threshold=threshold)

    def __str__(self) -> str:
        return self._text(" ")


def _corners(values: Array) -> np.ndarray:
    count = np.get_printoptions()["edgeitems"] + 1  # With one more, NumPy still prints its dots.
    ends = [np.r_[:count, n - count : n] if n > 2 * count else np.arange(n) for n in values.shape]
    return np.asarray(values)[np.ix_(*ends)]


def _with_fewest_digits(halves: np.ndarray) -> np.ndarray:
    """float16 values that print as 0.1 and 2048. NumPy's own would print as 2.048e+03."""
    shown = exact = halves.astype(np.float64)
    with np.errstate(all="ignore"):
        for digits in range(5, 0, -1):
            unit = 10.0 ** np.maximum(digits - 1 - np.floor(np.log10(abs(exact))), 0)
            rounded = np.rint(exact * unit) / unit
            shown = np.where(rounded.astype(np.float16) == halves, rounded, shown)
    return shown

"""`Tensor`, its arithmetic, and `bind`, through which every op passes.

`x * y` calls `Tensor.__mul__`, which binds the op `MULTIPLY`. `bind` has the current level
compute it, and then tells that level's listeners. A tape is such a listener.
"""

from __future__ import annotations

import contextvars
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from autograd_lab.base.caching import cached_property
from autograd_lab.base.guarded import read_guarded
from autograd_lab.base.location import located
from autograd_lab.base.settings import Setting
from autograd_lab.dtypes import Array, DType, Spec, Way
from autograd_lab.dtypes.array_like import ArrayLike
from autograd_lab.dtypes.from_python import from_python, literal_as
from autograd_lab.dtypes.promotion import operand_dtypes
from autograd_lab.engine.context import REPLICA, Assignments
from autograd_lab.engine.journal import write
from autograd_lab.engine.op import Op, Params, elementwise_op
from autograd_lab.engine.placement import GPUS, compute_on_a_device

Operand: TypeAlias = Any
"""Whatever can become a Tensor: a Tensor, a Variable, an array, a number or a list of them."""

next_serial = itertools.count().__next__

# The four arithmetic ops: a name, a kernel, and a backward rule for each input.
ADD = elementwise_op("add", operator.add, lambda g, out, x, y: g, lambda g, out, x, y: g)
SUBTRACT = elementwise_op(
    "subtract", operator.sub, lambda g, out, x, y: g, lambda g, out, x, y: -g, accepts="numbers"
)
MULTIPLY = elementwise_op(
    "multiply", operator.mul, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x
)
DIVIDE = elementwise_op(
    "divide",
    operator.truediv,
    lambda g, out, x, y: g / y,
    lambda g, out, x, y: -g * (out / y),  # The textbook's y * y could overflow.
    accepts="floats",
)
NEGATIVE = elementwise_op(
    "negative", operator.neg, lambda g, out, x: -g, accepts="numbers", exact=True
)
CAST = elementwise_op(
    "cast",
    lambda x, dtype: dtype.convert(x),
    lambda g, out, x, dtype: g,  # The backward pass casts every gradient to its tensor's dtype.
    result=lambda x, dtype: dtype.spec(x.shape),
    exact=True,
    keeps_sparse=True,
)


class TensorLike(ArrayLike):
    """A Tensor or a Variable. Tapes know it by its `serial` number: an `id()` gets reused."""

    __slots__ = ("serial",)
    serial: int

    def __add__(self, other: Operand) -> Tensor:
        return bind_pair(ADD, self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return bind_pair(SUBTRACT, self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return bind_pair(MULTIPLY, self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return bind_pair(DIVIDE, self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return bind_pair(ADD, other, self)

    def __rsub__(self, other: Operand) -> Tensor:
        return bind_pair(SUBTRACT, other, self)

    def __rmul__(self, other: Operand) -> Tensor:
        return bind_pair(MULTIPLY, other, self)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return bind_pair(DIVIDE, other, self)

    def __neg__(self) -> Tensor:
        x = as_operand(self)
        return x * -1 if x.spec.dtype.weak or x.spec.dtype.is_bool else bind(NEGATIVE, x)

    @property
    def _tracked(self) -> bool:
        return any(listener.tracks(self) for listener in LEVEL.value.all_listeners())

    def _could_lose_gradient(self) -> bool:
        # jit may trace this call now and reuse the trace under a tape, so it must ask again then.
        return read_guarded(self, "_tracked") if type(self) is Tensor else self._tracked

    def _note_exit(self, way: Way, variable: TensorLike | None = None) -> None:
        for listener in LEVEL.value.all_listeners():
            listener.note_exit(self, way, variable)


class Tensor(TensorLike):
    """An immutable array that tapes and transforms can follow. Make one with `constant`."""

    __slots__ = ()

    def __init__(self, value: Array, spec: Spec | None = None) -> None:
        if spec is None:
            raise located(TypeError, "Make a Tensor with autograd_lab.constant(value).")
        self.array, self.spec, self.serial = value, spec, next_serial()

    def __reduce__(self) -> tuple[object, ...]:
        # A copy is a new tensor: sharing a serial number would mix up their gradients.
        self._refuse_if_tracked("Copying or pickling", "Use autograd_lab.identity() for a copy.")
        return Tensor, (self._concrete("Copying or pickling"), self.spec)

    def __repr__(self) -> str:
        return f"Tensor({self._text(', ', 'Tensor(')}, {self._dtype_and_device})"


class Literal(Tensor):
    """A plain number, or a list of them, on its way into an op. No tape can be watching it."""

    @cached_property
    def casts(self) -> dict[DType, Literal]:
        return {}


def bind(op: Op, /, *inputs: TensorLike, **params: Any) -> Any:
    """Applies `op` on the current level, tells that level's listeners, and returns the output."""
    level = LEVEL.value
    output = level.apply(op, inputs, params)
    for listener in level.listeners:
        listener.record(op, inputs, params, output if op.multiple else (output,))
    return output


def bind_pair(op: Op, x: Operand, y: Operand) -> Tensor:
    """Binds an elementwise op, once its two operands are Tensors of a common dtype."""
    x, y = as_operand(x), as_operand(y)
    dtype = x.spec.dtype
    if dtype is not y.spec.dtype or dtype.weak or not dtype.is_float:
        only_literals = type(x) is Literal is type(y)
        x_dtype, y_dtype = operand_dtypes(op.accepts, only_literals, dtype, y.spec.dtype)
        x, y = with_dtype(x, x_dtype), with_dtype(y, y_dtype)
    return bind(op, x, y)


def as_operand(value: Operand) -> Tensor:
    """`value` as a Tensor, whose dtype is still weak if it is a plain number."""
    if isinstance(value, Tensor):
        return value
    if type(value) is float or type(value) is int:
        return _number(value, value == 0 and repr(value))  # Or -0.0 would be taken for 0.0.
    return to_tensor(value)


@functools.singledispatch
def to_tensor(value: object) -> Tensor:
    """Copies `value`. Variables and lists of Tensors register ways that gradients can follow."""
    array, spec, is_literal = from_python(value)
    return Literal(array, spec) if is_literal else Tensor(array, spec)


_number = functools.lru_cache(1024, typed=True)(lambda value, sign: to_tensor(value))


def with_dtype(x: Tensor, dtype: DType) -> Tensor:
    """`x` itself if it has `dtype`, otherwise its cast. A Literal's cast needs no op."""
    if x.spec.dtype is dtype:
        return x
    if type(x) is not Literal:
        return bind(CAST, x, dtype=dtype)
    if dtype not in x.casts:
        x.casts[dtype] = Literal(literal_as(x.array, x.spec.dtype, dtype), dtype.spec(x.shape))
    return x.casts[dtype]


def filled(spec: Spec, value: float) -> Tensor:
    """A tensor with `value` everywhere. It takes no memory: all elements share one number."""
    with np.errstate(all="ignore"):
        number = spec.dtype.convert(np.asarray(value))[()]
    return Tensor(np.broadcast_to(number, spec.shape) if spec.ndim else number, spec)


class Listener:
    """Is told of every op on the `level` on which its `with` block began."""

    level: Level | None = None

    def __enter__(self) -> Self:
        self.level = LEVEL.value
        self.level.listeners += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        if self.level is not None:
            self.level.listeners = tuple([x for x in self.level.listeners if x is not self])

    def record(
        self, op: Op, inputs: Sequence[TensorLike], params: Params, outputs: Sequence[Tensor]
    ) -> None:
        """`op` has run. An input is a Variable only if the op reads it."""

    def tracks(self, value: TensorLike) -> bool:
        """Whether a gradient could be asked for through `value`."""
        return False

    def note_exit(self, value: TensorLike, way: Way, variable: TensorLike | None) -> None:
        """`value` left the engine by `way`, such as `.numpy()`, or was assigned to `variable`."""


class Level:
    """Decides what an op means. This one computes it; `vmap`, `jvp` and `jit` have subclasses."""

    name = "eager"
    running = True
    staged = False  # Whether ops here end up in a program instead of being computed.

    def __init__(self, parent: Level | None = None) -> None:
        self.parent = parent
        self.staged = self.staged or (parent is not None and parent.staged)
        self.listeners: tuple[Listener, ...] = ()  # Not a list: it changes while they are told.
        # Overflow is data here, not a mishap. This silences NumPy for less than np.errstate costs.
        self.quietly = contextvars.Context().run
        self.quietly(np.seterr, all="ignore")

    def apply(self, op: Op, inputs: Sequence[TensorLike], params: Params) -> Any:
        if op.run is not None:  # An op that runs other ops, such as a compiled function.
            return op.run(*inputs, **params)
        specs, arrays = [], []
        for x in inputs:
            specs.append(x.spec)
            arrays.append(x.array)
        spec = op.spec_for(*specs, **params)
        if GPUS:
            array = compute_on_a_device(op, specs, arrays, params, spec)
        else:
            array = self.quietly(op.compute, arrays, params, spec)
        return list(map(Tensor, array, spec)) if op.multiple else Tensor(array, spec)

    def assign(self, assignments: Assignments) -> None:
        (write if REPLICA.value is None else REPLICA.value.assign)(assignments)

    def chain(self) -> Iterator[Level]:
        """This level, and then the ones that it runs inside."""
        yield self
        yield from self.parent.chain() if self.parent else ()

    def all_listeners(self) -> list[Listener]:
        return [listener for level in self.chain() for listener in level.listeners]


class _CurrentLevel(Setting[Level]):
    def __init__(self) -> None:
        super().__init__(Level())  # Each thread starts on an eager level of its own.


LEVEL = _CurrentLevel()

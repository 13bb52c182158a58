"""`bind`, through which every op passes, and the levels that decide what an op means.

Each thread has a current level. The eager level computes. A transform pushes a level of its own,
which batches, carries tangents or builds a graph. Tapes and observers listen on a level.
"""

from __future__ import annotations

import contextvars
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from autograd_lab.core.dtypes import DType
from autograd_lab.core.location import Location
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor, TensorLike, TracedTensor

if TYPE_CHECKING:
    from autograd_lab.core.observers import Observer, Scope
    from autograd_lab.core.variable import Variable

T = TypeVar("T")
Params = dict[str, Any]
Assignments = Sequence[tuple["Variable", Tensor]]


class CannotStage(TypeError):
    """Raised while a graph is built, by code that works only when run. `jit` then runs Python."""


class Listener:
    """Is told of every op on one level."""

    def record(self, op: Op, inputs: Sequence[Any], params: Params, output: Any) -> None:
        """`output` is a list if `op.multiple`. An input is a Variable only when it is read."""

    def tracks(self, value: TensorLike) -> bool:
        """Whether a gradient could be asked for through `value`."""
        return False

    def note_exit(self, value: TensorLike, way: str, variable: Variable | None = None) -> None:
        """`value` left the engine by `way`, or was assigned to `variable`."""


class Level:
    name = "eager"
    running = True
    staged = False  # Whether ops here end up in a graph instead of being computed.
    builds_graph = False  # Whether that graph is this level's own.

    def __init__(self, parent: Level | None) -> None:
        self.parent = parent
        # Replaced, never changed in place: a listener may come or go while it is being told.
        self.listeners: tuple[Listener, ...] = ()
        if parent is not None and parent.staged:
            self.staged = True

    def apply(self, op: Op, inputs: Sequence[Any], params: Params) -> Any:
        raise NotImplementedError

    def bind(self, op: Op, inputs: Sequence[Any], params: Params) -> Any:
        output = self.apply(op, inputs, params)
        for listener in self.listeners:
            listener.record(op, inputs, params, output)
        return output

    def assign(self, assignments: Assignments) -> None:
        raise NotImplementedError

    def listen(self, listener: Listener) -> None:
        self.listeners = (*self.listeners, listener)

    def unlisten(self, listener: Listener) -> None:
        self.listeners = tuple(other for other in self.listeners if other is not listener)

    def chain(self) -> Iterator[Level]:
        """This level, then the ones that it runs inside."""
        level: Level | None = self
        while level is not None:
            yield level
            level = level.parent

    def run(self, fn: Callable[[], T]) -> T:
        """Calls `fn` with this as the current level, which then ends."""
        outer = state.level
        try:  # Not `using`: Ctrl-C can strike as `__exit__` is called, but not between these lines.
            state.level = self
            return fn()
        finally:
            state.level, self.running = outer, False


class EagerLevel(Level):
    """Computes each op at once, with NumPy."""

    def __init__(self) -> None:
        super().__init__(None)
        # Overflow is data here, not a mishap. A prepared context silences NumPy's warnings for a
        # fifteenth of the cost of np.errstate.
        self.quietly = contextvars.Context().run
        self.quietly(np.seterr, all="ignore")

    def apply(self, op: Op, inputs: Sequence[Any], params: Params) -> Any:
        count = len(inputs)
        if params or op.run is not None or op.multiple or not 0 < count < 3:
            return self._apply_any(op, inputs, params)
        # Nearly all ops take one or two tensors, and spelling those out halves their overhead.
        if count == 2:
            x, y = inputs
            specs: tuple[Any, ...] = (x._spec, y._spec)
            spec = op.known_results.get(specs) or op.result_for(specs, params)
            value = self.quietly(op.kernel, x._value, y._value)
        else:
            (x,) = inputs
            specs = (x._spec,)
            spec = op.known_results.get(specs) or op.result_for(specs, params)
            value = self.quietly(op.kernel, x._value)
        if spec.dtype.narrow and not op.exact:
            value = self.quietly(spec.dtype.format.round, value)
        return Tensor(value, spec)

    def _apply_any(self, op: Op, inputs: Sequence[Any], params: Params) -> Any:
        spec = op.result_for([x._spec for x in inputs], params)
        if op.run is not None:
            return op.run(*inputs, **params)
        value = self.quietly(op.kernel, *[x._value for x in inputs], **params)
        if op.multiple:
            return [self._rounded(op, *pair) for pair in zip(value, spec, strict=True)]
        return self._rounded(op, value, spec)

    def _rounded(self, op: Op, value: Any, spec: Any) -> Tensor:
        if spec.dtype.narrow and not op.exact:
            value = self.quietly(spec.dtype.format.round, value)
        return Tensor(value, spec)

    def assign(self, assignments: Assignments) -> None:
        if state.replica is not None:
            state.replica.assign(assignments)
        else:
            swap_buffers(assignments)


def swap_buffers(assignments: Assignments) -> None:
    """Gives all the Variables their new values, even if Ctrl-C arrives half-way."""
    buffers = [(variable, tensor._value) for variable, tensor in assignments]
    if state.journal is not None:
        journal = state.journal
        for variable, _ in buffers:
            journal.setdefault(variable, variable._value)
    try:
        for variable, buffer in buffers:
            variable._value = buffer
    except KeyboardInterrupt:
        for variable, buffer in buffers:
            variable._value = buffer
        raise


class Replica(Protocol):
    """What the engine needs of a replica. `autograd_lab.distribute` provides it."""

    replica_id_in_sync_group: int
    num_replicas_in_sync: int

    def assign(self, assignments: Assignments) -> None: ...
    def all_reduce(self, op: str, value: Any) -> Any: ...


class Autocast(Protocol):
    """Decides the precision of matrix products. `autograd_lab.precision` provides it."""

    def operands(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]: ...
    def matmul(self, x: Tensor, y: Tensor) -> Tensor: ...


class ThreadState(threading.local):
    """Everything that a `with` block or a transform can change. Set it through `using`."""

    def __init__(self) -> None:
        self.level: Level = EagerLevel()
        self.phase = "forward"
        self.muted = False  # In a recomputation, callbacks and assignments are skipped.
        self.aggregation = (4, 2**27)
        self.observers: tuple[Observer, ...] = ()
        self.scopes: tuple[Scope, ...] = ()
        self.location: Location | None = None  # Stands for the user's line while a graph replays.
        self.policy: Any = None
        self.autocast: Autocast | None = None
        self.weight_dtype: DType | None = None  # What self-casting weights read as.
        self.training = False  # What a layer that is not told inherits.
        self.share = 1.0  # This replica's part of the batch.
        self.strategy: Any = None
        self.replica: Replica | None = None
        self.journal: dict[Variable, Any] | None = None  # Old buffers, to undo assignments with.
        self.settings_read: dict[tuple[int, str], tuple[Any, str, Any]] | None = None

    def trace_key(self) -> tuple[Any, ...]:
        """The part of this state that changes what a function traces to."""
        return _TRACE_FIELDS(self.__dict__)


_TRACE_FIELDS = operator.itemgetter(
    "policy",
    "autocast",
    "weight_dtype",
    "training",
    "share",
    "strategy",
    "replica",
    "aggregation",
    "muted",
)
_SET_BY_TRANSFORMS = ("level", "phase", "muted", "autocast", "observers", "location")
state = ThreadState()


class using:
    """Sets fields of the thread's state for a `with` block, and restores them whatever happens."""

    __slots__ = ("changes", "previous")

    def __init__(self, **changes: Any) -> None:
        self.changes = changes

    def __enter__(self) -> None:
        fields = state.__dict__
        self.previous = fields.copy()
        fields.update(self.changes)

    def __exit__(self, kind: object, *details: object) -> None:
        fields, previous = state.__dict__, self.previous
        for name in self.changes:
            fields[name] = previous[name]
        if kind is KeyboardInterrupt:  # It may have struck an inner block on its way out.
            fields.update({name: previous[name] for name in _SET_BY_TRANSFORMS})


def bind(op: Op, *inputs: Any, **params: Any) -> Any:
    """Applies `op` to Tensors on the current level, and tells that level's listeners."""
    level = state.level  # This is `Level.bind`, written out to save a call on every op.
    output = level.apply(op, inputs, params)
    for listener in level.listeners:
        listener.record(op, inputs, params, output)
    return output


def eagerly(observed: bool = False) -> using:
    """Steps outside every tape and transform. Observers keep listening only if `observed`."""
    level = EagerLevel()
    if not observed:
        return using(level=level, observers=())
    level.listeners = state.observers
    return using(level=level)


def is_tracked(value: TensorLike) -> bool:
    """Whether an open tape or a running transform is following `value`."""
    if not value._spec.dtype.is_float:
        return False
    if isinstance(value, TracedTensor) and value.level.running and not value.level.staged:
        return True
    return any(ear.tracks(value) for level in state.level.chain() for ear in level.listeners)


def note_exit(value: TensorLike, way: str, variable: Variable | None = None) -> None:
    for level in state.level.chain():
        for listener in level.listeners:
            listener.note_exit(value, way, variable)


def read_setting(owner: Any, name: str) -> Any:
    """`getattr`, for Python state whose change must make `jit` trace again."""
    value = getattr(owner, name)
    if state.settings_read is not None:
        state.settings_read.setdefault((id(owner), name), (owner, name, value))
    return value

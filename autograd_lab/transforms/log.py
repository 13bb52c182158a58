"""The first half of reverse mode: writing down each op, and the values its rule will need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from autograd_lab.core.levels import Level, Listener, Params, state
from autograd_lab.core.location import Location, user_location
from autograd_lab.core.op import Op, reads_argument
from autograd_lab.core.tensor import TensorLike, next_serial
from autograd_lab.core.variable import READ, Variable

Step = tuple[tuple[int, ...], Any, tuple[bool, ...] | None]
"""The serial numbers of an op's inputs, its output's (a tuple if it has several), and which inputs
were tracked, or None if the log was paused. Steps hold no values, and outlive the backward pass."""

Saved = tuple[Any, ...]
"""An op's output and then its inputs, with a Spec for each that no rule reads."""

NO_PARAMS: Params = {}


class Exit(NamedTuple):
    """A value left the engine, or was assigned to a Variable, after `position` steps."""

    position: int
    serial: int
    way: str
    variable: int | None
    location: Location | None
    after: int  # Only tensors with a higher serial number can have been made from it.


class Log(Listener):
    """Listens to one level. A tensor is *tracked* if it is watched or computed from one that is."""

    def __init__(self, watch_variables: bool = False) -> None:
        self.watch_variables = watch_variables
        self.level: Level | None = None
        self.paused = False
        self.watched: set[int] = set()
        self.variables: dict[int, Variable] = {}
        self.tracked: set[int] = set()
        # Four lists with an entry for each op. One list of records would read as well, but Python's
        # garbage collector would visit each record again and again, and double a long tape's cost.
        self.ops: list[Op] = []
        self.steps: list[Step] = []
        self.params: list[Params] = []
        self.saved: list[Saved | None] = []  # None where no gradient flows.
        self.exits: list[Exit] = []

    def __enter__(self) -> Self:
        self.level = state.level
        self.level.listen(self)
        return self

    def __exit__(self, *exception: object) -> None:
        if self.level is not None:
            self.level.unlisten(self)

    def watch(self, value: TensorLike) -> None:
        if value._spec.dtype.is_float:
            self.watched.add(value._serial)
            self.tracked.add(value._serial)
            if isinstance(value, Variable):
                self.variables[value._serial] = value

    def record(self, op: Op, inputs: Sequence[Any], params: Params, output: Any) -> None:
        tracked, count = self.tracked, len(inputs)
        if op.backward_all is not None or op.multiple or self.paused or not 0 < count < 3:
            return self._record_any(op, inputs, params, output)
        # This is `_record_any` for one or two inputs, written out because it runs on every op.
        saved: Saved | None = None
        serials: tuple[int, ...]
        follows: tuple[bool, ...]
        if count == 2:
            x, y = inputs
            serials = (x._serial, y._serial)
            follows = (x._serial in tracked, y._serial in tracked)
            rules, keeps = op.plans[follows]
            if rules and output._spec.dtype.is_float:
                out = output if keeps[0] else output._spec
                saved = out, x if keeps[1] else x._spec, y if keeps[2] else y._spec
        else:
            (x,) = inputs
            if op is READ and self.watch_variables and x.trainable:
                self.watch(x)
            serials = (x._serial,)
            follows = (x._serial in tracked,)
            rules, keeps = op.plans[follows]
            if rules and output._spec.dtype.is_float:
                saved = output if keeps[0] else output._spec, x if keeps[1] else x._spec
        if saved is not None:
            tracked.add(output._serial)
        self.ops.append(op)
        self.steps.append((serials, output._serial, follows))
        self.params.append(params or NO_PARAMS)
        self.saved.append(saved)

    def _record_any(self, op: Op, inputs: Sequence[Any], params: Params, output: Any) -> None:
        outputs = output if op.multiple else [output]
        serials = tuple([x._serial for x in inputs])
        follows = None if self.paused else tuple([serial in self.tracked for serial in serials])
        floats = [out._serial for out in outputs if out._spec.dtype.is_float]
        saved: Saved | None = None
        if floats and follows and any(f and op.carries_gradient(i) for i, f in enumerate(follows)):
            self.tracked.update(floats)
            if op.backward_all is None:
                keeps = op.plans[follows].keeps
            else:
                keeps_inputs = reads_argument(op.backward_all, 2)
                keeps = (reads_argument(op.backward_all, 1), *[keeps_inputs] * len(inputs))
            kept = [out if keeps[0] else out._spec for out in outputs]
            rest = [x if keep else x._spec for x, keep in zip(inputs, keeps[1:], strict=True)]
            saved = kept if op.multiple else kept[0], *rest
        made = tuple([out._serial for out in outputs]) if op.multiple else output._serial
        self.ops.append(op)
        self.steps.append((serials, made, follows))
        self.params.append(NO_PARAMS if saved is None else params)
        self.saved.append(saved)

    def tracks(self, value: TensorLike) -> bool:
        if self.paused:
            return False
        if isinstance(value, Variable) and self.watch_variables and value.trainable:
            return True
        return value._serial in self.tracked

    def note_exit(self, value: TensorLike, way: str, variable: Variable | None = None) -> None:
        destination = None if variable is None else variable._serial
        position, location = len(self.steps), user_location()
        self.exits.append(Exit(position, value._serial, way, destination, location, next_serial()))

    def release(self) -> None:
        """Frees the values. The steps stay, so that a missing gradient can still be explained."""
        self.saved = [None] * len(self.steps)
        self.params = [NO_PARAMS] * len(self.steps)  # A custom rule's closure holds values too.

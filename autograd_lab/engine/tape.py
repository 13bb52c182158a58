"""The first half of reverse mode: writing down each op, and the values that its rules will use."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from autograd_lab.base.location import user_location
from autograd_lab.dtypes import Spec, Way
from autograd_lab.engine.exits import Exit
from autograd_lab.engine.op import Flags, Op, Params
from autograd_lab.engine.tensor import CAST, Listener, Tensor, TensorLike, next_serial
from autograd_lab.engine.variable import READ, Variable
from autograd_lab.engine.widened import Widened


@dataclass(slots=True)
class Entry:
    """One op on a tape. It names tensors by serial number, so it keeps only `saved` alive."""

    op: Op
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    needed: Flags | None  # Which inputs were tracked. None if the tape was paused.
    # Where a gradient flows: `[*outputs, *inputs]`, with a Spec for each that no rule uses.
    saved: list[TensorLike | Spec] | None
    params: Params | None


class Tape(Listener):
    """Listens to one level. A tensor is *tracked* if it is watched or computed from one that is."""

    def __init__(self, watched: Iterable[TensorLike] = (), watch_variables: bool = False) -> None:
        self.watch_variables, self.paused = watch_variables, False
        self.opened_at = self.closed_at = math.inf  # As serial numbers.
        self.entries: list[Entry] = []
        self.exits: list[Exit] = []  # Only to explain a missing gradient.
        self.watched: set[int] = set()
        self.tracked: set[int] = set()
        self.variables: dict[int, Variable] = {}
        self.widened = Widened()  # Float32 values that are computed again, and not kept.
        for value in watched:
            self.watch(value)

    def __enter__(self) -> Self:
        self.opened_at, self.closed_at = min(self.opened_at, next_serial()), math.inf
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        self.widened.clear()
        self.closed_at = min(self.closed_at, next_serial())

    def watch(self, value: TensorLike) -> None:
        if value.spec.dtype.is_float:
            self.watched.add(value.serial)
            self.tracked.add(value.serial)
            if isinstance(value, Variable):
                self.variables[value.serial] = value

    def record(
        self, op: Op, inputs: Sequence[TensorLike], params: Params, outputs: Sequence[Tensor]
    ) -> None:
        if op is READ and self.tracks(inputs[0]):
            self.watch(inputs[0])
        tracked, serials, flags, made = self.tracked, [], [], []
        for x in inputs:  # A loop, since a comprehension would cost a function call on every op.
            serials.append(x.serial)
            flags.append(x.serial in tracked)
        needed = None if self.paused else tuple(flags)
        unused = op.unused(needed, len(outputs)) if needed else None
        saved: list[Any] | None = None
        for y in outputs:
            made.append(y.serial)
            if unused is not None and y.spec.dtype.is_float:
                tracked.add(y.serial)
                saved = saved or [*outputs, *inputs]
        if op is CAST or self.widened:  # It only saves memory. A first reading can skip it.
            self.widened.note(op, inputs, params, outputs)
            saved = self.widened.in_place_of(saved) if saved and self.widened else saved
        if saved and unused:
            for place in unused:
                saved[place] = saved[place].spec
        kept_params = params if saved else None
        self.entries.append(Entry(op, tuple(serials), tuple(made), needed, saved, kept_params))

    def tracks(self, value: TensorLike) -> bool:
        by_itself = self.watch_variables and isinstance(value, Variable) and value.trainable
        return not self.paused and (by_itself or value.serial in self.tracked)

    def note_exit(self, value: TensorLike, way: Way, variable: TensorLike | None) -> None:
        into, position = None if variable is None else variable.serial, len(self.entries)
        self.exits.append(Exit(position, value.serial, way, into, user_location(), next_serial()))

    def release(self) -> None:
        """Frees the values. The entries stay, so that a missing gradient can be explained."""
        for entry in self.entries:
            entry.saved = entry.params = None  # A custom rule's closure holds values too.

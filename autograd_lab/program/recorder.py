"""Listens to a run and makes its `Recording`, within a budget of ops and of bytes."""

import math
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from autograd_lab.base.location import LOCATION, PACKAGE_DIR, is_user_file
from autograd_lab.dtypes import Array, Way
from autograd_lab.engine.backward import Gradient
from autograd_lab.engine.context import PHASE, REPLICA
from autograd_lab.engine.convert import IDENTITY
from autograd_lab.engine.observers import Observer
from autograd_lab.engine.op import Op, Params
from autograd_lab.engine.placement import is_same_value
from autograd_lab.engine.tape import Tape
from autograd_lab.engine.tensor import LEVEL, Listener, Literal, Tensor, TensorLike, next_serial
from autograd_lab.engine.variable import READ, Variable
from autograd_lab.program.budget import Budget
from autograd_lab.program.control import Control
from autograd_lab.program.recording import (
    GradientSum,
    RecordedExit,
    RecordedNode,
    RecordedPass,
    Recording,
    RuleRun,
    Value,
    VariableRead,
)
from autograd_lab.program.scopes import SCOPES
from autograd_lab.program.sites import CallStack, Site, UserName, name_in
from autograd_lab.program.summaries import SPELLED_OUT, Summary, flushed_share, largest, made_dense

_EVENTS_PER_OP = 20
"""A limit on the whole record, since one tape can be asked for gradients again and again."""


@dataclass
class _Thread:
    """One thread's place in the run. Each replica has a thread."""

    stack: CallStack
    depth: int = 0  # Of backward passes. A rule that runs a tape of its own makes it 2.
    backward: RecordedPass | None = None  # The outermost one, if it is being kept.
    rule: RuleRun | None = None  # The rule that this pass is in.
    rules_of: list[RecordedNode | None] = field(default_factory=list)  # Its op, and inner rules'.
    skips: bool = False  # The latest rule was of an op past the limit.
    sums: list[RecordedNode] = field(default_factory=list)  # Backward ops that await an owner.
    listeners: tuple[Listener, ...] = ()  # At the latest op.
    tapes: dict[Tape, int] = field(default_factory=dict)  # Among those, with their first entry.


class Recorder(Observer):
    """Looks up to `name_searches` values among the user's variables, to learn their names."""

    is_users = staticmethod(is_user_file)
    """Whether an op can stand at a line of this file."""

    def __init__(
        self, max_ops: float = math.inf, max_bytes: float = math.inf, name_searches: int = 0
    ) -> None:
        self.recording = Recording(max_ops, max_bytes)
        self.variables: dict[int, Variable] = {}  # All that were read or left the engine.
        self._searches = name_searches
        self.budget = Budget(max_bytes)
        self._ops = self._events = 0
        self._held: dict[int, tuple[Array, Value]] = {}  # By each Variable, as last seen.
        self._first_reads: dict[int, RecordedNode] = {}
        self._names: dict[int, str | None] = {}  # Of Variables.
        self._by_array: dict[int, Value] = {}
        self._home = threading.get_ident()
        self._threads = {self._home: _Thread(CallStack(self.is_users))}

    def release(self) -> None:
        """Lets go of the user's frames and Variables, and ends any pass that was cut short."""
        for thread in self._threads.values():
            thread.stack.clear()
            self._end_pass(thread)
            self._follow_tapes(thread, ())
        self._held.clear()
        self.variables.clear()

    def value_of(self, x: TensorLike) -> Value:
        """The Value of a tensor, or of what a Variable holds. One from outside gets a new one."""
        if isinstance(x, Variable):
            return self._held_by(x, x.array)
        value = self.recording.values.get(x.serial)
        return self._keep_input(x) if value is None else value

    def first_value_of(self, x: TensorLike) -> Value:
        """The same, but for a Variable what it held when it was first read."""
        read = self._first_reads.get(x.serial)
        return self.value_of(x) if read is None else read.inputs[0]

    def record(
        self, op: Op, inputs: Sequence[Any], params: Params, outputs: Sequence[Tensor]
    ) -> None:
        thread = self._threads.get(threading.get_ident()) or self._thread()
        recording = self.recording
        phase = "backward" if thread.depth else PHASE.value
        recording.took_gradient |= phase == "backward"
        if thread.depth and (thread.skips or not self._has_room()):
            return
        if not thread.depth and (self._ops >= recording.max_ops or not self._has_room()):
            return self._count(op, inputs, outputs)
        if not thread.depth and LEVEL.value.listeners is not thread.listeners:
            self._follow_tapes(thread, LEVEL.value.listeners)
        if self.inlines_calls and op.kernel is None and not op.effect:
            # A loop or a call, whose insides were heard already. It only hands their results on.
            for y in outputs:
                inner = self._holding(y.array)
                self.record(IDENTITY, [inner.kept if inner else Tensor(y.array, y.spec)], {}, [y])
            return
        rule_of = thread.rules_of[-1] if thread.rules_of else None
        # A backward op stands at its forward op's line, unless the user wrote the rule too.
        has_line = not thread.depth or (rule_of is not None and rule_of.op.key == Control.CUSTOM)
        site = self._site(thread) if has_line else None
        if op is READ:
            operands: tuple[Value, ...] = (self._held_by(inputs[0], outputs[0].array),)
        else:
            operands = tuple([self.value_of(x) for x in inputs])
            self._ops += phase == "forward"
        results = tuple([self._holding(y.array) for y in outputs]) if op.run else ()
        made = tuple([self._keep_result(y, op, operands, phase) for y in outputs])
        location = site.location if site else None
        node = RecordedNode(op, operands, params, made, location, phase, SCOPES.value)
        node.index, node.site, node.replica = len(recording.nodes), site, _replica()
        node.rule_of, node.inner_results = rule_of, results
        if recording.summarised:
            self._summarise(node, inputs, outputs)
        self._link(node, inputs, thread)
        recording.nodes.append(node)
        if thread.rule is not None:
            thread.rule.ops.append(node)
        else:
            (thread.backward.events if thread.backward else recording.timeline).append(node)
        if phase == "backward" and rule_of is None:
            thread.sums.append(node)

    def _follow_tapes(self, thread: _Thread, listeners: tuple[Listener, ...]) -> None:
        """Lets go of a tape once it has closed, since it may hold values past the budget."""
        thread.listeners = listeners
        for tape in [x for x in thread.tapes if x not in listeners]:
            self.recording.note_tape(tape, thread.tapes.pop(tape))
        for tape in [x for x in listeners if isinstance(x, Tape)]:
            thread.tapes.setdefault(tape, max(len(tape.entries) - 1, 0))  # It may have this op.

    def _link(self, node: RecordedNode, inputs: Sequence[Any], thread: _Thread) -> None:
        for y in node.outputs:
            y.maker = node
        for value, x in zip(node.inputs, inputs, strict=True):
            if value.first_user is None:
                value.first_user = node
                # `grad` hands its arguments over through `identity`, and they need names too.
                is_given = value.maker is None or value.maker.op is IDENTITY
                if is_given and node.op is not READ and not value.is_literal:
                    value.name, value.is_array = self._name_of(x, thread)
        if node.op is READ:
            (variable,) = inputs
            self._first_reads.setdefault(variable.serial, node)
            if not variable.name and variable.serial not in self._names:
                self._names[variable.serial] = self._name_of(variable, thread).name
            name = variable.name or self._names[variable.serial]
            node.variable = VariableRead(variable.serial, name, variable._trainable)

    def _name_of(self, x: TensorLike, thread: _Thread) -> UserName:
        if not self._searches or thread.depth or thread.stack.frame is None:
            return UserName()
        self._searches -= 1
        return name_in(thread.stack.frame, x)

    def _keep_input(self, x: Any, is_weight: bool = False) -> Value:
        may_replay = not self.recording.took_gradient
        is_whole = x.spec.size <= SPELLED_OUT or self.budget.keeps_input(x, is_weight, may_replay)
        self.recording.can_replay &= is_whole
        return self._keep(x, is_whole)

    def _keep_result(self, y: Tensor, op: Op, inputs: Sequence[Value], phase: str) -> Value:
        is_small = y.spec.size <= SPELLED_OUT
        return self._keep(
            y, is_small or self.budget.keeps_result(y, op, inputs, phase == "backward")
        )

    def _keep(self, x: Tensor, is_whole: bool) -> Value:
        value = Value(x if is_whole else Summary(x), type(x) is Literal)
        self.recording.values[x.serial] = self._by_array[id(x.array)] = value
        self.recording.summarised |= not is_whole
        return value

    def _summarise(self, node: RecordedNode, inputs: Sequence[Any], made: Sequence[Tensor]) -> None:
        """Takes from an op's arrays what cannot be found once they are gone."""
        if any(isinstance(x.kept, Summary) for x in node.inputs + node.outputs):
            node.flushed = flushed_share(node.op, inputs, node.params, made)
        if made and self.budget.is_spent and any(map(callable, node.params.values())):
            # A custom rule's closure holds values too, most likely those of its op.
            held = sum(x.array.nbytes for x in inputs)
            if self.recording.took_gradient or not self.budget.keeps_for_replay(held):
                node.params = {name: x for name, x in node.params.items() if not callable(x)}
                self.recording.can_replay = False

    def _kept_gradient(self, gradient: Any) -> Any:
        """Whole if its array is kept anyway. That of a sparse one is its `values`."""
        dense_part = gradient if isinstance(gradient, Tensor) else gradient.values
        known = self.recording.values.get(dense_part.serial)
        if known and gradient is dense_part:
            return known.kept
        if isinstance(known.kept, Tensor) if known else not self.budget.is_spent:
            return gradient
        tensor: Any = made_dense(gradient)
        if tensor.size <= SPELLED_OUT:
            return tensor
        self.recording.summarised = True
        return Summary(tensor)

    def _held_by(self, variable: Variable, array: Array) -> Value:
        self.variables.setdefault(variable.serial, variable)
        known, value = self._held.get(variable.serial, (None, None))
        if value is None or not is_same_value(known, array):
            value = self._keep_input(Tensor(array, variable.spec), is_weight=value is None)
            self._held[variable.serial] = array, value
        return value

    def _holding(self, array: Array) -> Value | None:
        value = self._by_array.get(id(array))
        return value if value and isinstance(value.kept, Tensor) and value.stored is array else None

    def _has_room(self) -> bool:
        self._events += 1
        self.recording.is_full = self._events > _EVENTS_PER_OP * self.recording.max_ops
        return not self.recording.is_full

    def _count(self, op: Op, inputs: Sequence[TensorLike], outputs: Sequence[Tensor]) -> None:
        """All that is kept of an op past the limit."""
        recording = self.recording
        recording.used_past_limit.update(x.serial for x in inputs if self._knows(x.serial))
        if op is READ:
            return
        recording.dropped[op.name] += 1
        if not recording.first_dropped_fault and not all(largest(y) < math.inf for y in outputs):
            recording.first_dropped_fault = op.name, self._site(self._thread())

    def _knows(self, serial: int) -> bool:
        return serial in self.recording.values or serial in self._first_reads

    def _thread(self) -> _Thread:
        if (ident := threading.get_ident()) not in self._threads:
            self._threads[ident] = _Thread(CallStack(self.is_users, self._waiting_site))
        return self._threads[ident]

    def _site(self, thread: _Thread) -> Site | None:
        site = thread.stack.site(sys._getframe(2))
        return site if LOCATION.value is None else thread.stack.replayed(site, LOCATION.value)

    def _waiting_site(self) -> Site | None:
        """Where the recording thread waits for its replicas."""
        return self._threads[self._home].stack.site(sys._current_frames().get(self._home))

    def note_exit(self, value: TensorLike, way: Way, variable: TensorLike | None) -> None:
        if isinstance(value, Variable):
            self.variables.setdefault(value.serial, value)
        is_cut = variable is None
        if variable is not None and value.serial in self.recording.values:
            self._held[variable.serial] = value.array, self.recording.values[value.serial]
            # One that is being made holds the value already, unlike one that is being assigned.
            is_cut = variable.serial > value.serial and is_same_value(variable.array, value.array)
        if is_cut and value.spec.dtype.is_float and not self.recording.dropped:
            self._left_the_tape(value, None if variable is None else variable.serial)

    def _left_the_tape(self, value: TensorLike, variable: int | None) -> None:
        asking, thread = sys._getframe(4), self._thread()  # Whoever called `item` or the like.
        if thread.depth or asking.f_code.co_filename.startswith(PACKAGE_DIR):
            return
        if site := self._site(thread):
            # One function can serve both a `print` and the loss, so its callers count too.
            key = (variable, *[x.location for x in site.outward()])
            if key not in self.recording.exits:
                exit = RecordedExit(value.serial, site, SCOPES.value, next_serial(), variable)
                self.recording.exits[key] = exit

    def backward_started(self, seeds: Sequence[tuple[int, Gradient]], scale: Tensor | None) -> None:
        thread = self._thread()
        self.recording.took_gradient = True
        thread.depth += 1
        if thread.depth == 1:
            thread.skips = bool(self.recording.dropped)
            if self._has_room():
                kept = [(serial, self._kept_gradient(seed)) for serial, seed in seeds]
                factor = None if scale is None else float(scale.array)
                thread.backward = RecordedPass(kept, factor, _replica(), self._site(thread))

    def gradient_summed(self, serial: int, parts: Sequence[Gradient], total: Gradient) -> None:
        thread = self._thread()
        self.give_sums_an_owner(serial)
        if thread.depth == 1 and thread.backward and self._knows(serial) and self._has_room():
            thread.backward.events.append(GradientSum(serial, self._kept_gradient(total)))

    def give_sums_an_owner(self, serial: int) -> None:
        """The sum at a fan-out belongs to the op that made the tensor, or that first used it."""
        thread, value = self._thread(), self.recording.values.get(serial)
        owner = (value.maker or value.first_user) if value else self._first_reads.get(serial)
        for node in thread.sums:
            if owner is not None and owner.index < node.index:
                node.rule_of, node.location = owner, None
        thread.sums.clear()

    def rule_started(self, op: Op, outputs: Sequence[int]) -> None:
        thread, value = self._thread(), self.recording.values.get(outputs[0])
        node = value.maker if value else None
        thread.rules_of.append(node)
        if thread.depth == 1:
            thread.skips = node is None and bool(self.recording.dropped)
            if node is not None and thread.backward and self._has_room():
                thread.rule = RuleRun(node)
                thread.backward.events.append(thread.rule)

    def rule_finished(self, op: Op, outputs: Sequence[int], sent: dict[int, Gradient]) -> None:
        thread = self._thread()
        thread.rules_of.pop()
        if thread.depth == 1 and thread.rule is not None:
            thread.rule.sent = {place: self._kept_gradient(part) for place, part in sent.items()}
            thread.rule = None

    def backward_finished(self) -> None:
        thread = self._thread()
        thread.depth = max(thread.depth - 1, 0)
        del thread.rules_of[thread.depth :]  # A rule that raised never finished.
        if not thread.depth:
            self._end_pass(thread)

    def _end_pass(self, thread: _Thread) -> None:
        if thread.backward is not None:
            self.recording.timeline.append(thread.backward)
        thread.backward = thread.rule = None


def _replica() -> int | None:
    return None if REPLICA.value is None else REPLICA.value.replica_id_in_sync_group

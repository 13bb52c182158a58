"""Listens to a run. It only appends to a log, so that tracing stays cheap: reading comes later."""

from __future__ import annotations

import math
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from autograd_lab.analysis.trace.values import SPELLED_OUT, Summary, dense, largest
from autograd_lab.base.location import LOCATION
from autograd_lab.engine import (
    IDENTITY,
    PHASE,
    READ,
    REPLICA,
    Gradient,
    Literal,
    Observer,
    Op,
    Params,
    Tensor,
    Variable,
)
from autograd_lab.program.scopes import SCOPES
from autograd_lab.program.sites import CallStack, Site

ENTRIES_PER_OP = 20
"""The log's own limit, per forward op: one tape can be asked for gradients again and again."""

_NAME_SEARCHES = 2000


class _Lane:
    """One thread's place in the run. Each replica has a thread."""

    def __init__(self, stack: CallStack) -> None:
        self.stack = stack
        self.depth = 0  # Of backward passes. A rule that runs a tape of its own makes it 2.
        self.in_kept_rule = False


class Recorder(Observer):
    """Each entry of `log` starts with its kind and its replica. `assembly.py` reads them."""

    def __init__(self, max_ops: int, max_bytes: int) -> None:
        self.max_ops = max_ops
        self.max_bytes = max_bytes
        self.log: list[tuple[Any, ...]] = []
        self.names: dict[int, str] = {}
        self.ops = 0
        self.bytes = 0
        self.summarised = False
        self.log_is_full = False
        self.took_gradient = False
        self.has_users_rules = False  # Such as a custom gradient's closure.
        self.dropped: Counter[str] = Counter()
        self.used_past_limit: set[int] = set()
        self.first_dropped_fault: tuple[str, Site | None] | None = None
        self._seen: set[int] = set()
        self._buffers: dict[int, tuple[Any, int]] = {}
        self._searches = _NAME_SEARCHES
        self._home = threading.get_ident()
        self._lanes = {self._home: _Lane(CallStack())}

    def release(self) -> None:
        for lane in self._lanes.values():
            lane.stack.clear()
        self._buffers.clear()

    def _lane(self) -> _Lane:
        thread = threading.get_ident()
        return self._lanes.get(thread) or self._lanes.setdefault(
            thread, _Lane(CallStack(self._waiting_site))
        )

    def _waiting_site(self) -> Site | None:
        """Where the tracing thread waits for its replicas."""
        return self._lanes[self._home].stack.site(sys._current_frames().get(self._home))

    def _add(self, *entry: Any) -> None:
        if len(self.log) < ENTRIES_PER_OP * self.max_ops:
            self.log.append(entry)
        else:
            self.log_is_full = True

    def record(
        self, op: Op, inputs: Sequence[Any], params: Params, outputs: Sequence[Tensor]
    ) -> None:
        lane = self._lane()
        phase = "backward" if lane.depth else PHASE.value
        if lane.depth:
            if not lane.in_kept_rule:
                return
            site = None  # A backward op stands at its forward op's line.
        else:
            self.took_gradient |= phase == "backward"
            if self.ops >= self.max_ops or self.log_is_full:
                return self._count(op, inputs, outputs, lane)
            site = lane.stack.site(sys._getframe(1))
            if LOCATION.value is not None:
                site = lane.stack.replayed(site, LOCATION.value)
            self.has_users_rules |= op.run is not None
        if op is READ:
            return self._read(inputs[0], outputs[0], lane)
        self.ops += phase == "forward"
        seen = self._seen
        for x in inputs:
            if x.serial not in seen and type(x) is not Literal:
                self._meet(x, lane)
        for y in outputs:
            self.bytes += y.array.nbytes
            if op is not IDENTITY:  # That is how `grad` hands over arguments, which need a name.
                seen.add(y.serial)
        if self.bytes > self.max_bytes:
            inputs, outputs = [self._kept(x) for x in inputs], [self._kept(y) for y in outputs]
            params = {name: value for name, value in params.items() if not callable(value)}
        self._add("op", _replica(), op, inputs, params, outputs, site, SCOPES.value, phase)

    def _read(self, variable: Variable, output: Tensor, lane: _Lane) -> None:
        """All the reads between two assignments are one node, known by the first one's serial."""
        buffer, first = self._buffers.get(variable.serial, (None, 0))
        if buffer is not output.array:
            first = output.serial
            self._buffers[variable.serial] = output.array, first
            self._meet(variable, lane)
        self._seen.add(output.serial)
        name = variable.name or self.names.get(variable.serial)
        kept = self._kept(output)
        self._add("read", _replica(), variable.serial, first, kept, name, variable._trainable)

    def _meet(self, leaf: Any, lane: _Lane) -> None:
        self._seen.add(leaf.serial)
        self.bytes += leaf.array.nbytes
        if self._searches and not lane.depth and lane.stack.frame is not None:
            self._searches -= 1
            if name := _name_in(lane.stack.frame, leaf):
                self.names.setdefault(leaf.serial, name)

    def _kept(self, value: Any) -> Any:
        if self.bytes <= self.max_bytes:
            return value
        tensor = dense(value)
        if not isinstance(tensor, Tensor) or tensor.size <= SPELLED_OUT:
            return tensor
        self.summarised = True
        return Summary(tensor)

    def _count(self, op: Op, inputs: Sequence[Any], outputs: Sequence[Tensor], lane: _Lane) -> None:
        """All that is kept of an op past the limit."""
        self.used_past_limit.update(x.serial for x in inputs if x.serial in self._seen)
        if op is READ:
            return
        self.dropped[op.name] += 1
        if not self.first_dropped_fault and not all(largest(y) < math.inf for y in outputs):
            self.first_dropped_fault = op.name, lane.stack.site(sys._getframe(1))

    def backward_started(self, seeds: Sequence[tuple[int, Gradient]], scale: Tensor | None) -> None:
        lane = self._lane()
        self.took_gradient = True
        lane.depth += 1
        if lane.depth == 1:
            lane.in_kept_rule = not self.dropped
            kept = [(serial, self._kept(seed)) for serial, seed in seeds]
            self._add("pass", _replica(), kept, scale, lane.stack.site(sys._getframe(1)))

    def gradient_summed(self, serial: int, parts: Sequence[Any], total: Any) -> None:
        if self._lane().depth == 1 and serial in self._seen:
            self._add("sum", _replica(), serial, self._kept(total))

    def rule_started(self, op: Op, outputs: Sequence[int]) -> None:
        lane = self._lane()
        if lane.depth == 1:
            lane.in_kept_rule = not self.dropped or outputs[0] in self._seen
            if lane.in_kept_rule:
                self._add("rule", _replica(), outputs)

    def rule_finished(self, op: Op, outputs: Sequence[int], sent: dict[int, Any]) -> None:
        lane = self._lane()
        if lane.depth == 1 and lane.in_kept_rule:
            if self.bytes > self.max_bytes:
                sent = {position: self._kept(part) for position, part in sent.items()}
            self._add("sent", _replica(), sent)

    def backward_finished(self) -> None:
        lane = self._lane()
        lane.depth = max(lane.depth - 1, 0)
        if not lane.depth:
            self._add("end", _replica())


def _replica() -> int | None:
    replica = REPLICA.value
    return None if replica is None else replica.replica_id_in_sync_group


def _name_in(frame: FrameType, leaf: Any) -> str | None:
    """The name by which the user's code knows `leaf`, or the NumPy array that it is a copy of."""
    code, local_values = frame.f_code, frame.f_locals
    copied = None
    for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars, *code.co_names):
        value = local_values.get(name, frame.f_globals.get(name))
        if value is leaf:
            return name
        if type(value) is np.ndarray and value.shape == leaf.shape and value.dtype == leaf.dtype:
            copied = copied or (name if np.array_equal(value, leaf.array) else None)
    return copied

"""Runs a step once and writes down every op of both passes, so that it can be replayed.

The user's function is called exactly once. Its casts, random draws and custom gradients all end
up as ordinary entries of one flat list, and whatever it assigned is put back.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.analysis.diagnosis.sandbox import nothing_changed
from autograd_lab.analysis.diagnosis.subject import ModelLoss
from autograd_lab.base.location import Location, located, user_location
from autograd_lab.base.tree import flatten
from autograd_lab.dtypes import DType
from autograd_lab.engine import (
    CAST,
    IDENTITY,
    PHASE,
    READ,
    Observer,
    Op,
    Params,
    Tensor,
    TensorLike,
    Variable,
    as_tensor,
    filled,
    identity,
    observing,
)
from autograd_lab.program.scopes import SCOPES
from autograd_lab.transforms.custom import CUSTOM
from autograd_lab.transforms.gradient_tape import GradientTape


@dataclass(eq=False)
class Entry:
    """One op that ran. Tensors are named by their serial numbers."""

    index: int
    op: Op
    function: str  # The op's name, or that of a function with a custom gradient.
    inputs: tuple[int, ...]
    params: Params
    outputs: tuple[int, ...]
    phase: str
    location: Location | None
    layer: str | None
    rule_of: Entry | None = None  # For a backward op, the forward op whose rule it is part of.

    @property
    def owner(self) -> Entry:
        """The op that the user wrote."""
        return self if self.rule_of is None else self.rule_of.owner

    @property
    def name(self) -> str:
        """The function that the user called."""
        return self.owner.function

    @property
    def place(self) -> Location | None:
        """A backward op stands at its forward op's line, unless the user wrote the rule too."""
        return self.location or (self.rule_of.place if self.rule_of else None)


@dataclass(eq=False)
class Source:
    """Something that the loss is differentiated for."""

    name: str
    value: TensorLike
    gradient: int | None = None

    @property
    def serial(self) -> int:
        return self.value.serial


class Exit(NamedTuple):
    """A value that left the tape, through `.numpy()` or an assignment for example."""

    serial: int
    way: str
    location: Location | None


@dataclass(eq=False)
class Recording:
    """A forward pass, then the backward pass whose seed is `scale`."""

    entries: list[Entry] = field(default_factory=list)
    values: dict[int, Any] = field(default_factory=dict)
    dtypes: dict[int, DType] = field(default_factory=dict)
    made_by: dict[int, Entry] = field(default_factory=dict)
    gradient_of: dict[int, int] = field(default_factory=dict)
    sources: list[Source] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)
    forward_count: int = 0
    loss: int = -1
    seed: int = -1
    scale: float = 1.0

    @property
    def forward(self) -> list[Entry]:
        return self.entries[: self.forward_count]

    @property
    def connected(self) -> list[Source]:
        return [source for source in self.sources if source.gradient is not None]

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(entry.layer for entry in self.entries if entry.layer))

    @property
    def narrow_dtypes(self) -> set[DType]:
        return {dtype for dtype in self.dtypes.values() if dtype.narrow}

    @property
    def largest_scale(self) -> float:
        """The largest power of two that the seed can hold: 2**15 for a float16 loss."""
        format = self.dtypes[self.loss].format
        assert format is not None
        return 2.0 ** min(format.max_exponent, 127)

    def downstream(self, serial: int) -> Iterator[Entry]:
        """The forward ops that depend on a tensor, in order."""
        reached = {serial}
        for entry in self.forward:
            if not reached.isdisjoint(entry.inputs):
                reached.update(entry.outputs)
                yield entry


class _Recorder(Observer):
    inlines_calls = True

    def __init__(self, recording: Recording, layers: Sequence[Any]) -> None:
        self.recording = recording
        self._layer_lines = {layer.name: layer._made_at for layer in layers}
        self._caller = user_location()
        self.variables: dict[int, Variable] = {}
        self._assigned: dict[int, int] = {}
        self._by_buffer: dict[int, int] = {}
        self._first_use: dict[int, Entry] = {}
        self._rules: list[Entry | None] = []
        self._sums: list[Entry] = []  # Backward ops outside any rule, waiting for an owner.

    def keep(self, tensor: Any) -> int:
        serial = tensor.serial
        if isinstance(tensor, Variable):
            self.variables.setdefault(serial, tensor)
            serial = self._assigned.get(serial, serial)
        if serial not in self.recording.values:
            self.recording.values[serial] = tensor.array
            self.recording.dtypes[serial] = tensor.spec.dtype
            self._by_buffer[id(tensor.array)] = serial  # The recording keeps that id in use.
        return serial

    def record(
        self, op: Op, inputs: Sequence[Any], params: Params, outputs: Sequence[Tensor]
    ) -> None:
        if op is READ:  # In a replay of an earlier step, the Variable itself holds a newer value.
            self.recording.values.setdefault(inputs[0].serial, outputs[0].array)
            self.recording.dtypes[inputs[0].serial] = outputs[0].spec.dtype
        name = params["name"] if op is CUSTOM else op.name
        if op.run is None or op is CUSTOM or op.effect:
            return self._add(op, name, list(map(self.keep, inputs)), params, outputs)
        # A staged loop or call. Its insides were heard already, and it hands on their results.
        for result in outputs:
            inner = self._by_buffer.get(id(result.array))
            self._add(IDENTITY, name, [self.keep(result) if inner is None else inner], {}, [result])

    def _add(self, op: Op, name: str, inputs: list[int], params: Params, outputs: Any) -> None:
        entries = self.recording.entries
        rule_of = self._rules[-1] if self._rules else None
        layer = next((s.name for s in reversed(SCOPES.value) if s.kind == "layer"), None)
        if op is CAST and layer is None and inputs[0] in self.recording.made_by:
            layer = self.recording.made_by[
                inputs[0]
            ].layer  # A loss widens the last layer's result.
        made = tuple(map(self.keep, outputs))
        place = PHASE.value, self._location(rule_of, layer), layer, rule_of
        entry = Entry(len(entries), op, name, tuple(inputs), params, made, *place)
        entries.append(entry)
        for serial in inputs:
            self._first_use.setdefault(serial, entry)
        self.recording.made_by.update(dict.fromkeys(made, entry))
        if PHASE.value == "backward" and rule_of is None:
            self._sums.append(entry)

    def _location(self, rule_of: Entry | None, layer: str | None) -> Location | None:
        if rule_of is not None and rule_of.op is not CUSTOM:
            return None
        location = user_location()
        if location != self._caller:
            return location
        # The caller's own line says little. That of the forward op or of the layer says more.
        return None if PHASE.value == "backward" else self._layer_lines.get(layer, location)

    def note_exit(self, value: TensorLike, way: str, variable: TensorLike | None) -> None:
        serial = self.keep(value)
        self.recording.exits.append(Exit(serial, way, user_location()))
        if variable is not None:
            self._assigned[variable.serial] = serial

    def rule_started(self, op: Op, outputs: Sequence[int]) -> None:
        self._rules.append(self.recording.made_by.get(outputs[0]))

    def rule_finished(self, op: Op, outputs: Sequence[int], sent: dict[int, Any]) -> None:
        self._rules.pop()

    def gradient_summed(self, serial: int, parts: Sequence[Any], total: Any) -> None:
        if isinstance(total, Tensor):
            self.recording.gradient_of[serial] = self.keep(total)
        self.adopt_sums(serial)

    def adopt_sums(self, serial: int) -> None:
        """The sum at a fan-out is charged to the op that made the tensor, or that first used it."""
        if not self._sums:
            return
        owner = self.recording.made_by.get(serial) or self._first_use.get(serial)
        for entry in self._sums:
            if owner is not None and owner is not entry:
                entry.rule_of, entry.location = owner, None
        self._sums.clear()


def record(f: Callable[..., Any], args: Sequence[Any], scale: float) -> Recording:
    """Differentiates `f(*args)` for its float arguments and the trainable Variables it reads."""
    recording = Recording()
    layers, weights = (f.model._all_layers(), f.weights) if isinstance(f, ModelLoss) else ((), ())
    recorder = _Recorder(recording, layers)
    with nothing_changed():
        args, recording.sources = _differentiable(f, args)
        recording.sources += [Source(weight.name or "weight", weight) for weight in weights]
        with observing(recorder):
            with GradientTape(persistent=True) as tape:
                tape.watch([source.value for source in recording.sources])
                loss = _as_loss(f(*args))
            recording.loss = recorder.keep(loss)
            recording.forward_count = len(recording.entries)
            if not weights:
                recording.sources += _variable_sources(recorder.variables, recording.sources)
            _number_namesakes(recording.sources)
            recording.gradient_of.clear()  # Those of tapes inside `f` are not this loss's.
            recording.scale = min(scale, recording.largest_scale)
            seed = filled(loss.spec, recording.scale)
            recording.seed = recorder.keep(seed)
            recording.scale = float(np.ravel(seed.array)[0])
            values = [source.value for source in recording.sources]
            gradients = tape.gradient(loss, values, output_gradients=seed) if values else []
            for source, gradient in zip(recording.sources, gradients, strict=True):
                if gradient is None:
                    continue
                with PHASE.using("backward"):
                    source.gradient = recorder.keep(as_tensor(gradient))
                recorder.adopt_sums(source.serial)
    return recording


def _as_loss(result: Any) -> Tensor:
    if not isinstance(result, TensorLike | float | np.floating | np.ndarray):
        raise located(
            ValueError,
            f"The function must return the loss, a float scalar, but returned "
            f"{'None' if result is None else f'a {type(result).__name__}'}.",
        )
    loss = as_tensor(result)
    if loss.size != 1 or not loss.spec.dtype.is_float:
        raise located(
            ValueError,
            f"The function must return the loss, a float scalar, but returned {loss.spec}. "
            "Reduce it with .mean() or .sum().",
        )
    return loss


def _is_float_array(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return "float" in leaf.dtype.name
    return isinstance(leaf, TensorLike) and leaf.spec.dtype.is_float


def _differentiable(f: Any, args: Sequence[Any]) -> tuple[list[Any], list[Source]]:
    """The arguments with a fresh Tensor for each float, and those as sources."""
    every_leaf = flatten(args)[0]
    # A Python float would become a float32 Tensor, and so widen a narrow step and hide its fault.
    narrow = any(_is_float_array(leaf) and leaf.dtype.itemsize < 4 for leaf in every_leaf)
    code = getattr(f, "__code__", None)
    names = code.co_varnames[hasattr(f, "__self__") : code.co_argcount] if code else ()
    prepared, sources = [], {}
    for position, arg in enumerate(args):
        leaves, structure = flatten(arg)
        name = names[position] if position < len(names) else f"argument {position}"
        for i, (leaf, path) in enumerate(zip(leaves, _paths(structure, name), strict=True)):
            if isinstance(leaf, Variable):
                if leaf.trainable:
                    sources[leaf.serial] = Source(leaf.name or path, leaf)
            elif _is_float_array(leaf) or (type(leaf) is float and not narrow):
                leaves[i] = identity(leaf)
                sources[leaves[i].serial] = Source(path, leaves[i])
        prepared.append(structure.build(leaves))
    return prepared, list(sources.values())


def _paths(structure: Any, name: str) -> Iterator[str]:
    if structure.kind is None:
        yield name
        return
    for i, child in enumerate(structure.children):
        key = structure.details[i] if issubclass(structure.kind, dict) else i
        yield from _paths(child, f"{name}[{key!r}]")


def _variable_sources(variables: dict[int, Variable], known: list[Source]) -> list[Source]:
    seen = {source.serial for source in known}
    new = [v for serial, v in variables.items() if v.trainable and serial not in seen]
    return [Source(v.name or f"Variable {i + 1}", v) for i, v in enumerate(new)]


def _number_namesakes(sources: list[Source]) -> None:
    counts: collections.Counter[str] = collections.Counter()
    for source in sources:
        counts[source.name] += 1
        if counts[source.name] > 1:
            source.name = f"{source.name} ({counts[source.name]})"

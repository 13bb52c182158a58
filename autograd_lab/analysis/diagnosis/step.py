"""Runs a step once and records both passes, so that they can be replayed.

The user's function is called exactly once. Its casts, random draws and custom gradients all end
up as ordinary nodes of one flat program, and whatever it assigned is put back.
"""

import collections
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from autograd_lab.analysis.diagnosis.sandbox import nothing_changed
from autograd_lab.analysis.diagnosis.subject import ModelLoss
from autograd_lab.base.functions import Function
from autograd_lab.base.location import Location, located, user_location
from autograd_lab.base.matching import leaf_names
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.dtypes import Array, DType
from autograd_lab.engine.backward import backpropagate
from autograd_lab.engine.context import PHASE
from autograd_lab.engine.convert import as_tensor, identity
from autograd_lab.engine.observers import observing
from autograd_lab.engine.tape import Tape
from autograd_lab.engine.tensor import CAST, Tensor, TensorLike, filled
from autograd_lab.engine.variable import Variable
from autograd_lab.program.record import Atom, Program
from autograd_lab.program.recorder import Recorder
from autograd_lab.program.recording import GradientSum, RecordedNode, Recording, Value


@dataclass(eq=False)
class Source:
    """Something that the loss is differentiated for, and its `value` when it was first used."""

    name: str
    tensor: TensorLike
    value: Value
    gradient: Value | None = None


@dataclass(eq=False)
class RecordedStep:
    """A forward pass of `forward_count` nodes, and then the backward pass from `seed`."""

    recording: Recording
    tape: Tape
    sources: list[Source]
    forward_count: int
    loss: Value
    seed: Value
    scale: float

    @property
    def nodes(self) -> list[RecordedNode]:
        return self.recording.nodes

    @property
    def forward(self) -> list[RecordedNode]:
        return self.nodes[: self.forward_count]

    @property
    def weights(self) -> list[Source]:
        return [source for source in self.sources if isinstance(source.tensor, Variable)]

    @functools.cached_property
    def connected(self) -> dict[Source, Value]:
        """The gradient of each source that has one."""
        return {source: source.gradient for source in self.sources if source.gradient is not None}

    @functools.cached_property
    def results(self) -> dict[Atom, Array]:
        """The loss, and then each gradient, as they came out."""
        return {x: x.array for x in (self.loss, *self.connected.values())}

    @functools.cached_property
    def program(self) -> Program:
        return self.recording.program([self.loss, *self.connected.values()])

    @functools.cached_property
    def gradient_of(self) -> dict[Value, Value]:
        """For every value of the forward pass that has a dense one."""
        values = self.recording.values
        events = self.recording.passes[-1].events if self.sources else []
        sums = [x for x in events if isinstance(x, GradientSum)]
        serials = [(x.serial, x.total.serial) for x in sums if isinstance(x.total, Tensor)]
        return {values[x]: values[g] for x, g in serials if x in values and g in values}

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (node.layer for node in self.nodes))))

    @functools.cached_property
    def narrow_dtypes(self) -> set[DType]:
        return {x.spec.dtype for x in self.recording.values.values() if x.spec.dtype.narrow}

    def downstream(self, value: Value) -> Iterator[RecordedNode]:
        """The forward ops that depend on `value`, in order."""
        reached = {value}
        for node in self.forward:
            if not reached.isdisjoint(node.inputs):
                reached.update(node.outputs)
                yield node


def largest_scale(dtype: DType) -> float:
    """The largest power of two that a loss's seed can hold: 2**15 in float16."""
    assert dtype.format is not None
    return 2.0 ** min(dtype.format.max_exponent, 127)


def record(f: Function, args: Sequence[PyTree], scale: float) -> RecordedStep:
    """Differentiates `f(*args)` for its float arguments and the trainable Variables it reads."""
    layers, weights = (f.model._all_layers(), f.weights) if isinstance(f, ModelLoss) else ((), ())
    recorder = Recorder()
    recorder.inlines_calls = True
    with nothing_changed():
        args, names = _differentiable(f, args)
        names |= {weight: weight.name or "weight" for weight in weights}
        with observing(recorder):
            with Tape(names, watch_variables=True) as tape:
                loss = _as_loss(f(*args))
            forward_count = len(recorder.recording.nodes)
            if not weights:
                new = [v for v in recorder.variables.values() if v.trainable and v not in names]
                names |= {v: v.name or f"Variable {i + 1}" for i, v in enumerate(new)}
            sources = [Source(name, x, recorder.first_value_of(x)) for x, name in names.items()]
            seed = filled(loss.spec, min(scale, largest_scale(loss.spec.dtype)))
            ends = recorder.value_of(loss), recorder.value_of(seed)
            gradients = backpropagate(tape, [loss], [seed], list(names)) if sources else []
            for source, gradient in zip(sources, gradients, strict=True):
                if gradient is not None:
                    with PHASE.using("backward"):
                        source.gradient = recorder.value_of(as_tensor(gradient))
                    recorder.give_sums_an_owner(source.tensor.serial)
    recorder.release()
    _number_namesakes(sources)
    _relocate(recorder.recording.nodes, {layer.name: layer._made_at for layer in layers})
    used = float(np.ravel(seed.array)[0])
    return RecordedStep(recorder.recording, tape, sources, forward_count, *ends, used)


def _relocate(
    nodes: Iterable[RecordedNode], layer_lines: dict[str | None, Location | None]
) -> None:
    """Gives each op the layer and the line that say most about it."""
    caller = user_location()
    for node in nodes:
        if node.op is CAST and not node.layer and (maker := node.inputs[0].maker):
            node.scopes = maker.scopes  # A loss widens the last layer's result.
        if node.location == caller:
            is_forward = node.phase == "forward"
            node.location = layer_lines.get(node.layer, caller) if is_forward else None


def _as_loss(result: object) -> Tensor:
    if isinstance(result, TensorLike | float | np.floating | np.ndarray):
        loss = as_tensor(result)
        if loss.size == 1 and loss.spec.dtype.is_float:
            return loss
        found = f"{loss.spec}. Reduce it with .mean() or .sum()"
    else:
        found = "None" if result is None else f"a {type(result).__name__}"
    problem = f"The function must return the loss, a float scalar, but returned {found}."
    raise located(ValueError, problem)


def _is_float_array(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return "float" in leaf.dtype.name
    return isinstance(leaf, TensorLike) and leaf.spec.dtype.is_float


def _differentiable(
    f: Function, args: Sequence[PyTree]
) -> tuple[list[PyTree], dict[TensorLike, str]]:
    """The arguments with a fresh Tensor for each float, and the names of those."""
    every_leaf = flatten(args)[0]
    # A Python float would become a float32 Tensor, and so widen a narrow step and hide its fault.
    narrow = any(_is_float_array(leaf) and leaf.dtype.itemsize < 4 for leaf in every_leaf)
    code = getattr(f, "__code__", None)
    names = code.co_varnames[hasattr(f, "__self__") : code.co_argcount] if code else ()
    prepared, sources = [], dict[TensorLike, str]()
    for position, arg in enumerate(args):
        leaves, structure = flatten(arg)
        name = names[position] if position < len(names) else f"argument {position}"
        for i, (leaf, path) in enumerate(zip(leaves, leaf_names(structure, name), strict=True)):
            if isinstance(leaf, Variable):
                if leaf.trainable:
                    sources[leaf] = leaf.name or path
            elif _is_float_array(leaf) or (type(leaf) is float and not narrow):
                leaves[i] = identity(leaf)
                sources[leaves[i]] = path
        prepared.append(structure.build(leaves))
    return prepared, sources


def _number_namesakes(sources: list[Source]) -> None:
    counts: collections.Counter[str] = collections.Counter()
    for source in sources:
        counts[source.name] += 1
        if counts[source.name] > 1:
            source.name = f"{source.name} ({counts[source.name]})"

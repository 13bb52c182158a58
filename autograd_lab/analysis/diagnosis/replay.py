"""Runs a recorded step again on plain arrays, in other arithmetic or at another scale.

Each value is shown to a visitor and freed after its last use, so a replay holds little memory.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograd_lab.analysis.diagnosis import progress
from autograd_lab.analysis.diagnosis.arithmetic import Arithmetic, compute
from autograd_lab.analysis.diagnosis.distance import LARGE
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.dtypes import Array
from autograd_lab.dtypes.stored import fetched
from autograd_lab.engine import Tensor
from autograd_lab.engine.backward import ADD_N
from autograd_lab.ops.gathering import SCATTER_ADD
from autograd_lab.program.executor import execute
from autograd_lab.program.record import Program
from autograd_lab.program.recording import RecordedNode, Value

Swaps = Mapping[tuple[RecordedNode, Value], Array]
"""For a forward op and one of its inputs: what the op and its backward rule get instead."""


@dataclass(frozen=True)
class Variation:
    """How a replay differs from the real run. The ops `where` it says use `arithmetic`."""

    arithmetic: Arithmetic = Arithmetic.AS_WRITTEN
    where: Callable[[RecordedNode], bool] = lambda node: True
    scale: float | None = None
    swapped: Swaps = field(default_factory=dict)
    rounded: Container[Value] = ()  # Cast back to their own dtype before anything uses them.
    pinned: Container[Value] = ()  # These stay what they were in the real run.
    lifts_clamps: bool = False


def from_op(first: int, arithmetic: Arithmetic) -> Variation:
    """The ops from number `first` on use `arithmetic`, and nothing holds them to a narrow range."""
    return Variation(arithmetic, lambda node: node.index >= first, lifts_clamps=True)


def replay(
    step: RecordedStep,
    variation: Variation,
    visit: Callable[[Value, Array], None],
    program: Program | None = None,
) -> None:
    """Shows `visit` every value of the step, or of a part of it. Only what differs is computed."""
    widened: set[Value] = set()
    swapped = dict(variation.swapped)
    if variation.lifts_clamps:
        swapped |= lifted([pair for pair in step.clamps if variation.where(pair[0])])

    def evaluate(node: Any, inputs: list[Array]) -> list[Array]:
        how = variation.arithmetic if variation.where(node) else Arithmetic.AS_WRITTEN
        is_plain = how is Arithmetic.AS_WRITTEN
        for place, value in enumerate(node.inputs):
            # A wide stretch casts back. An op's own rule still sees what the op gave.
            is_cast_back = value in variation.rounded and value.maker is not node.owner
            if value in widened and (is_plain or is_cast_back):
                inputs[place] = value.spec.dtype.convert(fetched(inputs[place]))
            if swapped:
                inputs[place] = swapped.get((node.owner, value), inputs[place])
        outputs = list(map(_held, node.outputs))
        is_same = all(x is _held(value) for x, value in zip(inputs, node.inputs, strict=True))
        if not (is_plain and is_same) or any(y is None for y in outputs):
            outputs = compute(node, inputs, how)
        for place, value in enumerate(node.outputs):
            if value in variation.pinned:
                outputs[place] = value.stored
            elif not is_plain:
                widened.add(value)
            y = fetched(outputs[place])
            visit(value, value.spec.dtype.convert(y) if value in variation.rounded else y)
        return outputs

    progress.count_replay()
    program = step.program if program is None else program
    values: list[Any] = list(program.inputs)
    arrays = [x.stored for x in values]
    if step.seed and step.seed in values and variation.scale not in (None, step.scale):
        arrays[values.index(step.seed)] = np.full_like(step.seed.array, variation.scale)
    with np.errstate(all="ignore"):
        for value, array in zip(values, arrays, strict=True):
            visit(value, fetched(array))
        execute(program, arrays, evaluate)


def values_in(step: RecordedStep, variation: Variation, wanted: Iterable[Value]) -> dict:
    """The `wanted` values of a replay, which goes no further than they need."""
    found = dict.fromkeys(wanted)

    def keep(value: Value, array: Array) -> None:
        if value in found:
            found[value] = array

    replay(step, variation, keep, step.program_for(found))
    return found


def lifted(clamps: Iterable[tuple[RecordedNode, Value]]) -> Swaps:
    """Bounds that no finite value reaches. A clamp hides an overflow, and the twin must see it."""
    return {(node, x): np.copysign(np.finfo(np.float32).max, x.array) for node, x in clamps}


class _Forgotten(Tensor):
    """Stands for a large value that is quick to compute again."""

    __slots__ = ("_value",)

    def __init__(self, value: Value) -> None:
        self.spec, self.serial, self._value = value.spec, value.serial, value

    @property
    def array(self) -> Array:
        node = self._value.maker
        assert node is not None
        with np.errstate(all="ignore"):
            return compute(node, [x.stored for x in node.inputs], Arithmetic.AS_WRITTEN)[0]


def _held(value: Value) -> Array:
    """Its array as it is stored, or None if that was forgotten."""
    return None if type(value.kept) is _Forgotten else value.stored


def forget_weight_gradients(step: RecordedStep) -> None:
    """They take as much memory as the model does, and nearly every replay computes its own."""
    values = [source.gradient for source in step.weights if source.gradient]
    # Back through casts and sums to the products, but not far: each op may have to run again.
    for _ in range(6):
        makers = [x.maker for x in values if x.maker and x.spec.size >= LARGE]
        makers = [x for x in makers if x.rule_of and not (x.op.multiple or x.op.run or x.op.effect)]
        for node in makers:
            node.outputs[0].kept = _Forgotten(node.outputs[0])
        makers = [x for x in makers if x.op.exact or x.op in (ADD_N, SCATTER_ADD)]
        values = [x for node in makers for x in node.inputs]

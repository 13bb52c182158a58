"""Runs a recorded step again on plain arrays, in other arithmetic or at another scale.

Each value is shown to a visitor and freed after its last use, so a replay holds little memory.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograd_lab.analysis.diagnosis import progress
from autograd_lab.analysis.diagnosis.arithmetic import Arithmetic, added_in_place, compute
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.dtypes import Array
from autograd_lab.dtypes.stored import fetched
from autograd_lab.ops.matmul import MATMUL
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
    """Shows `visit` every value of the step, or of a part of it. Only what differs is computed.

    The rest comes as it is stored, so a visitor fetches only what it looks at. It must not keep
    the array of a gradient, since the next op may add to that in place.
    """
    program = step.program if program is None else program
    uses = program.derived("uses", lambda: Counter(x for n in program.nodes for x in n.inputs))
    overwritable: set[Value] = set()  # Gradients that this replay made, and only one op needs.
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
        is_same = all(x is value.stored for x, value in zip(inputs, node.inputs, strict=True))
        outputs = [y.stored for y in node.outputs]
        if not (is_plain and is_same):
            is_free = bool(node.inputs) and node.inputs[0] in overwritable
            outputs = (is_free and added_in_place(node, inputs, how)) or compute(node, inputs, how)
            is_view = node.op.exact and len(inputs) == len(outputs) == 1
            is_unshared = node.op is MATMUL or (is_free and is_view)
            if is_unshared and node.index >= len(step.forward) and uses[node.outputs[0]] == 1:
                overwritable.update(y for y in node.outputs if y not in variation.pinned)
        for place, value in enumerate(node.outputs):
            if value in variation.pinned:
                outputs[place] = value.stored
            elif not is_plain:
                widened.add(value)
            y = outputs[place]
            visit(value, value.spec.dtype.convert(fetched(y)) if value in variation.rounded else y)
        return outputs

    progress.count_replay()
    values: list[Any] = list(program.inputs)
    arrays = [x.stored for x in values]
    if step.seed and step.seed in values and variation.scale not in (None, step.scale):
        arrays[values.index(step.seed)] = np.full_like(step.seed.array, variation.scale)
    with np.errstate(all="ignore"):
        for value, array in zip(values, arrays, strict=True):
            visit(value, array)
        execute(program, arrays, evaluate)


def values_in(step: RecordedStep, variation: Variation, wanted: Iterable[Value]) -> dict:
    """The `wanted` forward values of a replay, which goes no further than they need."""
    found = dict.fromkeys(wanted)

    def keep(value: Value, array: Array) -> None:
        if value in found:
            found[value] = fetched(array)

    replay(step, variation, keep, step.program_for(found))
    return found


def lifted(clamps: Iterable[tuple[RecordedNode, Value]]) -> Swaps:
    """Bounds that no finite value reaches. A clamp hides an overflow, and the twin must see it."""
    return {(node, x): np.copysign(np.finfo(np.float32).max, x.array) for node, x in clamps}

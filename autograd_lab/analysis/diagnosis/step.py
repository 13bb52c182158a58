"""`RecordedStep`: a forward pass and its backward pass, as one flat program with its values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograd_lab.analysis.diagnosis.quantizers import Quantizer, quantizers_among
from autograd_lab.analysis.diagnosis.witness import Witness
from autograd_lab.analysis.layers import layer_path, torch_function_of
from autograd_lab.base.caching import cached_property
from autograd_lab.base.location import Location
from autograd_lab.dtypes import DType
from autograd_lab.engine import CAST, Tape, TensorLike, Variable
from autograd_lab.optimizers import Optimizer
from autograd_lab.program.record import Program
from autograd_lab.program.recording import RecordedNode, Value

LARGE_STEP = 20_000_000
"""Numbers that a replay computes. A size, not a time, so a notebook's output is always the same."""


@dataclass(eq=False)
class Source:
    """Something that the loss is differentiated for, and its `value` when it was first used."""

    name: str
    tensor: TensorLike
    value: Value
    gradient: Value | None = None


@dataclass(eq=False)
class RecordedStep:
    """`outputs` is the loss alone or, where there is no `seed`, whatever the function returned."""

    witness: Witness
    tape: Tape
    caller: Location | None  # The line that asked for the step to be examined.
    forward: list[RecordedNode]
    backward: list[RecordedNode]
    outputs: list[Value]
    sources: list[Source]
    seed: Value | None
    gradient_of: dict[Value, Value]  # For every value of the forward pass that has a dense one.
    scale: float
    asked_scale: float  # A narrow loss may not hold it.
    loss_scale: Any  # Where the scale came from: a number or a `LossScale`.
    optimizer: Optimizer | None
    again: Callable[[], RecordedStep] = field(init=False)  # Runs the user's function once more.

    @property
    def loss(self) -> Value:
        return self.outputs[0]

    @property
    def weights(self) -> list[Source]:
        return [source for source in self.sources if isinstance(source.tensor, Variable)]

    @cached_property
    def connected(self) -> dict[Source, Value]:
        """The gradient of each source that has one."""
        return {source: source.gradient for source in self.sources if source.gradient is not None}

    @cached_property
    def program(self) -> Program:
        return self.program_for([*self.outputs, *self.connected.values()])

    @cached_property
    def nodes(self) -> list[RecordedNode]:
        """The ops that the loss or a gradient depends on."""
        return list(self.program.nodes)  # type: ignore[arg-type]

    def program_for(self, wanted: Iterable[Value]) -> Program:
        """What it takes to compute these. It has no outputs, so that a replay holds on to none."""
        needed, nodes = dict.fromkeys(wanted), []
        for node in reversed(self.forward + self.backward):
            if any(y in needed for y in node.outputs):
                needed.update(dict.fromkeys(node.inputs))
                nodes.append(node)
        return Program([x for x in needed if x.maker is None], nodes[::-1], ())

    @cached_property
    def users(self) -> dict[Value, list[RecordedNode]]:
        """For each value, the ops that use it on the way to the loss."""
        found: dict[Value, list[RecordedNode]] = {}
        for node in self.program_for(self.outputs).nodes:
            for x in dict.fromkeys(node.inputs):
                found.setdefault(x, []).append(node)  # type: ignore[arg-type]
        return found

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(layer_path, self.forward))))

    @property
    def is_pytorch(self) -> bool:
        return any(map(torch_function_of, self.forward))

    @cached_property
    def narrow_dtypes(self) -> set[DType]:
        values = (x for node in self.nodes for x in node.inputs + node.outputs)
        return {x.spec.dtype for x in (*values, *self.outputs) if x.spec.dtype.narrow}

    @cached_property
    def quantizers(self) -> list[Quantizer]:
        return list(quantizers_among(self.nodes))

    @cached_property
    def is_large(self) -> bool:
        """Whether a replay takes a while."""
        computed = [y for node in self.nodes for y in node.outputs if not node.op.exact]
        return sum(y.spec.size for y in computed) >= LARGE_STEP

    @cached_property
    def clamps(self) -> list[tuple[RecordedNode, Value]]:
        """Each bound that only holds a value to a narrow format's range, with its op.

        If none of them meets an inf, they hide no overflow, and may well be meant as they stand.
        """
        found = [
            (node, bound)
            for node in self.forward
            if node.op.key in ("clip", "minimum", "maximum")
            for bound in node.inputs[node.op.key == "clip" :]
            if bound.spec.size == 1 and bound not in self.gradient_of
            if _is_end_of_range(bound, node)
        ]
        clamped = [x for node, _ in found for x in node.inputs[: 1 if node.op.key == "clip" else 2]]
        return found if any(np.isinf(x.array).any() for x in clamped) else []

    def downstream(self, value: Value) -> Iterator[RecordedNode]:
        """The forward ops that depend on `value`, in order."""
        return depending_on(value, self.forward)

    def release(self) -> None:
        """Frees the arrays now. Values and ops refer to each other, which would delay that."""
        for value in self.witness.recording.values.values():
            del value.kept
        self.witness.recording.values.clear()
        self.tape.entries.clear()


def depending_on(value: Value, nodes: Iterable[RecordedNode]) -> Iterator[RecordedNode]:
    """Those of the `nodes`, which are in order, that `value` leads to."""
    reached = {value}
    for node in nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
            yield node


def _is_end_of_range(bound: Value, clamp: RecordedNode) -> bool:
    """Whether it is nearly the largest number of a narrow dtype that the clamped value had."""
    uncast = [x.maker.inputs[0] for x in clamp.inputs if x.maker and x.maker.op is CAST]
    dtypes = [x.spec.dtype for x in (*clamp.inputs, *uncast)]
    ends = [x.format.max for x in dtypes if x.narrow and x.format and x.itemsize > 1]
    # That of bfloat16 is float32's own.
    return any(0.9 * end <= np.abs(bound.array).max() <= end < 1e30 for end in ends)


def largest_scale(dtype: DType) -> float:
    """The largest power of two that a loss's seed can hold: 2**15 in float16."""
    assert dtype.format is not None
    return 2.0 ** min(dtype.format.max_exponent, 127)

"""Rounding on purpose, by `quantize` or a recipe: where it is in a step, and what it loses."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from autograd_lab.engine import CAST
from autograd_lab.ops.arithmetic import CLIP, STAND_IN, STOP_GRADIENT
from autograd_lab.program.recording import RecordedNode, Value

_BY_DESIGN = 4 / 3
"""An MX scale lets a block's largest value reach 8 where E2M1 ends at 6."""


class Quantizer(NamedTuple):
    result: RecordedNode  # It stands the rounded values in for the others.
    inside: Sequence[RecordedNode]

    @property
    def int8_rounding(self) -> RecordedNode | None:
        """The op that rounds to int8. Its values stay floats, so only the clip gives it away."""
        clips = [x for x in self.clips if _bounds(x) == (-128, 127)]
        return clips[0].outputs[0].first_user if clips else None

    @property
    def elements(self) -> Value | None:
        """The values in their narrow float dtype, before any scale is put back. int8 has none."""
        narrow = [y for node in self.inside for y in node.outputs if y.spec.dtype.narrow]
        return narrow[-1] if narrow and not self.int8_rounding else None  # A scale comes earlier.

    @property
    def is_scaled(self) -> bool:
        return any(node.op.key == "max" for node in self.inside)

    @property
    def flushed(self) -> float:
        """The share of the values other than 0 that become 0."""
        rounded, given = (np.asarray(x.array) for x in self.result.inputs)
        return float(np.sum(rounded[given != 0] == 0) / max(np.count_nonzero(given), 1))

    @property
    def clips(self) -> list[RecordedNode]:
        """The ops that saturate. Unlike a scale's clip, they let negative numbers through."""
        return [node for node in self.inside if node.op is CLIP and _bounds(node)[0] < 0]

    @property
    def clip(self) -> RecordedNode | None:
        """The one that cut off more than a format does by design, if any did."""
        return next((x for x in self.clips if excess(x) > _BY_DESIGN), None)


def _bounds(clip: RecordedNode) -> tuple[float, float]:
    return float(np.min(clip.inputs[1].array)), float(np.max(clip.inputs[2].array))


def excess(clip: RecordedNode) -> float:
    """How many times too large the largest value was."""
    x, (low, high) = np.asarray(clip.inputs[0].array), _bounds(clip)
    finite = x[np.isfinite(x)]
    return max(float(finite.min(initial=0)) / low, float(finite.max(initial=0)) / high)


def quantizers_among(nodes: Sequence[RecordedNode]) -> Iterator[Quantizer]:
    """Each is the ops from a `stop_gradient` to the `stand_in` for the same value."""
    stopped = {}
    for place, node in enumerate(nodes):
        if node.op is STOP_GRADIENT:
            stopped[node.inputs[0]] = place
        elif node.op is STAND_IN and node.inputs[1] in stopped:
            found = Quantizer(node, nodes[stopped[node.inputs[1]] : place])
            casts = [x.outputs[0].spec.dtype for x in found.inside if x.op is CAST]
            if any(dtype.narrow for dtype in casts) or found.int8_rounding:
                yield found

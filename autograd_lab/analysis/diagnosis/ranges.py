"""How close each layer's values come to the ends of its dtype."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autograd_lab.analysis.diagnosis.distance import pieces
from autograd_lab.analysis.diagnosis.findings import line_name, location_of
from autograd_lab.analysis.diagnosis.step import RecordedStep, layer_path
from autograd_lab.dtypes import Array, Format
from autograd_lab.engine import CAST
from autograd_lab.program.recording import RecordedNode, Value

_MASKED_BELOW = -5e3
_PASS_A_MASK_ON = ("add", "subtract", "multiply", "divide", "where", "minimum", "maximum", "clip")


class Range(NamedTuple):
    """The magnitudes that a layer, or a line, holds in its narrowest `dtype` during one `phase`.

    They are those of the float64 twin, so `largest` may be beyond the dtype. In the backward pass
    they are the gradients, times the loss scale. `smallest` leaves out zeros. `headroom` is the
    dtype's largest number over `largest`, and `flushed` the fraction of the other values that the
    dtype rounds to 0.
    """

    layer: str
    phase: str
    dtype: str
    largest: float
    smallest: float
    headroom: float
    flushed: float


@dataclass
class _Tally:
    largest: float = 0.0
    smallest: float = math.inf
    count: int = 0
    flushed: int = 0


class RangeMeter:
    def __init__(self, step: RecordedStep) -> None:
        self._step = step
        self._masked: set[Value] = set()
        self._tallies: dict[tuple[str, str, Format], _Tally] = {}
        self._row_of: dict[Value, tuple[str, str]] = {}
        self._formats: dict[tuple[str, str], Format] = {}
        gradients = {step.seed}
        for node in step.nodes:
            if node.index >= len(step.forward):
                if gradients.isdisjoint(node.inputs):
                    continue  # A rule's factor, such as sigmoid's `1 - out`, holds no loss scale.
                gradients.update(node.outputs)
            for y in node.outputs:
                dtype = y.spec.dtype
                is_new = not node.op.exact or node.op is CAST or node.inputs[0].maker is None
                if dtype.format and not dtype.weak and is_new and not self._is_argument(node):
                    row = self._row_of[y] = _label(node), node.phase
                    formats = dtype.format, self._formats.get(row, dtype.format)
                    self._formats[row] = min(formats, key=lambda x: (x.bits, x.max))

    def _is_argument(self, node: RecordedNode) -> bool:
        return node.owner.location == self._step.caller and not node.owner.scopes

    def see(self, value: Value, array: Array) -> None:
        """Takes in one value of the twin."""
        node, format = value.maker, value.spec.dtype.format
        if format and _is_mask(value, array, self._masked):
            self._masked.add(value)
        row = self._row_of.get(value)
        if node is None or row is None or format != self._formats[row] or format is None:
            return
        tally = self._tallies.setdefault((*row, format), _Tally())
        scale = self._step.scale if node.index >= len(self._step.forward) else 1.0
        for (piece,) in pieces(array):
            sizes = np.abs(piece[piece > _MASKED_BELOW] if value in self._masked else piece)
            if not (sizes.size and 0 < sizes.min() <= sizes.max() < math.inf):
                sizes = sizes[(sizes > 0) & (sizes < math.inf)]
            if sizes.size:
                tally.largest = max(tally.largest, scale * float(sizes.max()))
                tally.smallest = min(tally.smallest, scale * float(sizes.min()))
                tally.count += sizes.size
                tally.flushed += int(np.sum(sizes <= format.smallest_subnormal / 2 / scale))

    def rows(self) -> list[Range]:
        """The forward pass and then the backward pass, each in the order in which it ran."""
        rows = []
        for (layer, phase, format), x in self._tallies.items():
            if x.count:
                sizes = x.largest, x.smallest, format.max / x.largest, x.flushed / x.count
                rows.append(Range(layer, phase, format.name, *sizes))
        return rows


def _label(node: RecordedNode) -> str:
    losses = [scope.name for scope in node.owner.scopes if scope.kind == "loss"]
    return layer_path(node) or (losses[0] if losses else line_name(location_of(node)) or "loss")


def _is_mask(value: Value, array: Array, masked: set[Value]) -> bool:
    """A constant such as -1e9 is meant to lie out of range, and so is what it is added to."""
    if node := value.maker:
        passes_on = node.op.exact or node.op.key in _PASS_A_MASK_ON
        return passes_on and not masked.isdisjoint(node.inputs)
    array = np.asarray(array)
    return bool(array.size and array.flat[0] <= 0 and array.min() <= -1e4 and array.max() <= 0)

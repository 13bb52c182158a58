"""How close each layer's values come to the ends of its dtype."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autograd_lab.analysis.diagnosis.distance import pieces
from autograd_lab.analysis.diagnosis.findings import line_name, location_of
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.analysis.layers import layer_path
from autograd_lab.analysis.trace.trouble import EXPONENTIALS
from autograd_lab.dtypes import Array, Format
from autograd_lab.engine import CAST
from autograd_lab.program.recording import RecordedNode, Value

_MASKS_FROM = 5e3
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
        self._masked = _masked(step)
        self._tallies: dict[tuple[str, str, Format], _Tally] = {}
        self._row_of: dict[Value, tuple[str, str]] = {}
        self._formats: dict[tuple[str, str], Format] = {}
        # What saturates never reaches its narrow dtype, so it is counted before the clip.
        clipped = [(x.clip.inputs[0], x.elements) for x in step.quantizers if x.clip and x.elements]
        self._counts_as = dict(clipped) | {elements: None for _, elements in clipped}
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

    def see(self, seen: Value, array: Array) -> None:
        """Takes in one value of the twin."""
        if (value := self._counts_as.get(seen, seen)) is None:
            return
        node, format = value.maker, value.spec.dtype.format
        row = self._row_of.get(value)
        if node is None or row is None or format != self._formats[row] or format is None:
            return
        tally = self._tallies.setdefault((*row, format), _Tally())
        scale = self._step.scale if node.index >= len(self._step.forward) else 1.0
        for (piece,) in pieces(array):
            sizes = np.abs(piece)
            if value in self._masked:
                sizes = sizes[(sizes if self._masked[value] else -piece) < _MASKS_FROM]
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


def _masked(step: RecordedStep) -> dict[Value, bool]:
    """The values between a constant such as -1e9 and the softmax that it is meant to switch off.

    It is True of those that are constants themselves, in which the large number may have any sign.
    """

    def passes_on(node: RecordedNode) -> bool:
        return node.op.exact or node.op.key in _PASS_A_MASK_ON

    on_the_way: set[Value] = set()
    for node in reversed(step.forward):
        if node.op.key in EXPONENTIALS or (passes_on(node) and on_the_way & set(node.outputs)):
            on_the_way.update(node.inputs)
    constants = {x for x in on_the_way if x.maker is None and _is_switch(x)}
    masked = {x for x in constants if np.abs(x.array).max(initial=0) >= 2 * _MASKS_FROM}
    for node in step.forward if masked else ():
        if passes_on(node) and on_the_way.issuperset(node.outputs):
            constants.update(node.outputs if constants.issuperset(node.inputs) else ())
            masked.update(() if masked.isdisjoint(node.inputs) else node.outputs)
    return {x: x in constants for x in masked}


def _is_switch(value: Value) -> bool:
    """Whether it holds, beside 0 and 1, only one number."""
    array = np.asarray(value.array)
    others = array[(array != 0) & (array != 1)]
    return bool(np.all(others == others[:1]))

"""Follows an inf or NaN back to the op that made it.

Only values that lead to the bad result are followed, so a mask of -inf is not blamed for another
op's NaN.
"""

from typing import NamedTuple

import numpy as np

from autograd_lab.ops.arithmetic import WHERE
from autograd_lab.program.recording import RecordedNode, Value


class Origin(NamedTuple):
    """A tensor whose `bad` elements were not inherited, and the ops from it to a result."""

    value: Value
    bad: np.ndarray
    path: list[RecordedNode]


def origin_of(result: Value) -> Origin:
    onward: dict[Value, tuple[RecordedNode, Value] | None] = {result: None}
    pending = [(result, ~np.isfinite(result.array))]
    found = []
    while pending:
        value, bad = pending.pop()
        carriers = _carriers(value.maker, bad) if value.maker else []
        if not carriers:
            found.append((value, bad))
        for carrier, mask in carriers:
            if value.maker and carrier not in onward:
                onward[carrier] = value.maker, value
                pending.append((carrier, mask))

    def suspicion(candidate: tuple[Value, np.ndarray]) -> tuple[bool, int]:
        value, bad = candidate
        could_be_a_mask = bool(np.isneginf(np.asarray(value.array)[bad]).all())
        return could_be_a_mask, value.maker.index if value.maker else -1

    value, bad = min(found, key=suspicion)
    path, link = [], onward[value]
    while link is not None:
        path.append(link[0])
        link = onward[link[1]]
    return Origin(value, np.asarray(bad), path)


def _carriers(node: RecordedNode, bad: np.ndarray) -> list[tuple[Value, np.ndarray]]:
    """The inputs from which the `bad` elements of an op's output may have come."""
    carriers = []
    for position, value in enumerate(node.inputs):
        mask = np.asarray(~np.isfinite(value.array))
        if node.op.family == "elementwise" and mask.any():
            reached = mask & bad
            if node.op is WHERE:
                reached &= node.inputs[0].array == (position == 1)
            places = np.arange(mask.size).reshape(mask.shape)
            mask = np.isin(places, np.broadcast_to(places, reached.shape)[reached])
        if mask.any():
            carriers.append((value, mask))
    return carriers

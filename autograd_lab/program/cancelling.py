"""Integer arithmetic in which the unknowns cancel, as they do in `(i + 3) - i`."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from autograd_lab.program.record import Atom, Const, Node, Var

_FACTORS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,), "identity": (1,), "cast": (1,)}


def as_sum(wanted: Var, nodes: Sequence[Node]) -> tuple[int, dict[Var, int]]:
    """`wanted` as a number plus multiples of other values, traced back until none are left."""
    number, terms = 0, Counter({wanted: 1})
    first_of_its_kind: dict[object, Var] = {}
    for node in reversed(nodes):
        if not terms:
            break
        if len(node.outputs) != 1 or (output := node.outputs[0]) not in terms:
            continue
        parts = _parts(node)
        if parts is None:  # `starts[b]`, written twice, is one unknown.
            inputs = [repr(x.value) if _is_number(x) else x for x in node.inputs]
            kind = node.op, repr(node.params), *inputs
            parts = [(first_of_its_kind.setdefault(kind, output), 1)]
        times = terms.pop(output)
        for part, factor in parts:
            if isinstance(part, Const):
                number += times * factor * int(part.value)
                continue
            terms[part] += times * factor
            if not terms[part]:
                del terms[part]
    return number, terms


def _is_number(x: Atom) -> TypeGuard[Const]:
    return isinstance(x, Const) and not x.spec.ndim


def _parts(node: Node) -> list[tuple[Atom, int]] | None:
    """The inputs, each with its factor, if the node is a sum of their multiples."""
    inputs = node.inputs
    if any(not x.spec.dtype.is_integer or (isinstance(x, Const) and x.spec.ndim) for x in inputs):
        return None
    if node.op.key == "multiply":
        pairs = inputs, inputs[::-1]
        return [(x, int(y.value)) for x, y in pairs if isinstance(y, Const)][:1] or None
    if node.op.key == "cast" and not np.can_cast(
        inputs[0].spec.dtype.storage, node.outputs[0].spec.dtype.storage
    ):
        return None  # A narrowing cast wraps round.
    factors = _FACTORS.get(node.op.key)
    is_linear = factors is not None and node.outputs[0].spec.dtype.is_integer
    return list(zip(inputs, factors or (), strict=True)) if is_linear else None

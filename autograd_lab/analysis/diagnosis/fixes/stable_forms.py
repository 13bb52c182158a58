"""Formulas that have a better-behaved twin, recognised in the ops around a fault."""

import itertools
from typing import TypeAlias

import numpy as np

from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.program.recording import RecordedNode, Value

Pattern: TypeAlias = "tuple[object, ...] | int | str | None"
"""An op's name and its inputs' patterns, a number, `_SMALL`, or None for anything."""

_EXP, _SQUARE = ("exp", None), ("square", None)
_SMALL = "small"  # Anything that stays away from 1.
_FORMS: list[tuple[Pattern, str]] = [
    (("log", ("add", 1, _EXP)), "`nn.softplus(x)` is `log(1 + exp(x))` without the large `exp`."),
    (
        ("log", ("add", 1, None)),
        "`log1p(x)` is `log(1 + x)` without the sum that drops x's digits.",
    ),
    (
        ("log", ("subtract", 1, ("sigmoid", None))),
        "`nn.log_sigmoid(-x)` is `log(1 - sigmoid(x))`, and cancels nothing.",
    ),
    (
        ("log", ("subtract", 1, _SMALL)),
        "`log1p(-x)` is `log(1 - x)`, and keeps all x's digits.",
    ),
    (("subtract", _EXP, 1), "`expm1(x)` is `exp(x) - 1` without the cancellation."),
    (("subtract", 1, _EXP), "`-expm1(x)` is `1 - exp(x)` without the cancellation."),
    (("log", ("sum", _EXP)), "`nn.logsumexp(x)` is `log(sum(exp(x)))` without the large `exp`."),
    (("divide", _EXP, ("sum", _EXP)), "`nn.softmax` does the same without a large `exp`."),
    (("divide", 1, ("add", 1, _EXP)), "`nn.sigmoid` does the same without a large `exp`."),
    (("log", ("softmax", None)), "`nn.log_softmax` gives the logarithm directly."),
    (("log", ("sigmoid", None)), "`nn.log_sigmoid` gives the logarithm directly."),
    (("subtract", 1, ("sigmoid", None)), "`sigmoid(-x)` is `1 - sigmoid(x)`, and cancels nothing."),
    (
        ("subtract", ("mean", _SQUARE), ("square", ("mean", None))),
        "The two-pass variance, `mean((x - mean(x))**2)` or `var(x)`, cancels nothing large.",
    ),
    (("sqrt", ("sum", _SQUARE)), "`linalg.norm` keeps its squares in float32."),
    (("prod", None), "A sum of logarithms does better than a long product."),
    (("cumprod", None), "`exp(cumsum(log(x)))` does better, with `log1p` for factors near 1."),
]
_REACH = 12  # How many ops after the culprit a formula may end.


def stable_form(step: RecordedStep, culprit: RecordedNode) -> str:
    """A sentence, if the culprit is part of a known formula or feeds one directly."""
    culprit = culprit.owner
    nearby = [culprit, *itertools.islice(step.downstream(culprit.outputs[0]), _REACH)]
    for (pattern, advice), node in itertools.product(_FORMS, nearby):
        if culprit.outputs[0] in (_matched(pattern, node.outputs[0]) or ()):
            return f"A stable formula is known: {advice}"
    return ""


def _matched(pattern: object, value: Value) -> list[Value] | None:
    """The values that make up the formula, or None if it is another."""
    node = value.maker
    if pattern is None:
        return [value]
    if pattern == _SMALL:
        return [value] if np.all(value.array < 0.9) else None
    if not isinstance(pattern, tuple):
        return [value] if node is None and np.all(value.array == pattern) else None
    if node is None:
        return None
    name, *parts = pattern
    if node.op.key in ("cast", "reshape", "broadcast_to", "identity"):
        found = _matched(pattern, node.inputs[0])
        return found and [value, *found]
    if name != ("square" if is_square(node) else node.op.key):
        return None
    for inputs in (node.inputs, node.inputs[::-1])[: 1 + (name == "add")]:
        matches = [_matched(part, x) for part, x in zip(parts, inputs, strict=False)]
        if None not in matches:
            return [value, *[x for match in matches for x in match or ()]]
    return None


def is_square(node: RecordedNode) -> bool:
    is_self_product = node.op.key == "multiply" and node.inputs[0] is node.inputs[1]
    return is_self_product or node.op.key == "square" or node.params.get("exponent") == 2

"""Writes out an op or its backward rule twice: in the user's names, and with the numbers."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence

from autograd_lab.core.op import Op
from autograd_lab.tracing.naming import mention
from autograd_lab.tracing.record import Node
from autograd_lab.tracing.values import format_shape

_SIGNS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "power": "**",
    "matmul": "@",
    "remainder": "%",
    "floor_divide": "//",
    "greater": ">",
    "greater_equal": ">=",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
    "not_equal": "!=",
}
_WORD = re.compile(r"((?<![\w.])[A-Za-z_]\w*)")
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_OPERATOR = re.compile(r"[ +*/@%<>=]|(?<!\de)-")
_MOST_ARGUMENTS = 6

Spell = Callable[[Node], str]


@functools.lru_cache(maxsize=1024)
def enclosed(text: str) -> str:
    """`text` in parentheses, if it would need them inside a product."""
    outer, found = text, 1
    while found:
        outer, found = _BRACKETS.subn("", outer)
    return f"({text})" if _OPERATOR.search(outer) else text


def forward_formula(node: Node, spell: Spell) -> str:
    """`2 * 3` or `tanh(6)`."""
    arguments = [spell(x) for x in node.inputs[:_MOST_ARGUMENTS]]
    if node.op in _SIGNS and len(arguments) == 2:
        return f"{enclosed(arguments[0])} {_SIGNS[node.op]} {enclosed(arguments[1])}"
    if node._applied is not None and node._applied.op.run is not None:
        return ""  # Its inputs are the engine's own affair.
    return f"{node.op}({', '.join(arguments)}{', …' * (len(node.inputs) > _MOST_ARGUMENTS)})"


@functools.cache
def _template(op: Op, position: int) -> tuple[list[str], dict[str, int]]:
    """The formula with its words at the odd places, and the rule's arguments by position."""
    if op.name == "call":
        return ["its ops again, then their rules, given ", "g", ""], {}
    if not op.formulas or not (formula := op.formulas[min(position, len(op.formulas) - 1)]):
        return [f"{op.name}'s own rule, given ", "g", ""], {}
    rule = op.backward[position] if position < len(op.backward) else None
    names: Sequence[str] = ("g", "out")
    if code := getattr(rule, "__code__", None):
        names = code.co_varnames[: code.co_argcount]
    return _WORD.split(formula), {name.lstrip("_"): place for place, name in enumerate(names)}


def rule_formula(node: Node, position: int, g: str, spell: Spell) -> tuple[str, str, list[Node]]:
    """The rule for one input in names and in numbers, and the nodes whose values it reads."""
    assert node._applied is not None
    op, _, params, _ = node._applied
    pieces, places = _template(op, position)
    arguments = [node, *node.inputs]
    names, numbers, read = list(pieces), list(pieces), []
    for index in range(1, len(pieces), 2):
        word = pieces[index]
        alone = pieces[index - 1].endswith("(") and pieces[index + 1].startswith((")", ", "))
        fit = str if alone or pieces == ["", word, ""] else enclosed
        if word == "g":
            names[index], numbers[index] = upstream_name(node), fit(g)
        elif 0 < places.get(word, 0) <= len(arguments):
            operand = arguments[places[word] - 1]
            numbers[index] = fit(spell(operand))
            is_plain = operand.op == "number" and not operand.name
            names[index] = numbers[index] if is_plain else fit(mention(operand))
            read.append(operand)
        elif isinstance(params.get(word), int | float):
            numbers[index] = fit(str(params[word]))
        elif word == "n" and node.op == "mean" and node._kept._spec.size:
            numbers[index] = str(node.inputs[0]._kept._spec.size // node._kept._spec.size)
    return "".join(names), "".join(numbers), read


def upstream_name(node: Node) -> str:
    """The gradient that arrives is called `g`, unless one of the user's values is."""
    return "ḡ" if "g" in [node.name, *[x.name for x in node.inputs]] else "g"


def engine_note(node: Node, position: int) -> str:
    """What the engine does to a rule's result, which the formula does not show."""
    assert node._applied is not None
    source, op = node.inputs[position], node._applied.op
    notes = []
    is_broadcast = op.family == "pointwise" or op.name == "broadcast_to"
    if is_broadcast and source.shape != node.shape:
        shape = format_shape(source.shape) if source.shape else "a scalar"
        notes.append(f"summed from {format_shape(node.shape)} to {shape}, to undo broadcasting")
    dtype = source._kept._spec.dtype.strong
    if dtype is not node._kept._spec.dtype.strong:
        notes.append(f"cast to {dtype}")
    return "; ".join(notes)

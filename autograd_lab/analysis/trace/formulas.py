"""Writes out an op or its backward rule twice: in the user's names, and with the numbers."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence

from autograd_lab.analysis.trace.naming import mention
from autograd_lab.analysis.trace.nodes import TraceGraph, TraceNode
from autograd_lab.analysis.trace.syntax import SHORT
from autograd_lab.analysis.trace.values import format_shape
from autograd_lab.ops.formulas import SIGNS, argument_names, formula
from autograd_lab.program.recording import RecordedNode

_WORD = re.compile(r"((?<![\w.])[A-Za-z_]\w*)")
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_OPERATOR = re.compile(r"[ +*/@%<>=]|(?<!\de)-")
_MOST_ARGUMENTS = 6

Spell = Callable[[TraceNode], str]


@functools.lru_cache(maxsize=1024)
def enclosed(text: str) -> str:
    """`text` in parentheses, if it would need them inside a product."""
    outer, found = text, 1
    while found:
        outer, found = _BRACKETS.subn("", outer)
    return f"({text})" if _OPERATOR.search(outer) else text


def forward_formula(node: TraceNode, spell: Spell) -> str:
    """`2 * 3` or `tanh(6)`."""
    arguments = [spell(x) for x in node.inputs[:_MOST_ARGUMENTS]]
    if node._applied and (sign := SIGNS.get(node._applied.op.key)):
        return f"{enclosed(arguments[0])} {sign} {enclosed(arguments[1])}"
    if node._applied is not None and "name" in node._applied.params:
        return ""  # Its inputs are the engine's own affair.
    return f"{node.op}({', '.join(arguments)}{', …' * (len(node.inputs) > _MOST_ARGUMENTS)})"


def spell_backward_ops(record: TraceGraph) -> None:
    """The ops of a differentiated backward pass have no source, so they go by their formulas."""
    for node in record.ops:
        if node._made_by is not None and node._text == node.op:
            text = "sum of the parts" if node.op == "add_n" else forward_formula(node, mention)
            node._text = text if 0 < len(text) <= SHORT else node.op


def _template(applied: RecordedNode, position: int) -> tuple[Sequence[str], dict[str, int]]:
    """The formula with its words at the odd places, and the rule's arguments by position."""
    op, inputs, params, outputs = applied.op, applied.inputs, applied.params, applied.outputs
    specs = () if op.family == "elementwise" else [x.spec for x in (*outputs, *inputs)]
    names = argument_names(op, position, len(inputs))
    text = formula(op, position, specs, params) or f"{op.name}'s own rule, given g"
    return _words(text), {name: place for place, name in enumerate(names)}


_words = functools.lru_cache(maxsize=1024)(_WORD.split)


def rule_formula(
    node: TraceNode, position: int, g: str, spell: Spell
) -> tuple[str, str, list[TraceNode]]:
    """The rule for one input in names and in numbers, and the nodes whose values it reads."""
    assert node._applied is not None
    params = node._applied.params
    pieces, places = _template(node._applied, position)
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
        elif word == "n" and node.op == "mean" and node._kept.spec.size:
            numbers[index] = str(node.inputs[0]._kept.spec.size // node._kept.spec.size)
    before, after = _engine_part(node, node.inputs[position])
    return before + "".join(names) + after, before + "".join(numbers) + after, read


def upstream_name(node: TraceNode) -> str:
    """The gradient that arrives is called `g`, unless one of the user's values is."""
    return "ḡ" if "g" in [node.name, *[x.name for x in node.inputs]] else "g"


def _is_broadcast(node: TraceNode, source: TraceNode) -> bool:
    assert node._applied is not None
    op = node._applied.op
    return (op.family == "elementwise" or op.name == "broadcast_to") and source.shape != node.shape


def _engine_part(node: TraceNode, source: TraceNode) -> tuple[str, str]:
    """The text around a rule for what the engine adds: a sum that undoes broadcasting, a cast."""
    before = after = ""
    if _is_broadcast(node, source):
        padded = (0,) * (len(node.shape) - len(source.shape)) + source.shape
        axes = tuple(i for i, size in enumerate(node.shape) if size != padded[i])
        over = f", axis={axes[0] if len(axes) == 1 else axes}" if source.shape else ""
        before, after = "sum(", f"{over})"
    dtype, own = source._kept.spec.dtype.strong, node._kept.spec.dtype.strong
    if dtype is not own and dtype.itemsize <= own.itemsize:  # Widening changes no number.
        before, after = f"{dtype}({before}", f"{after})"
    return before, after


def broadcast_note(node: TraceNode, position: int) -> str:
    source = node.inputs[position]
    if not _is_broadcast(node, source):
        return ""
    shape = format_shape(source.shape) if source.shape else "a scalar"
    return f"The sum undoes broadcasting from {shape} to {format_shape(node.shape)}."

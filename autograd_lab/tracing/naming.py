"""Gives nodes the names and sub-expressions that they have in the user's code."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_lab.tracing.record import Node, Record
from autograd_lab.tracing.sites import Site

_SPELLINGS = {"abs": "absolute", "astype": "cast", "T": "transpose", "pow": "power"}


def name_nodes(record: Record) -> None:
    by_site: dict[Site, list[Node]] = {}
    for node in record.ops:
        assert node._applied is not None
        if node.op == "cast":
            node._text = f"cast to {node._kept._spec.dtype}"
        elif len(outputs := node._applied.outputs) > 1:
            node._text = f"{node.op}[{[y._serial for y in outputs].index(node._kept._serial)}]"
        if node._site is not None:
            by_site.setdefault(node._site, []).append(node)
    # The value of `g = grad(f)(x)` is not the last op that it ran.
    differentiating = {backward.site for backward in record.passes}
    for site, nodes in by_site.items():
        if site not in differentiating:
            _name_result(nodes)


def _name_result(nodes: Sequence[Node]) -> None:
    """Finds the one of an expression's ops that is its value, and names it and its operands."""
    expression = nodes[0]._expression
    assert expression is not None
    spelled = _SPELLINGS.get(expression.op or "", expression.op)
    matches = [node for node in nodes if node.op == spelled]
    work = [node for node in nodes if node.op != "cast"]
    # Under jvp the op itself comes first, and the ops of its tangent follow.
    result = matches[0] if matches and spelled != "cast" else nodes[-1]
    if result._applied is None or len(result._applied.outputs) > 1:
        return
    result.name = expression.target or result.name
    if expression.short and (matches or len(work) <= 1) and result._text == result.op:
        result._text = expression.short
    if matches:
        for operand, name in zip(result.inputs, expression.operands, strict=False):
            while operand.op == "cast" and operand in nodes:
                operand = operand.inputs[0]
            if name and not operand.name and operand._text != name and "(" not in name:
                operand.name = name


def title(node: Node) -> str:
    """What stands on the node: `h = x * w`, `x * w` or `w`."""
    if node._applied is None:
        return node.name or node._text
    return node._text if node.name in (None, node._text) else f"{node.name} = {node._text}"


def mention(node: Node) -> str:
    """How a formula refers to the node."""
    return node.name or node._text

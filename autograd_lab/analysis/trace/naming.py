"""Gives nodes the names and sub-expressions that they have in the user's code."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_lab.analysis.trace.nodes import BackwardPass, TraceGraph, TraceNode
from autograd_lab.analysis.trace.syntax import Expression, Operand
from autograd_lab.program.sites import Site

_SPELLINGS = {"abs": "absolute", "astype": "cast", "T": "transpose", "pow": "power"}


def name_nodes(record: TraceGraph) -> None:
    by_site: dict[Site, list[TraceNode]] = {}
    for node in record.ops:
        assert node._applied is not None
        op, params = node._applied.op, node._applied.params
        outputs = [y.kept for y in node._applied.outputs]
        if node.op == "cast":
            node._text = f"cast to {node._kept.spec.dtype}"
        elif op.run is not None and "name" in params:  # A custom gradient, or a remat.
            node._text = str(params["name"])
        if len(outputs) > 1:
            node._text += f"[{_position(node, outputs)}]"
        if node._site is not None:
            by_site.setdefault(node._site, []).append(node)
    # The value of `g = grad(f)(x)` is not the last op that it ran.
    differentiating = {backward.site for backward in record.passes}
    for site, nodes in by_site.items():
        if site not in differentiating:
            _name_result(nodes)
    for node in record.ops:
        _fold_in_numbers(node)
    for backward in record.passes:
        _name_gradients(backward)


def _position(node: TraceNode, outputs: Sequence[object]) -> int:
    return next(place for place, output in enumerate(outputs) if output is node._kept)


def _name_result(nodes: Sequence[TraceNode]) -> None:
    """Finds the one of an expression's ops that is its value, and names it and its operands."""
    expression = nodes[0]._expression
    assert expression is not None
    spelled = _SPELLINGS.get(expression.op or "", expression.op)
    matches = [node for node in nodes if node.op == spelled]
    # Under jvp the op itself comes first, and the ops of its tangent follow.
    result = matches[0] if matches and spelled != "cast" else nodes[-1]
    if result._applied is None or len(result._applied.outputs) > 1:
        return
    result.name = expression.target or result.name
    is_whole = matches or sum(node.op != "cast" for node in nodes) <= 1
    if expression.short and is_whole and result._text == result.op:
        result._text = expression.short
    if matches and _has_operands_in_order(result, expression):
        for node, operand in zip(result.inputs, expression.operands, strict=False):
            while node.op == "cast" and node._site is result._site:
                node = node.inputs[0]
            _name_operand(node, operand)


def _has_operands_in_order(result: TraceNode, expression: Expression) -> bool:
    """`stack([a, b])` has two inputs and one operand, and `2 < x` runs as `x > 2`."""
    return len(result.inputs) <= len(expression.operands) and result.op not in _TAKE_A_LIST


_TAKE_A_LIST = ("stack", "concatenate", "add_n", "einsum")


def _name_operand(node: TraceNode, operand: Operand) -> None:
    if node.name or node._text == operand.text:
        return
    if operand.kind == "name":
        node.name = operand.text
    elif node._text == "constant":
        node._text = operand.text
        if operand.kind == "number":
            node.op = "number"


def _fold_in_numbers(node: TraceNode) -> None:
    """A scalar that a layer or an optimizer made for itself is no input of the user's."""
    for x in node.inputs if node._scopes else ():
        is_ours = node._scopes[-1].kind in ("layer", "loss", "optimizer")
        if is_ours and x._text == "constant" and not x.name and not x.shape:
            x.op = "number"


def _name_gradients(backward: BackwardPass) -> None:
    """A gradient that is differentiated again is a node, and is called `∂y/∂x`."""
    for source in () if backward.automatic else backward.gradients:
        if source._text == "constant":  # Such as the 1.0 of `grad(sin)(1.0)`.
            source._text = "input"
    for source, made in backward.made.items():
        made.name = made.name or derivative(target_name(backward), mention(source))


def target_name(backward: BackwardPass) -> str:
    """What a pass differentiates. In `h = tanh(h)` the name alone would give `∂h/∂h`."""
    name = backward.seeds[0][0].name if len(backward.seeds) == 1 else None
    is_taken = any(x.name == name and x._applied is None for x in backward.gradients)
    return "result" if name is None or is_taken else name


def derivative(target: str, source: str) -> str:
    """As `derivative` in tape/story.js."""
    target, source = (
        x if x.replace(".", "_").isidentifier() else f"({x})" for x in (target, source)
    )
    return f"∂{target}/∂{source}"


def title(node: TraceNode) -> str:
    """What stands on the node: `h = x * w`, `x * w` or `w`."""
    if node._applied is None:
        return node.name or node._text
    return node._text if node.name in (None, node._text) else f"{node.name} = {node._text}"


def mention(node: TraceNode) -> str:
    """How a formula refers to the node."""
    if node.op == "cast" and not node.name:
        source = node.inputs[0]
        return f"{node._kept.spec.dtype}({source.name or source._text})"
    return node.name or node._text

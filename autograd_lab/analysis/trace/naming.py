"""Gives nodes the names and sub-expressions that they have in the user's code."""

import functools
from collections.abc import Sequence

from autograd_lab.analysis.layers import torch_function_of
from autograd_lab.analysis.trace.formulas import TAKE_A_LIST, forward_formula
from autograd_lab.analysis.trace.nodes import OWNERS, BackwardPass, TraceGraph, TraceNode
from autograd_lab.analysis.trace.syntax import SHORT, OperandText
from autograd_lab.analysis.trace.target import comparing_builtin
from autograd_lab.engine import CAST, Tensor
from autograd_lab.program.scopes import Scope
from autograd_lab.program.sites import Site

_OP_NAMES = {"abs": "absolute", "astype": "cast", "T": "transpose", "pow": "power"}
_Plain = dict[object, TraceNode]


def name_nodes(graph: TraceGraph) -> None:
    by_site: dict[Site, list[TraceNode]] = {}
    ops = graph.ops
    for node in ops:
        assert node.applied is not None
        op, params, outputs = node.applied.op, node.applied.params, node.applied.outputs
        if op is CAST:
            node.spelling = f"cast to {node.kept.spec.dtype}"
        elif op.run is not None and "name" in params:  # A custom gradient, or a remat.
            node.spelling = str(params["name"])
        if len(outputs) > 1:
            node.spelling = f"{node.spelling or op.name}[{node.position}]"
        if (
            op.key in ("less", "greater")
            and node.site
            and comparing_builtin(node.applied, graph.reader)
        ):
            node.is_by_builtin = True  # The expression's value is not this comparison.
        elif site := node.site:
            by_site.setdefault(site, []).append(node)
    # The value of `g = grad(f)(x)` is not the last op that it ran.
    differentiating = {backward.site for backward in graph.passes}
    plain: _Plain = {}
    for site, nodes in by_site.items():
        if site not in differentiating:
            _name_result(nodes, plain)
    graph.plain = list(plain.values())
    scoped = [node for node in ops if node.applied and node.applied.scopes]
    _name_outputs(scoped, graph)
    for node in scoped:
        # A scalar that a layer or an optimizer made for itself is no input of the user's.
        for x in node.inputs:
            if x.kind == "constant" and x.is_anonymous and not x.shape:
                is_internal = node.scopes and node.scopes[-1].kind in OWNERS
                x.kind = "number" if is_internal else x.kind
    for backward in graph.passes:
        _name_gradients(backward)
    for node in ops:
        if (node.made_by or node.is_by_builtin) and node.applied and not node.spelling:
            # It has no source to go by.
            text = forward_formula(node).filled(["", "", *map(mention, node.inputs)])
            text = "sum of the parts" if node.applied.op.key == "add_n" else text
            node.spelling = text if len(text) <= SHORT else None


def _name_outputs(scoped: Sequence[TraceNode], graph: TraceGraph) -> None:
    """What a layer hands on is `dense/output` to the next one, which knows of no `add`."""
    last, inside = dict[Scope, TraceNode](), dict[TraceNode, tuple[Scope, ...]]()
    for node in scoped:
        for scope in (scopes := node.scopes):
            if scope.kind in ("layer", "loss"):
                last[scope], inside[node] = node, scopes
    if not last:
        return
    uses = [(x, ()) for backward in graph.passes for x, _ in backward.seeds if x in inside]
    leaving: dict[Scope, set[TraceNode]] = {}
    for x, user in [*uses, *[(x, y.scopes) for y in graph.ops for x in y.inputs if x in inside]]:
        for scope in inside[x]:
            if scope not in user:
                leaving.setdefault(scope, set()).add(x)
    for scope, node in last.items():  # Outermost first, so that the innermost names it.
        if leaving.get(scope) == {node}:
            node.alias = "loss" if scope.kind == "loss" else f"{scope.name}/output"


def _name_result(nodes: Sequence[TraceNode], plain: _Plain) -> None:
    """Finds the one of an expression's ops that is its value, and names it and its operands."""
    expression = nodes[0].expression
    assert expression is not None
    called = _OP_NAMES.get(expression.op or "", expression.op)
    matches = [node for node in nodes if node.op == called]
    # Under jvp the op itself comes first, and the ops of its tangent follow.
    result = matches[0] if matches and not matches[0].is_cast else nodes[-1]
    if result.applied is None or len(result.applied.outputs) > 1:
        return
    result.name = expression.target or result.name
    if matches or sum(not node.is_cast for node in nodes) <= 1:
        result.spelling = result.spelling or expression.short
    # `stack([a, b])` has two inputs and one operand, and `2 < x` runs as `x > 2`.
    is_in_order = len(result.inputs) <= len(expression.operands)
    if torch_function_of(
        result.applied
    ):  # PyTorch runs `2 * x` as `x * 2`, and has `x.where(c, y)`.
        is_in_order &= result.op != "where" and all(x.kind != "number" for x in result.inputs)
    if matches and is_in_order and result.applied.op.key not in TAKE_A_LIST:
        for node, operand in zip(result.inputs, expression.operands, strict=False):
            while node.is_cast and node.site is result.site:
                node = node.inputs[0]
            _name_operand(node, operand)
            if node.kind == "number" and operand.kind != "number":
                _show_plain(node, operand, result, plain)


def _show_plain(node: TraceNode, operand: OperandText, user: TraceNode, plain: _Plain) -> None:
    """All the uses of one plain value by one name share a box."""
    if isinstance(node.kept, Tensor) and node in user.inputs:
        node.kind, node.spelling = "plain", operand.text
        key = node.replica, operand.text, node.kept.spec, node.kept.array.tobytes()
        first = plain.setdefault(key, node)
        user.inputs = tuple([first if x is node else x for x in user.inputs])


def _name_operand(node: TraceNode, operand: OperandText) -> None:
    if node.name or node.spelling == operand.text:
        return
    if operand.kind == "name":
        node.name = operand.text
    elif node.is_anonymous:
        node.spelling = operand.text
        if operand.kind == "number":
            node.kind = "number"


def _name_gradients(backward: BackwardPass) -> None:
    """A gradient that is differentiated again is a node, and is called `∂y/∂x`."""
    for source in () if backward.automatic else backward.gradients:
        if source.is_anonymous:  # Such as the 1.0 of `grad(sin)(1.0)`.
            source.kind = "input"
    target = target_name(backward)
    for source, made in backward.made.items():
        made.name = made.name or derivative(target, mention(source))


def target_name(backward: BackwardPass) -> str:
    """What a pass differentiates. In `h = tanh(h)` the name alone would give `∂h/∂h`."""
    targets = [node for node, _ in backward.seeds]
    name = targets[0].name or targets[0].alias if len(targets) == 1 else None
    is_taken = any(x.name == name and x.applied is None for x in backward.gradients)
    return "result" if name is None or is_taken else name


@functools.lru_cache(maxsize=1024)
def derivative(target: str, source: str) -> str:
    """`∂loss/∂h`, with parentheses around a name that is an expression."""
    names = (x if x.replace(".", "_").isidentifier() else f"({x})" for x in (target, source))
    return "∂{}/∂{}".format(*names)


def _unnamed(node: TraceNode) -> str:
    if node.kind == "number" and not node.spelling and isinstance(node.kept, Tensor):
        return "constant" if node.shape else f"{node.kept.array:g}"
    return node.spelling or (node.op if node.applied else node.kind)


def title(node: TraceNode) -> str:
    """What stands on the node: `h = x * w`, `x * w` or `w`."""
    text = _unnamed(node)
    if node.applied and node.name not in (None, text):
        return f"{node.name} = {text}"
    return node.name or text


def mention(node: TraceNode) -> str:
    """How a formula refers to the node."""
    if name := node.name or node.alias:
        return name
    if node.is_cast:
        return f"{node.kept.spec.dtype}({node.inputs[0].name or _unnamed(node.inputs[0])})"
    return _unnamed(node)

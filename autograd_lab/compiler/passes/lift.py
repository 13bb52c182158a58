"""Moves ops outward: out of calls, and out of a `scan` if they give the same on every step."""

from collections.abc import Iterable
from dataclasses import replace

from autograd_lab.program.control import Control
from autograd_lab.program.record import Atom, Const, Node, Program, Var


def inline_calls(program: Program) -> Program:
    nodes: list[Node] = []

    def paste(inner: Program, inputs: Iterable[Atom]) -> list[Atom]:
        renamed: dict[Atom, Atom] = dict(zip(inner.inputs, inputs, strict=True))
        for node in inner.nodes:
            if node.op.key == Control.CALL:
                outputs = paste(node.params["program"], [renamed.get(x, x) for x in node.inputs])
                renamed.update(zip(node.outputs, outputs, strict=True))
            else:
                nodes.append(_copied(node.with_programs(inline_calls), renamed))
        return [renamed.get(x, x) for x in inner.outputs]

    outputs = paste(program, program.inputs)
    return Program(program.inputs, nodes, outputs)


def hoist_from_scans(program: Program) -> Program:
    nodes: list[Node] = []
    for node in program.nodes:
        node = node.with_programs(hoist_from_scans)
        nodes += _hoisted(node) if node.op.key == Control.SCAN and node.params["length"] else [node]
    return Program(program.inputs, nodes, program.outputs)


def _hoisted(scan: Node) -> list[Node]:
    body, consts = scan.params["body"], scan.params["consts"]
    outside: dict[Atom, Atom] = dict(zip(body.inputs[:consts], scan.inputs, strict=False))
    before, inside = [], []
    for node in body.nodes:
        fixed = all(isinstance(x, Const) or x in outside for x in node.inputs)
        if fixed and not node.has_effect:
            before.append(_copied(node, outside))
        else:
            inside.append(node)
    fixed_inputs = [x for x in outside if isinstance(x, Var)]
    body = Program([*fixed_inputs, *body.inputs[consts:]], inside, body.outputs)
    params = scan.params | {"body": body, "consts": len(outside)}
    inputs = (*outside.values(), *scan.inputs[consts:])
    return [*before, replace(scan, inputs=inputs, params=params)]


def _copied(node: Node, renamed: dict[Atom, Atom]) -> Node:
    """The node on `renamed` inputs. Its outputs are new values, and are added to `renamed`."""
    inputs = tuple([renamed.get(x, x) for x in node.inputs])
    outputs = tuple([Var(x.spec) for x in node.outputs])
    renamed.update(zip(node.outputs, outputs, strict=True))
    return replace(node, inputs=inputs, outputs=outputs)

"""Ops such as softmax have no machine code of their own. They are spelled out in simpler ops."""

import functools
from dataclasses import replace

from autograd_lab.compiler.passes.simplify import simplify
from autograd_lab.dtypes import Spec
from autograd_lab.engine import AUTOCAST, Op, eagerly
from autograd_lab.program.record import Atom, Const, Node, Program
from autograd_lab.program.stage import stage


def expansion(node: Node) -> Program | None:
    """A program that computes the node's output, but for the final rounding of a narrow float."""
    if node.op.multiple or not node.op.expand:
        return None
    specs = tuple([x.spec.dtype.wide.spec(x.spec.shape) for x in node.inputs])
    small = node.outputs[0].spec.size <= 4096  # A large one may hold large constants.
    return (_remembered if small else _staged)(node.op, specs, tuple(node.params.items()))


def _staged(op: Op, specs: tuple[Spec, ...], params: tuple[tuple[str, object], ...]) -> Program:
    assert op.expand is not None
    expand = functools.partial(op.expand, **dict(params))
    with eagerly(), AUTOCAST.using(None):
        staged = stage(expand, specs, op.name)
    known: dict[Atom, Const] = {var: Const(x.array, x.spec) for x, var in staged.captured.items()}
    nodes = [replace(n, inputs=tuple([known.get(x, x) for x in n.inputs])) for n in staged.nodes]
    return simplify(Program(staged.arguments, nodes, [known.get(x, x) for x in staged.results]))


_remembered = functools.lru_cache(256)(_staged)

"""Ops such as softmax have no machine code of their own. They are spelled out in simpler ops."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.compiler.passes.simplify import simplify
from autograd_lab.dtypes import Spec
from autograd_lab.engine import AUTOCAST, Op, Tensor, eagerly
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import absolute, maximum, where
from autograd_lab.ops.elementary import LN2, exp, log1p
from autograd_lab.program.record import Atom, Const, Node, Program
from autograd_lab.program.stage import stage


def expansion(node: Node) -> Program | None:
    """A program that computes the node's output, but for the final rounding of a narrow float."""
    if node.op.multiple or not (node.op.expand or node.op.key in _EXTRA):
        return None
    specs = tuple([x.spec.dtype.wide.spec(x.spec.shape) for x in node.inputs])
    small = node.outputs[0].spec.size <= 4096  # A large one may hold large constants.
    return (_remembered if small else _staged)(node.op, specs, tuple(node.params.items()))


def _staged(op: Op, specs: tuple[Spec, ...], params: tuple[tuple[str, object], ...]) -> Program:
    expand = functools.partial(op.expand or _EXTRA[op.key], **dict(params))
    with eagerly(), AUTOCAST.using(None):
        staged = stage(expand, specs, op.name)
    known: dict[Atom, Const] = {var: Const(x.array, x.spec) for x, var in staged.captured.items()}
    nodes = [replace(n, inputs=tuple([known.get(x, x) for x in n.inputs])) for n in staged.nodes]
    return simplify(Program(staged.arguments, nodes, [known.get(x, x) for x in staged.results]))


_remembered = functools.lru_cache(256)(_staged)


def _position_of(extreme: Function, x: Tensor, axis: int) -> Tensor:
    length = x.shape[axis]
    positions = np.arange(length).reshape(-1, *(1,) * (x.ndim - 1 - axis))
    wins = (x == extreme(x, axis, keepdims=True)) | (x != x)
    return reductions.min(where(wins, positions, length), axis)


def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    return where(x == y, x + LN2, maximum(x, y) + log1p(exp(-absolute(x - y))))


_EXTRA: dict[str, Function] = {
    "argmax": functools.partial(_position_of, reductions.max),
    "argmin": functools.partial(_position_of, reductions.min),
    "logaddexp": _logaddexp,
}

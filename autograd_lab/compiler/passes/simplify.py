"""One sweep that folds constants, merges repeated work, and drops ops that change no value."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from autograd_lab.dtypes import CPU
from autograd_lab.engine import CAST, IDENTITY, Tensor
from autograd_lab.engine.placement import DEVICE
from autograd_lab.engine.tensor import MULTIPLY, Level
from autograd_lab.ops.arithmetic import STAND_IN, STOP_GRADIENT
from autograd_lab.ops.reductions import ALL_EXAMPLES
from autograd_lab.ops.shapes import BROADCAST_TO, RESHAPE
from autograd_lab.program.control import Control
from autograd_lab.program.record import Atom, Const, Node, Program

# These speak only to transforms, and a simplified program is never transformed again.
_MARKERS = {IDENTITY, STAND_IN, STOP_GRADIENT, ALL_EXAMPLES}
_IDLE_IF_SAME_SPEC = {CAST, RESHAPE, BROADCAST_TO}

_LARGEST_FOLD = 4096
"""A larger constant would be kept for ever, and is read no faster than it is computed."""


def simplify(program: Program) -> Program:
    replaced: dict[Atom, Atom] = {}
    constants: dict[Hashable, Const] = {}
    computed: dict[Hashable, Node] = {}
    nodes = []
    eager = Level()

    def resolve(atom: Atom) -> Atom:
        if not isinstance(atom, Const):
            return replaced.get(atom, atom)
        small = atom.spec.size <= _LARGEST_FOLD
        content = atom.value.tobytes() if small else id(atom.value)  # Bytes tell 0.0 from -0.0.
        return constants.setdefault((atom.spec.dtype, atom.spec.shape, content), atom)

    for node in program.nodes:
        node = replace(node, inputs=tuple(map(resolve, node.inputs))).with_programs(simplify)
        same = _unchanged_inputs(node) or _folded(node, eager)
        if not same and node.op.run is None and not node.op.effect:
            work = node.op, node.inputs, *node.params.items(), repr(node.params)
            first = computed.setdefault(work, node)
            same = () if first is node else first.outputs
        if same:
            replaced.update(zip(node.outputs, map(resolve, same), strict=True))
        else:
            nodes.append(node)
    return Program(program.inputs, nodes, map(resolve, program.outputs))


def _unchanged_inputs(node: Node) -> tuple[Atom, ...]:
    """The inputs that the node only hands on, if that is all that it does."""
    if node.op in _MARKERS or node.op.key == Control.CUSTOM:
        return node.inputs[: len(node.outputs)]
    if node.op in _IDLE_IF_SAME_SPEC and node.inputs[0].spec.matches(node.outputs[0].spec):
        return node.inputs
    if node.op is MULTIPLY:  # Every backward pass starts with a multiplication by one.
        for x, other in node.inputs, node.inputs[::-1]:
            is_one = isinstance(other, Const) and np.all(other.value == 1)
            if is_one and x.spec.matches(node.outputs[0].spec):
                return (x,)
    return ()


def _folded(node: Node, eager: Level) -> tuple[Atom, ...]:
    """The node's outputs as constants, if they can be computed now."""
    known = [Tensor(x.value, x.spec) for x in node.inputs if isinstance(x, Const)]
    if len(known) < len(node.inputs) or node.op.run is not None or node.op.effect:
        return ()
    if node.op is not BROADCAST_TO and any(x.spec.size > _LARGEST_FOLD for x in node.outputs):
        return ()
    try:
        with DEVICE.using(CPU):
            output = eager.apply(node.op, known, node.params)
    except (IndexError, ValueError):  # The error is due only if this branch ever runs.
        return ()
    return tuple(Const(x.array, x.spec) for x in (output if node.op.multiple else [output]))

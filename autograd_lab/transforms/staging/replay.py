"""Transforming a program by replaying it: under a tape, with tangents, or on many examples.

The rules of `call`, `cond`, `scan` and `while_loop` stage these replays, and get new programs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from autograd_lab.base.functions import Function
from autograd_lab.engine import Flags
from autograd_lab.engine.backward import backpropagate
from autograd_lab.engine.context import MUTED
from autograd_lab.engine.convert import IDENTITY
from autograd_lab.engine.observers import eagerly
from autograd_lab.engine.op import JointRule, Op
from autograd_lab.engine.tape import Tape
from autograd_lab.engine.tensor import LEVEL, Tensor, bind
from autograd_lab.engine.traced import CannotStage, TracedValueError
from autograd_lab.program.control import Control
from autograd_lab.program.executor import interpret
from autograd_lab.program.record import Atom, Program
from autograd_lab.program.stage import stage
from autograd_lab.transforms.batching import run_batched, spread
from autograd_lab.transforms.forward import Slopes, Tensors, run_with_tangents

Flat = Callable[..., Tensors]


def as_function(program: Program) -> Flat:
    return lambda *inputs: interpret(program, inputs)


def pull_back(
    fn: Flat, inputs: Sequence[Tensor], needed: Flags, seeds: Sequence[Any], partial: bool = False
) -> list[Any]:
    """Recomputes `fn(*inputs)` and returns a gradient, or None, for each input."""
    # One tensor may fill two places, and each place gets its own gradient.
    inputs = [bind(IDENTITY, x) if wanted else x for x, wanted in zip(inputs, needed, strict=True)]
    sources = list(compress(inputs, needed))
    with Tape(sources) as tape, MUTED.using(True):
        outputs = fn(*inputs)
    found = iter(backpropagate(tape, outputs, seeds, sources, partial=partial))
    return [next(found) if wanted else None for wanted in needed]


def push_forward(program: Program, inputs: Tensors, tangents: Slopes) -> tuple[Tensors, Slopes]:
    return run_with_tangents(as_function(program), inputs, tangents)


def on_examples(program: Program, inputs: Sequence[Tensor], mapped: Flags) -> tuple[Tensors, Flags]:
    return run_batched(as_function(program), inputs, mapped)


def as_one_op(fn: Flat, /, *inputs: Tensor, **params: Any) -> Tensors:
    with eagerly(observed=True):  # A tape is to hear one op, not those inside it.
        return [Tensor(x.array, x.spec) for x in fn(*inputs, **params)]


def control_op(
    kind: Control,
    in_python: Flat,
    result: Function,
    backward: Function,
    keeps_outputs: bool = False,
    **rules: Any,
) -> Op:
    """An op that holds programs. `in_python` binds, one by one, the many ops that it stands for."""

    def back(g: Slopes, out: Tensors, inputs: Tensors, needed: Flags, **params: Any) -> list[Any]:
        """The op's own rule or, where that cannot be staged, a tape around `in_python`."""
        try:
            return backward(g, out, inputs, needed, **params)
        except CannotStage as reason:
            if LEVEL.value.staged:
                raise
            message = str(reason)
        try:
            return pull_back(functools.partial(in_python, **params), inputs, needed, g)
        except TracedValueError:  # Under vmap, Python cannot choose a branch either.
            raise CannotStage(message) from None

    rule = JointRule(back, keeps_outputs, keeps_inputs=True)
    rules.setdefault("run", functools.partial(as_one_op, in_python))
    rules.setdefault("formulas", [f"back through the {kind}"])
    return Op(kind.value, None, result, joint_rule=rule, multiple=True, **rules)


def _differentiable_outputs(program: Program, active: Flags) -> list[bool]:
    """Which outputs a derivative can reach from the `active` inputs."""
    reached: set[Atom] = set(compress(program.inputs, active))
    for node in program.nodes:
        if any(x in reached and node.op.carries_gradient(i) for i, x in enumerate(node.inputs)):
            reached.update(x for x in node.outputs if x.spec.dtype.is_float)
    return [x in reached for x in program.outputs]


def mapped_outputs(program: Program, mapped: Flags, size: int) -> list[bool]:
    """Which outputs differ between examples if the `mapped` inputs do."""

    def find() -> list[bool]:
        pairs = zip(program.inputs, mapped, strict=True)
        specs = [x.spec.stacked(size) if is_mapped else x.spec for x, is_mapped in pairs]
        return stage(lambda *inputs: on_examples(program, inputs, mapped)[1], specs, "vmap").returns

    # Without the memory, each level of nested control flow would double the work.
    return program.derived(("mapped", tuple(mapped), size), find)


def active_in_loop(body: Program, given: Flags, consts: int, carries: int) -> list[bool]:
    """Which inputs of a loop's body a derivative can reach from the `given` ones."""
    return _through_loop(lambda flags: _differentiable_outputs(body, flags), given, consts, carries)


def mapped_in_loop(body: Program, given: Flags, consts: int, carries: int, size: int) -> list[bool]:
    """Which inputs of a loop's body come to differ between examples if the `given` ones do."""
    return _through_loop(lambda flags: mapped_outputs(body, flags, size), given, consts, carries)


def _through_loop(
    reaches: Callable[[Flags], Flags], flags: Flags, consts: int, carries: int
) -> list[bool]:
    """Flags a carried input if any number of rounds takes a flagged value to it."""
    flags, carried = list(flags), slice(consts, consts + carries)
    while True:
        after = [a or b for a, b in zip(flags[carried], reaches(flags), strict=False)]
        if after == flags[carried]:
            return flags
        flags[carried] = after


def as_mapped(values: Sequence[Tensor], mapped: Flags, wanted: Flags, size: int) -> Tensors:
    """Repeats for every example each value that is `wanted` mapped, and is not yet."""
    return spread(values, [has or not want for has, want in zip(mapped, wanted, strict=True)], size)

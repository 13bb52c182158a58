"""`while_loop`: a Python `while` on real values, and one op where there are none."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from autograd_lab.base.functions import function_name, require_functions
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.engine import CannotStage, Flags, Op, Tensor, bind, dense
from autograd_lab.engine.traced import TracedValueError
from autograd_lab.ops import reductions
from autograd_lab.ops.shapes import batch_size
from autograd_lab.program.control import Control, split
from autograd_lab.program.executor import interpret
from autograd_lab.program.record import Program
from autograd_lab.program.scopes import scope
from autograd_lab.program.stage import Staged
from autograd_lab.transforms.forward import Slopes, Tensors
from autograd_lab.transforms.staging import replay
from autograd_lab.transforms.staging.arguments import as_flag, known_truth, traceable
from autograd_lab.transforms.staging.carry import final_carry, next_carry, stage_round, wire
from autograd_lab.transforms.staging.cond import COND, choose
from autograd_lab.transforms.staging.masking import on_active, select
from autograd_lab.transforms.staging.scan_op import one_example_at_a_time


def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: PyTree) -> Any:
    """Repeats `carry = body_fn(carry)` from `init` while `cond_fn(carry)`, and returns the carry.

    The carry must keep its structure, shapes and dtypes. Reverse mode works, but cannot be
    compiled, because the number of rounds to record is unknown: for that, use `scan`.
    """
    require_functions("while_loop", cond_fn=cond_fn, body_fn=body_fn)
    leaves, structure = flatten(init)

    def with_flag(carry: Tensors) -> Tensors:
        return [as_flag(cond_fn(structure.build(carry)), "The result of `cond_fn`"), *carry]

    def step(carry: Tensors) -> Tensors:
        result = body_fn(structure.build(carry[1:]))
        return with_flag(next_carry(structure, carry[1:], result, "while_loop"))

    with scope("loop", f"while_loop({function_name(body_fn)})"):
        carry, rounds = with_flag([traceable(leaf) for leaf in leaves]), itertools.count()
        while truth := known_truth(carry[0]):
            with scope("step", f"step {next(rounds)}"):
                carry = step(carry)
        if truth is None:
            carry = _repeat(step, carry)
    return final_carry(structure, carry[1:])


def _repeat(step: Callable[[Tensors], Sequence[Tensor]], carry: Tensors) -> Tensors:
    """One op that applies `step` while the first carried value is true."""

    def run_alone(first: Staged) -> Tensors:
        return choose(carry[0], lambda: first.inline(carry)[0], lambda: carry)

    body, start = stage_round(lambda c, _: (step(c), None), carry, None, "while_loop", run_alone)
    values, inputs, consts = wire(body, start)
    program = Program(inputs, body.nodes, [*body.results, *body.assigned.values()])
    return body.finish(bind(WHILE, *values, body=program, consts=consts))[0]


def _backward(g: Slopes, out: Tensors, inputs: Tensors, needed: Flags, **params: Any) -> NoReturn:
    raise CannotStage(
        "Reverse mode must record every round of a while_loop, and a program does not know how "
        "many there will be. Use scan, with cond inside it to stop early, or use forward mode."
    )


def _forward(inputs: Tensors, tangents: Slopes, body: Program, consts: int) -> Any:
    (fixed, first), carries = split(inputs, consts), len(body.outputs)
    given = [tangent is not None for tangent in tangents]
    active = replay.active_in_loop(body, given, consts, carries)[consts:]

    def packed(values: Any, slopes: Any) -> Tensors:
        triples = zip(values, slopes, active, strict=True)
        return [*values, *[dense(slope, x.spec) for x, slope, on in triples if on]]

    def unpacked(carry: Tensors) -> tuple[list[Any], list[Any]]:
        slopes = iter(carry[carries:])
        return carry[:carries], [next(slopes) if on else None for on in active]

    def step(carry: Tensors) -> Tensors:
        values, slopes = unpacked(carry)
        return packed(*replay.push_forward(body, fixed + values, tangents[:consts] + slopes))

    return unpacked(_repeat(step, packed(first, tangents[consts:])))


def _batch(op: Op, inputs: Tensors, mapped: Flags, body: Program, consts: int) -> Tensors:
    size, carries = batch_size(inputs, mapped), len(body.outputs)
    steady = replay.mapped_in_loop(body, mapped, consts, carries, size)
    stop_together = not steady[consts]
    if not stop_together:
        if not size or body.has_effect:
            return one_example_at_a_time(op, inputs, mapped, body=body, consts=consts)
        steady[consts:] = [True] * carries
    fixed, first = split(replay.as_mapped(inputs, mapped, steady, size), consts)

    def step_together(carry: Tensors) -> Tensors:
        outputs, differ = replay.on_examples(body, fixed + carry, steady)
        return replay.as_mapped(outputs, differ, steady[consts:], size)

    def step_the_unfinished(carry: Tensors) -> Tensors:
        active = carry[1]
        outputs = on_active(body, active, fixed + carry[1:], steady)
        after = [select(active, *pair) for pair in zip(outputs, carry[1:], strict=True)]
        return [reductions.any(after[0]), *after]

    if stop_together:
        return _repeat(step_together, first)
    return _repeat(step_the_unfinished, [reductions.any(first[0]), *first])[1:]


def _in_python(*inputs: Tensor, body: Program, consts: int) -> Tensors:
    fixed, carry = split(inputs, consts)
    wait = Program(body.inputs, [], body.inputs[consts:])
    while not bind(reductions.ALL_EXAMPLES, ~carry[0]):
        try:
            bool(carry[0])
        except TracedValueError:  # Under vmap, examples that have finished wait for the others.
            carry = bind(COND, carry[0], *fixed, *carry, if_true=body, if_false=wait)
        else:
            carry = interpret(body, [*fixed, *carry])
    return carry


WHILE = replay.control_op(
    Control.WHILE,
    _in_python,
    lambda *specs, body, consts: body.output_specs,
    _backward,
    forward=_forward,
    batch=_batch,
)

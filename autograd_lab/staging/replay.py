"""Transforming a graph by replaying it: under a log, with tangents, or on many examples.

The rules of `call`, `cond`, `scan` and `while_loop` stage these replays, and get new graphs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from autograd_lab.core.convert import IDENTITY
from autograd_lab.core.levels import CannotStage, bind, state, using
from autograd_lab.core.op import Op, Rule, reads_argument
from autograd_lab.core.tensor import Tensor, TracedValueError
from autograd_lab.ir.control import IN_PYTHON
from autograd_lab.ir.graph import Atom, Graph
from autograd_lab.ir.interpret import interpret
from autograd_lab.ir.stage import stage
from autograd_lab.transforms.backward import backpropagate
from autograd_lab.transforms.batching import run_batched, spread
from autograd_lab.transforms.forward import run_with_tangents
from autograd_lab.transforms.functional import watching

Flags = Sequence[bool]
Flat = Callable[..., list[Tensor]]


def as_function(graph: Graph) -> Flat:
    return lambda *inputs: interpret(graph, inputs)


def pull_back(
    fn: Flat, inputs: Sequence[Tensor], needed: Flags, seeds: Sequence[Any], partial: bool = False
) -> list[Any]:
    """Recomputes `fn(*inputs)` and returns a gradient, or None, for each input."""
    # One tensor may fill two places, and each place gets its own gradient.
    inputs = [bind(IDENTITY, x) if wanted else x for x, wanted in zip(inputs, needed, strict=True)]
    sources = list(compress(inputs, needed))
    with watching(sources) as log, using(muted=True):
        outputs = fn(*inputs)
    found = iter(backpropagate(log, outputs, seeds, sources, partial=partial))
    return [next(found) if wanted else None for wanted in needed]


def push_forward(graph: Graph, inputs: Sequence[Any], tangents: Sequence[Any]) -> Any:
    return run_with_tangents(as_function(graph), inputs, tangents)


def on_examples(graph: Graph, inputs: Sequence[Any], mapped: Flags) -> Any:
    return run_batched(as_function(graph), inputs, mapped)


def or_step_by_step(op: Op, rule: Rule) -> Rule:
    """A backward `rule` that, if it cannot be staged, records the op's steps one by one."""

    def backward(g: Any, out: Any, inputs: Any, needed: Flags, **params: Any) -> list[Any]:
        try:
            return rule(g, out, inputs, needed, **params)
        except CannotStage as reason:
            if state.level.staged:
                raise
            message = str(reason)
        try:
            return pull_back(functools.partial(IN_PYTHON[op], **params), inputs, needed, g)
        except TracedValueError:  # Under vmap, Python cannot choose a branch either.
            raise CannotStage(message) from None

    def without_outputs(g: Any, _out: Any, inputs: Any, needed: Flags, **params: Any) -> list[Any]:
        return backward(g, _out, inputs, needed, **params)

    return backward if reads_argument(rule, 1) else without_outputs


def _differentiable_outputs(graph: Graph, active: Flags) -> list[bool]:
    """Which outputs a derivative can reach from the `active` inputs."""
    reached: set[Atom] = set(compress(graph.inputs, active))
    for node in graph.nodes:
        if any(x in reached and node.op.carries_gradient(i) for i, x in enumerate(node.inputs)):
            reached.update(x for x in node.outputs if x.spec.dtype.is_float)
    return [x in reached for x in graph.outputs]


def mapped_outputs(graph: Graph, mapped: Flags, size: int) -> list[bool]:
    """Which outputs differ between examples if the `mapped` inputs do."""

    def find() -> list[bool]:
        specs = [
            x.spec.dtype.spec((size, *x.spec.shape)) if is_mapped else x.spec
            for x, is_mapped in zip(graph.inputs, mapped, strict=True)
        ]
        return stage(lambda *inputs: on_examples(graph, inputs, mapped)[1], specs, "vmap").returns

    # Without the memory, each level of nested control flow would double the work.
    return graph.derived(("mapped", tuple(mapped), size), find)


def active_in_loop(body: Graph, given: Flags, consts: int, carries: int) -> list[bool]:
    """Which inputs of a loop's body a derivative can reach from the `given` ones."""
    return _through_loop(lambda flags: _differentiable_outputs(body, flags), given, consts, carries)


def mapped_in_loop(body: Graph, given: Flags, consts: int, carries: int, size: int) -> list[bool]:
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


def as_mapped(values: Sequence[Tensor], mapped: Flags, wanted: Flags, size: int) -> list[Tensor]:
    """Repeats for every example each value that is `wanted` mapped, and is not yet."""
    return spread(values, [has or not want for has, want in zip(mapped, wanted, strict=True)], size)

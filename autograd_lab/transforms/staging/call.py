"""The `call` op behind `jit` and `remat`. Each of its rules is a call of a transformed program."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

from autograd_lab import compiler
from autograd_lab.base.functions import Function
from autograd_lab.base.settings import settings_key, using
from autograd_lab.base.tree import PyTree
from autograd_lab.compiler.passes.prune import prune
from autograd_lab.compiler.passes.recompute import recompute_widened
from autograd_lab.engine import MUTED, OBSERVERS, Flags, Op, Tape, Tensor, backpropagate, bind
from autograd_lab.program.control import Control
from autograd_lab.program.executor import interpret
from autograd_lab.program.record import Program
from autograd_lab.program.stage import Staged, signature, stage, tensors_in
from autograd_lab.transforms.forward import Slopes, Tensors
from autograd_lab.transforms.staging import replay


def call(staged: Staged, arguments: Sequence[Tensor], name: str, backend: str | None) -> Any:
    """Reads, runs and assigns. A tape sees ordinary reads and one op."""
    inputs = [*arguments, *staged.operands()]
    return staged.finish(bind(CALL, *inputs, program=staged.program, name=name, backend=backend))


def _run(*inputs: Tensor, program: Program, name: str, backend: str | None) -> list[Tensor]:
    if backend is not None:
        arrays = compiler.run(program, backend, [x.array for x in inputs])
        return [Tensor(array, x.spec) for array, x in zip(arrays, program.outputs, strict=True)]
    pruned = program.derived("pruned", lambda: prune(recompute_widened(program)))
    return replay.as_one_op(replay.as_function(pruned), *inputs)


def _staged_call(fn: Function, args: PyTree, key: Hashable, program: Program, **how: Any) -> Any:
    """Calls `fn(*args)`, which replays `program`. It is staged only once for each `key`."""
    key = (key, signature(args), settings_key())
    return call(program.derived(key, lambda: stage(fn, args, how["name"])), tensors_in(args), **how)


def _backward(g: Slopes, out: Tensors, inputs: Tensors, needed: Flags, **params: Any) -> Any:
    """Keeps nothing but the inputs, and computes the rest again. For `remat` that is the point."""
    fn = replay.as_function(params["program"])

    def back(inputs: Tensors, g: Slopes) -> list[Any]:
        return replay.pull_back(fn, inputs, needed, g)

    return _staged_call(back, (list(inputs), g), ("backward", needed), **params)


def _between(g: Slopes, inputs: Tensors, position: int, program: Program, **how: Any) -> Any:
    with using({MUTED: True, OBSERVERS: ()}):
        with Tape(inputs) as tape:
            outputs = interpret(program, inputs)
        return backpropagate(tape, outputs, g, [outputs[position]])[0]


def _forward(inputs: Tensors, tangents: Slopes, program: Program, **how: Any) -> Any:
    forward = functools.partial(replay.push_forward, program)
    return _staged_call(forward, (inputs, tangents), "forward", program, **how)


def _batch(op: Op, inputs: Tensors, mapped: Flags, program: Program, **how: Any) -> Any:
    on_all = functools.partial(replay.on_examples, program, mapped=mapped)
    return _staged_call(on_all, [inputs], ("batch", tuple(mapped)), program, **how)[0]


CALL = replay.control_op(
    Control.CALL,
    lambda *inputs, program, name, backend: interpret(program, inputs),
    lambda *specs, program, name, backend: program.output_specs,
    _backward,
    run=_run,
    forward=_forward,
    batch=_batch,
    rule_between=_between,
    formulas=["its ops again, then their rules, given g"],
)

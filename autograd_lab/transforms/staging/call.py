"""The `call` op behind `jit` and `remat`. Each of its rules is a call of a transformed program."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from autograd_lab.base.functions import Function
from autograd_lab.base.settings import settings_key, using
from autograd_lab.base.tree import PyTree
from autograd_lab.compiler import compiled
from autograd_lab.compiler.passes.prune import prune
from autograd_lab.engine.backward import backpropagate
from autograd_lab.engine.context import MUTED, OBSERVERS
from autograd_lab.engine.observers import eagerly
from autograd_lab.engine.op import Flags, Op
from autograd_lab.engine.tape import Tape
from autograd_lab.engine.tensor import Tensor, bind
from autograd_lab.program.control import Control
from autograd_lab.program.executor import interpret
from autograd_lab.program.record import Program
from autograd_lab.program.stage import Staged, signature, stage, tensors_in
from autograd_lab.transforms.staging.replay import (
    as_function,
    control_op,
    on_examples,
    pull_back,
    push_forward,
)


def call(staged: Staged, arguments: Sequence[Tensor], name: str, backend: str | None) -> Any:
    """Reads, runs and assigns. A tape sees ordinary reads and one op."""
    inputs = [*arguments, *staged.operands()]
    return staged.finish(bind(CALL, *inputs, program=staged.program, name=name, backend=backend))


def _run(*inputs: Tensor, program: Program, name: str, backend: str | None) -> list[Tensor]:
    if backend is not None:
        arrays = compiled(program, backend)(*[x.array for x in inputs])
        return [Tensor(array, x.spec) for array, x in zip(arrays, program.outputs, strict=True)]
    with eagerly(observed=True):
        outputs = interpret(program.derived("pruned", lambda: prune(program)), inputs)
    return [Tensor(x.array, x.spec) for x in outputs]


def _call_replay(
    replay: Function,
    arguments: PyTree,
    key: Hashable,
    program: Program,
    name: str,
    backend: str | None,
) -> Any:
    key = (key, signature(arguments), settings_key())
    staged = program.derived(key, lambda: stage(replay, arguments, name))
    return call(staged, tensors_in(arguments), name, backend)


def _backward(
    g: list[Tensor | None],
    out: list[Tensor],
    inputs: list[Tensor],
    needed: Flags,
    program: Program,
    **params: Any,
) -> Any:
    """Keeps nothing but the inputs, and computes the rest again. For `remat` that is the point."""

    def replay(inputs: list[Tensor], g: list[Tensor | None]) -> list[Any]:
        return pull_back(as_function(program), inputs, needed, g)

    return _call_replay(replay, (list(inputs), g), ("backward", needed), program, **params)


def _backward_between(
    g: list[Tensor | None], inputs: list[Tensor], position: int, program: Program, **params: Any
) -> Any:
    with using({MUTED: True, OBSERVERS: ()}):
        with Tape(inputs) as tape:
            outputs = interpret(program, inputs)
        return backpropagate(tape, outputs, g, [outputs[position]])[0]


def _forward(
    inputs: list[Tensor], tangents: list[Tensor | None], program: Program, **params: Any
) -> Any:
    def replay(inputs: list[Tensor], tangents: list[Tensor | None]) -> Any:
        return push_forward(program, inputs, tangents)

    return _call_replay(replay, (inputs, tangents), "forward", program, **params)


def _batch(op: Op, inputs: list[Tensor], mapped: Flags, program: Program, **params: Any) -> Any:
    def replay(*inputs: Tensor) -> list[Tensor]:
        return on_examples(program, inputs, mapped)[0]

    return _call_replay(replay, inputs, ("batch", tuple(mapped)), program, **params)


CALL = control_op(
    Control.CALL,
    lambda *inputs, program, name, backend: interpret(program, inputs),
    lambda *specs, program, name, backend: program.output_specs,
    _backward,
    run=_run,
    forward=_forward,
    batch=_batch,
    rule_between=_backward_between,
    formulas=["its ops again, then their rules, given g"],
)

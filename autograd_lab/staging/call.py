"""The `call` op behind `jit` and `remat`. Each of its rules is a call of a transformed graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab.backends import compiled
from autograd_lab.core.levels import bind, eagerly, state, using
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.control import CALL
from autograd_lab.ir.graph import Graph
from autograd_lab.ir.interpret import interpret
from autograd_lab.ir.prune import prune
from autograd_lab.ir.stage import Staged, signature, stage, tensors_in
from autograd_lab.staging.replay import (
    Flags,
    as_function,
    on_examples,
    or_step_by_step,
    pull_back,
    push_forward,
)
from autograd_lab.transforms.backward import backpropagate
from autograd_lab.transforms.functional import watching


def call(staged: Staged, arguments: Sequence[Tensor], name: str, backend: str | None) -> Any:
    """Reads, runs and assigns. A tape sees ordinary reads and one op."""
    inputs = [*arguments, *staged.operands()]
    return staged.finish(bind(CALL, *inputs, graph=staged.graph, name=name, backend=backend))


def _run(*inputs: Tensor, graph: Graph, name: str, backend: str | None) -> list[Tensor]:
    if backend is not None:
        arrays = compiled(graph, backend)(*[x._value for x in inputs])
        return [Tensor(array, x.spec) for array, x in zip(arrays, graph.outputs, strict=True)]
    with eagerly(observed=True):
        outputs = interpret(graph.derived("pruned", lambda: prune(graph)), inputs)
    return [Tensor(x._value, x._spec) for x in outputs]


def _call_replay(
    replay: Callable[..., Any], arguments: Any, key: Any, graph: Graph, name: str, backend: Any
) -> Any:
    key = (key, signature(arguments), state.trace_key())
    staged = graph.derived(key, lambda: stage(replay, arguments, name))
    return call(staged, tensors_in(arguments), name, backend)


def _backward(g: Any, _out: Any, inputs: Any, needed: Flags, graph: Graph, **params: Any) -> Any:
    """Keeps nothing but the inputs, and computes the rest again. For `remat` that is the point."""

    def replay(inputs: Any, g: Any) -> list[Any]:
        return pull_back(as_function(graph), inputs, needed, g)

    return _call_replay(replay, (list(inputs), g), ("backward", needed), graph, **params)


def _backward_between(g: Any, inputs: Any, position: int, graph: Graph, **params: Any) -> Any:
    with using(muted=True, observers=()):
        with watching(inputs) as log:
            outputs = interpret(graph, inputs)
        return backpropagate(log, outputs, g, [outputs[position]])[0]


def _forward(inputs: Any, tangents: Any, graph: Graph, **params: Any) -> Any:
    def replay(inputs: Any, tangents: Any) -> Any:
        return push_forward(graph, inputs, tangents)

    return _call_replay(replay, (inputs, tangents), "forward", graph, **params)


def _batch(op: Op, inputs: Any, mapped: Flags, graph: Graph, **params: Any) -> Any:
    def replay(*inputs: Tensor) -> list[Tensor]:
        return on_examples(graph, inputs, mapped)[0]

    return _call_replay(replay, inputs, ("batch", tuple(mapped)), graph, **params)


CALL.run, CALL.forward, CALL.batch = _run, _forward, _batch
CALL.backward_all = or_step_by_step(CALL, _backward)
CALL.backward_between = _backward_between

"""The ops that hold code, and what each means in plain Python. Later packages add their rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab.core.convert import filled
from autograd_lab.core.dtypes import Spec
from autograd_lab.core.levels import bind, eagerly
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor, TracedValueError
from autograd_lab.ir.graph import Graph
from autograd_lab.ir.interpret import interpret
from autograd_lab.ops.reductions import ALL_EXAMPLES
from autograd_lab.ops.shapes import STACK


def split(values: Sequence[Any], *counts: int) -> list[list[Any]]:
    """Cuts off a list of each length, and then the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(list(values[start : start + count]))
        start += count
    return [*parts, list(values[start:])]


def _call(*inputs: Tensor, graph: Graph, name: str, backend: str | None) -> list[Tensor]:
    return interpret(graph, inputs)


def _cond(flag: Tensor, *inputs: Tensor, if_true: Graph, if_false: Graph) -> list[Tensor]:
    return interpret(if_true if flag else if_false, inputs)


def _scan(
    *inputs: Tensor, body: Graph, consts: int, carries: int, length: int, reverse: bool
) -> list[Tensor]:
    fixed, carry, xs = split(inputs, consts, carries)
    if not length:
        return [*carry, *[filled(spec, 0) for spec in stacked_specs(body, carries, 0)]]
    rows: list[Any] = [None] * length
    for i in reversed(range(length)) if reverse else range(length):
        carry, rows[i] = split(interpret(body, [*fixed, *carry, *[x[i] for x in xs]]), carries)
    return [*carry, *[bind(STACK, *column, axis=0) for column in zip(*rows, strict=True)]]


def _while(*inputs: Tensor, body: Graph, consts: int) -> list[Tensor]:
    fixed, carry = split(inputs, consts)
    wait = Graph(body.inputs, [], body.inputs[consts:])
    while not bind(ALL_EXAMPLES, ~carry[0]):
        try:
            bool(carry[0])
        except TracedValueError:  # Under vmap, examples that have finished wait for the others.
            carry = bind(COND, carry[0], *fixed, *carry, if_true=body, if_false=wait)
        else:
            carry = interpret(body, [*fixed, *carry])
    return carry


def _specs(graph: Graph) -> list[Spec]:
    return [x.spec for x in graph.outputs]


def stacked_specs(body: Graph, carries: int, length: int) -> list[Spec]:
    return [y.dtype.spec((length, *y.shape)) for y in _specs(body)[carries:]]


IN_PYTHON: dict[Op, Callable[..., list[Tensor]]] = {}
"""Each op as the many ops that it stands for, bound on the current level."""


def _control_op(name: str, in_python: Callable[..., list[Tensor]], result: Any) -> Op:
    def run(*inputs: Tensor, **params: Any) -> list[Tensor]:
        with eagerly(observed=True):  # A tape is to hear one op, not those inside it.
            return [Tensor(x._value, x._spec) for x in in_python(*inputs, **params)]

    op = Op(name, None, result, run=run, multiple=True, formulas=[f"back through the {name}"])
    IN_PYTHON[op] = in_python
    return op


CALL = _control_op("call", _call, lambda *_, graph, name, backend: _specs(graph))
"""Runs `graph`: compiled by `backend` for `jit`, or op by op for `remat`, which has none."""

COND = _control_op("cond", _cond, lambda *_, if_true, if_false: _specs(if_true))
"""Takes a flag, and then the inputs of both branches."""

SCAN = _control_op(
    "scan",
    _scan,
    lambda *_, body, consts, carries, length, reverse: [
        *_specs(body)[:carries],
        *stacked_specs(body, carries, length),
    ],
)
"""Takes `consts` fixed values, `carries` carried ones, and then those that it walks along."""

WHILE = _control_op("while_loop", _while, lambda *_, body, consts: _specs(body))
"""Takes `consts` fixed values and then carried ones. It repeats while the first of those holds."""

CUSTOM = Op(
    "custom_gradient",
    lambda *values, count, name, rule: values[:count],
    lambda *specs, count, name, rule: list(specs[:count]),
    run=lambda *inputs, count, name, rule: [Tensor(x._value, x._spec) for x in inputs[:count]],
    formulas=["its own rule"],
    multiple=True,
    exact=True,
)
"""Returns its first `count` inputs. `rule` sends their gradients to the other inputs."""

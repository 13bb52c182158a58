"""Whole Jacobians: reverse mode gives one row at a time, and forward mode one column."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lab.base.arguments import one_of
from autograd_lab.base.functions import Function, wrapper_for
from autograd_lab.base.tree import PyTree
from autograd_lab.dtypes import Spec
from autograd_lab.engine import Tape, Tensor, TensorLike, as_tensor, backpropagate, dense
from autograd_lab.ops.shapes import moveaxis, spread_to, with_shape
from autograd_lab.transforms.batching import map_rows
from autograd_lab.transforms.functional import jvp
from autograd_lab.transforms.grad import (
    Argnums,
    differentiable,
    of_chosen_arguments,
    tensor_results,
)
from autograd_lab.transforms.vmap import vmap


def jacobian(f: Function, argnums: Argnums = 0, mode: str = "reverse") -> Function:
    """A function that returns every derivative of `f`, with shape `result.shape + x.shape`.

    `mode="reverse"` is cheaper for few results, and `"forward"` for few arguments.
    """
    one_of("mode", mode, "reverse", "forward")
    compute = _by_rows if mode == "reverse" else _by_columns

    @wrapper_for(f)
    def jacobian_function(*args: Any, **kwargs: Any) -> Any:
        return compute(*of_chosen_arguments(f, argnums, args, kwargs), f)

    return jacobian_function


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns every second derivative of `f`: forward mode over reverse mode."""
    return jacobian(jacobian(f, argnums), argnums, mode="forward")


def _unit_vectors(x: Spec, count: int, first: int = 0) -> Tensor:
    """`count` tensors shaped like `x`. Number `first + i` has a 1 at element i."""
    ones = np.eye(count, x.size, -first, dtype=bool).reshape(count, *x.shape)
    return as_tensor(ones, x.dtype.strong)


def _by_rows(partial: Function, chosen: PyTree, f: Function) -> PyTree:
    inputs, structure = differentiable(chosen)
    with Tape(inputs) as tape:
        outputs, result_structure = tensor_results(f, partial(structure.build(inputs)))
    backward = functools.partial(backpropagate, tape)
    return result_structure.build(
        structure.build(jacobians(backward, out, inputs, zeros=True)) for out in outputs
    )


def jacobians(
    backward: Function, target: TensorLike, sources: Sequence[TensorLike], zeros: bool
) -> list[Tensor | None]:
    """For each source. One that is not connected gets None, unless `zeros`."""
    rows = _rows(backward, target, _unit_vectors(target.spec, target.size), sources, zeros)
    return [x if x is None else with_shape(x, target.shape + x.shape[1:]) for x in rows]


def batch_jacobian(
    backward: Function, target: TensorLike, source: TensorLike, zeros: bool
) -> Tensor | None:
    """Examples do not interact, so one pass serves the same element of them all."""
    example = target.spec.row.stacked(1)
    (rows,) = _rows(backward, target, _unit_vectors(example, example.size), [source], zeros)
    shape = target.shape + source.shape[1:]
    return rows if rows is None else with_shape(moveaxis(rows, 0, 1), shape)


def _rows(
    backward: Function,
    target: TensorLike,
    seeds: Tensor,
    sources: Sequence[TensorLike],
    zeros: bool,
) -> list[Tensor | None]:
    """A backward pass for each of the `seeds`, all at once."""

    def one_row(seed: Tensor) -> list[Tensor | None]:
        found = [None] * len(sources)
        if target.spec.dtype.is_float:
            found = backward([target], [spread_to(seed, target.shape)], sources, keep=True)
        pairs = zip(found, sources, strict=True)
        return [None if g is None and not zeros else dense(g, x.spec) for g, x in pairs]

    return map_rows(one_row, seeds)


def _by_columns(partial: Function, chosen: PyTree, f: Function) -> PyTree:
    inputs, structure = differentiable(chosen)
    starts = list(itertools.accumulate((x.size for x in inputs), initial=0))
    directions = [
        _unit_vectors(x.spec, starts[-1], at) for x, at in zip(inputs, starts, strict=False)
    ]

    @wrapper_for(f)
    def flat(*leaves: Tensor) -> Any:
        return partial(structure.build(leaves))

    columns = vmap(lambda *tangents: jvp(flat, inputs, tangents)[1])(*directions)
    outputs, result_structure = tensor_results(f, columns)

    def blocks(out: Tensor) -> Any:
        last = moveaxis(out, 0, -1)
        return structure.build(
            with_shape(last[..., at : at + x.size], out.shape[1:] + x.shape)
            for x, at in zip(inputs, starts, strict=False)
        )

    return result_structure.build(map(blocks, outputs))

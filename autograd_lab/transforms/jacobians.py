"""Whole Jacobians: reverse mode gives one row at a time, and forward mode one column."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from autograd_lab.core.convert import as_tensor
from autograd_lab.core.location import located
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.shapes import moveaxis, with_shape
from autograd_lab.transforms.backward import backpropagate
from autograd_lab.transforms.batching import map_rows, vmap
from autograd_lab.transforms.functional import (
    Argnums,
    densified,
    differentiable,
    jvp,
    of_chosen_arguments,
    tensor_results,
    watching,
)
from autograd_lab.transforms.wrapping import Function, wrapper_for


def jacobian(f: Function, argnums: Argnums = 0, mode: str = "reverse") -> Function:
    """A function that returns every derivative of `f`, with shape `result.shape + x.shape`.

    `mode="reverse"` is cheaper for few results, and `"forward"` for few arguments.
    """
    if mode not in ("reverse", "forward"):
        raise located(ValueError, f'`mode` must be "reverse" or "forward", but got: {mode!r}')
    compute = _by_rows if mode == "reverse" else _by_columns

    @wrapper_for(f)
    def jacobian_function(*args: Any, **kwargs: Any) -> Any:
        return compute(*of_chosen_arguments(f, argnums, args, kwargs), f)

    return jacobian_function


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns every second derivative of `f`: forward mode over reverse mode."""
    return jacobian(jacobian(f, argnums), argnums, mode="forward")


def _unit_vectors(x: Tensor, count: int, first: int = 0) -> Tensor:
    """`count` tensors shaped like `x`. Number `first + i` has a 1 at element i."""
    ones = np.eye(count, x.size, -first, dtype=bool).reshape(count, *x.shape)
    return as_tensor(ones, x._spec.dtype)


def _by_rows(partial: Function, chosen: Any, f: Function) -> Any:
    inputs, structure = differentiable(chosen)
    with watching(inputs) as log:
        outputs, result_structure = tensor_results(f, partial(structure.build(inputs)))

    def blocks(out: Tensor) -> Any:
        def one_row(seed: Tensor) -> list[Tensor]:
            return densified(backpropagate(log, [out], [seed], inputs, keep=True), inputs)

        rows = map_rows(one_row, _unit_vectors(out, out.size))
        return structure.build(with_shape(block, out.shape + block.shape[1:]) for block in rows)

    return result_structure.build(map(blocks, outputs))


def _by_columns(partial: Function, chosen: Any, f: Function) -> Any:
    inputs, structure = differentiable(chosen)
    starts = list(itertools.accumulate((x.size for x in inputs), initial=0))
    directions = [_unit_vectors(x, starts[-1], at) for x, at in zip(inputs, starts, strict=False)]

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

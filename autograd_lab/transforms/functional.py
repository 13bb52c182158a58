"""`grad`'s relatives: `vjp`, `jvp` and `implicit_grad`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autograd_lab.base.functions import Function, function_name, wrapper_for
from autograd_lab.base.location import located
from autograd_lab.base.tree import LEAF, PyTree, flatten
from autograd_lab.engine import Tape, Tensor, Variable, backpropagate, filled
from autograd_lab.transforms.forward import run_with_tangents
from autograd_lab.transforms.grad import densified, differentiable, split_aux, tensor_results
from autograd_lab.transforms.seeds import seeds_for


def vjp(f: Function, *primals: PyTree, has_aux: bool = False) -> tuple[Any, ...]:
    """Returns `f(*primals)` and its pullback, and the aux if `has_aux`.

    The pullback takes a gradient for the result, and returns a tuple with one for each primal.
    """
    inputs, structure = differentiable(primals)
    with Tape(inputs) as tape:
        result, aux = split_aux(f, f(*structure.build(inputs)), has_aux)
        outputs, result_structure = tensor_results(f, result)

    def pullback(cotangent: PyTree) -> tuple[Any, ...]:
        seeds = seeds_for(outputs, result_structure, cotangent, "The cotangent")
        found = backpropagate(tape, outputs, seeds, inputs, keep=True)
        return structure.build(densified(found, inputs))

    return (result_structure.build(outputs), pullback, *([aux] if has_aux else []))


def jvp(
    f: Function, primals: Sequence[Tensor], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Returns `f(*primals)`, its derivative along `tangents`, and the aux if `has_aux`."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise located(
            TypeError, "jvp takes its primals and tangents as tuples: jvp(f, (x,), (dx,))."
        )
    inputs, structure = differentiable(tuple(primals))
    directions = seeds_for(inputs, structure, tangents, "The tangent")
    returned = LEAF

    def flat(*duals: Tensor) -> list[Any]:
        nonlocal returned
        result, aux = split_aux(f, f(*structure.build(duals)), has_aux)
        outputs, result_structure = tensor_results(f, result)
        leaves, returned = flatten((result_structure.build(outputs), aux))
        return leaves

    values, slopes = run_with_tangents(flat, inputs, directions)
    result, aux = returned.build(values)
    outputs, result_structure = flatten(result)
    tangent = result_structure.build(densified(slopes[: len(outputs)], outputs))
    return (result, tangent, aux) if has_aux else (result, tangent)


def implicit_value_and_grad(f: Function) -> Function:
    """Like `implicit_grad`, but the new function returns `(f's result, pairs)`."""

    @wrapper_for(f)
    def value_and_pairs(*args: Any, **kwargs: Any) -> tuple[Any, list[tuple[Any, Variable]]]:
        with Tape(watch_variables=True) as tape:
            outputs, structure = tensor_results(f, f(*args, **kwargs))
        variables = list(tape.variables.values())
        if not variables:
            raise located(
                ValueError,
                f"{function_name(f)} read no trainable Variable, so there is nothing to "
                "differentiate. Use grad to differentiate for its arguments.",
            )
        seeds = [filled(out.spec, 1) if out.spec.dtype.is_float else None for out in outputs]
        found = backpropagate(tape, outputs, seeds, variables)
        return structure.build(outputs), list(zip(found, variables, strict=True))

    return value_and_pairs


def implicit_grad(f: Function) -> Function:
    """A function that returns `(gradient, variable)` for each trainable Variable that `f` reads.

    A gradient is None where the Variable does not affect the result.
    """
    value_and_pairs = implicit_value_and_grad(f)

    @wrapper_for(f)
    def pairs(*args: Any, **kwargs: Any) -> list[tuple[Any, Variable]]:
        return value_and_pairs(*args, **kwargs)[1]

    return pairs

"""Derivatives as functions of functions: `grad`, `vjp`, `jvp` and `implicit_grad`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab.base.functions import Function, function_name, wrapper_for
from autograd_lab.base.location import located
from autograd_lab.base.tree import Structure, flatten
from autograd_lab.dtypes import FLOAT32
from autograd_lab.engine import (
    Tape,
    Tensor,
    TensorLike,
    Variable,
    as_operand,
    as_tensor,
    backpropagate,
    filled,
    identity,
)
from autograd_lab.ops.gathering import IndexedSlices, dense
from autograd_lab.transforms.forward import run_with_tangents
from autograd_lab.transforms.seeds import seeds_for

Argnums = int | Sequence[int]


def differentiable(tree: Any) -> tuple[list[Tensor], Structure]:
    """The leaves as float Tensors with fresh identities.

    The function may also reach the same tensor through a closure, and that use must not count.
    """
    leaves, structure = flatten(tree)
    tensors = []
    for leaf in leaves:
        x = as_operand(leaf)
        dtype = x.spec.dtype
        if not dtype.is_float and not dtype.weak:
            raise located(
                TypeError,
                f"Only floats can be differentiated, but an argument holds {dtype}. Convert it "
                "with .astype('float32'), or leave it out of `argnums`.",
            )
        x = as_tensor(x, None if dtype.is_float else FLOAT32)
        tensors.append(identity(x) if x is leaf else x)
    return tensors, structure


def of_chosen_arguments(
    f: Function, argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[[Any], Any], Any]:
    """`f` as a function of only the arguments in `argnums`, and those arguments."""
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise located(
            TypeError,
            f"`argnums` is {argnums}, but {function_name(f)} was called with {len(args)} "
            "positional arguments. Pass what you differentiate by position.",
        )
    if len({number % len(args) for number in numbers}) < len(numbers):
        raise located(ValueError, f"`argnums` names an argument twice: {argnums}.")

    def partial(chosen: Any) -> Any:
        full = list(args)
        for number, x in zip(
            numbers, [chosen] if isinstance(argnums, int) else chosen, strict=True
        ):
            full[number] = x
        return f(*full, **kwargs)

    return partial, args[argnums] if isinstance(argnums, int) else tuple(args[n] for n in numbers)


def tensor_results(f: Function, result: Any) -> tuple[list[Tensor], Structure]:
    leaves, structure = flatten(result, leaf_type=IndexedSlices)
    for leaf in [None] if result is None else leaves:
        if not isinstance(leaf, TensorLike | IndexedSlices):
            raise located(
                ValueError,
                f"The result of {function_name(f)} must be an ndarray that can be followed, that "
                f"is a Tensor, but got {type(leaf).__name__}. Return the value computed from the "
                "arguments, without .item() or .numpy().",
            )
    return [as_tensor(leaf) for leaf in leaves], structure


def scalar_result(f: Function, result: Any) -> Tensor:
    leaves, structure = tensor_results(f, result)
    if structure.kind is not None or leaves[0].ndim:
        found = f"shape {leaves[0].shape}" if structure.kind is None else f"structure {structure}"
        raise located(
            ValueError,
            f"The result of {function_name(f)} must be a scalar, but it has the {found}. Sum it, "
            "use jacobian for every element's derivative, or has_aux=True for extra results.",
        )
    if not leaves[0].spec.dtype.is_float:
        raise located(
            TypeError,
            f"The result of {function_name(f)} must be a float, but it holds {leaves[0].dtype}, "
            "which has no derivative.",
        )
    return leaves[0]


def _split_aux(f: Function, result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise located(
            TypeError, f"With has_aux=True, {function_name(f)} must return a pair (result, aux)."
        )
    return result[0], result[1]


def densified(gradients: Sequence[Any], like: Sequence[Tensor]) -> list[Tensor]:
    return [dense(g, x.spec) for g, x in zip(gradients, like, strict=True)]


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function returns `(f's result, gradient)`."""

    @wrapper_for(f)
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = of_chosen_arguments(f, argnums, args, kwargs)
        inputs, structure = differentiable(chosen)
        with Tape(inputs) as tape:
            result, aux = _split_aux(f, partial(structure.build(inputs)), has_aux)
            value = scalar_result(f, result)
        found = backpropagate(tape, [value], [filled(value.spec, 1)], inputs)
        return (value, aux) if has_aux else value, structure.build(densified(found, inputs))

    return value_and_gradient


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the gradient of the scalar `f` for the arguments in `argnums`.

    The gradient is nested as they are. With `has_aux`, `f` returns `(scalar, anything)` and the
    new function returns `(gradient, anything)`.
    """
    value_and_gradient = value_and_grad(f, argnums, has_aux)

    @wrapper_for(f)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = value_and_gradient(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Returns `f(*primals)` and its pullback, and the aux if `has_aux`.

    The pullback takes a gradient for the result, and returns a tuple with one for each primal.
    """
    inputs, structure = differentiable(primals)
    with Tape(inputs) as tape:
        result, aux = _split_aux(f, f(*structure.build(inputs)), has_aux)
        outputs, result_structure = tensor_results(f, result)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        seeds = seeds_for(
            outputs, result_structure.leaves_of(cotangent, "The cotangent"), "The cotangent"
        )
        found = backpropagate(tape, outputs, seeds, inputs, keep=True)
        return structure.build(densified(found, inputs))

    return (result_structure.build(outputs), pullback, *([aux] if has_aux else []))


def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Returns `f(*primals)`, its derivative along `tangents`, and the aux if `has_aux`."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise located(
            TypeError, "jvp takes its primals and tangents as tuples: jvp(f, (x,), (dx,))."
        )
    inputs, structure = differentiable(tuple(primals))
    directions = seeds_for(inputs, structure.leaves_of(tangents, "The tangents"), "A tangent")
    structures: list[Structure] = []

    def flat(*duals: Tensor) -> list[Any]:
        result, aux = _split_aux(f, f(*structure.build(duals)), has_aux)
        (outputs, result_structure), (extras, aux_structure) = (
            tensor_results(f, result),
            flatten(aux),
        )
        structures.extend([result_structure, aux_structure])
        return outputs + extras

    values, slopes = run_with_tangents(flat, inputs, directions)
    result_structure, aux_structure = structures
    count = result_structure.leaf_count
    return (
        result_structure.build(values[:count]),
        result_structure.build(densified(slopes[:count], values[:count])),
        *([aux_structure.build(values[count:])] if has_aux else []),
    )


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

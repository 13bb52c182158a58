"""`grad`: a tape around a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab.base.functions import Function, function_name, wrapper_for
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, Structure, flatten
from autograd_lab.dtypes import FLOAT32
from autograd_lab.engine.backward import backpropagate, dense
from autograd_lab.engine.convert import as_tensor, beside, copied_to, identity
from autograd_lab.engine.placement import GPUS
from autograd_lab.engine.tape import Tape
from autograd_lab.engine.tensor import Tensor, TensorLike, as_operand, filled
from autograd_lab.ops.gathering import IndexedSlices

Argnums = int | Sequence[int]


def differentiable(tree: PyTree) -> tuple[list[Tensor], Structure]:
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
        # It stays on its device, and so its gradient will come back there.
        tensors.append(x if x is not leaf else copied_to(x, x.device) if GPUS else identity(x))
    return tensors, structure


def of_chosen_arguments(
    f: Function, argnums: Argnums, args: Sequence[PyTree], kwargs: dict[str, Any]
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

    def partial(chosen: PyTree) -> Any:
        full, values = list(args), [chosen] if isinstance(argnums, int) else chosen
        for number, x in zip(numbers, values, strict=True):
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
    if structure.kind is not None or leaves[0].spec.ndim:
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


def split_aux(f: Function, result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise located(
            TypeError, f"With has_aux=True, {function_name(f)} must return a pair (result, aux)."
        )
    return result[0], result[1]


def densified(gradients: Sequence[Any], like: Sequence[Tensor]) -> list[Tensor]:
    return [beside(x, dense(g, x.spec)) for g, x in zip(gradients, like, strict=True)]


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function returns `(f's result, gradient)`."""

    @wrapper_for(f)
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = of_chosen_arguments(f, argnums, args, kwargs)
        inputs, structure = differentiable(chosen)
        with Tape(inputs) as tape:
            result, aux = split_aux(f, partial(structure.build(inputs)), has_aux)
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

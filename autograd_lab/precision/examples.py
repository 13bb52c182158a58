"""State that all the examples of a `vmap` share can take only one number from them."""

from collections.abc import Callable

from autograd_lab.engine import Op, Tensor, bind


def over_examples(name: str, reduce: Callable[[Tensor, int], Tensor]) -> Op:
    """An op that reduces over the examples of every enclosing `vmap`, and else changes nothing."""
    return Op(
        name,
        lambda x: x,
        lambda x: x,
        batch=lambda op, inputs, mapped: bind(op, reduce(inputs[0], 0)),
        expand=lambda x: x,
    )

"""What both back ends do with a matrix product before they choose a kernel for it."""

import numpy as np

from autograd_lab.compiler.loops.lower import Lowering
from autograd_lab.compiler.loops.tasks import Statement
from autograd_lab.compiler.loops.views import View


def as_matrices(to: Lowering, result: View, left: View, right: View) -> tuple[View, View, View]:
    """With a row or a column for each vector. The operands' stacks broadcast to the result's."""
    left = left if len(left.shape) > 1 else left.with_axis(0)
    right = right if len(right.shape) > 1 else right.with_axis(1)
    if len(right.shape) == 2:  # One tall product is faster than a stack of them.
        left = left.reshaped((left.size // left.shape[-1], left.shape[-1])) or left
    stacks = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    return to.reshaped(result, (*stacks, left.shape[-2], right.shape[-1])), left, right


def multiply_and_sum(to: Lowering, target: View, left: View, right: View) -> None:
    """The product as an ordinary loop. The three have the same stacks."""
    shape, last = (*target.shape, left.shape[-1]), len(target.shape)
    args = left.with_axis(last - 1), right.swapped().with_axis(last - 2)
    args = args[0].broadcast(shape), args[1].broadcast(shape)
    target = target.with_axis(last).broadcast(shape)
    if shape[-1] == 1:
        to.loop(Statement("multiply", target, args))
    else:
        terms = to.temporary(shape, target.dtype)
        total = Statement("add", target, (terms,), mode="reduce")
        to.loop(Statement("multiply", terms, args), total)

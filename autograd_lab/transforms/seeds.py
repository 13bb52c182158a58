"""Checking a gradient or a tangent that a user hands in."""

from collections.abc import Sequence

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.base.matching import leaves_along
from autograd_lab.base.tree import LEAF, PyTree, Structure
from autograd_lab.engine import Operand, Tensor, TensorLike, as_operand, as_tensor, describe


def seed_for(target: TensorLike, given: Operand, what: str) -> Tensor:
    """`given`, which must have the shape and dtype of `target`."""
    seed, dtype = as_operand(given), target.spec.dtype.strong
    if seed.shape != target.shape:
        raise located(
            ValueError,
            f"{what} has shape {seed.shape}, but it is for {describe(target)} of shape "
            f"{target.shape}. The two must be equal.",
        )
    if not seed.spec.dtype.weak and seed.spec.dtype is not dtype:
        raise located(
            TypeError,
            f"{what} has dtype {seed.spec.dtype}, but it is for {describe(target)} of dtype "
            f"{dtype}. Cast it with .astype('{dtype}').",
        )
    return as_tensor(seed, dtype)


def seeds_for(
    targets: Sequence[TensorLike], structure: Structure, given: PyTree, what: str
) -> list[Tensor | None]:
    """A checked seed for each float among the `targets`, where the tree `given` has one."""
    pairs = zip(targets, leaves_along(structure, given, what), strict=True)
    return [
        seed_for(x, g, what) if g is not None and x.spec.dtype.is_float else None for x, g in pairs
    ]


def output_seeds(
    targets: Sequence[TensorLike], structure: Structure, given: PyTree
) -> list[Tensor | None]:
    """The seeds that a tape's `output_gradients` stand for."""
    is_wrapped = structure is LEAF and isinstance(given, list | tuple) and len(given) == 1
    if is_wrapped and np.shape(given[0]) == targets[0].shape:  # TensorFlow takes `[g]` for one.
        (given,) = given
    return seeds_for(targets, structure, given, "`output_gradients`")

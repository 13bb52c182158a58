"""What loss scaling does with gradients: fit the scale to their dtypes, unscale and check."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Sized

from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.dtypes import DType
from autograd_lab.engine.backward import Gradient
from autograd_lab.engine.convert import as_float, as_tensor, widen
from autograd_lab.engine.tensor import Operand, Tensor, TensorLike, bind, with_dtype
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import isfinite, minimum
from autograd_lab.ops.gathering import on_values
from autograd_lab.ops.shapes import stack
from autograd_lab.precision.rounding import format_of

Narrow = tuple[DType, ...]
"""The narrow dtypes among a backward pass's targets. The scale must be a number that they have."""


def narrow_dtypes(targets: Iterable[TensorLike]) -> Narrow:
    return tuple(dict.fromkeys(x.spec.dtype for x in targets if x.spec.dtype.narrow))


def ceiling(narrow: Narrow) -> float:
    """The largest power of two that all the dtypes have: 2**15 for float16."""
    return min([2.0 ** format_of(dtype).max_exponent for dtype in narrow], default=float("inf"))


def scale_in_use(scale: Operand, narrow: Narrow) -> Tensor:
    """`scale` as the targets' dtypes can hold it. Unscaling must divide by just this number."""
    scale = as_tensor(scale, "float32")
    for dtype in narrow:
        scale = as_tensor(with_dtype(minimum(scale, ceiling(narrow)), dtype), "float32")
    return scale


def cast_gradient(gradient: Operand, dtype: DType) -> Gradient | None:
    return on_values(lambda g: as_tensor(g, dtype), gradient)


def unscaled(gradient: Gradient | None, scale: Tensor, wide: bool = False) -> Gradient | None:
    """Divides, because the reciprocal of a scale such as 10 would add a rounding error.

    With `wide`, a narrow gradient stays float32, so that it cannot underflow after all.
    """

    def divided(g: Tensor) -> Tensor:
        g = as_float(g)
        quotient = widen(g) / scale
        return quotient if wide else with_dtype(quotient, g.spec.dtype)

    return on_values(divided, gradient)


def all_finite(gradients: Sequence[PyTree]) -> Tensor:
    """Whether no gradient holds inf or NaN, in any example of an enclosing `vmap`."""
    flags = [reductions.all(isfinite(leaf)) for leaf in flatten(list(gradients))[0]]
    return bind(reductions.ALL_EXAMPLES, reductions.all(stack(flags)) if flags else as_tensor(True))


def listed(tree: PyTree) -> PyTree:
    """A generator, a `zip` or the like as a list. Anything else stays as it is."""
    return list(tree) if isinstance(tree, Iterable) and not isinstance(tree, Sized) else tree

"""Identity functions that look at, or spoil, the gradient that passes through them."""

from collections.abc import Callable

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.dtypes import FLOAT64, DTypeLike, as_dtype
from autograd_lab.engine import Operand, Tensor, as_tensor, with_dtype
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.effects import callback
from autograd_lab.transforms.custom import custom_gradient


def expect_gradient(value: Operand, dtype: DTypeLike | None = None) -> Callable[[Operand], Tensor]:
    """An identity function that raises AssertionError unless its gradient is `value`, of `dtype`.

    `value` is rounded to the gradient's dtype, and a Variable is read during the backward pass.
    """

    def check(gradient: Tensor, expected: Tensor) -> None:
        found = gradient.spec.dtype
        if dtype is not None and found is not as_dtype(dtype):
            message = f"Expected a gradient of dtype {as_dtype(dtype)}, but it has {found}."
            raise located(AssertionError, message)
        assert found.format is not None
        # Narrow results are exact. Wide ones may differ by the order of a sum.
        tolerance = 0 if found.narrow else 8 * 2.0**-found.format.mantissa_bits
        wanted = with_dtype(expected, found).array
        fits = wanted.shape in ((), gradient.shape)
        if not fits or not np.allclose(gradient.array, wanted, tolerance, 0, equal_nan=True):
            raise located(AssertionError, f"Expected the gradient {expected}, but got {gradient}.")

    @custom_gradient
    def expect_gradient(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        def backward(g: Tensor) -> Tensor:
            callback(check, g, as_tensor(value, FLOAT64))
            return g

        return x, backward

    return lambda x: expect_gradient(as_tensor(x))


def nan_gradients(flag: Operand) -> Callable[[Operand], Tensor]:
    """An identity function whose gradient is NaN while `flag`, a bool or a Variable, is true."""

    @custom_gradient
    def nan_gradients(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        return x, lambda g: g * with_dtype(where(flag, np.nan, 1.0), g.spec.dtype)

    return lambda x: nan_gradients(as_tensor(x))

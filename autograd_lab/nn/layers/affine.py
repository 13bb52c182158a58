"""What the layers with a kernel and a bias share."""

import math
from collections.abc import Sequence
from typing import Any

from autograd_lab.base.location import located
from autograd_lab.dtypes import DTypeLike, Shape, as_dtype
from autograd_lab.engine import Operand, Tensor, Variable, as_tensor
from autograd_lab.nn import initializers, regularizers
from autograd_lab.nn.building import initial_value
from autograd_lab.nn.config import Identifier
from autograd_lab.nn.graph import OpenShape
from autograd_lab.nn.layer import Layer
from autograd_lab.ops.shapes import moveaxis, reshape


class _Affine(Layer):
    def __init__(
        self,
        *,
        use_bias: bool = True,
        kernel_initializer: Identifier = "glorot_uniform",
        bias_initializer: Identifier = "zeros",
        kernel_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.use_bias = bool(use_bias)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)

    def _add_kernel(
        self, shape: OpenShape, name: str = "kernel", inputs: Sequence[int] | None = None
    ) -> Variable:
        """With `inputs`, it is drawn as a matrix from those axes to the others.

        Otherwise an initializer takes all but the last two axes for the window of a convolution.
        """

        def as_a_matrix(shape: Shape, dtype: DTypeLike) -> Tensor:
            rows = list(inputs or ())
            order = rows + [axis for axis in range(len(shape)) if axis not in rows]
            sizes = [shape[axis] for axis in order]
            flat = math.prod(sizes[: len(rows)]), math.prod(sizes[len(rows) :])
            matrix = initial_value(self.kernel_initializer, as_dtype(dtype).spec(flat), name)
            return moveaxis(reshape(matrix, sizes), range(len(order)), order)

        initializer = self.kernel_initializer if inputs is None else as_a_matrix
        return self.add_weight(name, shape, initializer, self.kernel_regularizer)

    def _add_bias(self, shape: OpenShape, name: str = "bias") -> Variable | None:
        if not self.use_bias:
            return None
        return self.add_weight(name, shape, self.bias_initializer, self.bias_regularizer)


def with_bias(x: Tensor, bias: Operand) -> Tensor:
    """Under autocast the product `x` is narrow, and a float32 bias must not widen it again."""
    return x if bias is None else x + as_tensor(bias, x.spec.dtype)


def step_mask(mask: Operand, sequences: Tensor) -> Tensor:
    """`mask` as bools of shape (batch, steps, 1)."""
    mask = as_tensor(mask, bool)
    if mask.shape != sequences.shape[:2]:
        raise located(
            ValueError,
            f"`mask` needs one value for each step of each example, {sequences.shape[:2]}, but "
            f"has shape {mask.shape}.",
        )
    return mask[:, :, None]


def expect_input(layer: Layer, x: object, *axes: str, last: int | None = None) -> None:
    expect_shape(layer, getattr(x, "shape", None), *axes, last=last)


def expect_shape(layer: Layer, shape: object, *axes: str, last: int | None = None) -> None:
    """Refuses an input that does not have these axes, of which "..." stands for any number."""
    if not isinstance(shape, tuple) or not all(isinstance(n, int | None) for n in shape):
        raise located(
            TypeError,
            f"The layer {layer.name!r} takes one tensor. To make one of several, use "
            "nn.Concatenate() or anp.stack().",
        )
    fits = len(shape) >= len(axes) - 1 if "..." in axes else len(shape) == len(axes)
    if not fits:
        raise located(
            ValueError,
            f"The layer {layer.name!r} takes inputs of shape ({', '.join(axes)}), but got {shape}. "
            "Reshape the data, or put an nn.Reshape or nn.Flatten before the layer.",
        )
    if last is not None and shape[-1] != last:
        raise located(
            ValueError,
            f"The layer {layer.name!r} was built for {last} {axes[-1]}, but got an input of shape "
            f"{shape}. The first axis counts examples, and the last one {axes[-1]}.",
        )

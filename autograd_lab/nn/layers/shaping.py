"""Layers without weights that reshape a tensor or join several."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree
from autograd_lab.engine import Tensor
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.layers.affine import expect_input
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import add, multiply
from autograd_lab.ops.axes import as_shape
from autograd_lab.ops.shapes import concatenate, reshape


class Flatten(Layer):
    """Makes each example a vector."""

    def call(self, x: Tensor) -> Tensor:
        expect_input(self, x, "batch", "...")
        return reshape(x, (len(x), math.prod(x.shape[1:])))


class Reshape(Layer):
    """Gives each example `target_shape`, in which one size may be -1."""

    def __init__(self, target_shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_shape = as_shape(target_shape)

    def call(self, x: Tensor) -> Tensor:
        expect_input(self, x, "batch", "...")
        return reshape(x, (len(x), *self.target_shape))


class GlobalAveragePooling1D(Layer):
    """The mean over the steps of a sequence."""

    def call(self, x: Tensor) -> Tensor:
        expect_input(self, x, "batch", "steps", "features")
        return reductions.mean(x, 1)


class GlobalAveragePooling2D(Layer):
    """The mean over the pixels of an image."""

    def call(self, x: Tensor) -> Tensor:
        expect_input(self, x, "batch", "height", "width", "channels")
        return reductions.mean(x, (1, 2))


class Add(Layer):
    """The sum of a list of tensors."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return functools.reduce(add, _parts(self, inputs))


class Multiply(Layer):
    """The product of a list of tensors, element by element."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return functools.reduce(multiply, _parts(self, inputs))


class Concatenate(Layer):
    """Joins a list of tensors along `axis`."""

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return concatenate(_parts(self, inputs), self.axis)


def _parts(layer: Layer, inputs: PyTree) -> Sequence[Tensor]:
    kind = type(layer).__name__
    if not isinstance(inputs, list | tuple) or not inputs:
        raise located(TypeError, f"{kind} takes a list of tensors: nn.{kind}()([a, b]).")
    shapes = [x.shape for x in inputs if getattr(x, "ndim", 0)]
    if len(set(map(len, shapes))) > 1:  # Broadcasting would line the batch up with another axis.
        raise located(
            ValueError,
            f"The inputs of {layer.name!r} must have equally many axes, but their shapes are "
            f"{', '.join(map(str, shapes))}. Add the missing axis with nn.Reshape.",
        )
    return inputs

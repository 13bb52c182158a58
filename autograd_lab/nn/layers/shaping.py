"""Layers without weights that reshape a tensor or join several."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree
from autograd_lab.engine import Operand, Tensor, as_float, widen, with_dtype
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.layers.affine import expect_input, step_mask
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import add, maximum, multiply, where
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


class _GlobalPooling(Layer):
    def __init__(self, *, keepdims: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.keepdims = bool(keepdims)


class GlobalAveragePooling1D(_GlobalPooling):
    """The mean over the steps of a sequence.

    A call takes a `mask` that is false at steps to leave out. With no step left, the mean is 0.
    """

    def call(self, x: Tensor, mask: Operand = None) -> Tensor:
        expect_input(self, x, "batch", "steps", "features")
        if mask is None:
            return reductions.mean(x, 1, keepdims=self.keepdims)
        x, counted = as_float(x), step_mask(mask, x)
        # In float16 the total could overflow where the mean does not.
        total = reductions.sum(where(counted, widen(x), 0), 1, keepdims=self.keepdims)
        count = with_dtype(reductions.sum(counted, 1, keepdims=self.keepdims), total.spec.dtype)
        return with_dtype(total / maximum(count, 1), x.spec.dtype)


class GlobalAveragePooling2D(_GlobalPooling):
    """The mean over the pixels of an image."""

    def call(self, x: Tensor) -> Tensor:
        expect_input(self, x, "batch", "height", "width", "channels")
        return reductions.mean(x, (1, 2), keepdims=self.keepdims)


class Add(Layer):
    """The sum of a list of tensors. One with fewer axes gets new ones after its batch axis."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return functools.reduce(add, _lined_up(self, inputs))


class Multiply(Layer):
    """The product of a list of tensors, element by element. They line up as in `Add`."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return functools.reduce(multiply, _lined_up(self, inputs))


class Concatenate(Layer):
    """Joins a list of tensors along `axis`."""

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        if len({x.ndim for x in _parts(self, inputs) if getattr(x, "ndim", 0)}) > 1:
            raise located(
                ValueError,
                f"The inputs of {self.name!r} must have equally many axes, but their shapes are "
                f"{', '.join(str(x.shape) for x in inputs)}. Add the missing axis with nn.Reshape.",
            )
        return concatenate(inputs, self.axis)


def _parts(layer: Layer, inputs: PyTree) -> Sequence[Tensor]:
    kind = type(layer).__name__
    if not isinstance(inputs, list | tuple) or not inputs:
        raise located(TypeError, f"{kind} takes a list of tensors: nn.{kind}()([a, b]).")
    return inputs


def _lined_up(layer: Layer, inputs: PyTree) -> Sequence[Tensor]:
    """With equally many axes. NumPy's broadcasting would line a batch up with another axis."""
    shapes = [x.shape for x in _parts(layer, inputs) if getattr(x, "ndim", 0)]
    ranks = set(map(len, shapes))
    if len(ranks) < 2:
        return inputs
    if len({shape[0] for shape in shapes}) > 1:
        raise located(
            ValueError,
            f"The inputs of {layer.name!r} must have equally many examples, but their shapes are "
            f"{', '.join(map(str, shapes))}. The first axis of each counts examples.",
        )
    rank = max(ranks)
    return [
        reshape(x, (len(x), *[1] * (rank - x.ndim), *x.shape[1:]))
        if 0 < getattr(x, "ndim", 0) < rank
        else x
        for x in inputs
    ]

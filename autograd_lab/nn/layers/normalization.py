"""Layers that standardize. They compute in float32, because 256 squared overflows float16."""

import math
from collections.abc import Sequence
from typing import Any

from autograd_lab.base.arguments import number
from autograd_lab.base.location import located
from autograd_lab.dtypes import DType, Shape, as_dtype
from autograd_lab.engine.assignment import assign_all
from autograd_lab.engine.context import AUTOCAST, REPLICA
from autograd_lab.engine.convert import as_float, as_tensor, widen
from autograd_lab.engine.tensor import Operand, Tensor, with_dtype
from autograd_lab.engine.variable import Variable
from autograd_lab.nn import initializers, regularizers
from autograd_lab.nn.config import Identifier
from autograd_lab.nn.context import SHARE
from autograd_lab.nn.graph import OpenShape
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.layers.affine import expect_input, expect_shape
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import isfinite, square, stop_gradient, where
from autograd_lab.ops.axes import as_axes
from autograd_lab.ops.elementary import rsqrt, sqrt
from autograd_lab.ops.normalization import normalize
from autograd_lab.ops.shapes import with_shape
from autograd_lab.precision.weights import WEIGHT_DTYPE


class _AlongAxes(Layer):
    """Keeps its weights along `axis`, transforms its input in float32 or wider, and rounds once."""

    _needs_features = True
    _stays_wide_under_autocast = False  # Where no policy says otherwise.

    def __init__(self, axis: int | Sequence[int] = -1, **kwargs: Any) -> None:
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)
        self.axis = axis

    def build(self, input_shape: OpenShape) -> None:
        expect_shape(self, input_shape, "...", "features")
        self._shape: Any = tuple(input_shape[axis] for axis in self._axes(len(input_shape)))

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        expect_input(self, x, "...", "features")
        self._expect_sizes(x.shape)
        x = as_float(x)
        compute: DType = WEIGHT_DTYPE.value or x.spec.dtype
        y = self._transform(with_dtype(x, compute.wide), training)
        only_autocast = WEIGHT_DTYPE.value is None and AUTOCAST.value is not None
        return y if only_autocast and self._stays_wide_under_autocast else with_dtype(y, compute)

    def _transform(self, x: Tensor, training: bool) -> Tensor:
        raise NotImplementedError

    def _expect_sizes(self, shape: Shape) -> None:
        if tuple(shape[axis] for axis in self._axes(len(shape))) != self._shape:
            raise located(
                ValueError,
                f"The layer {self.name!r} was built for the sizes {self._shape} along axis "
                f"{self.axis}, but got an input of shape {shape}.",
            )

    def _add(
        self, name: str, start: Identifier, penalty: Identifier = None, **options: Any
    ) -> Variable:
        return self.add_weight(name, self._shape, start, penalty, autocast=False, **options)

    def _axes(self, ndim: int) -> tuple[int, ...]:
        return tuple(sorted(as_axes(self.axis, ndim)))

    def _aligned(self, weight: Operand, x: Tensor) -> Tensor:
        axes, value = self._axes(x.ndim), with_dtype(as_tensor(weight), x.spec.dtype)
        first = min(axes, default=x.ndim)
        return with_shape(
            value, tuple(x.shape[i] if i in axes else 1 for i in range(first, x.ndim))
        )


class RMSNormalization(_AlongAxes):
    """Divides each example by its root mean square along `axis`, and multiplies it by `scale`."""

    _stays_wide_under_autocast = True

    def __init__(
        self, axis: int | Sequence[int] = -1, epsilon: float = 1e-6, **kwargs: Any
    ) -> None:
        super().__init__(axis, **kwargs)
        self.epsilon = number("epsilon", epsilon, low=0)

    def build(self, input_shape: OpenShape) -> None:
        super().build(input_shape)
        self.scale = self._add("scale", "ones")

    def _transform(self, x: Tensor, training: bool) -> Tensor:
        mean_square = reductions.mean(square(x), self._axes(x.ndim), keepdims=True)
        return x * rsqrt(mean_square + self.epsilon) * self._aligned(self.scale, x)


class _Standardizing(_AlongAxes):
    """Standardizes, then multiplies by `gamma` and adds `beta`."""

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        *,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Identifier = "zeros",
        gamma_initializer: Identifier = "ones",
        beta_regularizer: Identifier = None,
        gamma_regularizer: Identifier = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis, **kwargs)
        self.epsilon = number("epsilon", epsilon, low=0)
        self.center, self.scale = bool(center), bool(scale)
        self.beta_initializer = initializers.get(beta_initializer)
        self.gamma_initializer = initializers.get(gamma_initializer)
        self.beta_regularizer = regularizers.get(beta_regularizer)
        self.gamma_regularizer = regularizers.get(gamma_regularizer)

    def build(self, input_shape: OpenShape) -> None:
        super().build(input_shape)
        self.gamma = self.beta = None
        if self.scale:
            self.gamma = self._add("gamma", self.gamma_initializer, self.gamma_regularizer)
        if self.center:
            self.beta = self._add("beta", self.beta_initializer, self.beta_regularizer)

    def _transform(self, x: Tensor, training: bool) -> Tensor:
        y = self._standardize(x, training)
        if self.gamma is not None:
            y = y * self._aligned(self.gamma, y)
        return y if self.beta is None else y + self._aligned(self.beta, y)

    def _standardize(self, x: Tensor, training: bool) -> Tensor:
        raise NotImplementedError


class LayerNormalization(_Standardizing):
    """Gives each example the mean 0 and variance 1 along `axis`, then scales and shifts it.

    It takes `epsilon`, `center` and `scale`, and an initializer and a regularizer each for
    `gamma` and `beta`.
    """

    _stays_wide_under_autocast = True

    def _standardize(self, x: Tensor, training: bool) -> Tensor:
        return normalize(x, self._axes(x.ndim), self.epsilon)


class BatchNormalization(_Standardizing):
    """Gives each feature along `axis` the mean 0 and variance 1, then scales and shifts it.

    Training uses the statistics of the whole batch, across all replicas, and keeps their moving
    averages. Those serve otherwise, and while the layer is frozen. The other arguments are those
    of `LayerNormalization`.
    """

    def __init__(
        self, axis: int = -1, momentum: float = 0.99, epsilon: float = 1e-3, **kwargs: Any
    ) -> None:
        super().__init__(axis, epsilon=epsilon, **kwargs)
        self.momentum = number("momentum", momentum, 0, 1)

    def build(self, input_shape: OpenShape) -> None:
        expect_shape(self, input_shape, "batch", "...", "features")
        super().build(input_shape)
        wide = as_dtype(self.dtype).wide
        self.moving_mean = self._add("moving_mean", "zeros", dtype=wide, trainable=False)
        self.moving_variance = self._add("moving_variance", "ones", dtype=wide, trainable=False)

    def _standardize(self, x: Tensor, training: bool) -> Tensor:
        if not (training and self.trainable):
            variance = self._aligned(self.moving_variance, x)
            return (x - self._aligned(self.moving_mean, x)) / sqrt(variance + self.epsilon)
        others = tuple(axis for axis in range(x.ndim) if axis not in self._axes(x.ndim))
        mean = _mean_of_all_replicas(x, others)
        centered = x - mean
        variance = _mean_of_all_replicas(square(centered), others)
        # One batch that overflows would otherwise spoil the averages for good.
        usable = reductions.all(isfinite(variance))
        assign_all(
            (average, where(usable, self._moved(average, latest), average))
            for average, latest in [(self.moving_mean, mean), (self.moving_variance, variance)]
        )
        return centered / sqrt(variance + self.epsilon)

    def _moved(self, average: Variable, latest: Tensor) -> Tensor:
        latest = widen(with_shape(stop_gradient(latest), average.shape))
        return self.momentum * average + (1 - self.momentum) * latest


def _mean_of_all_replicas(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    if REPLICA.value is None:
        return reductions.mean(x, axes, keepdims=True)
    counts = float(SHARE.value > 0)  # A replica with no rows of its own runs on a borrowed one.
    count = as_tensor(counts * math.prod(x.shape[axis] for axis in axes), x.spec.dtype)
    total = counts * reductions.sum(x, axes, keepdims=True)
    total, count = REPLICA.value.all_reduce("sum", (total, count))
    return total / count

"""`Normalization`: fixed statistics, which come from the data and not from training."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autograd_lab.base.arguments import flag
from autograd_lab.base.config import Config
from autograd_lab.base.location import located
from autograd_lab.data.arrays import as_array
from autograd_lab.data.dataset import Dataset
from autograd_lab.dtypes import as_dtype
from autograd_lab.engine import Operand, Tensor, as_tensor, assign_all
from autograd_lab.nn.graph import OpenShape
from autograd_lab.nn.layers.normalization import _AlongAxes
from autograd_lab.ops.arithmetic import maximum
from autograd_lab.ops.elementary import sqrt
from autograd_lab.ops.shapes import spread_to

_LEAST_SPREAD = 1e-7  # A feature that never varies must not be divided by 0.


class Normalization(_AlongAxes):
    """`(x - mean) / sqrt(variance)`, with statistics that are given, or that `adapt` finds.

    Each feature along `axis` has its own, and with `axis=None` all share them. `invert` turns
    normalized values back.
    """

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: Operand = None,
        variance: Operand = None,
        invert: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(() if axis is None else axis, **kwargs)
        if (mean is None) != (variance is None):
            raise located(ValueError, "Give both `mean` and `variance`, or neither and `adapt`.")
        self.input_mean: Any = None
        self.input_variance: Any = None
        if mean is not None:
            mean, variance = np.asarray(mean, np.float64), np.asarray(variance, np.float64)
            if not (np.isfinite(mean).all() and np.all((variance >= 0) & (variance < math.inf))):
                raise located(ValueError, "`mean` must be finite, and `variance` 0 or more too.")
            self.input_mean, self.input_variance = mean.tolist(), variance.tolist()
        self.invert = flag("invert", invert)

    def build(self, input_shape: OpenShape) -> None:
        super().build(input_shape)
        if self.input_mean is None:
            options: Config = {"dtype": as_dtype(self.dtype).wide, "trainable": False}
            self.adapt_mean = self._add("mean", "zeros", **options)
            self.adapt_variance = self._add("variance", "ones", **options)
            self.count = self.add_weight("count", dtype="int64", trainable=False)
            return
        for shape in map(np.shape, (self.input_mean, self.input_variance)):
            pairs = zip(shape[::-1], self._shape[::-1], strict=False)
            if len(shape) > len(self._shape) or any(n not in (1, size) for n, size in pairs):
                raise located(
                    ValueError,
                    f"The layer {self.name!r} got statistics of shape {shape}, but its input has "
                    f"the sizes {self._shape} along axis {self.axis}.",
                )

    @property
    def mean(self) -> Tensor | None:
        """One for each feature, once the layer is built."""
        return self._statistic(self.input_mean, "adapt_mean")

    @property
    def variance(self) -> Tensor | None:
        """One for each feature, once the layer is built."""
        return self._statistic(self.input_variance, "adapt_variance")

    def _statistic(self, given: Operand, weight: str) -> Tensor | None:
        if not self.built:
            return None
        if given is None:
            return getattr(self, weight).read_value()
        return spread_to(as_tensor(given, as_dtype(self.dtype).wide), self._shape)

    def adapt(self, data: Any) -> None:
        """Takes the statistics from an array, a table, or batches that are each `x` or `(x, y)`."""
        if self.input_mean is not None:
            raise located(ValueError, f"{self.name!r} was given its `mean` and `variance`.")
        count, mean, squares = 0, np.float64(0), np.float64(0)
        for batch in _batches(data):
            if 0 in self._axes(batch.ndim):
                raise located(
                    ValueError,
                    f"In data of shape {batch.shape}, axis {self.axis} counts the examples. For "
                    "one feature, use axis=None or pass x[:, None].",
                )
            if not np.isfinite(batch).all():
                raise located(ValueError, "`adapt` got NaN or inf. Fill in or drop those values.")
            self.build((None, *batch.shape[1:]))
            self._expect_sizes(batch.shape)
            others = tuple(set(range(batch.ndim)) - set(self._axes(batch.ndim)))
            if size := math.prod(batch.shape[axis] for axis in others):
                # Chan's way to merge variances. The mean of the squares would cancel.
                shift, count = batch.mean(others, np.float64) - mean, count + size
                mean = mean + shift * size / count
                between = shift**2 * (count - size) / count
                squares = squares + size * (batch.var(others, np.float64) + between)
        if not count:
            raise located(ValueError, "`adapt` got no examples.")
        variance = squares / count
        if np.any(variance > np.finfo(self.adapt_variance.dtype).max):
            raise located(ValueError, f"A variance of {variance.max():.3g} overflows. Scale it.")
        assign_all([(self.adapt_mean, mean), (self.adapt_variance, variance), (self.count, count)])

    def _transform(self, x: Tensor, training: bool) -> Tensor:
        spread = maximum(sqrt(self._aligned(self.variance, x)), _LEAST_SPREAD)
        mean = self._aligned(self.mean, x)
        return x * spread + mean if self.invert else (x - mean) / spread

    def _arguments(self) -> Config:
        given = {"mean": self.input_mean, "variance": self.input_variance}
        return {name: given.get(name, x) for name, x in super()._arguments().items()}


def _batches(data: Any) -> Iterator[np.ndarray]:
    if isinstance(data, Dataset):
        if data._length == math.inf:
            raise located(ValueError, "This Dataset repeats for ever. `adapt` needs an end.")
        data = data if data._batched else data.batch(1024)
    # A list holds batches if it holds arrays or pairs of them, and otherwise rows of numbers.
    is_rows = isinstance(data, list | tuple) and not (data and _has_axes(_inputs(data[0])))
    if isinstance(data, tuple) and not is_rows:
        raise located(TypeError, "`adapt` takes only the inputs. Pass `x`, and not `(x, y)`.")
    for x in [data] if is_rows or hasattr(data, "shape") else map(_inputs, data):
        yield as_array(x, "The data to adapt to")


def _inputs(batch: Any) -> Any:
    return batch[0] if isinstance(batch, tuple | list) and batch and _has_axes(batch[0]) else batch


def _has_axes(value: object) -> bool:
    return getattr(value, "ndim", 0) > 0

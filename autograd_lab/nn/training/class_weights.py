"""`class_weight`: a sample weight for each label, by its class."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from autograd_lab.base.arguments import number
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.dtypes import Shape
from autograd_lab.engine import Tensor, as_tensor
from autograd_lab.nn.building import infer_shapes
from autograd_lab.nn.network import Network
from autograd_lab.nn.training.batches import unpack_x_y_sample_weight
from autograd_lab.precision.staged import warn


class ClassWeights:
    def __init__(self, model: Network, given: Mapping[Any, float]) -> None:
        if not hasattr(given, "items"):
            raise located(
                TypeError,
                "`class_weight` is a dict from class numbers to weights. For a list of weights, "
                "pass dict(enumerate(weights)).",
            )
        self.model = model
        self.weights = {_class(key): number("class_weight", value) for key, value in given.items()}
        self._unused = set(self.weights)
        self._has_negatives = False  # As the labels -1 and 1 of a hinge loss have.
        self._output_shapes: dict[Shape, Shape] = {}

    def applied_to(self, batches: Iterable[PyTree]) -> Iterator[PyTree]:
        """The batches with sample weights. After the first epoch, it warns of useless keys."""
        for batch in batches:
            x, targets, weights = unpack_x_y_sample_weight(batch)
            arrays = flatten(targets)[0]  # The only output's may come under its name.
            if len(arrays) != 1 or weights is not None:
                raise located(
                    ValueError,
                    "`class_weight` needs one array of labels, and no `sample_weight`.",
                )
            y = arrays[0]
            yield x, targets, as_tensor(self._for_labels(self._labels(x, y)))
        if self._unused:
            # A class that the model has may well be missing from these examples.
            count = max((*self._output_shape(x, y)[1:][-1:], 2))
            classes = (-1, 1) if self._has_negatives else range(count)
            if strays := [f"{key:g}" for key in sorted(self._unused) if key not in classes]:
                warn(
                    f"`class_weight` has a weight for {', '.join(strays)}, but no example is of "
                    "such a class, so it had no effect. Its keys must be values of the labels."
                )
            self._unused = set()

    def _labels(self, x: PyTree, y: Tensor) -> np.ndarray:
        values = y.array
        if y.size == len(y):
            return values.ravel()
        steps = self._output_shape(x, y)[:-1]
        if y.shape[1:] in (steps[1:], (*steps[1:], 1)):  # A class number at each step.
            return values.reshape(len(y), *steps[1:])
        if values.min() < 0 or np.any(abs(values.sum(-1) - 1) > 0.02):
            raise located(
                ValueError,
                f"`class_weight` needs class numbers or one-hot rows, but the targets, of shape "
                f"{y.shape}, are neither. For several labels in a row, weigh them in your loss.",
            )
        return values.argmax(-1)

    def _for_labels(self, labels: np.ndarray) -> np.ndarray:
        if labels.dtype.kind == "f":  # A smoothed label, such as 0.9, is of the nearest class.
            labels = np.where(np.isin(labels, list(self.weights)), labels, labels.round())
        self._has_negatives |= bool(self._unused and labels.min() < 0)
        weights = np.ones(labels.shape, np.float32)
        for key, weight in self.weights.items():
            is_of_class = labels == np.float64(key)
            weights[is_of_class] = weight
            if key in self._unused and is_of_class.any():
                self._unused.remove(key)
        return weights

    def _output_shape(self, x: PyTree, y: Tensor) -> Shape:
        if y.shape not in self._output_shapes:
            try:
                shape = flatten(infer_shapes(self.model, x))[0][0].shape
            except Exception:  # A `train_step` of the user's need not call the model like this.
                shape = y.shape
            self._output_shapes[y.shape] = shape
        return self._output_shapes[y.shape]


def _class(key: object) -> float:
    if isinstance(key, str):
        raise located(
            ValueError,
            f"The keys of `class_weight` are class numbers, but got the text {key!r}.",
        )
    return number("A key of class_weight", int(key) if isinstance(key, bool | np.bool_) else key)

"""Layers with one scalar weight, small enough that a training step can be worked out by hand."""

from typing import Any

from autograd_lab.dtypes import as_dtype
from autograd_lab.engine import Tensor, cast
from autograd_lab.nn import regularizers
from autograd_lab.nn.layer import Layer
from autograd_lab.ops.arithmetic import add, multiply


class _OneWeight(Layer):
    def __init__(
        self,
        regularizer: Any = None,
        activity_regularizer: Any = None,
        var_name: str = "v",
        assert_type: Any = None,
        use_operator: bool = False,
        autocast_weight: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(activity_regularizer=activity_regularizer, **kwargs)
        self.regularizer = regularizers.get(regularizer)
        self.var_name = var_name
        self.assert_type = None if assert_type is None else as_dtype(assert_type).name
        self.use_operator, self.autocast_weight = use_operator, autocast_weight

    def build(self, input_shape: Any) -> None:
        self.v = self.add_weight(
            self.var_name, (), "ones", self.regularizer, autocast=self.autocast_weight
        )

    def _weight_for(self, x: Tensor) -> Any:
        if self.assert_type not in (None, x.spec.dtype.name):
            raise AssertionError(f"{self.name!r} expected {self.assert_type}, but got {x.dtype}.")
        return self.v if self.autocast_weight else cast(self.v, x.spec.dtype)


class AddLayer(_OneWeight):
    """`x + v`, where the weight `v` starts at 1.

    `assert_type` is the dtype that `x` must have in `call`. `use_operator` writes `+` in place of
    the function. Without `autocast_weight`, `v` stays float32 in `call` and is cast by hand.
    """

    def call(self, x: Tensor) -> Tensor:
        v = self._weight_for(x)
        return x + v if self.use_operator else add(x, v)


class MultiplyLayer(_OneWeight):
    """`x * v`, with the arguments of `AddLayer`."""

    def call(self, x: Tensor) -> Tensor:
        v = self._weight_for(x)
        return x * v if self.use_operator else multiply(x, v)

"""Master weights: stored wide, read narrow."""

from __future__ import annotations

import numpy as np

from autograd_lab.core.convert import with_dtype
from autograd_lab.core.dtypes import DType
from autograd_lab.core.levels import state
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.variable import Variable


class AutoCastVariable(Variable):
    """A weight that reads in the layer's compute dtype inside `call`, and in its own elsewhere.

    The cast is an ordinary op, so the gradient is cast back to the weight's own dtype.
    `assign_add` and `assign_sub` always work on the stored value.
    """

    def read_value(self) -> Tensor:
        return with_dtype(super().read_value(), self._read_dtype())

    @property
    def dtype(self) -> np.dtype:
        return self._read_dtype().numpy

    def _read_dtype(self) -> DType:
        own = self._spec.dtype
        return state.weight_dtype if own.is_float and state.weight_dtype is not None else own

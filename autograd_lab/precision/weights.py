"""Master weights: stored wide, read narrow."""

import numpy as np

from autograd_lab.base.settings import Setting, setting
from autograd_lab.dtypes import DType
from autograd_lab.engine import Tensor, Variable, with_dtype

WEIGHT_DTYPE: Setting[DType | None] = setting(None, changes_ops=True)
"""What self-casting weights read as."""

READ_WEIGHTS: Setting[dict[int, Variable] | None] = setting(None)
"""If not None, the kernels that this layer has read so far, by the serial numbers of the reads."""


class AutoCastVariable(Variable):
    """A weight that reads in the layer's compute dtype inside `call`, and in its own elsewhere.

    The cast is an ordinary op, so the gradient is cast back to the weight's own dtype.
    `assign_add` and `assign_sub` always work on the stored value.
    """

    def read_value(self) -> Tensor:
        value = with_dtype(super().read_value(), self._read_dtype())
        if READ_WEIGHTS.value is not None and self.ndim > 1:
            READ_WEIGHTS.value[value.serial] = self
        return value

    @property
    def dtype(self) -> np.dtype:
        return self._read_dtype().storage

    def _read_dtype(self) -> DType:
        own = self.spec.dtype
        return WEIGHT_DTYPE.value if own.is_float and WEIGHT_DTYPE.value is not None else own

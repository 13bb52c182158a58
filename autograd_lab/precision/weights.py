"""Master weights: stored wide, read narrow."""

import numpy as np

from autograd_lab.base.settings import Setting, setting
from autograd_lab.dtypes import DType
from autograd_lab.engine import Tensor, Variable, with_dtype
from autograd_lab.precision.kernel_names import KERNEL_NAMES

WEIGHT_DTYPE: Setting[DType | None] = setting(None, changes_ops=True)
"""What self-casting weights read as."""


class AutoCastVariable(Variable):
    """A weight that reads in the layer's compute dtype inside `call`, and in its own elsewhere.

    The cast is an ordinary op, so the gradient is cast back to the weight's own dtype.
    `assign_add` and `assign_sub` always work on the stored value.
    """

    def read_value(self) -> Tensor:
        if KERNEL_NAMES.value is not None:
            KERNEL_NAMES.value.listen_here()
        return with_dtype(super().read_value(), self._read_dtype())

    @property
    def dtype(self) -> np.dtype:
        return self._read_dtype().storage

    def _read_dtype(self) -> DType:
        own = self.spec.dtype
        return WEIGHT_DTYPE.value if own.is_float and WEIGHT_DTYPE.value is not None else own

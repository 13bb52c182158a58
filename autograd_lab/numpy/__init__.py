"""NumPy's functions on Tensors: `import autograd_lab.numpy as anp`.

Names and arguments are NumPy's. Python floats and the creation functions give float32.
"""

# Most names are imported only to be handed on, and they are grouped by kind.
# ruff: noqa: F401, F403, I001
from typing import Any as _Any

import numpy as _np
from numpy import e, euler_gamma, inf, nan, newaxis, pi
from numpy import dtype, floating, iinfo, integer, issubdtype
from numpy import bool_, float16, float32, float64
from numpy import int8, int16, int32, int64, uint8, uint16, uint32, uint64

from autograd_lab.base.installed import has as _has
from autograd_lab.dtypes import as_dtype as _as_dtype
from autograd_lab.engine import Tensor as ndarray
from autograd_lab.numpy import _dispatch, _methods, _shared, linalg
from autograd_lab.numpy import _creation, _elementwise, _joining, _logic, _ordering, _products
from autograd_lab.numpy import _reducing, _reshaping, _selecting, _signals, _special, _statistics
from autograd_lab.numpy._creation import *
from autograd_lab.numpy._elementwise import *
from autograd_lab.numpy._joining import *
from autograd_lab.numpy._logic import *
from autograd_lab.numpy._ordering import *
from autograd_lab.numpy._products import *
from autograd_lab.numpy._reducing import *
from autograd_lab.numpy._reshaping import *
from autograd_lab.numpy._selecting import *
from autograd_lab.numpy._signals import *
from autograd_lab.numpy._special import *
from autograd_lab.numpy._statistics import *

_SECTIONS = (
    _creation, _elementwise, _logic, _reducing, _statistics, _reshaping, _joining, _selecting,
    _ordering, _products, _signals, _special,
)  # fmt: skip
_FUNCTIONS = {name: getattr(part, name) for part in _SECTIONS for name in part.__all__}

globals()["__all__"] = [*sorted(_FUNCTIONS), "linalg"]  # Type checkers follow the imports instead.

_methods.attach_methods(_FUNCTIONS)
_dispatch.serve(_np, _FUNCTIONS)
_dispatch.serve(_np.linalg, {name: getattr(linalg, name) for name in linalg.__all__})


def __getattr__(name: str) -> _Any:
    """What needs ml_dtypes is loaded on first use."""
    if name in ("bfloat16", "float8_e4m3fn", "float8_e5m2"):
        return _as_dtype(name).storage.type
    if name == "finfo":
        if not _has("ml_dtypes"):
            return _np.finfo
        import ml_dtypes

        return ml_dtypes.finfo
    return _np.bool_ if name == "bool" else _shared.lacking_attribute(__name__, _np)(name)

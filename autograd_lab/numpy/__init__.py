"""NumPy's functions on Tensors: `import autograd_lab.numpy as anp`.

Names and arguments are NumPy's. Python floats and the creation functions give float32.
"""

# ruff: noqa: F403

from typing import Any as _Any

import numpy as _np
from numpy import (  # noqa: F401
    bool_,
    dtype,
    e,
    euler_gamma,
    float16,
    float32,
    float64,
    floating,
    iinfo,
    inf,
    int8,
    int16,
    int32,
    int64,
    integer,
    issubdtype,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)

import autograd_lab.ops as _ops  # noqa: F401  (attaches the operators, which the methods refine)
from autograd_lab.dtypes import as_dtype as _as_dtype
from autograd_lab.engine import Tensor as ndarray  # noqa: F401
from autograd_lab.numpy import (
    _creation,
    _dispatch,
    _elementwise,
    _joining,
    _logic,
    _methods,
    _ordering,
    _products,
    _reducing,
    _reshaping,
    _selecting,
    _shared,
    _signals,
    _statistics,
    linalg,
)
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
from autograd_lab.numpy._statistics import *

_SECTIONS = (
    _creation, _elementwise, _logic, _reducing, _statistics, _reshaping, _joining, _selecting,
    _ordering, _products, _signals,
)  # fmt: skip
_FUNCTIONS = {name: getattr(part, name) for part in _SECTIONS for name in part.__all__}

globals()["__all__"] = [*sorted(_FUNCTIONS), "linalg"]  # Type checkers follow the imports instead.

_methods.attach_methods(_FUNCTIONS)
_dispatch.attach_dispatch(
    (_np, _FUNCTIONS), (_np.linalg, {name: getattr(linalg, name) for name in linalg.__all__})
)


def __getattr__(name: str) -> _Any:
    """What needs ml_dtypes is loaded on first use."""
    if name in ("bfloat16", "float8_e4m3fn", "float8_e5m2"):
        return _as_dtype(name).storage.type
    if name == "finfo":
        import ml_dtypes

        return ml_dtypes.finfo
    return _np.bool_ if name == "bool" else _shared.lacking_attribute(__name__, _np)(name)

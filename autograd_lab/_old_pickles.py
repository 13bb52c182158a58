"""Lets Tensors and Variables that version 0.1 pickled be loaded: their modules have moved."""

import sys
from types import ModuleType, SimpleNamespace

from autograd_lab import dtypes
from autograd_lab.engine import Tensor, Variable

_MOVED: dict[str, dict[str, object]] = {
    "core": {},
    "core.tensor": {"Tensor": Tensor},
    "core.variable": {"Variable": Variable},
    "core.formats": {"Format": dtypes.Format},
    "core.dtypes": {
        "DType": SimpleNamespace(spec=lambda dtype, shape: dtype.spec(shape)),
        "PYTHON_FLOAT": dtypes.PYTHON_FLOAT,
        "as_dtype": dtypes.as_dtype,
    },
}
for _path, _members in _MOVED.items():
    _module = ModuleType(f"autograd_lab.{_path}")
    vars(_module).update(_members)
    sys.modules[_module.__name__] = _module

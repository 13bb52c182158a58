"""Learn automatic differentiation and mixed-precision training by watching them run."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from autograd_lab import _old_pickles, numpy, random  # noqa: F401
from autograd_lab.base.matching import tree_map
from autograd_lab.compiler.devices import devices
from autograd_lab.engine import Tensor, Variable, cast, constant, identity
from autograd_lab.engine import TensorLike as _TensorLike
from autograd_lab.numpy import erf, gammaln, rsqrt, top_k  # noqa: F401
from autograd_lab.ops import habits as _habits
from autograd_lab.ops.arithmetic import add_n, stop_gradient
from autograd_lab.ops.defop import defop
from autograd_lab.ops.effects import callback
from autograd_lab.ops.gathering import IndexedSlices
from autograd_lab.ops.taking import gather
from autograd_lab.transforms.custom import custom_gradient
from autograd_lab.transforms.functional import implicit_grad, implicit_value_and_grad, jvp, vjp
from autograd_lab.transforms.grad import grad, value_and_grad
from autograd_lab.transforms.gradient_tape import GradientTape
from autograd_lab.transforms.jacobians import hessian, jacobian
from autograd_lab.transforms.op_callback import op_callback
from autograd_lab.transforms.options import aggregation, device
from autograd_lab.transforms.staging import cond, jit, remat, scan, while_loop
from autograd_lab.transforms.vmap import vmap

if TYPE_CHECKING:
    from autograd_lab.diagnosis import diagnose
    from autograd_lab.importers.torch_function import from_torch
    from autograd_lab.tracing import Trace, trace

__version__ = "0.2.0.dev0"

__all__ = [
    "GradientTape",
    "IndexedSlices",
    "Tensor",
    "Trace",
    "Variable",
    "add_n",
    "aggregation",
    "callback",
    "cast",
    "cond",
    "constant",
    "custom_gradient",
    "defop",
    "device",
    "devices",
    "diagnose",
    "from_torch",
    "gather",
    "grad",
    "hessian",
    "identity",
    "implicit_grad",
    "implicit_value_and_grad",
    "jacobian",
    "jit",
    "jvp",
    "numpy",
    "op_callback",
    "random",
    "remat",
    "scan",
    "stop_gradient",
    "trace",
    "tree_map",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

# These load on first use, so that importing the engine stays quick.
_LATE_NAMES = {"Trace": "tracing", "trace": "tracing", "diagnose": "diagnosis"}
_LATE_NAMES["from_torch"] = "importers.torch_function"
_LATE_PACKAGES = ("data", "distribute", "nn", "optimizers", "precision", "testing", "widgets")


def __getattr__(name: str) -> Any:
    if name in _LATE_PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _LATE_NAMES:
        return getattr(importlib.import_module(f"{__name__}.{_LATE_NAMES[name]}"), name)
    in_numpy = f"Use autograd_lab.numpy.{name}." if name in numpy.__all__ else ""
    advice = _habits.IN_THE_PACKAGE.get(name, in_numpy)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}. {advice}".rstrip())


def __dir__() -> list[str]:
    return [*__all__, *_LATE_PACKAGES, "__version__"]


def _tensor_html(x: _TensorLike) -> str | None:
    return importlib.import_module(f"{__name__}.views.tensor").tensor_html(x)


# A notebook asks for this method. It is added here, because the engine knows nothing of pictures.
_TensorLike._repr_html_ = _tensor_html  # type: ignore[attr-defined]


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext autograd_lab` calls this, and gains `%autograd_trace`."""
    shell.register_magics(importlib.import_module(f"{__name__}._magic").TraceMagics)

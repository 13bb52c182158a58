"""`from_torch`. This file does not import PyTorch, so the analyses can know of it without that."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from autograd_lab.base.arguments import one_of
from autograd_lab.base.functions import Function, function_name, require_functions, wrapper_for
from autograd_lab.base.installed import has
from autograd_lab.base.location import located
from autograd_lab.engine import Variable
from autograd_lab.importers.options import TRIAL, Precision

WRAP_IT = (
    "PyTorch code must first be put on this engine: write `step = al.from_torch(model)`, or "
    "`al.from_torch(lambda x, y: loss_fn(model(x), y))`, and use `step` in its place."
)


def from_torch(
    f: Function, autocast: Any = None, keep_float32: str | Iterable[str] = (), *, check: bool = True
) -> TorchFunction:
    """`f`, a PyTorch module or a function of PyTorch ops, as a function that runs on this engine.

    It takes torch tensors, arrays or Tensors, and returns Tensors. `autocast="float16"` or
    `"bfloat16"` applies CUDA's autocast rules, except inside the modules whose dotted names match
    a glob in `keep_float32`. The first call fills `.variables` with a Variable for each parameter
    and, unless `check=False`, compares itself with PyTorch. The module is never changed.
    """
    require_functions("from_torch", f=f)
    if not has("torch"):
        raise located(
            ImportError,
            "from_torch needs PyTorch. Install autograd_lab's [torch] extra: "
            "pip install '.[torch]' in a clone.",
        )
    if autocast is not None:
        name = getattr(autocast, "__name__", str(autocast)).removeprefix("torch.")
        autocast = one_of("autocast", name, "float16", "bfloat16")
    globs = (keep_float32,) if isinstance(keep_float32, str) else tuple(keep_float32)
    if not all(isinstance(glob, str) for glob in globs):
        raise located(TypeError, '`keep_float32` takes the names of modules, such as ["*.norm"].')
    return TorchFunction(f, Precision(autocast, globs), check)


class TorchFunction:
    """What `from_torch` returns. `variables` maps each parameter's dotted name to its Variable."""

    def __init__(self, f: Function, precision: Precision, check: bool) -> None:
        from autograd_lab.importers.pytorch.call import Bridge

        wrapper_for(getattr(f, "forward", f))(self)
        self.__name__ = function_name(f)
        self.precision, self._bridge = precision, Bridge(f, check)

    @property
    def variables(self) -> dict[str, Variable]:
        return self._bridge.weights.variables

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._bridge.call(self, self.precision._replace(**TRIAL.value), args, kwargs)

    def __repr__(self) -> str:
        return f"from_torch({self.__name__})"


def refuse_pytorch(value: object) -> None:
    """For a tool that was handed a module or a tensor of PyTorch, and cannot see inside it."""
    torch = sys.modules.get("torch")  # If that was never imported, nothing is one.
    if torch is not None and isinstance(value, torch.nn.Module | torch.Tensor):
        raise located(TypeError, f"This is a PyTorch {type(value).__name__}. {WRAP_IT}")


@contextlib.contextmanager
def hint_for_pytorch() -> Iterator[None]:
    """PyTorch's own complaint at one of our Tensors is that it "must be Tensor, not Tensor"."""
    try:
        yield
    except (TypeError, AttributeError) as error:
        modules = [
            x.f_globals.get("__name__", "") for x, _ in traceback.walk_tb(error.__traceback__)
        ]
        is_in_pytorch = any(name.startswith("torch.") for name in modules)
        if is_in_pytorch and not any(name.startswith(f"{__package__}.pytorch") for name in modules):
            error.add_note(WRAP_IT)
        raise

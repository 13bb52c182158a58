"""What to tell someone who types a name from another framework."""

from __future__ import annotations

from typing import NoReturn

from autograd_lab.engine import TensorLike

_TAPE = "Compute inside `with al.GradientTape() as tape:`, then call tape.gradient(loss, sources)."
_WATCH = "A tape watches every al.Variable by itself, and a Tensor after tape.watch(x)."

ON_A_TENSOR = {
    "backward": _TAPE,
    "grad": _TAPE,
    "requires_grad": _WATCH,
    "requires_grad_": _WATCH,
    "detach": "Use al.stop_gradient(x).",
    "unsqueeze": "Use anp.expand_dims(x, axis).",
    "half": 'Use .astype("float16").',
    "cuda": 'Use .to("gpu").',
    "cpu": 'Use .to("cpu").',
}
IN_THE_PACKAGE = {
    "tensor": "Use constant(), or Variable() for a weight.",
    "no_grad": "Outside a tape nothing is recorded. Inside one, use tape.stop_recording().",
    "function": "Use jit.",
    "compile": "Use jit.",
    "checkpoint": "Use remat.",
    "jacfwd": 'Use jacobian(f, mode="forward").',
    "jacrev": "Use jacobian.",
    "custom_vjp": "Use custom_gradient.",
    "dynamic_slice": "Use x[i : i + size], where i may be traced.",
    "dynamic_update_slice": "Use x.at[i : i + size].set(values), where i may be traced.",
    "tree": "Use tree_map.",
    "tree_util": "Use tree_map.",
}


def _missing(name: str, advice: str) -> property:
    def explain(self: TensorLike) -> NoReturn:
        raise AttributeError(f"A {type(self).__name__} has no `{name}`. {advice}")

    return property(explain)


def _real_members(self: object) -> list[str]:
    return [name for name in object.__dir__(self) if name not in ON_A_TENSOR]


# A `__getattr__` would do the same, and slow down every attribute that does exist.
for _name, _advice in ON_A_TENSOR.items():
    setattr(TensorLike, _name, _missing(_name, _advice))
TensorLike.__dir__ = _real_members  # type: ignore[method-assign]

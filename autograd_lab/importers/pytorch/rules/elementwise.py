"""Ops that treat each element alone."""

import math
from typing import Any

import numpy as np
import torch

from autograd_lab import numpy as anp
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.dtypes import Spec
from autograd_lab.engine import Operand, Tensor, as_tensor, with_dtype
from autograd_lab.importers.pytorch.rules.table import RULES, fused, rewrite, rule
from autograd_lab.ops import activations, elementary, gamma, gaussian
from autograd_lab.ops.arithmetic import where


def promoted(function: Function) -> Function:
    """PyTorch casts the operands to the result's dtype. A plain number stays as it is."""

    def apply(out: Spec, *args: Any, **options: Any) -> Tensor:
        operands = [with_dtype(x, out.dtype) if isinstance(x, Tensor) else x for x in args]
        return function(*operands, **options)

    return apply


def _scaled(x: Operand, alpha: float) -> Operand:
    return x if alpha == 1 else x * alpha


def _divide(x: Operand, y: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "trunc":
        return anp.round((x - anp.fmod(x, y)) / y) if _is_float(x) else (x - anp.fmod(x, y)) // y
    return anp.floor_divide(x, y) if rounding_mode else anp.divide(x, y)


def _is_float(x: Operand) -> bool:
    return as_tensor(x).spec.dtype.is_float


def _clamp(x: Tensor, low: Operand = None, high: Operand = None) -> Tensor:
    """Unlike with `maximum`, the whole gradient passes at a bound."""
    if not _is_float(x):
        return anp.clip(x, low, high)
    return anp.clip(x, -math.inf if low is None else low, math.inf if high is None else high)


def _hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    return where(x <= low, low, where(x >= high, high, x))


def _softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return where(x * beta > threshold, x, activations.softplus(x * beta) / beta)


def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    below = anp.expm1(where(x > 0, 0, x) * input_scale) * alpha  # No inf in the branch that loses.
    return where(x > 0, x, below) * scale


_SAME_NAME = """abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil copysign cos cosh exp exp2 expm1
    floor floor_divide fmax fmin fmod hypot log log10 log1p log2 logaddexp maximum minimum pow
    reciprocal remainder sign sin sinc sinh sqrt tan tanh trunc"""
_FUNCTIONS: dict[str, Function] = {name: getattr(anp, name) for name in _SAME_NAME.split()} | {
    "add": lambda x, y, times=1, alpha=1: anp.add(x, _scaled(y, times * alpha)),
    "sub": lambda x, y, times=1, alpha=1: anp.subtract(x, _scaled(y, times * alpha)),
    "rsub": lambda x, y, times=1, alpha=1: anp.subtract(y, _scaled(x, times * alpha)),
    "mul": anp.multiply,
    "div": _divide,
    "neg": anp.negative,
    "round": lambda x, decimals=0: anp.round(x, decimals),
    "rsqrt": elementary.rsqrt,
    "sigmoid": elementary.sigmoid,
    "erf": gaussian.erf,
    "erfc": gaussian.erfc,
    "lgamma": gamma.gammaln,
    "digamma": gamma.digamma,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "hardtanh": _hardtanh,
    "relu": activations.relu,
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "gelu": lambda x, approximate="none": gaussian.gelu(x, approximate == "tanh"),
    "silu": fused(lambda x: x * elementary.sigmoid(x)),
    "softplus": fused(_softplus),
    "elu": fused(_elu),
    "log_sigmoid": activations.log_sigmoid,
}
RULES.update({name: promoted(function) for name, function in _FUNCTIONS.items()})

_TESTS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
_TESTS |= {"ge": "greater_equal", "isnan": "isnan", "isinf": "isinf", "isfinite": "isfinite"}
_TESTS |= {"signbit": "signbit"} | {
    f"logical_{x}": f"logical_{x}" for x in ("and", "or", "xor", "not")
}


def _test(function: Function) -> Function:
    """A number is rounded to the tensor's dtype first, so `x == 0.1` can hold in float16."""

    def apply(out: Spec, x: Tensor, *others: Operand) -> Tensor:
        is_rounded = x.spec.dtype.narrow and others and not isinstance(others[0], Tensor)
        return (
            function(x, as_tensor(others[0], x.spec.dtype)) if is_rounded else function(x, *others)
        )

    return apply


RULES.update({name: _test(getattr(anp, ours)) for name, ours in _TESTS.items()})


@rule("where.self")
def _where(out: Spec, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return where(condition, with_dtype(x, out.dtype), with_dtype(y, out.dtype))


@rule("masked_fill")
def _masked_fill(out: Spec, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    format = out.dtype.format
    if not isinstance(value, Tensor) and format and format.max < abs(value) < math.inf:
        raise located(
            RuntimeError,
            f"PyTorch refuses to fill a {out.dtype} tensor with {value:g}, which overflows it. "
            f"Use `torch.finfo(torch.{out.dtype}).min`, or fill a float32 copy.",
        )
    return where(mask, as_tensor(value, out.dtype), x)


rule("_to_copy", "clone")(lambda out, x, **options: x)
rule("copy")(lambda out, x, source, non_blocking: source)
rule("fill")(lambda out, x, value: as_tensor(value, out.dtype))
rule("zero")(lambda out, x: np.zeros((), out.dtype.compute))


@rewrite("arange")
def _arange(*bounds: Any, dtype: torch.dtype | None = None, **options: Any) -> Any:
    """Positions that 16 bits cannot tell apart are a fault, so the rounding must be an op."""
    if dtype not in (torch.float16, torch.bfloat16):
        return NotImplemented
    return torch.arange(*bounds, dtype=torch.float32, **options).to(dtype)

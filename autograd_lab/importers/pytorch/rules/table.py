"""The two tables. A key is an op's name, such as "max", or that of one overload: "max.dim"."""

from collections.abc import Callable
from typing import Any

from autograd_lab.base.functions import Function
from autograd_lab.engine import Tensor, widen

RULES: dict[str, Function] = {}
"""`rule(out, *arguments)` gets the result's Spec, and ATen's arguments with Tensors in them.

What it returns is rounded to that Spec's dtype, and spread to its shape.
"""

REWRITES: dict[str, Function] = {}
"""`rewrite(*arguments)` calls other ops of PyTorch. It may decline, with NotImplemented."""


def _register(table: dict[str, Function]) -> Callable[..., Callable[[Function], Function]]:
    def under(*keys: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            table.update(dict.fromkeys(keys, function))
            return function

        return register

    return under


rule, rewrite = _register(RULES), _register(REWRITES)


def fused(function: Function) -> Function:
    """For several ops that are one kernel on a GPU, which computes in float32 and rounds once."""

    def in_float32(*args: Any, **kwargs: Any) -> Any:
        return function(*[widen(x) if isinstance(x, Tensor) else x for x in args], **kwargs)

    return in_float32

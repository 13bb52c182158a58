"""An op's backward rule as text, found by running the rule on tensors that spell their names."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from autograd_lab.base.functions import positional_names
from autograd_lab.base.settings import using
from autograd_lab.dtypes import FLOAT32, Array, Spec
from autograd_lab.engine import (
    AUTOCAST,
    CAST,
    MUTED,
    OBSERVERS,
    READ,
    Level,
    Op,
    Params,
    TensorLike,
    TracedTensor,
    TracedValueError,
    TransformLevel,
    as_operand,
)

_ATOM, _POWER, _MINUS, _PRODUCT, _SUM, _AND, _OR, _COMPARISON = range(8)  # Tightest first.
_INFIX = {
    "power": ("**", _POWER),
    "multiply": ("*", _PRODUCT),
    "divide": ("/", _PRODUCT),
    "matmul": ("@", _PRODUCT),
    "remainder": ("%", _PRODUCT),
    "floor_divide": ("//", _PRODUCT),
    "add": ("+", _SUM),
    "subtract": ("-", _SUM),
    "bitwise_and": ("&", _AND),
    "bitwise_or": ("|", _OR),
    "greater": (">", _COMPARISON),
    "greater_equal": (">=", _COMPARISON),
    "less": ("<", _COMPARISON),
    "less_equal": ("<=", _COMPARISON),
    "equal": ("==", _COMPARISON),
    "not_equal": ("!=", _COMPARISON),
}
SIGNS = {key: sign for key, (sign, _) in _INFIX.items()}
"""The operator that spells an op, by the op's key."""

_LONGEST = 200  # A rule that uses each result twice would double in length at every op.


def argument_names(op: Op, position: int, inputs: int) -> list[str]:
    """What a formula calls the gradient, the output and each input: what the rule calls them."""
    rule = op.rules[position] if position < len(op.rules) else None
    names = list(positional_names(rule)[1 : 2 + inputs]) if rule else []
    return ["g", *(names or ["out"])]


def formula(op: Op, position: int, specs: Sequence[Spec] = (), params: Params | None = None) -> str:
    """The rule for one input, or "" if it cannot be written out.

    `specs` are the output's and then the inputs'. An elementwise op does without them.
    """
    if op.formulas:
        return op.formulas[min(position, len(op.formulas) - 1)]
    if op.joint_rule or not op.carries_gradient(position):
        return ""
    specs = specs or [FLOAT32.spec(())] * (1 + len(op.rules))
    return _written_out(op, position, tuple(specs), tuple((params or {}).items()))


@functools.lru_cache(maxsize=1024)
def _written_out(op: Op, position: int, specs: tuple[Spec, ...], params: tuple[Any, ...]) -> str:
    level, rule = _Spelling(Level()), op.rules[position]
    names = argument_names(op, position, len(specs) - 1)
    names += [f"x{place - 2}" for place in range(len(names), len(specs) + 1)]
    pairs = zip(names, [specs[0], *specs], strict=True)
    symbols = [_Symbol(level, spec.dtype.strong.spec(spec.shape), name) for name, spec in pairs]
    assert rule is not None
    try:
        with using({MUTED: True, AUTOCAST: None, OBSERVERS: ()}):
            return _spelled(level.run(lambda: as_operand(rule(*symbols, **dict(params)))))[0]
    except Exception:  # It looks at its values, or is too long. The caller names the rule instead.
        return ""


class _Symbol(TracedTensor):
    def __init__(self, level: Level, spec: Spec, text: str, binding: int = _ATOM) -> None:
        super().__init__(level, spec)
        self.text, self.binding = text, binding

    def _concrete(self, use: str) -> Array:
        raise TracedValueError(use)


class _Spelling(TransformLevel):
    name = "formula"
    staged = True

    def apply(self, op: Op, inputs: Sequence[TensorLike], params: Params) -> _Symbol:
        text, binding = _spell_op(op, [_spelled(x) for x in inputs], params)
        if op.multiple or len(text) > _LONGEST:
            raise TracedValueError(op.name)
        return _Symbol(self, op.spec_for(*[x.spec for x in inputs], **params), text, binding)


def _spelled(x: TensorLike) -> tuple[str, int]:
    """The text, and how tightly it binds."""
    if isinstance(x, _Symbol):
        return x.text, x.binding
    if x.spec.ndim:
        return "constant", _ATOM
    text = str(np.asarray(x.array)[()]).removesuffix(".0")
    return text, _MINUS if text.startswith("-") else _ATOM


def _spell_op(op: Op, operands: list[tuple[str, int]], params: Params) -> tuple[str, int]:
    def inside(operand: tuple[str, int], loosest: int) -> str:
        return operand[0] if operand[1] <= loosest else f"({operand[0]})"

    if op is READ or (op is CAST and params["dtype"].is_float):  # As a person would, leave it out.
        return operands[0]
    if op.key == "negative":
        return f"-{inside(operands[0], _POWER)}", _MINUS
    if op.key in ("power", "fixed_power"):
        base, exponent = (
            operands if not params else (*operands, _spelled(as_operand(params["exponent"])))
        )
        return f"{inside(base, _ATOM)}**{inside(exponent, _ATOM)}", _POWER
    if op.key in _INFIX:
        (left, right), (sign, binding) = operands, _INFIX[op.key]
        chains = binding != _COMPARISON
        return (
            f"{inside(left, binding - (not chains))} {sign} {inside(right, binding - 1)}",
            binding,
        )
    arguments = [text for text, _ in operands] + [f"{k}={v}" for k, v in params.items()]
    return f"{'abs' if op.key == 'absolute' else op.name}({', '.join(arguments)})", _ATOM


def document_rules(*modules: ModuleType) -> None:
    """Makes `help(sin)` show the rule. This waits until the ops that rules use all exist."""
    members = [member for module in modules for member in vars(module).values()]
    for function in {member for member in members if hasattr(member, "_op")}:
        if function._op.carries_gradient(0):
            names = enumerate(function.__signature__.parameters)
            rules = [f"`{name}` gets `{formula(function._op, place)}`" for place, name in names]
            function.__doc__ += f" Backward, {' and '.join(rules)}."

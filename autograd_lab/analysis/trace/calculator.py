"""Works a formula out in float64, as a reader with a calculator would. It runs no text as code."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.dtypes import as_dtype
from autograd_lab.engine.op import REGISTRY

Calculation = Callable[[Sequence[Any]], Any]
"""From the numbers for `[g, out, *inputs]` to the formula's value."""

_OPERATORS: dict[type, Function] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_FROM_NUMPY = ("abs", "broadcast_to", "cumsum", "outer", "reshape", "sum", "transpose", "where")
_FUNCTIONS: dict[str, Function] = {name: getattr(np, name) for name in _FROM_NUMPY} | {"ln": np.log}
_ATTRIBUTES: dict[str, Function] = {"T": np.transpose, "mT": lambda x: np.swapaxes(x, -1, -2)}


@functools.lru_cache(maxsize=1024)
def calculation(template: str, places: tuple[int, ...]) -> Calculation | None:
    """For a template whose blanks stand for these places. None if it is partly in words."""
    try:
        text = template.format(*[f"_{place}" for place in places])
        return _calculation(ast.parse(text, mode="eval").body)
    except (SyntaxError, LookupError, ValueError, TypeError):
        return None


def _calculation(node: ast.expr) -> Calculation:
    match node:
        case ast.Name(name) if name.startswith("_"):
            return operator.itemgetter(int(name[1:]))
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            apply, a, b = _OPERATORS[type(sign)], _calculation(left), _calculation(right)
            return lambda numbers: apply(a(numbers), b(numbers))
        case ast.UnaryOp(ast.USub(), operand):
            return _applied(operator.neg, [operand])
        case ast.Attribute(owner, name):
            return _applied(_ATTRIBUTES[name], [owner])
        case ast.Call(ast.Name(name), arguments, keywords):
            options = {str(x.arg): ast.literal_eval(x.value) for x in keywords}
            return _applied(functools.partial(_function(name), **options), arguments)
    constant = math.pi if isinstance(node, ast.Name) and node.id == "π" else ast.literal_eval(node)
    return lambda numbers: constant


def _applied(function: Function, arguments: Sequence[ast.expr]) -> Calculation:
    parts = list(map(_calculation, arguments))
    return lambda numbers: function(*[part(numbers) for part in parts])


def _function(name: str) -> Function:
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    if name in REGISTRY and REGISTRY[name].family == "elementwise":
        return REGISTRY[name].kernel
    dtype = as_dtype(name)
    return lambda x: dtype.convert(np.asarray(x)).astype(np.float64)

"""Arithmetic, slicing and `astype` on symbols, as in `x + block(x)`. Each becomes a small layer."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from autograd_lab.base.arguments import one_of
from autograd_lab.base.tree import PyTree
from autograd_lab.dtypes import DTypeLike, as_dtype
from autograd_lab.nn.config import fresh_name
from autograd_lab.nn.graph import Symbol
from autograd_lab.nn.layer import Layer

_BINARY = "add", "sub", "mul", "truediv", "pow", "matmul"
_OTHERS = "neg", "abs", "getitem"


class Operation(Layer):
    """One of Python's operators. It keeps its operands' dtypes, so it has no policy to speak of."""

    def __init__(self, operation: str, **kwargs: Any) -> None:
        self.operation = one_of("operation", operation, *_BINARY, *_OTHERS, "astype")
        super().__init__(**kwargs)
        self.autocast, self._only_connects = False, True

    def call(self, operands: list[Any], index: Any = None) -> PyTree:
        if self.operation == "getitem":
            return operands[0][index]
        if self.operation == "astype":
            return operands[0].astype(index)
        return getattr(operator, self.operation)(*operands)


def _method(name: str, reflected: bool = False) -> Callable[..., Symbol]:
    def method(*operands: Any) -> Symbol:
        layer = Operation(name, name=fresh_name(name))
        if name == "getitem":
            return layer([operands[0]], index=operands[1])
        return layer(list(operands[::-1] if reflected else operands))

    return method


def _astype(symbol: Symbol, dtype: DTypeLike) -> Symbol:
    return Operation("astype", name=fresh_name("cast"))([symbol], index=as_dtype(dtype).name)


Symbol.astype = _astype  # type: ignore[attr-defined]
for _name in (*_BINARY, *_OTHERS):
    setattr(Symbol, f"__{_name}__", _method(_name))
for _name in _BINARY:
    setattr(Symbol, f"__r{_name}__", _method(_name, reflected=True))

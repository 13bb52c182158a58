"""Whether two programs do the same, so that one's compiled code can serve for the other."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from autograd_lab.base.functions import cell_contents
from autograd_lab.program.record import Atom, Const, Program


def same_program(a: Program, b: Program) -> bool:
    twins: dict[Atom, Atom] = {}

    def define(xs: Sequence[Atom], ys: Sequence[Atom]) -> bool:
        twins.update(zip(xs, ys, strict=False))
        return len(xs) == len(ys) and all(x.spec.matches(twins[x].spec) for x in xs)

    def use(xs: Sequence[Atom], ys: Sequence[Atom]) -> bool:
        pairs = zip(xs, ys, strict=False)
        return len(xs) == len(ys) and all(
            twins.get(x) is y or _same_constant(x, y) for x, y in pairs
        )

    return (
        len(a.nodes) == len(b.nodes)
        and define(a.inputs, b.inputs)
        and all(
            x.op is y.op
            and use(x.inputs, y.inputs)
            and _same(tuple(x.params.items()), tuple(y.params.items()))
            and define(x.outputs, y.outputs)
            for x, y in zip(a.nodes, b.nodes, strict=True)
        )
        and use(a.outputs, b.outputs)
    )


def _same_constant(x: Atom, y: Atom) -> bool:
    is_alike = isinstance(x, Const) and isinstance(y, Const) and x.spec.matches(y.spec)
    return is_alike and x.value.tobytes() == y.value.tobytes()  # type: ignore[union-attr]


def _same(a: object, b: object, depth: int = 8) -> bool:
    """For parameters. A callback is made anew in each trace, from the same code and values."""
    if a is b or type(a) is not type(b) or not depth:  # A closure may hold itself.
        return a is b
    if isinstance(a, Program) and isinstance(b, Program):
        return same_program(a, b)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(_same(x, y, depth - 1) for x, y in zip(a, b, strict=True))
    if isinstance(a, FunctionType | functools.partial):
        return _same(_parts(a), _parts(b), depth)
    if isinstance(a, float | np.generic):
        return repr(a) == repr(b)
    return not hasattr(a, "shape") and type(a).__hash__ is not None and a == b


def _parts(f: Any) -> tuple[object, ...]:
    if isinstance(f, functools.partial):
        return f.func, *f.args, *f.keywords.items()
    held = map(cell_contents, f.__closure__ or ())
    return f.__code__, f.__globals__, f.__defaults__, *(f.__kwdefaults__ or {}).items(), *held

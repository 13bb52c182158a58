"""Looking at functions, and wrapping them as a transform does."""

import dis
import functools
import itertools
from collections.abc import Callable, Collection
from types import CellType, FunctionType
from typing import Any

from autograd_lab.base.location import located

Function = Callable[..., Any]


def function_name(f: object) -> str:
    return getattr(f, "__name__", type(f).__name__)


def require_functions(caller: str, **given: object) -> None:
    for name, value in given.items():
        if not callable(value):
            raise located(
                TypeError,
                f"`{name}` of {caller} must be a function, but got a {type(value).__name__}. "
                "Pass the function itself, or a lambda, and not the result of calling it: write "
                "grad(f)(x), not grad(f(x)).",
            )


def wrapper_for(f: Function) -> Callable[[Function], Function]:
    """Gives a transformed function the name and docstring of `f`, which must be a function."""
    require_functions("a transform", f=f)
    return functools.wraps(f, updated=())


def positional_names(f: Function) -> tuple[str, ...]:
    """What a plain function calls its positional arguments. Any other callable names none."""
    return f.__code__.co_varnames[: f.__code__.co_argcount] if type(f) is FunctionType else ()


def unused_arguments(f: Function, except_for: Collection[str] = ()) -> frozenset[int]:
    """The positions of the arguments that `f` never mentions, `except_for` these attributes.

    In doubt an argument counts as used: in `*args`, in an inner function, or through `locals()`.
    """
    names = positional_names(f)
    if not names or {"locals", "vars", "eval", "breakpoint"} & {*f.__code__.co_names}:
        return frozenset()
    used = set(f.__code__.co_cellvars)
    for this, following in itertools.pairwise(dis.get_instructions(f)):
        if this.opcode in dis.haslocal:  # From Python 3.13 on, one instruction may name two.
            *others, last = this.argval if isinstance(this.argval, tuple) else [this.argval]
            is_excepted = following.opname == "LOAD_ATTR" and following.argval in except_for
            used.update(others if is_excepted else [*others, last])
    return frozenset(place for place, name in enumerate(names) if name not in used)


def cell_contents(cell: CellType) -> object:
    """The value of a closure's variable, or the cell itself while that has none."""
    try:
        return cell.cell_contents
    except ValueError:
        return cell

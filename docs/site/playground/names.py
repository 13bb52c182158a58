"""Gives typed code the names that it uses and does not define."""

import ast
import builtins
import functools
import importlib
import itertools
import math
import symtable
from collections.abc import Callable
from typing import Any

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.engine import TensorLike
from autograd_lab.ops import activations, elementary
from playground.inputs import LIKE_AN_INPUT, Variable

_MODULES = {"al": "autograd_lab", "anp": "autograd_lab.numpy", "np": "numpy", "math": "math"}
_MODULES |= {x: f"autograd_lab.{x}" for x in ("nn", "precision", "optimizers", "data", "random")}
_ACTIVATIONS = "relu", "softplus", "softmax", "log_softmax", "logsumexp"
_OFFERED = {name: getattr(al, name) for name in al.__all__ if name in vars(al)}
_OFFERED |= {name: getattr(anp, name) for name in anp.__all__ if name in vars(anp)}
_OFFERED |= {name: getattr(activations, name) for name in _ACTIVATIONS}
_OFFERED |= {"sigmoid": elementary.sigmoid, "ln": anp.log}
_OFFERED |= {"e": math.e, "pi": math.pi, "π": math.pi, "inf": math.inf, "nan": math.nan}
KNOWN = {*_MODULES, *_OFFERED, *dir(builtins), "diagnose"} - {"__name__"}

_VALUES = 2.0, 3.0, 0.5, 1.5, 4.0, 0.25


def scope_for(source: str, tree: ast.Module, dtype: str, notes: list[str]) -> dict[str, Any]:
    """The globals to run `tree` in, with a Variable for each letter that has no value."""
    nodes = list(ast.walk(tree))
    used = {x.id for x in nodes if isinstance(x, ast.Name)}
    scope = {"__name__": "__main__"} | {name: _offered(name) for name in used & KNOWN}

    table = symtable.symtable(source, "<string>", "exec")
    taken = {x.get_name() for x in table.get_symbols() if x.is_local()}
    taken -= _only_updated(nodes)
    taken |= {ast.unparse(x.func) for x in nodes if isinstance(x, ast.Call)}
    undefined = _globals_in(table) - taken
    if "e" in undefined:
        notes.append("`e` is Euler's number, 2.718. For an input, write `e = 3` above your code.")
    free = filter(LIKE_AN_INPUT.fullmatch, sorted(undefined - KNOWN))
    if values := dict(zip(free, itertools.cycle(_VALUES))):
        scope |= {name: Variable(value, dtype, name) for name, value in values.items()}
        chosen = ", ".join(f"`{name} = {value:g}`" for name, value in values.items())
        notes.append(f"Taking {chosen}. For other values, write such lines above your code.")
    return scope


def _only_updated(nodes: list[ast.AST]) -> set[str]:
    """`w -= 1` needs a value for `w`, and gives it no first one."""
    updated = [x.target for x in nodes if isinstance(x, ast.AugAssign)]
    stored = [x for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]
    return {x.id for x in stored} - {x.id for x in stored if x not in updated}


def _offered(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(_MODULES[name])
    if name in ("sum", "max", "min"):
        return functools.partial(_over_all_elements, name)
    if name == "diagnose":
        return al.diagnose
    return getattr(builtins, name, _OFFERED.get(name))


def unseen(function: Callable[..., Any]) -> Callable[..., Any]:
    """The lab then looks past its frames, and blames the user's line for the ops in them."""
    function.__code__ = function.__code__.replace(co_filename="<autograd_lab playground>")
    return function


@unseen
def _over_all_elements(name: str, *args: Any, **options: Any) -> Any:
    """Python's own would loop over a tensor's rows, and only compare in `max(x, 0)`."""
    if args and isinstance(args[0], TensorLike) and (name == "sum" or len(args) == 1):
        return getattr(anp, name)(*args, **options)
    if name != "sum" and not options and any(isinstance(x, TensorLike) for x in args):
        return functools.reduce(anp.maximum if name == "max" else anp.minimum, args)
    return getattr(builtins, name)(*args, **options)


def _globals_in(table: symtable.SymbolTable) -> set[str]:
    own = {x.get_name() for x in table.get_symbols() if x.is_global()}
    return own.union(*map(_globals_in, table.get_children()))

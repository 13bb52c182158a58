"""Gives typed code the names that it uses and does not define."""

import ast
import builtins
import functools
import importlib
import itertools
import math
import re
import symtable
from typing import Any

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.ops import activations, elementary

_MODULES = {"al": "autograd_lab", "anp": "autograd_lab.numpy", "np": "numpy", "math": "math"}
_MODULES |= {x: f"autograd_lab.{x}" for x in ("nn", "precision", "optimizers", "data", "random")}
_ACTIVATIONS = "relu", "softplus", "softmax", "log_softmax", "logsumexp"
_OFFERED = {name: getattr(al, name) for name in al.__all__ if name in vars(al)}
_OFFERED |= {name: getattr(anp, name) for name in anp.__all__ if name in vars(anp)}
_OFFERED |= {name: getattr(activations, name) for name in _ACTIVATIONS}
_OFFERED |= {"sigmoid": elementary.sigmoid, "ln": anp.log, "π": math.pi}
KNOWN = {*_MODULES, *_OFFERED, *dir(builtins), "diagnose"} - {"__name__"}

_LIKE_AN_INPUT = re.compile(r"[^\W\d_](?:_?\d+|_\w)?|alpha|beta|gamma|theta|phi|mu|sigma")
_COUNTERS = re.compile("[i-n]")  # As in mathematics, these are whole numbers.
_COUNTING = re.compile(r"(?:range|ones|zeros|eye|reshape)\([^)]*|\w\[[^]]*")
_MAKING_TENSORS = {"Variable", "constant", "GradientTape", "grad", "value_and_grad", "nn"}
_VALUES = 2.0, 3.0, 0.5, 1.5, 4.0, 0.25


def scope_for(source: str, tree: ast.Module, dtype: str, notes: list[str]) -> dict[str, Any]:
    """The globals to run `tree` in. If it is plain mathematics, its numbers become Variables."""
    nodes = list(ast.walk(tree))
    used = {x.id for x in nodes if isinstance(x, ast.Name)}
    scope = {"__name__": "__main__"} | {name: _offered(name) for name in used & KNOWN}

    table = symtable.symtable(source, "<string>", "exec")
    taken = {x.get_name() for x in table.get_symbols() if x.is_local()} | KNOWN
    taken |= {ast.unparse(x.func) for x in nodes if isinstance(x, ast.Call)}
    free = filter(_LIKE_AN_INPUT.fullmatch, sorted(_globals_in(table) - taken))
    if values := dict(zip(free, itertools.cycle(_VALUES))):
        scope |= {name: al.Variable(value, dtype, name) for name, value in values.items()}
        chosen = ", ".join(f"`{name} = {value:g}`" for name, value in values.items())
        notes.append(f"Taking {chosen}. For other values, write such lines above your code.")

    attributes = {x.attr for x in nodes if isinstance(x, ast.Attribute)}
    if _MAKING_TENSORS.isdisjoint(used | attributes):
        scope["__input__"] = lambda value, name: al.Variable(value, dtype, name)
        _mark_inputs(tree)
    return scope


def _offered(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(_MODULES[name])
    if name in ("sum", "max", "min"):
        return functools.partial(_over_all_elements, name)
    if name == "diagnose":
        return al.diagnose
    return getattr(builtins, name, _OFFERED.get(name))


def _over_all_elements(name: str, *args: Any, **options: Any) -> Any:
    """`sum(x)` of one tensor is one op, and not a loop of Python's over its rows."""
    is_one_tensor = len(args) == 1 and isinstance(args[0], al.Tensor | al.Variable)
    return getattr(anp if is_one_tensor else builtins, name)(*args, **options)


def _globals_in(table: symtable.SymbolTable) -> set[str]:
    own = {x.get_name() for x in table.get_symbols() if x.is_global()}
    return own.union(*map(_globals_in, table.get_children()))


def _mark_inputs(tree: ast.Module) -> None:
    """`x = 3`, `x, y = 2, 3` and the call `f(3)` of a `def f(x)` say what to differentiate for."""
    counts = set(re.findall(r"\w+", " ".join(_COUNTING.findall(ast.unparse(tree)))))
    functions = {x.name: x.args.args for x in tree.body if isinstance(x, ast.FunctionDef)}

    def marked(name: str, value: ast.expr) -> ast.expr:
        if name in counts or not _is_an_input(name, value):
            return value
        call = ast.Call(ast.Name("__input__", ast.Load()), [value, ast.Constant(name)], [])
        return ast.fix_missing_locations(ast.copy_location(call, value))

    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                values[: len(names)] = map(marked, map(ast.unparse, names), values)
            case ast.Assign([ast.Name(name)], value):
                statement.value = marked(name, value)
    for node in ast.walk(tree.body[-1]) if tree.body else ():
        if isinstance(node, ast.Call) and (names := functions.get(ast.unparse(node.func))):
            node.args[: len(names)] = map(marked, [x.arg for x in names], node.args)


def _is_an_input(name: str, value: ast.expr) -> bool:
    match value:
        case ast.Constant(int()):  # Not `steps = 3`.
            return bool(_LIKE_AN_INPUT.fullmatch(name)) and not _COUNTERS.fullmatch(name.lower())
        case ast.Constant(float()):
            return True
        case ast.UnaryOp(ast.USub(), number):
            return _is_an_input(name, number)
        case ast.List(items) if items and all(_is_an_input("x", item) for item in items):
            return "." in ast.unparse(value) or _is_an_input(name, ast.Constant(1))
        case ast.Call(function, [items], []) if ast.unparse(function).endswith("array"):
            return _is_an_input(name, items)
    return False

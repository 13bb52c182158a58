"""Turns the plain numbers of typed code into Variables, and says what their dtype did to them."""

import ast
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

import autograd_lab as al
from autograd_lab.engine import LEVEL, TensorLike
from autograd_lab.engine.tensor import Level

LIKE_AN_INPUT = re.compile(r"[^\W\d_](?:_?\d+|_\w)?|alpha|beta|gamma|theta|phi|mu|sigma")
_COUNTERS = re.compile("[i-n]")  # As in mathematics, these are whole numbers.
_TAKING_COUNTS = {"range", "arange", "ones", "zeros", "eye", "reshape", "rand", "randn"}
_COUNT_OPTIONS = {"axis", "shape", "size", "num"}
_MAKING_TENSORS = {"Variable", "constant", "GradientTape", "grad", "value_and_grad"}


class Variable(al.Variable):
    """One that was typed as a number, so `w -= x` is `w = w - x`. The lab's own refuse that."""

    def _use_the_plain_operator(self, other: object) -> Any:
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = _use_the_plain_operator
    __ipow__ = __imatmul__ = __ifloordiv__ = __imod__ = _use_the_plain_operator


class Inputs:
    """The syntax says where an input may stand, and the value there says whether it is one."""

    def __init__(self, dtype: str, scope: dict[str, Any]) -> None:
        self.dtype, self.scope = dtype, scope
        self.counts, self.indices = set[str](), set[str]()
        self.rounded: dict[str, str] = {}  # By name, a phrase on what became of the value.
        self.is_any_spoiled = False

    def mark(self, tree: ast.Module) -> None:
        """Those that top-level statements assign, or pass to a function of the user's."""
        if makes_tensors(tree):
            return
        self.scope["__input__"] = self._input
        for node in ast.walk(tree):
            self.counts.update(_names_in(*_counts_of(node)))
            self.indices.update(_names_in(node.slice) if isinstance(node, ast.Subscript) else ())
        body, functions = list[ast.stmt](), dict[str, list[ast.arg]]()
        for statement in tree.body:
            body.append(statement)
            match statement:
                case ast.FunctionDef(name, args) | ast.Assign([ast.Name(name)], ast.Lambda(args)):
                    functions[name] = args.args
                case ast.Expr(value):
                    _mark_arguments(value, functions)
                case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                    _mark_arguments(value, functions)
                    if statement is not tree.body[-1]:  # That one is the result.
                        body += _assigned_again(statement, value)
        tree.body = body

    def _input(self, value: Any, name: str, read: tuple[str, ...], dtype: str) -> Any:
        is_computed = any(isinstance(self.scope.get(x), TensorLike) for x in read)
        if is_computed or (typed := as_numbers(value)) is None:
            return value
        if typed.dtype.kind != "f" and (typed.dtype.kind == "b" or self._is_count(name, value)):
            return value
        if typed.dtype.name in ("float16", "float32"):
            dtype = typed.dtype.name
        typed, dtype = typed.astype("float64"), dtype or self.dtype
        self.note_rounding(name, typed, dtype)
        return Variable(typed, dtype, name)

    def _is_count(self, name: str, whole: Any) -> bool:
        if np.ndim(whole):
            return isinstance(whole, tuple) or name in self.indices
        is_named_so = not LIKE_AN_INPUT.fullmatch(name) or _COUNTERS.fullmatch(name.lower())
        return bool(is_named_so) or name in self.counts

    def note_rounding(self, name: str, typed: np.ndarray, dtype: str) -> None:
        """`diagnose` starts from what is stored, so it cannot see this rounding."""
        typed = typed.astype("float64").ravel()
        with LEVEL.using(Level()):  # No trace may hear of this cast.
            stored = np.asarray(al.constant(typed, dtype).array, "float64")
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(abs(stored / typed - 1), posinf=1)
        # Not float32's everyday rounding, but still its 1 for 1.00000001.
        errors[(errors < 1e-6) & ((stored != stored.round()) | (abs(stored) > 1e9))] = 0
        if errors.any():
            worst = errors.argmax()
            digits = 5 if errors[worst] > 1e-4 else 10
            self.rounded[name] = (
                f"{typed[worst]:.10g} in `{name}` becomes {stored[worst]:.{digits}g} in {dtype}"
            )
            # Not for a stray element, such as the 2e-16 that `arange` gives for 0.
            self.is_any_spoiled |= bool(np.mean(errors > 0.01) >= 0.1)


def makes_tensors(tree: ast.Module) -> bool:
    """Then it is a program, whose numbers and dtypes mean what they do in a notebook."""
    return any(map(_names_a_maker, ast.walk(tree)))


def _names_a_maker(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(ast.Name("nn") | ast.Attribute(attr="nn"), name):
            return name[0].isupper()  # A layer, and not `nn.softmax`.
        case ast.Name(name) | ast.Attribute(attr=name):
            return name in _MAKING_TENSORS
    return False


def _counts_of(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), args) if name in _TAKING_COUNTS:
            return args
        case ast.keyword(name, count) if name in _COUNT_OPTIONS:
            return [count]
        case (
            ast.Subscript(slice=count)
            | ast.BinOp(ast.List(), ast.Mult(), count)
            | ast.BinOp(count, ast.Mult(), ast.List())
        ):
            return [count]
    return []


def _names_in(*nodes: ast.AST) -> Iterator[str]:
    """Those of `i + 1` and `(n, m)`, but not of `len(w)`, `w.shape` or `w > 0`."""
    for node in nodes:
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.BinOp | ast.UnaryOp | ast.Tuple | ast.Slice):
            yield from _names_in(*ast.iter_child_nodes(node))


def as_numbers(value: object) -> np.ndarray | None:
    try:
        return np.asarray(value) if _is_numbers(value) else None
    except ValueError:  # Rows of different lengths.
        return None


def _is_numbers(value: object) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_numbers, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "fiu"
    return isinstance(value, int | float)


def _marked(value: ast.expr, name: str, written: ast.expr) -> ast.expr:
    read = tuple(x.id for x in ast.walk(written) if isinstance(x, ast.Name))
    dtype = "float64" if "float64" in ast.unparse(written) else ""  # Else it is NumPy's default.
    details: tuple[Any, ...] = name, read, dtype
    call = ast.Call(ast.Name("__input__", ast.Load()), [value, *map(ast.Constant, details)], [])
    return ast.fix_missing_locations(ast.copy_location(call, written))


def _assigned_again(statement: ast.Assign | ast.AnnAssign, value: ast.expr) -> Iterator[ast.stmt]:
    """Afterwards, so that `x, y = 2, 3` and `x = y = 3` need no rules of their own."""
    for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
        for name in _names_in(target):
            marked = _marked(ast.Name(name, ast.Load()), name, value)
            again = ast.Assign([ast.Name(name, ast.Store())], marked)
            yield ast.fix_missing_locations(ast.copy_location(again, statement))


def _mark_arguments(value: ast.expr, functions: dict[str, list[ast.arg]]) -> None:
    for call in [x for x in ast.walk(value) if isinstance(x, ast.Call)]:
        if parameters := functions.get(ast.unparse(call.func)):
            for i, (parameter, given) in enumerate(zip(parameters, call.args, strict=False)):
                if isinstance(given, ast.Starred):
                    break
                call.args[i] = _marked(given, parameter.arg, given)
            for option in call.keywords:
                if option.arg:
                    option.value = _marked(option.value, option.arg, option.value)

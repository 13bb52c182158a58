"""Reads the user's source around an op: its expression, its name, its operands and its loops."""

from __future__ import annotations

import ast
import itertools
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from autograd_lab.analysis.source import SourceFile, Sources, Spanning, called_name
from autograd_lab.base.location import Location
from autograd_lab.program.sites import Site

SHORT = 22
"""Above this many characters a label leaves out its inner expressions."""

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.MatMult: "matmul",
    ast.Mod: "remainder",
    ast.FloorDiv: "floor_divide",
    ast.USub: "negative",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_Repeating = ast.For | ast.While | _Comprehension
_MODULE = re.compile(r"(?<![\w.])(?:autograd_lab|al|anp|np|numpy|nn)\.")


@dataclass(frozen=True, eq=False)
class Loop:
    header: str


class OperandText(NamedTuple):
    kind: Literal["name", "number", "other"]  # A name is such as `w` or `self.w`.
    text: str


@dataclass(frozen=True, eq=False)
class Expression:
    """For `h = anp.tanh(a)`: the text `anp.tanh(a)`, short `tanh(a)`, target `h`, operand `a`."""

    location: Location
    text: str
    short: str = ""  # Empty where the source is not known.
    op: str | None = None  # The op that the text spells out.
    operands: tuple[OperandText, ...] = ()
    target: str | None = None
    loops: tuple[Loop, ...] = ()  # Outermost first.
    column: int = 0  # In characters, after the line's indentation.
    is_printed: bool = False  # It lies in the arguments of `print`, or in an f-string.
    is_operand: bool = False  # Of an operator.


class Reader:
    """Finds each site's Expression, reading each instruction of a loop only once."""

    def __init__(self) -> None:
        self._expressions: dict[Location, Expression] = {}
        self._sources = Sources()
        self._loops: dict[ast.AST, Loop] = {}

    def __call__(self, site: Site) -> Expression:
        if site.location not in self._expressions:
            self._expressions[site.location] = self._read(site.location)
        return self._expressions[site.location]

    def _read(self, location: Location) -> Expression:
        file = self._sources[location.filename]
        if (node := file.at(location)) is None:
            return Expression(location, location.line)
        loops = tuple(
            self._loops.setdefault(loop, Loop(_header(file, loop)))
            for loop in _loops_around(file, node, location.function)
        )
        if isinstance(node, ast.For):
            return Expression(location, location.line, loops=loops)
        op, operands = _taken_apart(node)
        before = file.lines[node.lineno - 1][: node.col_offset].decode(errors="replace")
        return Expression(
            location,
            text=_text(file, node),
            short=_short(file, node),
            op=op,
            operands=tuple(_operand(file, x) for x in operands),
            target=_target(file, node),
            loops=loops,
            column=len(before.lstrip()),
            is_printed=any(map(_prints, file.around(file.parents[node]))),
            is_operand=isinstance(file.parents[node], ast.BinOp | ast.UnaryOp),
        )


def _prints(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr) or called_name(node) in ("print", "display")


def _operand(file: SourceFile, node: ast.expr) -> OperandText:
    if _is_name(node):
        return OperandText("name", _text(file, node))
    is_number = not any(isinstance(x, ast.Name | ast.List | ast.Tuple) for x in ast.walk(node))
    return OperandText("number" if is_number else "other", _short(file, node))


def _text(file: SourceFile, node: Spanning) -> str:
    """On one line. Unlike `ast.unparse`, it keeps the user's spelling of each number."""
    lines = file.lines[node.lineno - 1 : node.end_lineno]
    lines[-1] = lines[-1][: node.end_col_offset]
    lines[0] = lines[0][node.col_offset :]
    text = " ".join(line.decode(errors="replace").strip() for line in lines)
    if len(lines) > 1:
        text = re.sub(r"(?<=[(\[]) |,? (?=[)\]])| (?=\.[A-Za-z_])", "", text)
    return text


def _short(file: SourceFile, node: Spanning) -> str:
    text = _text(file, node)
    parts = _taken_apart(node)[1] + [word.value for word in getattr(node, "keywords", [])]
    inner = [_text(file, x) for x in parts if not isinstance(x, ast.Name | ast.Constant)]
    for part in sorted(inner, key=len, reverse=True):
        if len(_MODULE.sub("", text)) > SHORT:
            text = text.replace(part, "…", 1)
    if isinstance(node, ast.AugAssign):  # `y += x` is labelled `y = y + x`.
        target, _, value = text.partition("=")
        simple = isinstance(node.value, ast.Call | ast.Constant) or _is_name(node.value)
        text = f"{target} {value.strip()}" if simple else f"{target} ({value.strip()})"
    return _MODULE.sub("", text)


def _target(file: SourceFile, node: Spanning) -> str | None:
    parent = node if isinstance(node, ast.AugAssign) else file.parents[node]
    if isinstance(parent, ast.Assign):
        target = parent.targets[0]
    elif isinstance(parent, ast.AnnAssign | ast.NamedExpr) or (
        isinstance(parent, ast.AugAssign) and parent is node
    ):
        target = parent.target
    else:
        return None
    return _text(file, target) if _is_name(target) else None


def _loops_around(file: SourceFile, node: ast.AST, function: str) -> list[_Repeating]:
    """Outermost first."""
    found: list[_Repeating] = [node] if isinstance(node, ast.For) else []
    for child, parent in itertools.pairwise(file.around(node)):
        if isinstance(parent, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            break
        if isinstance(parent, _Repeating) and child is not getattr(parent, "iter", None):
            found.append(parent)
        if isinstance(parent, _Comprehension) and function.endswith(("comp>", "expr>")):
            break  # It has a frame of its own, and the loops around it are its caller's.
    return found[::-1]


def _header(file: SourceFile, loop: _Repeating) -> str:
    if isinstance(loop, ast.While):
        return f"while {_text(file, loop.test)}"
    head = loop if isinstance(loop, ast.For) else loop.generators[0]
    return f"for {_text(file, head.target)} in {_text(file, head.iter)}"


def _taken_apart(node: ast.AST) -> tuple[str | None, list[ast.expr]]:
    """The op that an expression spells out, and its operands."""
    if isinstance(node, ast.BinOp):
        return _OPERATORS.get(type(node.op)), [node.left, node.right]
    if isinstance(node, ast.AugAssign):
        return _OPERATORS.get(type(node.op)), [node.target, node.value]
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        return _OPERATORS.get(type(node.ops[0])), [node.left, *node.comparators]
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS.get(type(node.op)), [node.operand]
    if isinstance(node, ast.Subscript):
        return "getitem", [node.value]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        owner = node.func.value
        is_module = isinstance(owner, ast.Name) and _MODULE.match(f"{owner.id}.")
        return node.func.attr, [*([] if is_module else [owner]), *node.args]
    if isinstance(node, ast.Call):
        return getattr(node.func, "id", None), list(node.args)
    return None, []


def _is_name(node: ast.AST) -> bool:
    """True for `w`, `self.w`, `params["w"]` and `xs[i]`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, ast.Name)

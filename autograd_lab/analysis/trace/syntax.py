"""Reads the user's source around an op: its expression, its name, its operands and its loops."""

from __future__ import annotations

import ast
import functools
import linecache
import re
import warnings
from dataclasses import dataclass
from typing import Literal, NamedTuple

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
_Spanning = ast.expr | ast.AugAssign | ast.For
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
        self._files: dict[str, _File] = {}

    def __call__(self, site: Site) -> Expression:
        location = site.location
        if location not in self._expressions:
            if location.filename not in self._files:
                source = "".join(linecache.getlines(location.filename))
                self._files[location.filename] = _parsed(source)
            self._expressions[location] = self._files[location.filename].expression(location)
        return self._expressions[location]


class _File:
    def __init__(self, source: str) -> None:
        self.lines = source.encode(errors="replace").split(b"\n")  # Columns count UTF-8 bytes.
        self.parents: dict[ast.AST, ast.AST] = {}
        self.ending_at: dict[tuple[int | None, int | None], list[_Spanning]] = {}
        self.loops: dict[ast.AST, Loop] = {}
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):  # The file has changed since it ran.
            return
        for node in ast.walk(tree):
            self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, _Spanning):
                self.ending_at.setdefault((node.end_lineno, node.end_col_offset), []).append(node)

    def expression(self, location: Location) -> Expression:
        first, last, start, end = location.span or (None,) * 4
        candidates = self.ending_at.get((last, end), [])
        found = [node for node in candidates if (node.lineno, node.col_offset) == (first, start)]
        # A method call that is chained over several lines starts at the method's name.
        calls: list[_Spanning] = [node for node in candidates if isinstance(node, ast.Call)]
        found = found or calls
        if not found:
            return Expression(location, location.line)
        node = found[-1]
        loops = self._loops(node, location.function)
        if isinstance(node, ast.For):
            return Expression(location, location.line, loops=loops)
        op, operands = _taken_apart(node)
        names = tuple(map(self._operand, operands))
        text, short, target = self._text(node), self._short(node), self._target(node)
        before = self.lines[node.lineno - 1][: node.col_offset].decode(errors="replace")
        uses = self._is_printed(node), isinstance(self.parents[node], ast.BinOp | ast.UnaryOp)
        column = len(before.lstrip())
        return Expression(location, text, short, op, names, target, loops, column, *uses)

    def _is_printed(self, node: ast.AST) -> bool:
        while not isinstance(node, ast.stmt):
            node = self.parents[node]
            if isinstance(node, ast.JoinedStr) or _taken_apart(node)[0] in ("print", "display"):
                return True
        return False

    def _operand(self, node: ast.expr) -> OperandText:
        if _is_name(node):
            return OperandText("name", self._text(node))
        is_number = not any(isinstance(x, ast.Name | ast.List | ast.Tuple) for x in ast.walk(node))
        return OperandText("number" if is_number else "other", self._short(node))

    def _text(self, node: _Spanning) -> str:
        lines = self.lines[node.lineno - 1 : node.end_lineno]
        lines[-1] = lines[-1][: node.end_col_offset]
        lines[0] = lines[0][node.col_offset :]
        text = " ".join(line.decode(errors="replace").strip() for line in lines)
        if len(lines) > 1:
            text = re.sub(r"(?<=[(\[]) |,? (?=[)\]])| (?=\.[A-Za-z_])", "", text)
        return text

    def _short(self, node: _Spanning) -> str:
        text = self._text(node)
        parts = _taken_apart(node)[1] + [word.value for word in getattr(node, "keywords", [])]
        inner = [
            self._text(part) for part in parts if not isinstance(part, ast.Name | ast.Constant)
        ]
        for part in sorted(inner, key=len, reverse=True):
            if len(_MODULE.sub("", text)) > SHORT:
                text = text.replace(part, "…", 1)
        if isinstance(node, ast.AugAssign):  # `y += x` is labelled `y = y + x`.
            target, _, value = text.partition("=")
            simple = isinstance(node.value, ast.Call | ast.Constant) or _is_name(node.value)
            text = f"{target} {value.strip()}" if simple else f"{target} ({value.strip()})"
        return _MODULE.sub("", text)

    def _target(self, node: _Spanning) -> str | None:
        parent = node if isinstance(node, ast.AugAssign) else self.parents[node]
        if isinstance(parent, ast.Assign):
            target = parent.targets[0]
        elif isinstance(parent, ast.AnnAssign | ast.NamedExpr) or (
            isinstance(parent, ast.AugAssign) and parent is node
        ):
            target = parent.target
        else:
            return None
        return self._text(target) if _is_name(target) else None

    def _loops(self, node: ast.AST, function: str) -> tuple[Loop, ...]:
        found: list[_Repeating] = [node] if isinstance(node, ast.For) else []
        while (parent := self.parents.get(node)) is not None:
            if isinstance(parent, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                break
            if isinstance(parent, _Repeating) and node is not getattr(parent, "iter", None):
                found.append(parent)
            if isinstance(parent, _Comprehension) and function.endswith(("comp>", "expr>")):
                break  # It has a frame of its own, and the loops around it are its caller's.
            node = parent
        return tuple(self._loop(loop) for loop in reversed(found))

    def _loop(self, node: _Repeating) -> Loop:
        if node not in self.loops:
            if isinstance(node, ast.While):
                header = f"while {self._text(node.test)}"
            else:
                head = node if isinstance(node, ast.For) else node.generators[0]
                header = f"for {self._text(head.target)} in {self._text(head.iter)}"
            self.loops[node] = Loop(header)
        return self.loops[node]


_parsed = functools.lru_cache(maxsize=16)(_File)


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

"""The user's source as a syntax tree, in which to find the expression behind an op."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator

from autograd_lab.base.location import Location

Spanning = ast.expr | ast.AugAssign | ast.For
"""What an instruction that runs an op can span."""


class SourceFile:
    def __init__(self, source: str) -> None:
        self.lines = source.encode(errors="replace").split(b"\n")  # Columns count UTF-8 bytes.
        self.parents: dict[ast.AST, ast.AST] = {}
        self._ending_at: dict[tuple[int | None, int | None], list[Spanning]] = {}
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):  # The file has changed since it ran.
            return
        for node in ast.walk(tree):
            self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, Spanning):
                self._ending_at.setdefault((node.end_lineno, node.end_col_offset), []).append(node)

    def at(self, location: Location) -> Spanning | None:
        first, last, start, end = location.span or (None,) * 4
        candidates = self._ending_at.get((last, end), [])
        found = [node for node in candidates if (node.lineno, node.col_offset) == (first, start)]
        # A method call that is chained over several lines starts at the method's name.
        calls: list[Spanning] = [node for node in candidates if isinstance(node, ast.Call)]
        found = found or [node for node in calls if node.lineno <= (first or 0)][-1:]
        return found[-1] if found else None

    def on_line(self, lineno: int) -> Iterator[ast.AST]:
        return (node for node in self.parents if getattr(node, "lineno", None) == lineno)

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """`node`, its parent, and so on."""
        yield node
        while node in self.parents:
            yield (node := self.parents[node])

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(x for x in self.around(node) if isinstance(x, ast.stmt))

    def asks_for_dtype(self, name: ast.expr) -> bool:
        """Whether the function around `name` says `name.dtype`, and so would follow a change."""
        around = list(self.around(name))
        function = next((x for x in around if isinstance(x, ast.FunctionDef)), around[-1])
        attributes = [x for x in ast.walk(function) if isinstance(x, ast.Attribute)]
        return f"{ast.unparse(name)}.dtype" in map(ast.unparse, attributes)

    def text(self, node: ast.expr) -> str:
        """As it was typed, but on one line."""
        if node.lineno != node.end_lineno:
            return ast.unparse(node)
        return self.lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode()


class Sources(dict[str, SourceFile]):
    """By file name. A notebook's cell counts as a file."""

    def __missing__(self, filename: str) -> SourceFile:
        found = self[filename] = _parsed("".join(linecache.getlines(filename)))
        return found

    def at(self, location: Location | None) -> Spanning | None:
        return None if location is None else self[location.filename].at(location)


_parsed = functools.lru_cache(maxsize=8)(SourceFile)


def operands_of(node: ast.AST | None) -> list[ast.expr]:
    """The parts of an expression that may be tensors: for `a.dot([b, c])`, they are a, b and c."""
    match node:
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
            return [left, right]
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.UnaryOp(_, value) | ast.Subscript(value) | ast.Attribute(value):
            return [value]
        case ast.Call(function, args, keywords):
            parts = [function.value] if isinstance(function, ast.Attribute) else []
            for part in [*args, *[keyword.value for keyword in keywords]]:
                parts += part.elts if isinstance(part, ast.List | ast.Tuple) else [part]
            return parts
    return []


def is_builtin_sum(node: ast.AST | None) -> bool:
    """Whether it reads `sum(terms)`."""
    match node:
        case ast.Call(ast.Name("sum"), [terms], []):
            return not isinstance(terms, ast.Starred)
    return False


def called_name(node: ast.AST | None) -> str:
    """Gives "Dense" for `nn.Dense(3)` and for `Dense(3)`, and "" for what is no call."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name
    return ""


def is_cast(node: ast.AST | None) -> bool:
    return called_name(node) in ("astype", "cast")

"""The statements of a notebook's cells, with the comments that belong to them."""

import ast
import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from IPython.core.inputtransformer2 import TransformerManager

from autograd_lab.course.own.parts import HEADING

# What these run stays defined in the notebook. What `timeit` runs does not.
_DEFINING_MAGICS = {"time", "capture", "prun", "autograd_trace"}


class Statement(NamedTuple):
    """One that is not inside another."""

    node: ast.stmt
    text: str  # With its comments.


def statements(cell: str) -> Iterator[Statement]:
    """A cell with a syntax error has none."""
    try:
        body = ast.parse(cell).body
    except SyntaxError:
        return
    lines = cell.split("\n")
    comments = [(run, _owner(run, body, lines)) for run in _comments(body, lines)]
    for node in body:
        runs = [_lines_of(node), *(run for run, owner in comments if owner is node)]
        numbers = {n for run in runs for n in run}
        # One blank line stands for all that lies between two runs.
        kept = [n for n in range(min(numbers), max(numbers) + 1) if {n, n - 1} & numbers]
        yield Statement(node, "\n".join(lines[n] if n in numbers else "" for n in kept).strip())


def statements_run(cell: str) -> Iterator[Statement]:
    """The same, but in place of a magic such as `%%time`, the statements that it runs."""
    for statement in statements(cell):
        if code := _code_under_a_magic(statement.node):
            yield from statements_run(TransformerManager().transform_cell(code))
        else:
            yield statement


def _code_under_a_magic(node: ast.stmt) -> str:
    """IPython has turned the magic into a call, whose last argument is the code."""
    match node:
        case ast.Expr(
            ast.Call(
                ast.Attribute(attr="run_cell_magic" | "run_line_magic"),
                [ast.Constant(magic), *_, ast.Constant(str(code))],
            )
        ) if magic in _DEFINING_MAGICS:
            return code
    return ""


def _lines_of(node: ast.stmt) -> range:
    first = min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
    return range(first - 1, node.end_lineno or first)


def _comments(body: Sequence[ast.stmt], lines: Sequence[str]) -> Iterator[list[int]]:
    """The runs of comment lines between the statements, each of one indentation."""
    inside = {n for node in body for n in _lines_of(node)}

    def indentation(n: int) -> int:
        # A heading that was pasted from the file would begin a new part there.
        return -1 if n in inside or HEADING.match(lines[n]) else lines[n].find("#")

    runs = itertools.groupby(range(len(lines)), indentation)
    return (list(run) for column, run in runs if column >= 0)


def _owner(comment: list[int], body: Sequence[ast.stmt], lines: Sequence[str]) -> ast.stmt | None:
    """The statement with which a comment is saved, or left out."""
    above = [x for x in body if x.lineno <= comment[0]]
    if above and lines[comment[0]][0].isspace():
        return above[-1]
    # An import such as NumPy's is not saved, and a comment above one is seldom about it.
    others = [x for x in body if not isinstance(x, ast.Import | ast.ImportFrom)]
    right_below = [x for x in others if _lines_of(x).start == comment[-1] + 1]
    definitions = [x for x in body if isinstance(x, ast.FunctionDef | ast.ClassDef)]
    holders: Sequence[ast.stmt] = definitions or [x for x in others if names_bound_by(x)] or body
    later = [x for x in holders if x not in above]
    return next(iter([*right_below, *later, *holders[-1:]]), None)


def names_bound_by(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            return [x.asname or x.name for x in aliases]
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            names = [x for target in targets for x in ast.walk(target) if isinstance(x, ast.Name)]
            return [x.id for x in names if isinstance(x.ctx, ast.Store)]
    return []


def text_of(statement: ast.stmt, lines: Sequence[str]) -> str:
    """Without the comments around it. It may be a method."""
    return textwrap.dedent("".join(lines[n] for n in _lines_of(statement))).strip()

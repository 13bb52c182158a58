"""Code that runs as a notebook's cell does: its last expression is its value."""

import ast
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, Self

from autograd_lab.analysis.trace.target import CellEnd
from autograd_lab.engine import Tensor


class Cell(NamedTuple):
    """The statements, then a last expression, or the name that the last statement assigns."""

    body: CodeType
    last: CodeType | None
    assigned: str
    last_names: set[str]

    @classmethod
    def of(cls, tree: ast.Module, filename: str, compile: Callable[..., CodeType]) -> Self:
        final = tree.body[-1] if tree.body else None
        last, assigned = None, ""
        names = {x.id for x in ast.walk(final) if isinstance(x, ast.Name)} if final else set()
        if isinstance(final, ast.Expr):
            last = compile(ast.Expression(final.value), filename, "eval")
            tree = ast.Module(tree.body[:-1], [])
        elif isinstance(final, ast.Assign) and isinstance(final.targets[0], ast.Name):
            assigned = final.targets[0].id
        return cls(compile(tree, filename, "exec"), last, assigned, names)

    def run(self, names: dict[str, Any]) -> CellEnd:
        __tracebackhide__ = True
        exec(self.body, names)
        value = eval(self.last, names) if self.last else names.get(self.assigned)
        known = {name: names.get(name) for name in (*self.body.co_names, *sorted(self.last_names))}
        tensors = {name: x for name, x in known.items() if isinstance(x, Tensor)}
        return CellEnd(value, tensors, self.last_names)

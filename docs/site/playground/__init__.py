"""The Python side of the front page: from typed text to a tape, a diagnosis or a message."""

import ast
import contextlib
import io
import itertools
import json
import linecache
import sys
import warnings
from pathlib import Path
from typing import Any

import autograd_lab as al
from autograd_lab.analysis.trace.cell import Cell
from autograd_lab.engine import TensorLike
from playground import mistakes, names, typing_habits

Answer = dict[str, Any]

_MOST_PRINTED = 20_000
_runs = itertools.count()


class _Printed(io.StringIO):
    """An endless loop that prints must not fill the memory."""

    def write(self, text: str) -> int:
        room = _MOST_PRINTED - self.tell()
        if room >= 0:
            super().write(text if len(text) <= room else f"{text[:room]}\n… and more")
        return len(text)


def answer(typed: str, mode: str, dtype: str) -> str:
    """JSON with `notes` and `printed`, and a `tape`, a `report` or a `mistake`."""
    filename, notes, printed = f"<typed {next(_runs)}>", list[str](), _Printed()
    scope: dict[str, Any] = {}
    with (
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
        warnings.catch_warnings(record=True) as warned,
    ):
        try:
            source = typing_habits.as_python(typed, notes)
            # The lab finds names and expressions by reading the source from here.
            linecache.cache[filename] = len(source), None, source.splitlines(True), filename
            tree = ast.parse(source, filename)
            scope = names.scope_for(source, tree, dtype, notes)
            found = _run(tree, filename, scope, mode)
        except BaseException as error:  # `exit()` too.
            found = {"mistake": mistakes.explained(error, filename, typed, scope)}
    if "autograd_lab.precision" in sys.modules:  # Or one run's policy would hold for the next.
        al.precision.set_global_policy(None)
    if "mistake" not in found:
        notes += dict.fromkeys(str(warning.message) for warning in warned)
    return json.dumps(found | {"notes": notes, "printed": printed.getvalue()})


def _run(tree: ast.Module, filename: str, scope: dict[str, Any], mode: str) -> Answer:
    if not tree.body:
        raise mistakes.NothingToShow(
            "Type a formula, such as `x * y + sin(x)`, or pick an example."
        )
    cell = Cell.of(tree, filename, compile)
    called = {ast.unparse(x.func) for x in ast.walk(tree) if isinstance(x, ast.Call)}
    if called & {"diagnose", "al.diagnose", "al.trace"}:
        return _own_picture(cell, scope)
    return _diagnosis(cell, scope) if mode == "diagnosis" else _tape(cell, scope)


def _own_picture(cell: Cell, scope: dict[str, Any]) -> Answer:
    """For code that itself asks for a trace or a diagnosis."""
    from autograd_lab.views.report import Report

    value = cell.run(scope).value
    for candidate in value, *reversed(scope.values()):
        if isinstance(candidate, Report):
            return {"report": candidate.to_html()}
        if isinstance(candidate, al.Trace):
            return {"tape": candidate.to_html()}
    return {}


def _tape(cell: Cell, scope: dict[str, Any]) -> Answer:
    with al.trace() as trace:
        trace._cell_end = end = cell.run(scope)
    if not trace.nodes:
        raise mistakes.no_ops(end.value, scope)
    if not cell.assigned and end.value is not None and not isinstance(end.value, TensorLike):
        print(end.value)
    trace._looks = {"step": "trouble"}  # With no trouble, that is the end.
    return {"tape": trace.to_html()}


def _diagnosis(cell: Cell, scope: dict[str, Any]) -> Answer:
    def loss() -> TensorLike:
        end = cell.run(scope)
        for candidate in end.value, scope.get("loss"), *reversed(end.tensors.values()):
            if isinstance(candidate, TensorLike):
                return candidate
        raise mistakes.no_ops(end.value, scope)

    return {"report": al.diagnose(loss).to_html()}


def try_examples() -> None:
    """The build calls this, so it fails if an example does."""
    import tomllib

    listed = tomllib.loads(Path(__file__).with_name("examples.toml").read_text("utf-8"))
    for example in listed["example"]:
        found = json.loads(answer(example["code"], example["mode"], example["dtype"]))
        if "mistake" in found:
            raise RuntimeError(f"The example {example['title']!r} fails: {found['mistake']}")

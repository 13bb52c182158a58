"""The Python side of the front page: from typed text to a tape, a diagnosis or a message."""

import ast
import contextlib
import io
import itertools
import json
import linecache
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import autograd_lab as al
from autograd_lab.analysis.trace.cell import Cell
from autograd_lab.analysis.trace.target import CellEnd
from autograd_lab.engine import TensorLike
from playground import calls, mistakes, names, typing_habits
from playground.inputs import Inputs

Answer = dict[str, Any]

_MOST_PRINTED = 20_000
_PICTURES = {"Report": "report", "Trace": "tape"}  # By name: importing Report would slow the start.
_runs = itertools.count()


class _Printed(io.StringIO):
    """An endless loop that prints must not fill the memory."""

    def write(self, text: str) -> int:
        room = _MOST_PRINTED - self.tell()
        if room >= 0:
            super().write(text if len(text) <= room else f"{text[:room]}\n… and more")
        return len(text)


class _OwnPicture(Exception):
    """The code made a trace or a report itself, so that is shown."""


def answer(typed: str, mode: str, dtype: str) -> str:
    """JSON with `notes` and `printed`, and a `tape`, a `report`, a `mistake` or a `warning`."""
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
            inputs = Inputs(dtype, scope)
            inputs.mark(tree)
            calls.mark(tree, inputs)
            found = _picture(tree, filename, inputs, mode, notes)
        except BaseException as error:  # `exit()` too.
            found = {"mistake": mistakes.explained(error, filename, typed, scope)}
    if "autograd_lab.precision" in sys.modules:  # Or one run's policy would hold for the next.
        al.precision.set_global_policy(None)
    if "mistake" not in found:
        notes += dict.fromkeys(str(warning.message) for warning in warned)
    return json.dumps(found | {"notes": notes, "printed": printed.getvalue()})


def _picture(
    tree: ast.Module, filename: str, inputs: Inputs, mode: str, notes: list[str]
) -> Answer:
    if not tree.body:
        raise mistakes.NothingToShow(
            "Type a formula, such as `x * y + sin(x)`, or pick an example."
        )
    match tree.body[-1]:
        case ast.AugAssign(ast.Name(name)):  # It is the result, as a last `y = y + z` would be.
            tree.body += ast.parse(f"{name} = {name}").body
    cell, scope, printed = Cell.of(tree, filename, compile), inputs.scope, list[object]()

    @names.unseen
    def noticing_print(*values: object, **options: Any) -> None:
        printed.extend(x for x in values if type(x).__name__ in _PICTURES)
        print(*values, **options)

    def run() -> CellEnd:
        scope["print"] = noticing_print
        end = cell.run(scope)
        for value in end.value, *printed, *reversed(scope.values()):
            if type(value).__name__ in _PICTURES and hasattr(value, "to_html"):
                raise _OwnPicture(value)
        dtype = None if (result := _result(end, scope)) is None else result.spec.dtype
        is_asked_for = dtype and (dtype.name == inputs.dtype or dtype.name in ast.unparse(tree))
        if dtype and dtype.is_float and not is_asked_for:
            notes.append(
                f"The result is in {dtype.name}, not {inputs.dtype}. Inputs such as `x = 12.0` "
                "and calls such as `sqrt(2)` take the dtype that you chose, unless the code uses "
                "`Variable`, `constant`, a tape, `grad` or a layer. Other tensors keep their own."
            )
        return end

    try:
        if mode == "diagnosis":
            found = _diagnosis(run, inputs)
        else:
            found = _tape(run, scope, is_echoed=not cell.assigned)
    except _OwnPicture as own:
        (picture,) = own.args
        found = {_PICTURES[type(picture).__name__]: picture.to_html()}
    if inputs.rounded:
        said = f"Before any op runs, {'; '.join(inputs.rounded.values())}."
        if inputs.is_any_spoiled:
            advice = "Rescale it, or choose a wider dtype."
            title = "An input does not fit its dtype"
            found["warning"] = {"title": title, "message": f"{said} {advice}"}
        else:
            notes.append(f"{said} What follows starts from the rounded value.")
    return found


def _result(end: CellEnd, scope: dict[str, Any]) -> TensorLike | None:
    candidates = end.value, scope.get("loss"), *reversed([*end.tensors.values()])
    return next((x for x in candidates if isinstance(x, TensorLike)), None)


def _tape(run: Callable[[], CellEnd], scope: dict[str, Any], is_echoed: bool) -> Answer:
    with al.trace() as trace:
        trace._cell_end = end = run()
    if not trace.nodes:
        raise mistakes.no_ops(end.value, scope)
    if is_echoed and end.value is not None and not isinstance(end.value, TensorLike):
        print(end.value)
    trace._looks = {"step": "trouble"}  # With no trouble, that is the end.
    return {"tape": trace.to_html()}


def _diagnosis(run: Callable[[], CellEnd], inputs: Inputs) -> Answer:
    def loss() -> TensorLike:
        end = run()
        if (result := _result(end, inputs.scope)) is None:
            raise mistakes.no_ops(end.value, inputs.scope)
        return result

    report = al.diagnose(loss)
    if inputs.is_any_spoiled and not report.findings:
        return {}  # "No problem found" would be about other numbers than those typed.
    # The button has no place for one.
    report.notes[:] = [x for x in report.notes if not x.startswith("Pass `optimizer=`")]
    return {"report": report.to_html()}


def try_examples() -> None:
    """The build calls this, so it fails if an example does."""
    import tomllib

    listed = tomllib.loads(Path(__file__).with_name("examples.toml").read_text("utf-8"))
    for example in listed["example"]:
        found = json.loads(answer(example["code"], example["mode"], example["dtype"]))
        if "mistake" in found:
            raise RuntimeError(f"The example {example['title']!r} fails: {found['mistake']}")

"""An edit of the user's own line: `.float()` on the way in, and one cast on the way out."""

from __future__ import annotations

import ast
import contextlib
import gc
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType

from autograd_lab.analysis.diagnosis.findings import Edit, Remedy, line_name, location_of
from autograd_lab.analysis.diagnosis.fixes.patches import Change, Editor, edits_for, end_of
from autograd_lab.analysis.diagnosis.fixes.pytorch.trials import Trials
from autograd_lab.analysis.source import SourceFile, Sources, called_name, operands_of
from autograd_lab.base.location import is_user_file
from autograd_lab.dtypes import DType
from autograd_lab.program.recording import RecordedNode

_NAMESPACES = ("torch", "F", "nn.functional", "torch.nn.functional", "torch.linalg")
_MOST_TRIALS = 8


def by_edit(trials: Trials, culprit: RecordedNode) -> Remedy | None:
    """float32 spreads by itself from one operand on. What has to be found is where it must end."""
    at, sources = location_of(culprit), trials.twin.step.witness.sources
    dtypes = [x.spec.dtype for x in culprit.owner.outputs + culprit.owner.inputs]
    narrow = next((x for x in dtypes if x.narrow), None)
    if at is None or narrow is None or not is_user_file(at.filename):
        return None
    editor, expression = Editor(sources, at.filename), sources.at(at)
    if not isinstance(expression, ast.expr) or not (widening := _widened(editor, expression)):
        return None
    for ending in _endings(editor, expression, narrow)[:_MOST_TRIALS]:
        edits = edits_for(sources, widening + ending)
        with _in_effect(sources, edits) as is_swapped:
            outcome = trials.run() if is_swapped else None
        if outcome and outcome.is_cured:
            line = line_name(at, at)
            trial = trials.trial(f"this edit, float32 for {line}", outcome)
            return Remedy(f"Compute {line} in float32.", trial, edits)
    return None


def _widened(editor: Editor, expression: ast.expr) -> list[Change]:
    match expression:
        case ast.Call(keywords=keywords) if dtypes := [x for x in keywords if x.arg == "dtype"]:
            return editor.replace(dtypes[0].value, "torch.float32")
        case ast.Call(ast.Attribute() as method, args) if _only_casts(method.attr, args):
            line, column = end_of(method)
            return editor.between((line, column - len(method.attr)), end_of(expression), "float()")
    parts = [x for x in operands_of(expression) if ast.unparse(x) not in (*_NAMESPACES, "self")]
    parts = [x for x in parts if not isinstance(x, ast.Constant | ast.UnaryOp) or _has_name(x)]
    is_product = isinstance(getattr(expression, "op", None), ast.MatMult)
    is_product |= called_name(expression) in ("matmul", "mm", "bmm", "einsum")
    return [x for part in parts[: None if is_product else 1] for x in editor.call(part, "float()")]


def _only_casts(method: str, args: list[ast.expr]) -> bool:
    """`x.to(y)` may change the device too."""
    names_a_dtype = len(args) == 1 and ast.unparse(args[0]).endswith((".dtype", "float16"))
    return method in ("half", "bfloat16", "type_as") or (method in ("to", "type") and names_a_dtype)


def _has_name(node: ast.AST) -> bool:
    return any(isinstance(x, ast.Name) for x in ast.walk(node))


def _endings(editor: Editor, expression: ast.expr, narrow: DType) -> list[list[Change]]:
    """A cast back at the `return`, or at an assignment on the way there, or none at all."""
    file = editor.file
    function = next((x for x in file.around(expression) if isinstance(x, ast.FunctionDef)), None)
    later = [x for x in ast.walk(function or expression) if isinstance(x, ast.Return | ast.Assign)]
    later = [x for x in later if (x.end_lineno or 0) >= expression.lineno]
    later.sort(key=lambda x: (not isinstance(x, ast.Return), x.lineno))
    values = [x.value for x in later if x.value and not isinstance(x.value, ast.Tuple)]
    fixed = "half()" if narrow.name == "float16" else f"{narrow.name}()"
    # Named after the function's input, it stays right when the model runs in another dtype.
    named = [f"to({name}.dtype)" for name in _unchanged_inputs(function)[:1]]
    endings = [editor.call(value, cast) for value in values for cast in [*named, fixed]]
    return [*endings[: len(named)], [], *endings[len(named) :]]


def _unchanged_inputs(function: ast.FunctionDef | None) -> list[str]:
    if function is None:
        return []
    names = [x for x in ast.walk(function) if isinstance(x, ast.Name)]
    changed = {"self", *[x.id for x in names if isinstance(x.ctx, ast.Store)]}
    return [x.arg for x in function.args.args if x.arg not in changed]


@contextlib.contextmanager
def _in_effect(sources: Sources, edits: Sequence[Edit]) -> Iterator[bool]:
    """Inside this block the functions of the file run as edited. The file itself is not run."""
    swapped: dict[FunctionType, CodeType] = {}
    try:
        if edits:
            filename, new = edits[0].filename, _compiled(sources[edits[0].filename], edits)
            for function in [x for x in gc.get_objects() if type(x) is FunctionType]:
                old = function.__code__
                same = (
                    [x for x in new if _name(x) == _name(old)]
                    if old.co_filename == filename
                    else []
                )
                if len(same) == 1 and any(_spans(old, edit.lineno) for edit in edits):
                    swapped[function], function.__code__ = old, same[0]
        yield bool(swapped)
    finally:
        for function, old in swapped.items():
            function.__code__ = old


def _name(code: CodeType) -> tuple[object, ...]:
    return code.co_qualname, code.co_firstlineno, code.co_freevars


def _spans(code: CodeType, lineno: int) -> bool:
    ends = [last for _, last, *_ in code.co_positions() if last is not None]
    return code.co_firstlineno <= lineno <= max(ends, default=0)


def _compiled(file: SourceFile, edits: Sequence[Edit]) -> list[CodeType]:
    """Every function of the edited file."""
    lines = [line.decode() for line in file.lines]
    for edit in edits:
        lines[edit.lineno - 1] = edit.new_text
    found = [compile("\n".join(lines), edits[0].filename, "exec", dont_inherit=True)]
    for code in found:  # It grows on the way.
        found += [x for x in code.co_consts if isinstance(x, CodeType)]
    return found

"""An exercise: a checker that names the mistake, with hints and a solution that stay folded."""

from __future__ import annotations

import contextlib
import dataclasses
import html
import re
import sys
import textwrap
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from autograd_lab.base.functions import Function, positional_names
from autograd_lab.base.location import is_user_file, without_location
from autograd_lab.engine import Operand
from autograd_lab.transforms.op_callback import OpEvent, op_callback
from autograd_lab.views import palette

Judge = Callable[..., str]


class Mistake(Exception):
    """A judge raises this with what is wrong with an answer. `Backticks` mark code."""


class Unanswered(Exception):
    """A judge raises this on a blank, or on an answer that behaves just as the notebook's own."""


class NoPoints(AssertionError):
    """A marked answer is not right yet."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows. A traceback would lead into the checker."""
        return [str(self)]


def filled(value: Any) -> Any:
    """Returns `value`, unless it is or holds a `...` that the student has yet to replace."""
    if value is None:
        raise Mistake("Your function gave back `None`. Is its `return` missing?")
    if _has_blank(value):
        raise Unanswered
    return value


def _has_blank(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_has_blank, value.values() if isinstance(value, dict) else value))
    return value is ...


def comes_from_a_blank(error: Exception) -> bool:
    """Python calls `...` an ellipsis. So does NumPy, when it lists what an index may be."""
    return "ellipsis" in str(error).lower() and not isinstance(error, IndexError)


def close(got: object, wanted: Operand, rtol: float = 1e-4, atol: float = 1e-6) -> bool:
    """Whether `got` is numbers, in the shape of `wanted` and near it. NaN is near nothing."""
    try:
        got = np.asarray(got, dtype=np.float64)
    except (TypeError, ValueError):
        return False
    wanted = np.asarray(wanted, dtype=np.float64)
    return got.shape == wanted.shape and bool(np.allclose(got, wanted, rtol, atol))


def ops_of(f: Function, *args: object) -> list[tuple[object, ...]]:
    """What `f` runs. It tells the code that a notebook starts with from a try that fails alike."""
    events: list[OpEvent] = []
    with op_callback(events.append):
        f(*args)
    return [(event.op, *[(x.dtype, x.shape) for x in event.outputs]) for event in events]


class Exercise:
    """`judge(*answers)` returns a sentence of praise, or raises `Mistake` or `Unanswered`.

    `solution` is code that can be pasted over the exercise's cell, and `answers` are the names in
    it that the notebook passes to `check`: by default, those of the judge's parameters.
    """

    def __init__(
        self, judge: Judge, *, answers: Sequence[str] = (), hints: Sequence[str], solution: str
    ) -> None:
        self._judge = judge
        self.answers = tuple(answers or positional_names(judge))
        self.hints = tuple(hints)
        self.solution = textwrap.dedent(solution).strip()

    def check(self, *answers: object) -> Verdict:
        """Judges an answer. It never raises for a wrong one, so "Run All" goes on."""
        if len(answers) != len(self.answers):
            return Verdict(self, "wrong", f"Call it as `check({', '.join(self.answers)})`.")
        try:
            with np.errstate(all="ignore"):
                return Verdict(self, "right", self._judge(*filled(answers)))
        except Mistake as mistake:
            return Verdict(self, "wrong", str(mistake))
        except Unanswered as blank:
            return Verdict(self, "unanswered", str(blank) or _FILL_IN)
        except Exception as error:
            if comes_from_a_blank(error):
                return Verdict(self, "unanswered", _FILL_IN)
            return Verdict(self, "wrong", _crash(error), error)

    def grade(self, *answers: object) -> None:
        """`check` for marked work: it raises unless right, and shows no hint or solution."""
        # nbgrader gives no points to a cell that writes to stderr, as a harmless warning does.
        with contextlib.redirect_stderr(sys.stdout):
            verdict = self.check(*answers)
        if not verdict:
            raise NoPoints(repr(verdict))
        print(verdict)

    def __repr__(self) -> str:
        return f"Exercise: call check({', '.join(self.answers)}), or see .hints and .solution"


_FILL_IN = "Replace each `...` in the cell above, run it, then run this cell again."


def _crash(error: Exception) -> str:
    """Names the student's own line, since the checker swallows the traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.line for frame in frames if is_user_file(frame.filename)]
    place = f"Your line `{lines[-1]}`" if lines and lines[-1] else "Trying your answer"
    return f"{place} raised {type(error).__name__}: {without_location(error)}"


_LOOKS = {
    "right": ("✓ Correct.", palette.GREEN),
    "wrong": ("✗ Not yet.", palette.RED),
    "unanswered": ("✎ Your turn.", palette.SKY),
}


@dataclasses.dataclass(frozen=True, repr=False)
class Verdict:
    """What `check` found. It is true if the answer is right."""

    exercise: Exercise
    outcome: Literal["right", "wrong", "unanswered"]
    message: str
    error: Exception | None = None
    """What the answer raised, if it did. Raise it again to see the whole traceback."""

    def __bool__(self) -> bool:
        return self.outcome == "right"

    def __repr__(self) -> str:
        return f"{_LOOKS[self.outcome][0]} {self.message}"

    def _repr_html_(self) -> str:
        heading, colour = _LOOKS[self.outcome]
        hints = () if self else self.exercise.hints
        folds = [(f"Hint {number}", _prose(hint)) for number, hint in enumerate(hints, 1)]
        solution = f"<pre><code>{html.escape(self.exercise.solution)}</code></pre>"
        folds.append(("Compare with our solution" if self else "Solution", solution))
        # Only styles that JupyterLab keeps in an untrusted notebook, and no colour for the text.
        return (
            f'<div style="border-left: 4px solid {colour}; padding: 6px 14px; max-width: 760px">'
            f'<p style="margin: 0 0 6px"><b>{heading}</b> {_prose(self.message)}</p>'
            + "".join(
                f'<details><summary style="cursor: pointer">{title}</summary>'
                f'<div style="margin: 4px 0 8px 16px">{body}</div></details>'
                for title, body in folds
            )
            + "</div>"
        )


def _prose(text: str) -> str:
    # In a span of its own, a `$` cannot pair up with another and start a formula.
    escaped = html.escape(text).replace("$", "<span>$</span>").replace("\n", "<br>")
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escaped)

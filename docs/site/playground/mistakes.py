"""An exception as a message about the user's own line."""

import difflib
import re
import traceback
from collections.abc import Collection
from typing import Any

from autograd_lab.base.location import without_location
from playground.names import KNOWN

_SYNTAX_HINTS = {
    r"^\s*[!%]": "Shell commands, and magics other than `%autograd_trace`, need a notebook.",
    r"^\s*\w+\([\w, ]*\)\s*=[^=]": "Give the result a plain name, as in `f = x * x`, or use `def`.",
    r"(?<![\w.])\d+\.?\d*(?!e[\d+-])\s*[a-zA-Zπ(]|^\w +\w\b|\)\s*[a-z]\b": (
        "A product needs its `*`, as in `2 * x`."
    ),
    r"\b(?:sin|cos|tan|tanh|exp|log|ln|sqrt|print) +[\w'\"]": (
        "A function needs brackets, as in `sin(x)`."
    ),
    "√": "For a root, write `sqrt(x)`.",
    r"\|[^|]+\|": "For an absolute value, write `abs(x)`.",
}


class NothingToShow(Exception):
    pass


def no_ops(value: object, scope: Collection[str]) -> NothingToShow:
    if callable(value):
        return NothingToShow("The code ends in a function. Call it, as in `f(x)`.")
    if "math" in scope:
        return NothingToShow("`math` works on plain numbers. Write `exp(x)`, not `math.exp(x)`.")
    return NothingToShow(
        "No op ran on a tensor. End with a formula of some inputs, such as `x * y`, or with a "
        "call of your function. In a program, make the inputs with `al.Variable(2.0)`."
    )


def explained(
    error: BaseException, filename: str, typed: str, scope: Collection[str]
) -> dict[str, Any]:
    if isinstance(error, NothingToShow):
        return {"title": "There is nothing to show yet", "message": str(error)}
    frames = traceback.walk_tb(error.__traceback__)
    own = [line for frame, line in frames if frame.f_code.co_filename == filename]
    line = own[-1] if own else getattr(error, "lineno", None)
    lines = typed.split("\n")
    source = lines[line - 1].strip() if line and line <= len(lines) else ""
    kind = next(x.__name__ for x in type(error).__mro__ if not x.__name__.startswith("_"))
    title = f"{kind} in line {line}" if line else kind
    return {
        "title": title,
        "message": _message(error, source, scope),
        "line": line,
        "source": source,
    }


def _message(error: BaseException, source: str, scope: Collection[str]) -> str:
    said = without_location(error)  # The line is shown anyway.
    match error:
        case IndentationError():
            return f"{error.msg}. Indent only after a line that ends in a colon, and evenly."
        case SyntaxError():
            hints = [hint for habit, hint in _SYNTAX_HINTS.items() if re.search(habit, source)]
            return " ".join([f"Python cannot read this: {error.msg.split('. ')[0]}.", *hints[:1]])
        case NameError(name=str(name)) if not isinstance(error, UnboundLocalError):
            close = difflib.get_close_matches(name.lower(), sorted({*scope, *KNOWN}), 1, 0.75)
            guess = "".join(f" Did you mean `{x}`?" for x in close if x != name)
            if re.search(rf"\b{re.escape(name)}\(", source):
                guess = guess if len(name) > 1 else f" For a product, write `{name} * (…)`."
                return f"There is no function `{name}`.{guess} You can define one with `def`."
            if name in ("torch", "tf", "jax", "jnp", "keras", "plt"):
                return f"There is no `{name}` here. Use `anp`, which has NumPy's functions."
            return f"`{name}` has no value.{guess} To give it one, write `{name} = 2.0` above."
        case ModuleNotFoundError(name="ml_dtypes"):
            return (
                "That needs ml_dtypes, which gives NumPy bfloat16 and float8, and this page does "
                'not have it. Convert first, with `.astype("float32")`, or install the lab.'
            )
        case ModuleNotFoundError(name=str(name)) if not name.startswith(
            ("autograd_lab.", "numpy.")
        ):
            return (
                f"This page has no `{name}`: only NumPy, autograd_lab and Python's own library. "
                "For more, install the lab on your computer."
            )
        case TypeError() if re.search(r"\b(?:sin|cos|tan|tanh|log|ln)(?:[²³⁻^]|\*\*)", source):
            return "A power goes after the bracket: `sin(x)^2`. The inverse of `sin` is `arcsin`."
        case TypeError() if said.startswith("Only an integer scalar can be an index"):
            return (
                "This needs a whole number, and inputs are floats. Give it a count's name, as in "
                "`n = 3` or `steps = 3`, and write a shape as a tuple."
            )
        case TypeError() if re.fullmatch(
            "'(int|float|Tensor|Variable)' object is not callable", said
        ):
            return "A number stands right before a bracket. A product needs its `*`: `2 * (x + 1)`."
        case RecursionError():
            return "A function calls itself without end, or the formula is nested too deeply."
        case MemoryError():
            return "That needs more memory than a web page has. Use smaller arrays."
        case SystemExit():
            return "The code asked Python to exit. Leave that call out."
        case OSError() | EOFError() | ValueError() if re.search(r"\binput\(", source):
            return "This page has no `input()`. Write the value into the code."
    return said or "It gave no reason."

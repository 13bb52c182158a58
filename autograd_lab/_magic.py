"""`%autograd_trace` and `%%autograd_trace`."""

import difflib
import itertools
import keyword
import re
from typing import Any, cast

from IPython.core.error import UsageError
from IPython.core.magic import (
    Magics,
    line_cell_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)
from IPython.display import display

from autograd_lab.analysis.trace.cell import Cell
from autograd_lab.base.location import is_user_file, user_location
from autograd_lab.tracing import Trace
from autograd_lab.views.tape import view

# Only these are taken for options, so that `-x * w` stays code.
_OPTION = re.compile(
    r"""\s*(?: (?P<flag>--predict)
             | (?P<name>--(?:color-by|direction|max-bytes|max-ops|step|unfold))
               [\s=]+ (?P<value>\S+)
             | -o \s+ (?P<output>[^\W\d]\w*) )
        (?:\s+|$)""",
    re.VERBOSE,
)
_OPTIONS = (
    *("-o NAME", "--step STEP", "--predict", "--color-by WHAT", "--unfold LEVELS"),
    *("--direction WAY", "--max-ops N", "--max-bytes N"),
)
_USAGE = (
    "Write `%autograd_trace [options] EXPRESSION`, or `%%autograd_trace [options]` as the first "
    f"line of a cell. The options are: {', '.join(_OPTIONS)}."
)
_LIKE_AN_OPTION = re.compile(r"(?<!\S)--?[A-Za-z][\w-]*")


@magics_class
class TraceMagics(Magics):
    @no_var_expand  # Or IPython would substitute `{k}` and `$k` in the code.
    @needs_local_scope
    @line_cell_magic
    def autograd_trace(
        self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None
    ) -> Trace | None:
        """Runs code, and shows its ops and its backward pass as a graph to step through.

            %autograd_trace [options] EXPRESSION

            %%autograd_trace [options]
            CODE

        The line form returns the Trace. If the code takes no gradient and ends in a scalar, that
        scalar is differentiated. If it ends in something else, such as a print, `loss` is.

            -o NAME          keep the Trace in a variable
            --step STEP      open at: a number, start, forward, end or trouble
            --predict        hide each result until it is asked for
            --color-by WHAT  none, dtype, gradient, trouble, arithmetic or memory
            --unfold LEVELS  how many levels of layers, calls and loops start open
            --direction WAY  right or down
            --max-ops N, --max-bytes N   the limits of the trace
        """
        shell: Any = self.shell
        options, rest = _split_options(line)
        if cell is not None and rest and not rest.startswith("#"):
            _refuse_stray_option(rest)
            raise UsageError(f"Cannot read {rest!r} as an option. {_USAGE}")
        if cell is None and not rest:
            raise UsageError(f"There is no code to trace. {_USAGE}")
        output = options.pop("output", None)
        limits = {name: options.pop(name) for name in ("max_ops", "max_bytes") if name in options}
        trace = Trace(**limits)
        trace._looks = cast(view.Looks, options)
        caller = user_location()
        first_line = 2 if cell is not None else caller.lineno if caller else 1
        names = shell.user_global_ns
        if local_ns is not None and local_ns is not shell.user_ns:
            names = names | local_ns  # In one dict, or a comprehension would not see the locals.
        __tracebackhide__ = True  # IPython then shows the user's frames and not this one.
        try:
            code = _compiled(shell, rest if cell is None else cell, first_line)
        except SyntaxError as error:
            _refuse_stray_option(rest if cell is None else "")
            raise error.with_traceback(None) from None
        try:
            with trace:
                trace._cell_end = code.run(names)
        except Exception as error:
            if isinstance(error, NameError) and cell is None:  # `--predcit` is valid Python.
                _refuse_stray_option(rest, error.name)
            _end_at_users_line(error)
            raise
        finally:
            if output:  # After an error too: the ops that led to it are worth a look.
                shell.user_ns[output] = trace
        if isinstance(step := options.get("step"), int):  # Only now is the number of steps known.
            try:
                view.step_index(trace._scene, step)
            except ValueError as error:
                del options["step"]
                raise UsageError("--step: " + str(error).partition("\n")[0]) from None
        if cell is None:
            return trace
        display(trace)
        return None


def _split_options(line: str) -> tuple[dict[str, Any], str]:
    options: dict[str, Any] = {}
    while (found := _OPTION.match(line)) and not keyword.iskeyword(found["output"] or ""):
        line = line[found.end() :]
        if found["name"]:
            name = found["name"][2:].replace("-", "_")
            options[name] = _option_value(found["name"], found["value"])
        else:
            options |= {"predict": True} if found["flag"] else {"output": found["output"]}
    return options, line.strip()


def _refuse_stray_option(code: str, unknown_name: str | None = None) -> None:
    """For a line that failed as Python, if it looks as though an option was meant."""
    usages = {usage.split()[0]: usage for usage in _OPTIONS}
    for found in _LIKE_AN_OPTION.finditer(code):
        word = found[0]
        if unknown_name not in (None, word.lstrip("-").partition("-")[0]):
            continue
        close = difflib.get_close_matches(word.lower(), usages, 1, 0.7)
        is_followed = re.match(r"\s+(?!(?:if|in|is|and|or|not|for)\b)\w", code[found.end() :])
        if not word.startswith("--") and not is_followed and not (close and len(word) > 2):
            continue  # As in `-x * w`.
        if word not in usages:
            problem = f"There is no option {word}." + "".join(f" Is it {x}?" for x in close)
        elif found.start():
            problem = f"{word} must come before the code."
        else:
            problem = f"Cannot read the value of {usages[word]}."
        raise UsageError(f"{problem} {_USAGE}") from None


def _option_value(option: str, text: str) -> int | str:
    words = {
        "--color-by": view.COLOURINGS,
        "--direction": view.DIRECTIONS,
        "--step": view.NAMED_STEPS,
    }.get(option, ())
    takes_number = option == "--step" or not words
    if text in words:
        return text
    if takes_number and re.fullmatch(r"-?\d+(_\d+)*", text):
        return int(text)
    expected = ", ".join([*["a whole number"] * takes_number, *words])
    raise UsageError(f"{option} takes {expected}, but got {text!r}.")


def _end_at_users_line(error: Exception) -> None:
    """An error of ours that names the user's line needs none of the engine's frames below it."""
    frames, deepest = error.__traceback__, None
    while frames is not None:
        if is_user_file(frames.tb_frame.f_code.co_filename):
            deepest = frames
        frames = frames.tb_next
    if deepest is not None and "\n  at " in str(error):
        deepest.tb_next = None


def _compiled(shell: Any, source: str, first_line: int) -> Cell:
    # Blank lines, which IPython strips, make the line numbers those of the cell.
    blank = sum(1 for _ in itertools.takewhile(str.isspace, source.splitlines(keepends=True)))
    code = "\n" * (first_line - 1 + blank) + shell.transform_cell(source)
    # Through IPython's cache, so that tracebacks and the trace can find the source lines.
    filename = shell.compile.cache(code, shell.displayhook.prompt_count, raw_code=code)
    tree = shell.transform_ast(shell.compile.ast_parse(code, filename))
    return Cell.of(tree, filename, shell.compile)

"""Turns what people type and paste into Python. Every line keeps its number."""

import contextlib
import io
import re
import textwrap
import tokenize

_SIGNS = str.maketrans(
    dict.fromkeys("“”„", '"')
    | dict.fromkeys("‘’", "'")
    | dict.fromkeys("−–", "-")
    | dict.fromkeys("×·⋅∗", "*")
    | dict.fromkeys("\u200b\ufeff", "")
    | {"÷": "/", "\u00a0": " "}
)
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_HIDDEN = "\0"
# Not by tokens, since the text is no Python yet. A comment is matched for its apostrophes.
_COMMENT_OR_STRING = re.compile(
    r"""#.*|("{3}|'{3})(?:\\[\s\S]|[^\\])*?\1|(["'])(?:\\[\s\S]|[^\\\n])*?\2|[“„].*?[”“]|‘.*?’"""
)
_PROMPT = re.compile(r"^[ \t]*(?:>>>|\.\.\.)(?: |$)", re.MULTILINE)
_NOT_CODE = re.compile(r"^[ \t]*(?:```\w*|%(?:(?:re)?load_ext |matplotlib)[^\0\n]*)$", re.MULTILINE)
_MAGIC = re.compile(
    r"^([ \t]*)%%?autograd_trace\b[ \t]*"
    r"((?:(?:--predict|--[a-z-]+[ =]+[^\s\0]+|-o +\w+)(?: +|$))*)",
    re.MULTILINE,
)


def as_python(typed: str, notes: list[str]) -> str:
    strings: list[str] = []

    def hidden(found: re.Match[str]) -> str:
        if (text := found[0]).startswith("#"):
            return text
        strings.append(text[0].translate(_SIGNS) + text[1:-1] + text[-1].translate(_SIGNS))
        return _HIDDEN

    text = _COMMENT_OR_STRING.sub(hidden, re.sub(f"[\r{_HIDDEN}]", "", typed))
    text = _NOT_CODE.sub("", text.translate(_SIGNS))
    text = re.sub("⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda found: "**" + found[0].translate(_RAISED), text)
    if text.lstrip().startswith(">>>"):
        text = _PROMPT.sub("", text)
    if any(found[2] for found in _MAGIC.finditer(text)):
        notes.append("The magic's options do nothing here. Use the controls of the tape.")
    text = textwrap.dedent(_MAGIC.sub(r"\1", text).expandtabs(4))
    text = re.sub(_HIDDEN, lambda _: strings.pop(0), text)
    return _with_powers(text, notes) + "\n"


def _with_powers(text: str, notes: list[str]) -> str:
    """By tokens, to spare strings and comments. In a syntax tree `^` would bind too loosely."""
    lines, carets = text.split("\n"), []
    with contextlib.suppress(tokenize.TokenError, SyntaxError):  # The parser says it better.
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.OP and token.string in ("^", "^="):
                carets.append(token.start)
    for row, column in reversed(carets):
        lines[row - 1] = f"{lines[row - 1][:column]}**{lines[row - 1][column + 1 :]}"
    if carets:
        notes.append("`^` was read as a power. In Python, write `**`.")
    return "\n".join(lines)

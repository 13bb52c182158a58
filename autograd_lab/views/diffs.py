"""A finding's edits as lines to take out and lines to put in."""

import difflib
import linecache
import os
import re
import textwrap
from collections.abc import Sequence

from autograd_lab.analysis.diagnosis.findings import Edit, Finding
from autograd_lab.base.location import shown_name

_WORD = re.compile(r"\.astype\([^()]*\)|\w+|\W")  # A cast is one, or its `)` could match another.


def changed_lines(finding: Finding) -> list[tuple[str, str, str]]:
    """A sign, a line number and the text, without the indentation that they all share."""
    rows = []
    for filename, lineno, old_line, new_text in finding.edits:
        name = "" if filename == finding.filename else shown_name(filename) or "another cell"
        old, *new = textwrap.dedent(f"{old_line}\n{new_text}").split("\n")
        place = f"{name}:{lineno}" if name else str(lineno)
        rows += [("-", place, old), *[("+", place, line) for line in new]]
    width = max([len(place) for _, place, _ in rows], default=0)
    return [(sign, place.rjust(width + 1), text) for sign, place, text in rows]


def pieces(old: str, new: str) -> list[tuple[str, bool]]:
    """The `new` line, cut between words, with whether each piece is missing from the `old` one."""
    before, after = (_WORD.findall(line) for line in (old, new))
    changes = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return [("".join(after[i:j]), how != "equal") for how, _, _, i, j in changes if j > i]


def unified_diff(edits: Sequence[Edit]) -> str:
    """Where two findings edit one line, it has the first one's edit."""
    parts: list[str] = []
    for filename in dict.fromkeys(edit.filename for edit in edits):
        own = {edit.lineno: edit for edit in reversed(edits) if edit.filename == filename}
        old = "".join(linecache.getlines(filename)).splitlines()
        if any(old[number - 1 : number] != [edit.old_line] for number, edit in own.items()):
            raise ValueError(f"{filename} has changed since it was diagnosed. Diagnose it again.")
        new = [own[n].new_text if n in own else line for n, line in enumerate(old, start=1)]
        is_near = os.path.abspath(filename).startswith(os.getcwd() + os.sep)
        name = (
            (os.path.relpath(filename) if is_near else filename) if shown_name(filename) else "cell"
        )
        parts += difflib.unified_diff(old, "\n".join(new).split("\n"), name, name, lineterm="")
    return "".join(f"{line}\n" for line in parts)

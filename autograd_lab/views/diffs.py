"""A finding's edits as lines to take out and lines to put in."""

import difflib
import linecache
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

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


def unified_diff(findings: Sequence[Finding]) -> str:
    """Two edits of one line were never tried together, so the later finding's are left out."""
    edits: dict[tuple[str, int], Edit] = {}
    parts = []
    for number, finding in enumerate(findings, start=1):
        own = {(edit.filename, edit.lineno): edit for edit in finding.edits}
        if edits.keys().isdisjoint(own):
            edits |= own
        else:
            parts.append(f"Finding {number} edits the same line. Apply this, and diagnose again.\n")
    for filename in dict.fromkeys(filename for filename, _ in edits):
        parts += _file_diff(filename, [x for x in edits.values() if x.filename == filename])
    return "".join(parts)


def _file_diff(filename: str, edits: list[Edit]) -> list[str]:
    old = list(linecache.getlines(filename))
    if any(old[edit.lineno - 1 : edit.lineno] != [f"{edit.old_line}\n"] for edit in edits):
        raise ValueError(f"{filename} has changed since it was diagnosed. Diagnose it again.")
    texts = {edit.lineno: edit.new_text for edit in edits}
    new = [f"{x}\n" for n, line in enumerate(old, 1) for x in texts.get(n, line[:-1]).split("\n")]
    path, name = Path(filename).absolute(), "cell"
    if shown_name(filename) and path.is_file():
        name = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
        if not path.read_bytes().endswith(b"\n"):  # `linecache` has added one.
            old[-1], new[-1] = (f"{x[-1]}\\ No newline at end of file\n" for x in (old, new))
    return list(difflib.unified_diff(old, new, name, name))

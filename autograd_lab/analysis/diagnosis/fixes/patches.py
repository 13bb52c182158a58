"""Small changes to expressions, and the edited lines that they add up to. No file is written."""

import ast
import collections
from collections.abc import Iterable
from typing import NamedTuple

from autograd_lab.analysis.diagnosis.findings import Edit
from autograd_lab.analysis.source import Sources

Position = tuple[int, int]
"""A line, and a column in UTF-8 bytes."""

_TAKES_A_METHOD = ast.Name | ast.Attribute | ast.Call | ast.Subscript


class Patch(NamedTuple):
    """Puts `text` from `start` to `end`. Of two at one place, the lower `rank` comes first."""

    filename: str
    start: Position
    end: Position
    rank: Position
    text: str


class Block(NamedTuple):
    """Puts the lines from `first` to `last` under a `header`, such as a `with`."""

    filename: str
    first: int
    last: int
    header: str


Change = Patch | Block


class Editor:
    """Makes the patches for one file."""

    def __init__(self, sources: Sources, filename: str) -> None:
        self.filename, self.file = filename, sources[filename]

    def replace(self, node: ast.expr, text: str) -> list[Change]:
        return self.between(start_of(node), end_of(node), text)

    def between(self, start: Position, end: Position, text: str) -> list[Change]:
        return [Patch(self.filename, start, end, (0, 0), text + "\n" * (end[0] - start[0]))]

    def around(self, node: ast.expr, before: str, after: str) -> list[Change]:
        start, end = start_of(node), end_of(node)
        inner_first = -start[0], -start[1]
        opening = [Patch(self.filename, start, start, (-end[0], -end[1]), before)] * bool(before)
        return [*opening, Patch(self.filename, end, end, inner_first, after)]

    def astype(self, node: ast.expr, dtype: str) -> list[Change]:
        """`dtype` is code, with its quotes if it is a string."""
        return self.call(node, f"astype({dtype})")

    def call(self, node: ast.expr, method: str) -> list[Change]:
        call, (line, column) = f".{method}", end_of(node)
        if isinstance(node, _TAKES_A_METHOD):
            return self.around(node, "", call)
        before = self.file.lines[node.lineno - 1][: node.col_offset]
        has_brackets = before.endswith(b"(") and self.file.lines[line - 1][column:][:1] == b")"
        if has_brackets and not isinstance(
            self.file.parents[node], ast.Call | ast.keyword | ast.Tuple
        ):
            after = line, column + 1
            return [Patch(self.filename, after, after, (-node.lineno, -node.col_offset), call)]
        return self.around(node, "(", f"){call}")

    def cast_each(self, node: ast.expr, cast: str, dtype: str) -> list[Change]:
        """Casts the items of a call's only argument. With a function, since some may be numbers."""
        if isinstance(node, ast.GeneratorExp | ast.ListComp):
            return self.around(node.elt, f"{cast}(", f", {dtype})")
        return self.around(node, f"{cast}(term, {dtype}) for term in ", "")

    def unwrap(self, call: ast.expr, operand: ast.expr) -> list[Change]:
        """Leaves only the `operand` of a `call`."""
        is_bare = isinstance(operand, _TAKES_A_METHOD) or isinstance(
            self.file.parents[call], ast.stmt
        )
        opening, closing = ("", "") if is_bare and call.lineno == call.end_lineno else "()"
        lines = "\n" * (end_of(call)[0] - end_of(operand)[0])
        tail = Patch(self.filename, end_of(operand), end_of(call), (0, 0), lines + closing)
        return [*self.between(start_of(call), start_of(operand), opening), tail]

    def set_argument(
        self, call: ast.Call, name: str, text: str, position: int | None = None
    ) -> list[Change] | None:
        """Replaces or adds an argument. None if `*args` may hold it already."""
        given = [x.value for x in call.keywords if x.arg == name]
        if any(isinstance(x, ast.Starred) for x in call.args) and not given:
            return None
        if given := given or ([] if position is None else call.args[position : position + 1]):
            return self.replace(given[0], text)
        if options := [x.value for x in call.keywords if x.arg is None]:
            is_sure = len(options) == 1 and isinstance(options[0], _TAKES_A_METHOD)
            return self.around(options[0], "{**", f', "{name}": {text}}}') if is_sure else None
        line, column = end_of(call)
        place = line, column - 1
        if others := [*map(end_of, call.args), *map(end_of, call.keywords)]:
            last = max(others)
            # The last argument may stand in brackets of its own.
            is_plain = self.file.lines[last[0] - 1][last[1] :].lstrip()[:1] != b")"
            place = last if is_plain else place
        return self.between(place, place, f"{', ' * bool(others)}{name}={text}")


def start_of(node: ast.expr | ast.stmt | ast.keyword) -> Position:
    return node.lineno, node.col_offset


def end_of(node: ast.expr | ast.stmt | ast.keyword) -> Position:
    return node.end_lineno or 0, node.end_col_offset or 0


def edits_for(sources: Sources, changes: Iterable[Change]) -> tuple[Edit, ...]:
    """One for each line that changes. None at all if the result would not be Python."""
    by_file = collections.defaultdict(list)
    for change in dict.fromkeys(changes):
        by_file[change.filename].append(change)
    edits = []
    for filename, own in by_file.items():
        old = [line.decode() for line in sources[filename].lines]
        new = _patched(sources[filename].lines, [x for x in own if isinstance(x, Patch)])
        for block in (x for x in own if isinstance(x, Block)):
            _put_under_header(new, block)
        try:
            ast.parse("\n".join(new))
        except SyntaxError:
            return ()
        lines = enumerate(zip(old, new, strict=True), start=1)
        edits += [Edit(filename, number, *pair) for number, pair in lines if pair[0] != pair[1]]
    return tuple(edits)


def _patched(lines: list[bytes], patches: list[Patch]) -> list[str]:
    """As many lines as before: each patch keeps the line breaks that it covers."""
    starts = [0]
    for line in lines:
        starts.append(starts[-1] + len(line) + 1)
    source, parts, done = b"\n".join(lines), [], 0
    for patch in sorted(patches, key=lambda x: (x.start, x.end, x.rank)):
        start, end = (starts[line - 1] + column for line, column in (patch.start, patch.end))
        parts += [source[done:start], patch.text.encode()]
        done = end
    return b"".join([*parts, source[done:]]).decode().split("\n")


def _put_under_header(lines: list[str], block: Block) -> None:
    first = lines[block.first - 1]
    indent = first[: len(first) - len(first.lstrip())]
    step = "\t" if indent.startswith("\t") else "    "
    for number in range(block.first - 1, block.last):
        lines[number] = step + lines[number]
    header = "".join(f"{indent}{line}\n" for line in block.header.split("\n"))
    lines[block.first - 1] = header + lines[block.first - 1]


def spelling(namespace: dict[str, object], function: object, *modules: object) -> str | None:
    """How a file can name one of our functions: by itself, or by one of the `modules` it is in."""
    own = getattr(function, "__name__", "")
    for name, value in namespace.items():
        if not name.startswith("_") and (value is function or any(value is x for x in modules)):
            return name if value is function else f"{name}.{own}"
    return None
